package target

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"cudafit/internal/bundle"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

var errNoProcess = errors.New("no such process or file")

// openProcess looks into a running container through one of its processes.
func (t *Target) openProcess(pid int) error {
	dir := "/proc/" + strconv.Itoa(pid)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return errNoProcess
	}
	root, err := rootfs.Open(dir + "/root")
	var process loader.Process
	if err == nil {
		t.closers = append(t.closers, root.Close)
		process, err = readProcess(dir, root.HostPath(""))
	}
	if errors.Is(err, fs.ErrPermission) {
		return errors.New("permission denied: the process is another user's; run cudafit as root")
	}
	if err != nil {
		return fmt.Errorf("the process cannot be read, and may have ended: %w", err)
	}
	t.Kind, t.pid = Process, pid
	t.Root, t.Process = root, process
	t.Nodes = &bundle.Nodes{}
	t.Nodes.AddFromDev(root)
	return nil
}

// readProcess describes the process at dir. The kernel puts rootPath before the paths of one that was
// confined by chroot and not by pivot_root.
func readProcess(dir, rootPath string) (loader.Process, error) {
	status, statusErr := os.ReadFile(dir + "/status")
	environ, environErr := os.ReadFile(dir + "/environ")
	cwd, cwdErr := os.Readlink(dir + "/cwd")
	program, programErr := os.Readlink(dir + "/exe")
	if err := cmp.Or(statusErr, environErr, cwdErr, programErr); err != nil {
		return loader.Process{}, err
	}
	uid, gids, err := parseIDs(string(status))
	return loader.Process{
		Env:     strings.Split(string(environ), "\x00"),
		Cwd:     path.Join("/", strings.TrimPrefix(cwd, rootPath)),
		Program: path.Join("/", strings.TrimPrefix(program, rootPath)),
		UID:     uid,
		GIDs:    gids,
	}, err
}

// parseIDs reads /proc/PID/status. Of the four user ids there, the last counts for files.
func parseIDs(status string) (uid uint32, gids []uint32, err error) {
	for line := range strings.Lines(status) {
		key, values, _ := strings.Cut(line, ":")
		if key != "Uid" && key != "Gid" && key != "Groups" {
			continue
		}
		for value := range strings.FieldsSeq(values) {
			id, err := strconv.ParseUint(value, 10, 32)
			if err != nil {
				return 0, nil, err
			}
			if key == "Uid" {
				uid = uint32(id)
			} else {
				gids = append(gids, uint32(id))
			}
		}
	}
	return uid, gids, nil
}
