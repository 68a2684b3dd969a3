// Package hook is the OCI hook. start.go has the way of one start: facts, choice, plan, apply, report.
// attempt.go keeps the time limits around it.
package hook

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/hook/detach"
	"cudafit/internal/hookspec"
	"cudafit/internal/report"
	"cudafit/internal/version"
)

// The time limits, counted from the hook's start.
const (
	// probeLimit ends all loading of libraries. Their notes decide from then on.
	probeLimit = 2500 * time.Millisecond
	// attemptLimit gives up on a thread that hangs in the kernel.
	attemptLimit = 4500 * time.Millisecond
	// fallbackLimit is set aside from it for each of the fallbackTries at supplying the host's driver, where
	// the container depends on that.
	fallbackLimit = 350 * time.Millisecond
	fallbackTries = 2
	// undoTime before the end of an attempt its lookups and writes begin to fail, so that what it has
	// done is taken back in good order.
	undoTime = 150 * time.Millisecond
	// TotalLimit is when the runtime has its answer, even if the log is still being written.
	TotalLimit = 4800 * time.Millisecond
)

// memoryGoal has garbage collected early. The hook runs outside the container's cgroup.
const memoryGoal = 32 << 20

// hook is one run of the program.
type hook struct {
	began  time.Time
	args   hookspec.Arguments
	stdin  io.Reader
	stderr io.Writer
}

// Run is the whole program. It exits with 1 to refuse the container's start, and otherwise with 0.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) {
	h := &hook{began: time.Now(), args: hookspec.Parse(args), stdin: stdin, stderr: stderr}
	switch {
	case h.args.Has("--help"):
		fmt.Fprint(stdout, hookspec.Usage())
		detach.Exit(0, true)
	case h.args.Has("--version"):
		fmt.Fprintln(stdout, hookspec.Program, version.Version)
		detach.Exit(0, true)
	}
	// The signal at the parent's death is the first thread's, and a change of user would clear it there.
	runtime.LockOSThread()
	debug.SetMemoryLimit(memoryGoal)
	unix.Umask(0o022) // runtimes hand down anything from 0 to 077

	limit := attemptLimit
	if h.args.Has(hookspec.SupplyFlag) {
		limit -= fallbackTries * fallbackLimit
	}
	s := h.attempt(h.initial(), limit, h.serve)
	for limit < attemptLimit && s.action() == decide.SupplyHost && s.stage != applied {
		limit += fallbackLimit
		s = h.attempt(s, limit, h.supplyHost)
	}

	code := 0
	if s.action() == decide.Refuse {
		code = 1
	}
	if s.action() != decide.Ignore {
		time.AfterFunc(TotalLimit-time.Since(h.began), func() { detach.Exit(code, false) })
		h.complain(guarded(func() { h.report(s) }))
	}
	// At createContainer a process that is left to end by itself would be left to the container's init.
	inside := s.container != nil && s.container.inside
	detach.Exit(code, inside && !s.hung)
}

// initial is the status of a start of which nothing is known. Trouble is logged, and refuses nothing.
func (h *hook) initial() status {
	settings, _ := h.args.Override(config.Default(), nil) // a bad flag is reported with the file's faults
	return status{settings: settings, situation: decide.Situation{Access: decide.Granted}}
}

// complain tells the runtime of an error. It shows that only if the start is refused.
func (h *hook) complain(err error) {
	if err != nil {
		fmt.Fprintln(h.stderr, "cudafit:", report.Text(err.Error()))
	}
}
