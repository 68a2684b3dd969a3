package setup

import (
	"errors"
	"slices"

	"cudafit/internal/setup/containerd"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// Status is what an engine's files say, and whether its daemon has read them.
type Status struct {
	Engine machine.Name
	// Program is where the engine is installed, or empty.
	Program string
	// Routes is empty if the engine is not set up.
	Routes []engine.Route
	Ways   []engine.Way
	// NoCRI marks a containerd that does not serve Kubernetes, and so has nothing to set up.
	NoCRI bool
	// Err is why Routes and Ways may be short of some: a file that cannot be read.
	Err error

	Daemon engine.Daemon
	// DaemonErr is why a running daemon could not be checked.
	DaemonErr error
}

// Installed reports whether the engine's program was found.
func (s Status) Installed() bool { return s.Program != "" }

// Check gives the status of one engine. It changes nothing.
func Check(h machine.Host, name machine.Name) Status {
	status := Status{Engine: name, Program: h.Program(name)}
	d := txn.Look(h, name)
	s, err := readSettings(d, d.Config(name))
	if err != nil {
		status.Err = err
		return status
	}
	if c, ok := s.(*containerd.Settings); ok {
		if status.NoCRI = c.CheckCRI() != nil; status.NoCRI {
			return status
		}
		if status.Err = c.BelieveDump(); status.Err != nil {
			return status
		}
	}
	own, ownErr := s.Routes()
	offered, byCDI, devicesErr := devices.List(d, s)
	status.Routes = slices.Concat(own, byCDI)
	status.Err = errors.Join(ownErr, devicesErr)
	status.Ways = s.Ways(own, offered)
	if len(status.Routes) == 0 {
		return status
	}
	daemon, err := h.Daemon(name)
	if daemon != nil {
		status.Daemon, err = s.CheckDaemon(daemon, own)
	}
	status.DaemonErr = err
	return status
}
