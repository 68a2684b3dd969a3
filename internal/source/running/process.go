package running

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// process is what /proc says of one. All may read its name and parent; the rest needs the right to
// trace it.
type process struct {
	pid, parent int
	name        string // the kernel keeps 15 bytes of it
	mounts      string // its mount namespace
	err         error  // why mounts is empty
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// ended reports whether a read of /proc failed because the process is no more.
func ended(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) }

// readProcess fails for a process that has ended.
func readProcess(pid int) (process, error) {
	text, err := os.ReadFile(procPath(pid, "stat"))
	if err != nil {
		return process{}, err
	}
	p, err := parseStat(string(text))
	if err != nil {
		return process{}, err
	}
	p.pid = pid
	p.mounts, p.err = os.Readlink(procPath(pid, "ns/mnt"))
	return p, nil
}

// parseStat reads "PID (NAME) STATE PARENT ...". A name may itself hold spaces and brackets.
func parseStat(text string) (process, error) {
	open, end := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	fields := strings.Fields(text[end+1:])
	if open < 0 || end < open || len(fields) < 2 {
		return process{}, fmt.Errorf("%q is no process's status", text)
	}
	parent, err := strconv.Atoi(fields[1])
	return process{name: text[open+1 : end], parent: parent}, err
}

// isMonitor reports whether the process is one that engines and runtimes put above a container.
func (p process) isMonitor() bool {
	return slices.Contains([]string{conmon, shim, "runc", "crun"}, p.name)
}

// sharesPIDs reports whether the process is outside any container, or in the same one as this program.
func (p process) sharesPIDs() bool {
	own, ownErr := os.Readlink("/proc/self/ns/pid")
	its, itsErr := os.Readlink(procPath(p.pid, "ns/pid"))
	return ownErr == nil && itsErr == nil && own == its
}

// hasLoadedLibcuda is false for a process that has ended meanwhile.
func (p process) hasLoadedLibcuda() bool {
	maps, err := os.ReadFile(procPath(p.pid, "maps"))
	return err == nil && bytes.Contains(maps, []byte("/libcuda.so"))
}

// option finds the value of a command line's option, under any of its names.
func option(args []string, names ...string) string {
	for i, arg := range args {
		name, value, joined := strings.Cut(arg, "=")
		switch {
		case !slices.Contains(names, name):
		case joined:
			return value
		case i+1 < len(args):
			return args[i+1]
		}
	}
	return ""
}
