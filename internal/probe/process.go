package probe

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/probe/jail"
)

const maxAnswer = 64 << 10

// starter starts a probe that writes to output, and returns its pid.
type starter func(output int) (int, error)

// result is what became of one probe, which has been killed but not yet reaped.
type result struct {
	pid    int
	answer Answer
	err    error
}

// onSpareThread runs work on a thread that it may spoil, and that ends with it. It keeps clear of the
// main thread, which cannot end and which /proc/self describes.
func onSpareThread(work func()) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			work()
			return
		}
		moved := make(chan struct{})
		onSpareThread(func() {
			close(moved)
			work()
		})
		<-moved
		runtime.UnlockOSThread()
	}()
}

func await(start starter, deadline time.Time) result {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return result{err: fmt.Errorf("%w: %w", ErrNotTried, err)}
	}
	defer unix.Close(pipe[0])
	pid, err := start(pipe[1])
	unix.Close(pipe[1])
	if err != nil {
		return result{err: fmt.Errorf("%w: %w", ErrNotTried, err)}
	}
	output, late := readAnswer(pipe[0], deadline)
	_ = unix.Kill(pid, unix.SIGKILL) // it is our child and not yet reaped, so the id is still its own
	answer, err := ParseOutput(output, late)
	return result{pid, answer, err}
}

// jailed starts the probe on the library at fd, which was opened in the mount namespace ns.
func jailed(program string, request Request, library, ns int) starter {
	return func(output int) (int, error) {
		if !canMount() { // the probe, as root of a new user namespace, does for itself what follows
			return spawn(program, ModeConfine, request, nil, output, library, &syscall.SysProcAttr{
				Cloneflags:  unix.CLONE_NEWUSER,
				UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
				GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
			})
		}
		if err := joinMounts(ns); err != nil {
			return 0, err
		}
		return jail.Start(
			jail.Spec{
				Program: program,
				Args:    request.args(ModeConfined),
				Library: library,
				Output:  output,
				GPU:     request.GPU,
				Helpers: request.OpenOnly,
			},
		)
	}
}

const ownMounts = "/proc/thread-self/ns/mnt"

func joinMounts(ns int) error {
	var theirs, ours unix.Stat_t
	if unix.Fstat(ns, &theirs) == nil && unix.Stat(ownMounts, &ours) == nil && theirs.Ino == ours.Ino {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("setns", unix.Setns(ns, unix.CLONE_NEWNS))
}

// spawn starts the probe outside a jail. A library, unless negative, becomes its LibraryFD.
func spawn(
	program, mode string,
	request Request,
	env []string,
	output, library int,
	attr *syscall.SysProcAttr,
) (int, error) {
	files, err := jail.Descriptors(output)
	if err != nil {
		return 0, err
	}
	defer unix.Close(int(files[0]))
	if library >= 0 {
		files = append(append(files[:LibraryFD:LibraryFD], uintptr(library)), files[min(LibraryFD+1, len(files)):]...)
	}
	attr.Setsid, attr.Pdeathsig = true, unix.SIGKILL
	pid, err := syscall.ForkExec(
		program,
		append([]string{Program}, request.args(mode)...),
		&syscall.ProcAttr{Dir: "/", Env: env, Files: files, Sys: attr},
	)
	return pid, os.NewSyscallError("start "+program, err)
}

// Confine is ModeConfine: it runs the probe in a jail, with this process's output, until it ends.
func Confine(request Request) error {
	runtime.LockOSThread()
	pid, err := jail.Start(
		jail.Spec{
			Program: "/proc/self/exe",
			Args:    request.args(ModeConfined),
			Library: LibraryFD,
			Output:  1,
			GPU:     request.GPU, Helpers: request.OpenOnly,
		},
	)
	if err == nil {
		reap(pid, time.Now().Add(time.Hour))
	}
	return err
}

// reap waits for a child, but not for ever: a process that is stuck in the kernel cannot be helped.
func reap(pid int, limit time.Time) {
	if fd, err := unix.PidfdOpen(pid, 0); err == nil { // before Linux 5.3 the loop below does the waiting
		readable(fd, limit)
		unix.Close(fd)
	}
	for {
		done, err := unix.Wait4(pid, nil, unix.WNOHANG, nil)
		if (done != 0 && !errors.Is(err, unix.EINTR)) || time.Now().After(limit) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// readable looks once even past the deadline: on a busy node the answer may have waited longer than we.
func readable(fd int, deadline time.Time) bool {
	for {
		left := max(time.Until(deadline), 0)
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(left.Milliseconds())+1)
		if ready > 0 || (left == 0 && !errors.Is(err, unix.EINTR)) {
			return ready > 0
		}
	}
}

// readAnswer reads until a line of JSON has come, the pipe closes or time is up.
func readAnswer(pipe int, deadline time.Time) (output []byte, late bool) {
	buffer := make([]byte, 1024)
	for len(output) < maxAnswer && !bytes.HasSuffix(output, []byte("}\n")) {
		if !readable(pipe, deadline) {
			return output, true
		}
		n, _ := unix.Read(pipe, buffer) // a failed read ends the output as well
		if n <= 0 {
			break
		}
		output = append(output, buffer[:n]...)
	}
	return output, false
}

func canMount() bool {
	var data [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
	return err == nil && data[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}
