package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc/PID/stat on every architecture that Go runs Linux on.
const tick = time.Second / 100

// Process is one of this machine's. All of this can be read by any user.
type Process struct {
	pid, parent int
	Name        string // as the kernel has it: at most 15 bytes
	Started     time.Time
}

// Processes lists those that run now. Under a Root there are none.
func (h Host) Processes() ([]Process, error) {
	if h.Root != "" {
		return nil, nil
	}
	var uptime unix.Timespec
	entries, err := os.ReadDir("/proc")
	if err := errors.Join(err, unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)); err != nil {
		return nil, err
	}
	boot := time.Now().Add(-time.Duration(uptime.Nano()))
	var all []Process
	for _, entry := range entries {
		text, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil { // it is no process, or has ended
			continue
		}
		if p, ok := parseStat(string(text), boot); ok {
			all = append(all, p)
		}
	}
	return all, nil
}

// parseStat reads "PID (NAME) STATE PARENT ...", whose 22nd field is the start. A name can hold anything.
func parseStat(text string, boot time.Time) (Process, bool) {
	pid, rest, _ := strings.Cut(text, " (")
	end := strings.LastIndex(rest, ") ")
	if end < 0 {
		return Process{}, false
	}
	fields := strings.Fields(rest[end+2:])
	if len(fields) < 20 || fields[0] == "Z" {
		return Process{}, false
	}
	p := Process{Name: rest[:end]}
	var ticks int64
	_, err := fmt.Sscan(pid+" "+fields[1]+" "+fields[19], &p.pid, &p.parent, &ticks)
	p.Started = boot.Add(time.Duration(ticks+1) * tick) // the kernel rounds down
	return p, err == nil
}

func (p Process) path(name string) string { return filepath.Join("/proc", strconv.Itoa(p.pid), name) }

// Lines reads one of the process's files. It gives nothing for a process that has ended.
func (p Process) Lines(name, separator string) []string {
	text, err := os.ReadFile(p.path(name))
	if err != nil {
		return nil
	}
	return strings.Split(string(text), separator)
}

// status gives the values of a line of /proc/PID/status.
func (p Process) status(key string) []string {
	for _, line := range p.Lines("status", "\n") {
		if values, ok := strings.CutPrefix(line, key+":"); ok {
			return strings.Fields(values)
		}
	}
	return nil
}

func (p Process) isRoots() bool { return slices.Index(p.status("Uid"), "0") == 0 }

// Daemon finds an engine's own process: not a rootless one, not one in a container as under kind, and not
// the containerd that another engine has started for itself.
func (h Host) Daemon(engine Name) (*Process, error) {
	all, err := h.Processes()
	for _, p := range all {
		if engineOf(p) != engine || !p.isRoots() || len(p.status("NSpid")) > 1 {
			continue
		}
		embedded := slices.ContainsFunc(all, func(parent Process) bool {
			return parent.pid == p.parent && engineOf(parent) != ""
		})
		if !embedded {
			return &p, nil
		}
	}
	return nil, err
}

func engineOf(p Process) Name {
	switch p.Name {
	case "dockerd":
		return Docker
	case "k3s", "k3s-server", "k3s-agent":
		return K3s
	case "crio", "containerd", "rke2":
		return Name(p.Name)
	}
	return ""
}

// Watches reports whether the process has an inotify watch on a directory. Only root can tell.
func (p Process) Watches(dir string) (bool, error) {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); err != nil {
		return false, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	descriptors, err := os.ReadDir(p.path("fdinfo"))
	if err != nil {
		return false, err
	}
	// The device is left out: on btrfs and overlayfs, stat gives another than the kernel shows here.
	inode := fmt.Sprintf(" ino:%x ", st.Ino)
	for _, descriptor := range descriptors {
		text, err := os.ReadFile(p.path("fdinfo/" + descriptor.Name()))
		if err != nil && !IsMissing(err) {
			return false, err
		}
		for line := range strings.Lines(string(text)) {
			if strings.HasPrefix(line, "inotify ") && strings.Contains(line, inode) {
				return true, nil
			}
		}
	}
	return false, nil
}

// CRIOMayWatch errs towards yes.
func (h Host) CRIOMayWatch(dir string) bool {
	if h.User != nil {
		return false
	}
	crio, err := h.Daemon(CRIO)
	if crio == nil {
		return err != nil
	}
	watched, err := crio.Watches(dir)
	return watched || err != nil
}

// Arguments is the process's command line, without the program.
func (p Process) Arguments() []string {
	if words := p.Lines("cmdline", "\x00"); len(words) > 1 {
		return words[1 : len(words)-1]
	}
	return nil
}

// FlagValues lists the values that a command line gives to a flag of any of the names.
func FlagValues(args []string, names ...string) []string {
	var values []string
	for i, arg := range args {
		switch name, value, joined := strings.Cut(arg, "="); {
		case !slices.Contains(names, name):
		case joined:
			values = append(values, value)
		case i+1 < len(args):
			values = append(values, args[i+1])
		}
	}
	return values
}

// RootlessOwners lists the users who run a daemon of the engine themselves.
func (h Host) RootlessOwners(engine Name) []string {
	all, _ := h.Processes() // Daemon reports a /proc that cannot be read
	var owners []string
	for _, p := range all {
		if engineOf(p) != engine {
			continue
		}
		if ids := p.status("Uid"); len(ids) > 0 && ids[0] != "0" && !slices.Contains(owners, ids[0]) {
			owners = append(owners, ids[0])
		}
	}
	return owners
}
