package docker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// Finish takes back those of the draft's deletions that would stop an existing container from being
// stopped or started. What stays is in no journal: it has the mark, so a later run takes it when it can.
func (s *Settings) Finish() error {
	before, err := confedit.Parse(confedit.JSON, s.config.File.Old.Text)
	if err != nil {
		return s.config.Wrap(err)
	}
	containers, err := s.containers()
	if errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 { // this can only be a dry run
		return nil
	}
	if err != nil {
		return fmt.Errorf("look for containers that need the set-up: %w", err)
	}
	if err := s.keepScripts(); err != nil {
		return err
	}
	if err := s.keepOwnRuntime(before, containers); err != nil {
		return err
	}
	if err := s.keepPlaceholder(); err != nil {
		return err
	}
	usesCDI := slices.ContainsFunc(containers, func(c dockerContainer) bool { return len(c.cdiDevices()) > 0 })
	if !usesCDI || before.Raw(dockerCDI) != "true" || s.config.Raw(dockerCDI) == "true" {
		return nil
	}
	if s.release.From(28, 2) && s.config.Raw(dockerCDI) == "" { // there it is on by default
		return nil
	}
	s.Notef("%s stays on, since a container names a CDI device", dockerCDI)
	defer s.config.Save()
	return s.config.Wrap(s.config.Set(dockerCDI, "true"))
}

// keepScripts turns each script that a process may still call into one that only runs the real runtime.
func (s *Settings) keepScripts() error {
	processes, err := s.Host.Processes()
	if err != nil {
		return err
	}
	for _, f := range s.Files {
		if !isRuntimeScript(f.Path) || filepath.Base(f.Path) == belowName || !f.Old.Exists || f.New.Exists {
			continue
		}
		script := parseRuntimeScript(f.Old.Text)
		unnamedSince := time.Now()
		if info, err := os.Stat(f.Place); err == nil && script.wrapper == "" {
			unnamedSince = info.ModTime()
		}
		// A daemon that started later has not heard of it. With live-restore, a container's shim can be older.
		inUse := slices.ContainsFunc(processes, func(p machine.Process) bool {
			return (p.Name == "dockerd" || isDockersShim(p)) && p.Started.Before(unnamedSince)
		})
		if inUse && script.runtime != "" {
			f.New = txn.Holding(runtimeScript{runtime: script.runtime}.text())
			s.Notef("%s stays for the running daemon and its containers, and no longer adds the hook", f.Path)
		}
	}
	return nil
}

func isDockersShim(p machine.Process) bool {
	return strings.HasPrefix(p.Name, "containerd-shim") && slices.Contains(p.Lines("cmdline", "\x00"), "moby")
}

// keepOwnRuntime is for Docker before 25, whose containers name a runtime that only daemon.json defines.
// A running daemon goes on giving new ones that name.
func (s *Settings) keepOwnRuntime(before *confedit.Document, containers []dockerContainer) error {
	key := dockerRuntimes.With(ownRuntime, "path")
	if !before.Has(key) || s.config.Has(key) {
		return nil
	}
	script, err := s.Open(s.runtimeScriptPath(ownRuntime))
	if err != nil {
		return err
	}
	named := slices.ContainsFunc(containers, func(c dockerContainer) bool { return c.Runtime == ownRuntime })
	if !named && !script.New.Exists {
		return nil
	}
	if !script.New.Exists {
		script.New = txn.Holding(runtimeScript{runtime: stockRuntime}.text())
	}
	s.Notef("the runtime %s stays in %s, for the containers that were made with it", ownRuntime, s.config.File.Path)
	defer s.config.Save()
	return s.config.Wrap(s.config.Set(key, confedit.Quote(script.Path)))
}
