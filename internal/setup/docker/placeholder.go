package docker

import (
	"fmt"
	"strings"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	placeholderPath = cdi.Placeholder
	amdKeepsGPUs    = "without NVIDIA's toolkit it stands for this host's AMD GPUs; use --device nvidia.com/gpu=all"
)

// hasAMD reports whether --gpus may be in use for AMD's GPUs, which dockerd passes over once it finds NVIDIA's program.
func (s *Settings) hasAMD() bool {
	_, err := s.Host.Stat("/dev/kfd")
	return err == nil || s.Host.FindProgram("amd-container-runtime") != ""
}

// addPlaceholder lets --gpus work without NVIDIA's toolkit.
func (s *Settings) addPlaceholder(hook hookspec.Entry) error {
	supply, err := devices.ShouldSupplyNVIDIAKind(s.Draft, s, hook)
	if err != nil || !supply {
		return err
	}
	if s.hasAMD() {
		s.Notef("--gpus stays as it is: %s", amdKeepsGPUs)
		return nil
	}
	if s.release.Before(29, 2) {
		s.Notef("before release 29.2 Docker refuses --gpus without NVIDIA's toolkit; use --device nvidia.com/gpu=all")
		return nil
	}
	f, err := s.Open(placeholderPath)
	if found := s.Host.FindProgram(machine.NVIDIACDIHook); err != nil || found != "" && !f.Old.IsSetups() ||
		s.Host.IsProgram(cdi.RealCDIHook) {
		return err
	}
	s.reloadWillDo = s.reloadWillDo && f.Old.Exists
	return s.Put(placeholderPath, fmt.Sprintf(`#!/bin/sh
# %s
# Docker takes --gpus for the CDI device nvidia.com/gpu only if it finds a program of this name. It never runs it.
[ ! -x /usr/bin/%[2]s ] || exec /usr/bin/%[2]s "$@"
echo "$0 is a placeholder of cudafit's; NVIDIA's container toolkit is not installed" >&2
exit 127
`, txn.Mark, machine.NVIDIACDIHook))
}

// keepPlaceholder is for containers with --gpus, for which a spec was left, and for a spec of NVIDIA's that
// has found the placeholder on the PATH.
func (s *Settings) keepPlaceholder() error {
	placeholder, err := s.Open(placeholderPath)
	if err != nil || placeholder.New.Exists || !placeholder.Old.Exists {
		return err
	}
	files, err := devices.ReadSpecs(s.Draft, s.specDirs...)
	for _, f := range files {
		left := f.Kind() == cdi.KindNVIDIA && f.New.IsSetups()
		if left || strings.Contains(f.New.Text, placeholderPath) {
			placeholder.New = placeholder.Old
			s.Notef("%s stays, for the containers that get their GPUs from %s", placeholderPath, f.Path)
		}
	}
	return err
}
