// Package jail confines the probe before it loads an image's library.
//
// Start gives one thread a mount namespace and a root that holds only glibc, the probe and the
// library, and starts the probe from it with no privilege at all. Doing that before the exec is what
// makes it hold for every thread of the probe: a Go program linked to libc cannot change the
// capabilities of the threads that its runtime has already started. The probe then calls Lock, for
// its limits and the seccomp filter.
package jail

import (
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Library is the path of the untrusted library inside the jail.
const Library = "/image/libcuda.so.1"

const (
	// firstOwnID starts the range of user ids that systemd leaves unused.
	firstOwnID = 0x7000_0000
	nobody     = 65534
	mib        = 1 << 20
)

// GPU is what a jail gets so that cuInit can run in it.
type GPU struct {
	Nodes   []string `json:"nodes"`    // device nodes, which appear in /dev under their base names
	ProcDir string   `json:"proc_dir"` // appears as /proc/driver/nvidia
	Buses   []string `json:"buses"`    // PCI addresses of the cards
}

// Spec describes a jail and the process to start in it.
type Spec struct {
	Helpers bool   // the library is no libcuda, and may link to more than glibc
	Program string // the probe, on the host
	Args    []string
	Library int // an open descriptor, whose mount is in the calling thread's namespace
	Output  int // becomes standard output
	GPU     *GPU
}

// Start starts the probe in a jail and returns its pid. It needs CAP_SYS_ADMIN. The calling thread
// must be locked, is of no use afterwards, and takes the probe with it when it ends.
func Start(spec Spec) (int, error) {
	files, err := Descriptors(spec.Output)
	if err != nil {
		return 0, err
	}
	defer unix.Close(int(files[0]))
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return 0, os.NewSyscallError("unshare", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, os.NewSyscallError("make mounts private", err)
	}
	groups, err := enterRoot(spec)
	if err != nil {
		return 0, err
	}
	if err := withholdPrivileges(); err != nil {
		return 0, err
	}
	defer limitStack()()
	// A network namespace is slow to make, and only cuInit may open a socket at all.
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true, Pdeathsig: unix.SIGKILL}
	if spec.GPU != nil {
		attr.Cloneflags |= unix.CLONE_NEWNET | unix.CLONE_NEWIPC
	}
	argv := append([]string{loaderPath, "--library-path", libDir, programPath}, spec.Args...)
	var pid int
	for _, attr.Credential = range users(groups) {
		pid, err = syscall.ForkExec(loaderPath, argv, &syscall.ProcAttr{Dir: "/", Files: files, Sys: attr})
		if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.EPERM) {
			break
		}
	}
	return pid, os.NewSyscallError("start the probe", err)
}

// users lists who the probe might run as, best first. An id that no other process has makes
// RLIMIT_NPROC count the probe's threads alone. A user namespace has only nobody, or only one id.
func users(groups []uint32) []*syscall.Credential {
	own := firstOwnID + rand.Uint32N(1<<24)
	return []*syscall.Credential{{Uid: own, Gid: own, Groups: groups}, {Uid: nobody, Gid: nobody, Groups: groups}, nil}
}

// Descriptors gives a child output, /dev/null for its other streams, and nothing else: not even
// what a runtime has leaked to this process. The caller closes the first.
func Descriptors(output int) ([]uintptr, error) {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open "+os.DevNull, err)
	}
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		unix.Close(null)
		return nil, err
	}
	const closed = ^uintptr(0)
	files := []uintptr{uintptr(null), uintptr(output), uintptr(null)}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name()) // they are all numbers
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		for err == nil && flags&unix.FD_CLOEXEC == 0 && len(files) <= fd {
			files = append(files, closed)
		}
	}
	return files, nil
}

// withholdPrivileges leaves this thread its capabilities, and sees to it that no exec passes one on.
func withholdPrivileges() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > unix.CAP_SYS_ADMIN {
			break
		}
		if err != nil {
			return os.NewSyscallError("drop capabilities", err)
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return errors.Join(
		os.NewSyscallError("capset", unix.Capset(&header, &sets[0])),
		os.NewSyscallError("set no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)),
	)
}

// limitStack lowers the stack limit while the probe starts. glibc sizes every thread's stack by it,
// and the 64 MiB that GPU containers often ask for would use up the probe's memory.
func limitStack() (restore func()) {
	var old unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_STACK, &old) != nil || old.Cur <= 8*mib {
		return func() {}
	}
	// The soft limit can always be lowered, and raised again to where it was.
	_ = unix.Setrlimit(unix.RLIMIT_STACK, &unix.Rlimit{Cur: 8 * mib, Max: old.Max})
	return func() { _ = unix.Setrlimit(unix.RLIMIT_STACK, &old) }
}
