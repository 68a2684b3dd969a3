package probe

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/driver"
	"cudafit/internal/paths"
	"cudafit/internal/rootfs"
)

const (
	// Timeout is how long one library gets. A cold load of a real one takes about a tenth of a second.
	Timeout = 2 * time.Second
	// PatientTimeout is for commands, which hold up no container's start. A library may come over a
	// slow network file system, and cuInit takes seconds on GPUs that are not kept awake.
	PatientTimeout = 20 * time.Second
)

// The ways in which a probe can end without having learnt anything. Any other error is the library's fault.
var (
	ErrNotTried = errors.New("the probe could not be confined")
	// ErrOutOfTime may be the fault of a busy node or of a lazily pulled image.
	ErrOutOfTime = errors.New("the probe ran out of time")
)

// Inconclusive reports whether an error says nothing about the library.
func Inconclusive(err error) bool { return errors.Is(err, ErrNotTried) || errors.Is(err, ErrOutOfTime) }

// Prober runs probes.
type Prober struct {
	Path     string        // of cuda-probe; the one that belongs to the running program if empty
	Timeout  time.Duration // for each probe; the constant Timeout if zero
	Deadline time.Time     // if set, no probe outlasts it
	Off      string        // if set, why no probe may be started

	dying []int
}

// Locate finds the probe that belongs to the running program.
func Locate() string { return paths.Program(Program, unix.X_OK) }

func (p *Prober) program() string {
	if p.Path == "" {
		p.Path = Locate()
	}
	return p.Path
}

// Load loads a library that nobody trusts, confined.
func (p *Prober) Load(root *rootfs.Root, library rootfs.Node, request Request) (Answer, error) {
	file, err := root.Open(library)
	if rootfs.Fatal(err) {
		return Answer{}, fmt.Errorf("%w: %w", ErrNotTried, err)
	}
	if err != nil {
		return Answer{}, err
	}
	ns, err := unix.Open(ownMounts, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		file.Close()
		return Answer{}, fmt.Errorf("%w: open %s: %w", ErrNotTried, ownMounts, err)
	}
	start := jailed(p.program(), request, int(file.Fd()), ns)
	return p.run(start, func() {
		unix.Close(ns)
		file.Close()
	})
}

// LoadHost loads the host's own libcuda, in the open: it may need any of the host's libraries.
func (p *Prober) LoadHost(set *driver.Set, request Request) (Answer, error) {
	return p.trusted(ModeHost, set.Root.HostPath(set.Libcuda().Path), request)
}

// Devices asks the host's NVML library for the GPUs.
func (p *Prober) Devices(nvml string) ([]Device, error) {
	answer, err := p.trusted(ModeNVML, nvml, Request{})
	return answer.Devices, err
}

func (p *Prober) trusted(mode, library string, request Request) (Answer, error) {
	request.Library = library
	var env []string
	if runtime.GOARCH == "arm64" { // a Jetson's libcuda links to the libraries beside it
		env = []string{"LD_LIBRARY_PATH=" + filepath.Dir(library)}
	}
	program := p.program()
	start := func(output int) (int, error) {
		return spawn(program, mode, request, env, output, -1, &syscall.SysProcAttr{})
	}
	return p.run(start, func() {})
}

// run starts a probe. release is called once start has no more use for its descriptors.
func (p *Prober) run(start starter, release func()) (Answer, error) {
	deadline := time.Now().Add(cmp.Or(p.Timeout, Timeout))
	if !p.Deadline.IsZero() && p.Deadline.Before(deadline) {
		deadline = p.Deadline
	}
	if p.Off != "" {
		release()
		return Answer{}, fmt.Errorf("%w: %s", ErrNotTried, p.Off)
	}
	if time.Until(deadline) <= 0 {
		release()
		return Answer{}, fmt.Errorf("%w: earlier steps used up the time for loading", ErrOutOfTime)
	}
	done := make(chan result, 1)
	onSpareThread(func() {
		r := await(start, deadline)
		release()
		done <- r
	})
	// Building the jail can stall on the image's storage, where await does not watch the clock.
	const grace = 200 * time.Millisecond
	select {
	case r := <-done:
		if r.pid != 0 {
			p.dying = append(p.dying, r.pid)
		}
		return r.answer, r.err
	case <-time.After(max(time.Until(deadline), 0) + grace):
		return Answer{}, ErrOutOfTime
	}
}

// Close waits until every probe is gone. They are killed as they answer, and reaped only here so
// that the caller does not wait while the kernel takes their namespaces apart.
func (p *Prober) Close() {
	limit := time.Now().Add(200 * time.Millisecond)
	for _, pid := range p.dying {
		reap(pid, limit)
	}
	p.dying = nil
}
