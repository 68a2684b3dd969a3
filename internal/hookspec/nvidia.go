package hookspec

import (
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
)

// The commands of NVIDIA's CDI hook that bear on the loader.
const (
	CreateSymlinks = "create-symlinks"
	UpdateLDCache  = "update-ldcache"
	EnableCompat   = "enable-cuda-compat"
)

// IsNVIDIAs reports whether an entry calls a program of NVIDIA's toolkit.
func IsNVIDIAs(hook specs.Hook) bool { return strings.HasPrefix(filepath.Base(hook.Path), "nvidia-") }

// IsLegacy reports whether that is the legacy hook, which also makes device nodes that the spec lacks.
func IsLegacy(hook specs.Hook) bool {
	return strings.HasPrefix(filepath.Base(hook.Path), "nvidia-container-")
}

// Runs reports whether one of the entries has a command of NVIDIA's CDI hook.
func Runs(hooks []specs.Hook, command string) bool {
	return slices.ContainsFunc(hooks, func(hook specs.Hook) bool { return slices.Contains(hook.Args, command) })
}
