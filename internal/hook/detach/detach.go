// Package detach lets the hook end although one of its threads cannot.
//
// A thread that waits for a dead FUSE daemon or a frozen disk does not even end when its process exits,
// and a runtime waits for its hook as long as that takes. So the process that the runtime starts forks
// at once, and then only waits to be told its exit code. The child is the hook.
//
// Go cannot fork once its runtime is up, and to execute the program again would take as long as a third of the
// hook's work. So the fork is in assembly, and runs before the runtime: cmd/oci-hook/entry.s sees to that.
//
// The child ends with the parent, and the parent ends a child that does not answer. A child that dies before it
// has come to a GPU container, as under that container's rlimits, refuses nothing.
package detach

import (
	"os"

	"golang.org/x/sys/unix"
)

// What entry works with.
//
//nolint:unused // the assembly uses them
const (
	// A message is an exit code, with these added.
	noWait = 2 // the parent need not wait for the child's end
	notYet = 4 // it holds only if the child says no more

	patienceSeconds = 5 // the hook's own time limits are shorter

	// lifted are the limits that would kill the hook. crun hands it the container's.
	lifted = 1<<unix.RLIMIT_AS | 1<<unix.RLIMIT_DATA | 1<<unix.RLIMIT_FSIZE | 1<<unix.RLIMIT_CPU | 1<<unix.RLIMIT_NPROC

	// Go's monitor thread naps for 20 µs at a time, and waking it takes up to a tenth of the hook's time. It
	// inherits this leave to oversleep.
	slackNanoseconds = 300_000

	setTimerSlack, setDeathSignal = unix.PR_SET_TIMERSLACK, unix.PR_SET_PDEATHSIG
	sigchld, sigkill              = int(unix.SIGCHLD), int(unix.SIGKILL)
)

//nolint:unused // the assembly uses them
var (
	pipe      [2]int32 // to the parent; zero if there is none
	starterID int64    // the pid of the parent's parent

	message     byte
	watch       = unix.PollFd{Events: unix.POLLIN}
	patience    = unix.Timespec{Sec: patienceSeconds}
	unlimited   = unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	threadLocal [16]uint64
)

func entry() //nolint:unused // the runtime calls it

// Commit makes the hook's death refuse the start from now on, since the container may be left half served.
func Commit() {
	const files = 256
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && limit.Cur < files {
		_ = unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: files, Max: files}) // else an open fails, and says so
	}
	tell(1 | notYet)
}

func tell(message byte) {
	if pipe[1] != 0 {
		_, _ = unix.Write(int(pipe[1]), []byte{message}) // if the parent has gone, nobody waits
	}
}

// Starter is the pid of the process that started the program.
func Starter() int {
	if pipe[1] == 0 {
		return os.Getppid()
	}
	return int(starterID)
}

// Exit ends the program with the code 0 or 1. If reap is set, the parent first waits until this process
// is gone, and otherwise leaves that to init.
func Exit(code int, reap bool) {
	closeInherited()
	if reap {
		tell(byte(code))
	} else {
		tell(byte(code) | noWait)
	}
	os.Exit(code)
}

// closeInherited closes what the runtime gave the hook. runc waits for the end of its pipes, some of which
// it leaks at createContainer, and a thread that hangs would keep them open. All that Go opens is close-on-exec.
func closeInherited() {
	const most = 64
	for fd := range most {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
}
