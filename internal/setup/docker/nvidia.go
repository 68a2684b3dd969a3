package docker

import (
	"path/filepath"
	"slices"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/txn"
)

// "nvidia-ctk runtime configure" writes the runtime nvidia anew in daemon.json, without cudafit's script. It leaves the
// settings of NVIDIA's runtime alone, which list the runtimes that it may hand a container on to. So a second script
// stands first in that list. NVIDIA's runtime passes over one that is missing.
const (
	nvidiaConfig  = "/etc/nvidia-container-runtime/config.toml"
	nvidiaRuntime = "nvidia-container-runtime"
	belowName     = RuntimeScriptName + ".below-nvidia"
)

var nvidiaRuntimes = confedit.Key{nvidiaRuntime, "runtimes"}

func (s *Settings) readNVIDIAs() (doc txn.Document, runtimes []string, err error) {
	doc, err = s.Parse(nvidiaConfig, confedit.TOML)
	if err == nil {
		err = txn.Get(doc, nvidiaRuntimes, &runtimes)
	}
	if err == nil && !doc.Has(nvidiaRuntimes) {
		runtimes = []string{"runc", "crun"}
	}
	return doc, runtimes, err
}

func (s *Settings) getBelowNVIDIA(hook hookspec.Entry) error {
	if s.Host.FindProgram(nvidiaRuntime) == "" {
		return nil
	}
	doc, runtimes, err := s.readNVIDIAs()
	if err != nil {
		return err
	}
	used := slices.IndexFunc(runtimes, func(name string) bool { return s.Host.IsProgram(name) || s.Host.FindProgram(name) != "" })
	if used < 0 {
		return nil
	}
	path := filepath.Join(filepath.Dir(s.config.File.Path), belowName)
	if err := s.putScript(path, runtimeScript{runtime: runtimes[used], hook: hook, shared: true}); err != nil {
		return err
	}
	doc.File.Watched = true // it is read at each call
	return s.Set(doc, txn.Edit{Key: nvidiaRuntimes, New: confedit.QuoteList(append([]string{path}, runtimes...))})
}

// belowNVIDIA gives the script that NVIDIA's runtime hands containers on to, if there is one.
func (s *Settings) belowNVIDIA() (string, error) {
	_, runtimes, err := s.readNVIDIAs()
	if len(runtimes) == 0 || !isRuntimeScript(runtimes[0]) || !s.Host.IsProgram(runtimes[0]) {
		return "", err
	}
	return runtimes[0], nil
}

// leaveNVIDIA takes the script out of a list that has changed since setup.
func (s *Settings) leaveNVIDIA() error {
	doc, runtimes, err := s.readNVIDIAs()
	if err != nil || !slices.ContainsFunc(runtimes, isRuntimeScript) {
		return err
	}
	defer doc.Save()
	return doc.Wrap(doc.Set(nvidiaRuntimes, confedit.QuoteList(slices.DeleteFunc(runtimes, isRuntimeScript))))
}
