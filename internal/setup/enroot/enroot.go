// Package enroot sets up enroot, and with it Slurm's pyxis.
package enroot

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// scriptName sorts after enroot's own 98-nvidia.sh, which gives the container its GPUs.
const scriptName = "99-cudafit.sh"

// Settings is where enroot looks for hooks: in root's directory, and then in the user's.
type Settings struct {
	*txn.Draft
	dirs []string
}

var (
	sysconfSetting = regexp.MustCompile(`(?m)^\s*(?:config::export\s+)?ENROOT_SYSCONF_PATH[\s=]+"?(/[^"\s]*)`)
	hookCall       = regexp.MustCompile(`(?m)^[^#\n]*exec '?([^'\n]*cudafit)'? enroot-hook(.*)`)
)

// Read finds the directories. enroot's program is a script that names the first, and enroot.conf there may move it.
func Read(d *txn.Draft) (*Settings, error) {
	sysconf := "/etc/enroot"
	follow := func(path string) error {
		text, err := d.Host.ReadFile(path)
		if match := sysconfSetting.FindSubmatch(text); match != nil {
			sysconf = string(match[1])
		}
		if machine.IsMissing(err) {
			return nil
		}
		return err
	}
	if program := d.Host.Program(machine.Enroot); program != "" {
		if err := follow(program); err != nil {
			return nil, err
		}
	}
	dropIns, err := d.List(sysconf+"/enroot.conf.d", "*.conf")
	for _, path := range slices.Backward(append([]string{sysconf + "/enroot.conf"}, dropIns...)) { // the first to set it holds
		err = cmp.Or(err, follow(path))
	}
	if err != nil {
		return nil, err
	}
	s := &Settings{Draft: d, dirs: []string{filepath.Join(sysconf, "hooks.d")}}
	if user := d.Host.User; user != nil {
		s.dirs = append(s.dirs, filepath.Join(user.ConfigHome, "enroot/hooks.d"))
	}
	return s, nil
}

// AddHook writes a script that does nothing once cudafit is gone, since enroot gives up on a hook that fails.
func (s *Settings) AddHook(o engine.Options) error {
	routes, err := s.Routes()
	if err != nil {
		return err
	}
	if len(routes) > 0 && routes[0].Missing == "" && o.HooksDir == "" {
		s.Notef("enroot gets the hook from %s", routes[0].File)
		return nil
	}
	path := filepath.Join(cmp.Or(o.HooksDir, s.dirs[len(s.dirs)-1]), scriptName)
	f, err := s.Open(path)
	if err != nil {
		return err
	}
	if f.New.Exists {
		return fmt.Errorf("%s is in the way: setup did not write it; remove it", f.Place)
	}
	program := filepath.Join(filepath.Dir(o.Hook.Path), "cudafit") // as in a build
	if !s.Host.IsProgram(program) {
		program = filepath.Join(filepath.Dir(o.Hook.Path), "../../bin/cudafit")
	}
	if s.Host.Root == "" && !s.Host.IsProgram(program) {
		return fmt.Errorf("%s is missing, and enroot would run it; install cudafit whole", program)
	}
	command := engine.ShellWords(program) + " enroot-hook"
	if o.Hook.DriverRoot != "" {
		command += " -- --driver-root " + engine.ShellWords(o.Hook.DriverRoot)
	}
	return s.Put(path, fmt.Sprintf("#!/bin/sh\n# %s\n[ ! -x %s ] || exec %s\n", txn.Mark, engine.ShellWords(program), command))
}

// Routes lists setup's scripts, and links to the package's.
func (s *Settings) Routes() ([]engine.Route, error) {
	var routes []engine.Route
	for _, dir := range s.dirs {
		f, err := s.Open(filepath.Join(dir, scriptName))
		if err != nil {
			return routes, err
		}
		call := hookCall.FindStringSubmatch(f.New.Text)
		if call == nil || !s.Host.IsProgram(f.Path) {
			continue
		}
		hook := specs.Hook{Path: call[1]}
		if _, root, ok := strings.Cut(call[2], " --driver-root "); ok {
			hook.Args = []string{call[1], "--driver-root", strings.Trim(root, "'")}
		}
		routes = append(routes, engine.NewRoute(s.Draft, engine.ViaHooksD, filepath.Join(dir, scriptName), hook, ""))
	}
	return routes, nil
}

// Ways has enroot's only one.
func (s *Settings) Ways(routes []engine.Route, _ []engine.Device) []engine.Way {
	var from string
	if len(routes) > 0 {
		from = routes[0].File
	}
	return []engine.Way{engine.NewWay(s.Draft, "NVIDIA_VISIBLE_DEVICES", from, "no script of hooks.d calls it")}
}

// RemoveStrays takes the script if the journal was lost.
func (s *Settings) RemoveStrays() error {
	return s.Drop(filepath.Join(s.dirs[len(s.dirs)-1], scriptName))
}

// EnableCDI fails.
func (s *Settings) EnableCDI() error { return errors.New("enroot reads no CDI specs") }

// CDISwitchedOff is always so.
func (s *Settings) CDISwitchedOff() bool { return true }

// CDIDirs lists none.
func (s *Settings) CDIDirs() []string { return nil }

// Finish has nothing to do.
func (s *Settings) Finish() error { return nil }

// Advice is that enroot reads its hooks at each start.
func (s *Settings) Advice(bool) string {
	return engine.NothingToRestart + "; this holds from each container's next start"
}

// CheckDaemon finds none.
func (s *Settings) CheckDaemon(*machine.Process, []engine.Route) (engine.Daemon, error) {
	return engine.Daemon{}, nil
}
