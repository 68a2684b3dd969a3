package docker

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/txn"
)

// isRuncLike leaves out runtimes such as gVisor's, whose containers do not use the host's kernel.
func isRuncLike(program string) bool {
	name := filepath.Base(program)
	return name == "runc" || name == "crun" || isNVIDIARuntime(program)
}

func isNVIDIARuntime(program string) bool {
	return strings.HasPrefix(filepath.Base(program), nvidiaRuntime)
}

func (s *Settings) wrapRuntimes(hook hookspec.Entry) error {
	names := s.config.Names(dockerRuntimes)
	for _, name := range names {
		if isRuncLike(s.runtimes[name].Path) {
			if err := s.wrap(name, s.runtimes[name].Path, hook); err != nil {
				return err
			}
		}
	}
	isStock := s.defaultRuntime == stockRuntime || s.defaultRuntime == stockAlias
	switch {
	case slices.Contains(names, s.defaultRuntime) && isRuncLike(s.runtimes[s.defaultRuntime].Path):
		return nil
	case isStock && s.flags.value("--default-runtime") != "":
		return fmt.Errorf("%s has --default-runtime, so --gpus would get no hook; take it out, restart Docker, "+
			"and run this again", s.flags.source("--default-runtime"))
	case !isStock || slices.Contains(names, stockAlias):
		s.Notef("warning: the default runtime %s is not known to be like runc, and gets the hook only from a CDI device",
			s.defaultRuntime)
		return nil
	}
	name := stockAlias
	if s.release.Before(25, 0) {
		name = ownRuntime
	}
	if err := s.wrap(name, stockRuntime, hook); err != nil {
		return err
	}
	return s.Set(s.config, txn.Edit{Key: dockerDefault, New: confedit.Quote(name)})
}

func (s *Settings) wrap(name, program string, hook hookspec.Entry) error {
	if hook.Stage == "prestart" && isNVIDIARuntime(program) {
		hook.Stage = "" // that runtime appends its own prestart hook later, and ours must follow it
	}
	script := s.runtimeScriptPath(name)
	if err := s.putScript(script, runtimeScript{runtime: program, hook: hook}); err != nil {
		return err
	}
	return s.Set(s.config, txn.Edit{Key: dockerRuntimes.With(name, "path"), New: confedit.Quote(script)})
}

// Routes lists the scripts that add the hook.
func (s *Settings) Routes() ([]engine.Route, error) {
	var routes []engine.Route
	below, err := s.belowNVIDIA()
	errs := []error{err}
	var paths []string
	for _, name := range s.config.Names(dockerRuntimes) {
		paths = append(paths, s.runtimes[name].Path)
	}
	for _, path := range append(paths, below) {
		script, err := loadRuntimeScript(s.Draft, path)
		errs = append(errs, err)
		if script.wrapper != "" {
			entry, stage := script.hook.OCI()
			route := engine.NewRoute(s.Draft, engine.ViaWrapper, path, entry, stage)
			if !s.Host.IsProgram(script.wrapper) && route.Missing == "" {
				route.Missing = script.wrapper
			}
			routes = append(routes, route)
		}
	}
	return routes, errors.Join(errs...)
}

// RemoveStrays takes out the scripts and the placeholder.
func (s *Settings) RemoveStrays() error {
	for _, name := range s.config.Names(dockerRuntimes) {
		if isRuntimeScript(s.runtimes[name].Path) {
			if err := s.unwrap(name); err != nil {
				return err
			}
		}
	}
	if err := s.leaveNVIDIA(); err != nil {
		return err
	}
	scripts, err := s.List(filepath.Dir(s.config.File.Path), RuntimeScriptName+"*")
	for _, path := range append(scripts, placeholderPath) {
		err = errors.Join(err, s.Drop(path))
	}
	return err
}

// unwrap takes a script out of daemon.json without the journal.
func (s *Settings) unwrap(name string) error {
	key := dockerRuntimes.With(name, "path")
	if name != stockAlias && name != ownRuntime {
		f, err := s.Open(s.runtimes[name].Path)
		if err != nil {
			return err
		}
		program := cmp.Or(parseRuntimeScript(f.Old.Text).runtime, stockRuntime)
		if !f.Old.Exists && name == "nvidia" {
			program = nvidiaRuntime
		}
		defer s.config.Save()
		return s.config.Wrap(s.config.Set(key, confedit.Quote(program)))
	}
	if s.defaultRuntime == name && s.config.Has(dockerDefault) {
		if err := s.config.Prune(dockerDefault); err != nil {
			return err
		}
	}
	return s.config.Prune(key)
}
