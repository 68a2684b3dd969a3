package explain

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/pelletier/go-toml/v2"

	"cudafit/internal/explain/toolkit"
	"cudafit/internal/hookspec"
	"cudafit/internal/loader"
	"cudafit/internal/predict"
	"cudafit/internal/rootfs"
	"cudafit/internal/source/target"
)

// Where NVIDIA's packages put the legacy hook and its settings.
const (
	legacyHookPath   = "/usr/bin/nvidia-container-runtime-hook"
	legacyConfigPath = "/etc/nvidia-container-runtime/config.toml"
)

// hooks lists those that run before the container's program, as far as they are known.
func (in *inquiry) hooks() []specs.Hook {
	if in.Target.Spec == nil {
		return nil
	}
	return hookspec.BeforeStart(in.Target.Spec.Hooks)
}

func (in *inquiry) hasLegacyHook() bool { return slices.ContainsFunc(in.hooks(), hookspec.IsLegacy) }

// usesLegacyHook goes by the question, and else by the spec.
func (in *inquiry) usesLegacyHook() bool {
	if in.LegacyHook != nil {
		return *in.LegacyHook
	}
	return in.hasLegacyHook()
}

func (in *inquiry) toolkitHost() toolkit.Host {
	return toolkit.Host{Release: in.host.Release, CUDA: in.facts.Host.CUDA, GPUs: in.facts.Host.Cards()}
}

// judgeLegacyHook foresees NVIDIA's legacy hook refusing the start, which cudafit cannot prevent.
func (in *inquiry) judgeLegacyHook() predict.Finding {
	t := in.Target
	// An image, and a container that is stopped, do not say how they will be started.
	open := t.Kind != target.Bundle && t.Nodes == nil && !in.hasLegacyHook() && in.LegacyHook == nil
	why := in.toolkitHost().Refusal(t.Process.Env)
	if why == "" || in.started() || (!open && !in.usesLegacyHook()) {
		return predict.Finding{}
	}
	disabled, err := requirementsDisabled(in.host.Root)
	refuses := "refuses the start, since " + why + "; set " + toolkit.DisableVariable + "=1, or use a CDI device"
	const hook = "NVIDIA's legacy hook "
	switch {
	case disabled:
	case err != nil:
		return predict.Doubt(hook + "may refuse the start, by its settings: " + err.Error())
	case !open:
		return predict.Failure(0, hook+refuses)
	case in.host.Root.Exists(legacyHookPath):
		return predict.Doubt("where it is started through " + hook + "(docker run --gpus), that " + refuses +
			"; say how it is started with --legacy-hook or --legacy-hook=false")
	default:
		in.warn(hook + "(docker run --gpus), which this answer takes not to be in use, " + refuses)
	}
	return predict.Finding{}
}

func requirementsDisabled(root *rootfs.Root) (bool, error) {
	text, err := root.ReadFile(legacyConfigPath, loader.MaxTextSize)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	var settings struct {
		DisableRequire bool `toml:"disable-require"`
	}
	if err == nil {
		err = toml.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &settings)
	}
	if err != nil {
		return false, fmt.Errorf("read %s: %w", legacyConfigPath, err)
	}
	return settings.DisableRequire, nil
}
