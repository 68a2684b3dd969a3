// Package setup gives cudafit's hook to a container engine by way of its settings, takes it away again, and says
// which of the engine's containers get it. Each engine has a package below this one.
package setup

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/containerd"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/docker"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/enroot"
	"cudafit/internal/setup/hooksd"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// Removal says how to undo a set-up.
type Removal struct {
	// Config is as in Options.
	Config string
	// Shared also takes the files that were set up for another engine as well.
	Shared bool
	// Uninstalling is the path of a hook that is about to be deleted, and that nothing may go on calling.
	Uninstalling string
}

func readSettings(d *txn.Draft, config string) (engine.Settings, error) {
	switch d.Engine {
	case machine.Podman:
		return hooksd.ReadPodman(d, config)
	case machine.CRIO:
		return hooksd.ReadCRIO(d, config)
	case machine.Containerd, machine.K3s, machine.RKE2:
		return containerd.Read(d, config)
	case machine.Docker:
		return docker.Read(d, config)
	case machine.Enroot:
		return enroot.Read(d)
	}
	return nil, fmt.Errorf("unknown engine %q", d.Engine)
}

// cleanSettings reads the engine's settings as they are without anything of setup's.
func cleanSettings(d *txn.Draft, config string) (engine.Settings, error) {
	s, err := readSettings(d, config)
	if err != nil {
		return nil, err
	}
	if err := s.RemoveStrays(); err != nil {
		return nil, err
	}
	if err := devices.RemoveStraySpecs(d, s); err != nil {
		return nil, err
	}
	return readSettings(d, config)
}

// Setup drafts the changes that give an engine the hook. They replace those of an earlier Setup.
func Setup(h machine.Host, name machine.Name, o engine.Options) (*txn.Draft, error) {
	d, err := txn.Undo(h, name, false)
	if err != nil {
		return nil, err
	}
	if err := checkHook(d, o.Hook); err != nil {
		return nil, err
	}
	o.Config = cmp.Or(o.Config, d.Config(name))
	if o.Config != "" {
		d.RememberConfig(o.Config)
	}
	s, err := cleanSettings(d, o.Config)
	if err != nil {
		return nil, err
	}
	if o.CDI {
		err = devices.Add(d, s, o.Hook)
	} else {
		err = s.AddHook(o)
	}
	if err == nil && name != machine.Enroot {
		err = keepCheckpoints(d)
	}
	if err != nil {
		return nil, err
	}
	if err := conclude(d, s, ""); err != nil {
		return nil, err
	}
	advise(d, s, false)
	if !d.Changed() && name.HasDaemon() {
		d.Notef("if it has been running since before it was set up: %s", h.RestartCommand(name))
	}
	return d, nil
}

// Remove drafts the changes that undo Setup. What an existing container needs in order to start stays.
func Remove(h machine.Host, name machine.Name, r Removal) (*txn.Draft, error) {
	d, err := txn.Undo(h, name, r.Shared)
	if err != nil {
		return nil, err
	}
	config := cmp.Or(r.Config, d.Config(name))
	s, err := cleanSettings(d, config)
	if err != nil {
		// Settings that cannot be read matter only if they may name a file of setup's.
		mayNameOurs := name.HasDaemon() && name != machine.CRIO && d.Changed()
		if mayNameOurs || d.Mentions(containerd.BaseSpecName) || d.Mentions(docker.RuntimeScriptName) {
			return nil, err
		}
		d.Notef("could not look for more: %v", err)
		if d.Changed() && name.HasDaemon() {
			d.Notef("%s", engine.RestartAdvice(d))
		}
		return d, nil
	}
	// To switch off an engine that is not installed, "all" would only leave files about.
	if hooks, ok := s.(*hooksd.Settings); ok && r.Uninstalling == "" && (!r.Shared || h.Program(name) != "") {
		if err := hooks.SwitchOff(); err != nil {
			return nil, err
		}
	}
	if err := conclude(d, s, r.Uninstalling); err != nil {
		return nil, err
	}
	advise(d, s, true)
	tellWhatRemains(d, config)
	return d, nil
}

// conclude ends a Setup or a Remove.
func conclude(d *txn.Draft, s engine.Settings, uninstalling string) error {
	if err := devices.UpdateNVIDIASpecs(d, s); err != nil {
		return err
	}
	if err := keepNamedDevices(d, s, uninstalling); err != nil {
		return err
	}
	if err := s.Finish(); err != nil {
		return err
	}
	d.Settle()
	return nil
}

func tellWhatRemains(d *txn.Draft, config string) {
	s, err := readSettings(d, config)
	var routes []engine.Route
	if err == nil {
		routes, err = s.Routes()
	}
	if err != nil {
		d.Notef("could not look for more: %v", err)
	}
	for _, route := range routes {
		why := "this command did not write"
		if owners := d.Owners(route.File); len(owners) > 0 {
			why = fmt.Sprintf("stays until \"cudafit setup %s --remove\"", owners[0])
		}
		d.Notef("the hook still comes from %s, which %s", route.File, why)
	}
}

func checkHook(d *txn.Draft, hook hookspec.Entry) error {
	if err := hook.Check(); err != nil {
		return err
	}
	if d.Host.IsProgram(hook.Path) {
		warnOfHookPath(d, hook.Path)
		return nil
	}
	if d.Host.Root == "" {
		return fmt.Errorf("the hook %s is not a program; install it there, or name it with --hook-path", hook.Path)
	}
	d.Notef("the hook %s is not yet in %s", hook.Path, d.Host.Root)
	return nil
}

// warnOfHookPath is for a hook that is run from where it was built.
func warnOfHookPath(d *txn.Draft, hook string) {
	if d.Host.User != nil || d.Host.Root != "" {
		return
	}
	var private, replaceable bool
	for path := hook; path != "/"; path = filepath.Dir(path) {
		var st unix.Stat_t
		if unix.Stat(path, &st) == nil {
			private = private || st.Mode&unix.S_IXOTH == 0
			replaceable = replaceable || st.Uid != 0
		}
	}
	const fix = `install it with "make install"`
	if replaceable {
		d.Notef("warning: root will run %s, which another user can replace; %s", hook, fix)
	}
	if private && d.Engine == machine.Podman {
		d.Notef("warning: other users cannot run %s, so their rootless containers will not start; %s", hook, fix)
	}
}

// advise goes by what changed. Every engine watches its directories of CDI specs.
func advise(d *txn.Draft, s engine.Settings, removed bool) {
	switch {
	case slices.ContainsFunc(d.Changes(), (*txn.File).ReadAtStart):
		d.Notef("%s", s.Advice(removed))
	case d.Changed():
		d.Notef(engine.NothingToRestart)
	}
}
