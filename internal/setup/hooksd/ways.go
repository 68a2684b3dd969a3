package hooksd

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
)

// Routes leaves out a file with a condition, which gives the hook only to some containers or to none.
func (s *Settings) Routes() ([]engine.Route, error) {
	var routes []engine.Route
	var errs []error
	seen := map[string]bool{}
	for _, dir := range slices.Backward(s.dirs) {
		paths, err := s.List(dir, "*.json")
		errs = append(errs, err)
		for _, path := range paths {
			name := filepath.Base(path)
			hook, err := loadHook(s.Draft, path)
			if name == hookFileName {
				errs = append(errs, err)
			}
			runs := hook != nil && !seen[name] && hook.When.Always && len(hook.Stages) > 0
			if runs && hookspec.IsOurs(hook.Hook) {
				routes = append(routes, engine.NewRoute(s.Draft, engine.ViaHooksD, path, hook.Hook, hook.Stages[0]))
			}
			seen[name] = true
		}
	}
	return routes, errors.Join(errs...)
}

// Ways has podman's --gpus, the CDI devices, and all else.
func (s *Settings) Ways(routes []engine.Route, devices []engine.Device) []engine.Way {
	var everyone string
	if len(routes) > 0 {
		everyone = routes[0].File
	}
	var ways []engine.Way
	if s.Engine == machine.Podman {
		ways = append(ways, s.gpusFlag(everyone, devices))
	}
	ways = append(ways, engine.DeviceWays(s.Draft, everyone, devices)...)
	others := engine.NewWay(s.Draft, "any other way", everyone, "no file of hooks.d has it")
	hasNVIDIAsHook := slices.ContainsFunc(s.dirs, func(dir string) bool {
		_, err := s.Host.Stat(dir + "/oci-nvidia-hook.json")
		return err == nil
	})
	if hasNVIDIAsHook {
		others.Name = "NVIDIA_VISIBLE_DEVICES, or any other way"
	} else if everyone == "" && engine.ChoseCDI(devices) {
		others.Answer = engine.LeftOut
	}
	return append(ways, others)
}

// gpusFlag is podman's --gpus, which stands for a CDI device.
func (s *Settings) gpusFlag(everyone string, devices []engine.Device) engine.Way {
	const name = "--gpus"
	if s.release.Before(5, 0) {
		return engine.Way{Name: name, Answer: engine.Unsupported, Why: "podman ignores it before release 5; use --device"}
	}
	gpu, ok := engine.NVIDIADevice(devices)
	if !ok {
		return engine.RefusedWay(s.Draft, name, "no CDI spec has "+gpu.Kind)
	}
	return engine.NewWay(s.Draft, name, cmp.Or(everyone, gpu.HookFrom()), gpu.File+" lacks it, and no file of hooks.d has it")
}

// CheckDaemon is for CRI-O, which watches its directories of hooks.
func (s *Settings) CheckDaemon(daemon *machine.Process, routes []engine.Route) (engine.Daemon, error) {
	stale := engine.StartedBefore(s.Draft, daemon, []string{s.dropIn})
	if stale.Stale != "" || len(routes) == 0 {
		return stale, nil
	}
	dir := filepath.Dir(routes[0].File)
	watched, err := daemon.Watches(dir)
	if err != nil || watched {
		return engine.Daemon{}, err
	}
	return engine.NeedsRestart(s.Draft, "it does not watch "+dir+", as after that directory was deleted and made again"), nil
}
