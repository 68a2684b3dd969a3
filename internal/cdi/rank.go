package cdi

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/hookspec"
)

// The directories in which every engine looks for specs.
const (
	LastingDir  = "/etc/cdi"
	VolatileDir = "/var/run/cdi" // outranks LastingDir, and is empty after a boot
)

// SpecFile is a file in a directory of specs. Lists of them go by rising rank of their directories.
type SpecFile struct {
	Path string
	Text []byte
}

// ReadSpecs reads the files that an engine would. It returns those that it could, beside any error.
func ReadSpecs(dirs ...string) ([]SpecFile, error) {
	var files []SpecFile
	var errs []error
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
		for _, entry := range entries {
			mayBeFile := entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink
			if !mayBeFile || !IsSpecName(entry.Name()) {
				continue
			}
			path := filepath.Join(dir, entry.Name())
			text, err := os.ReadFile(path)
			if err == nil {
				files = append(files, SpecFile{path, text})
			} else if !errors.Is(err, fs.ErrNotExist) { // specs of single pods come and go
				errs = append(errs, err)
			}
		}
	}
	return files, errors.Join(errs...)
}

// IsSpecName reports whether engines read a file of this name.
func IsSpecName(path string) bool {
	extension := filepath.Ext(path)
	return extension == ".yaml" || extension == ".json"
}

// parsedSpec is a file that holds a spec, by whichever author.
type parsedSpec struct {
	SpecFile
	*specs.Spec
}

// nvidiaSpecs passes over a file that is no spec, as engines do.
func nvidiaSpecs(files []SpecFile) []parsedSpec {
	var found []parsedSpec
	for _, file := range files {
		if spec, err := Parse(file.Text); err == nil && spec.Kind == KindNVIDIA {
			found = append(found, parsedSpec{file, spec})
		}
	}
	return found
}

func (s parsedSpec) dir() string { return filepath.Dir(s.Path) }

// find returns the first hook that matches, among the spec's own and its devices'.
func (s parsedSpec) find(matches func(*specs.Hook) bool) *specs.Hook {
	hooks := slices.Clone(s.ContainerEdits.Hooks)
	for _, device := range s.Devices {
		hooks = append(hooks, device.ContainerEdits.Hooks...)
	}
	for _, hook := range hooks {
		if hook != nil && matches(hook) {
			return hook
		}
	}
	return nil
}

func (s parsedSpec) isOurs() bool { return s.find(supplies) != nil }

func supplies(hook *specs.Hook) bool { return slices.Contains(hook.Args, hookspec.SupplyFlag) }

func isPatch(hook *specs.Hook) bool { return markOf(hook) != "" }

func callsOurHook(hook *specs.Hook) bool {
	return hook != nil && hookspec.IsOurs(oci.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env})
}

// HasForeignSpec reports whether a spec of KindNVIDIA that cudafit did not write is among the files.
func HasForeignSpec(files []SpecFile) bool {
	return slices.ContainsFunc(nvidiaSpecs(files), func(s parsedSpec) bool { return !s.isOurs() })
}

// Provider is a file from which an engine takes devices of KindNVIDIA.
type Provider struct {
	Path    string
	Devices []string // those that no directory of a higher rank defines
	Hooked  bool     // each of them calls cudafit's hook
	Ours    bool     // cudafit wrote the whole spec
	// ConflictsWith is a file in the same directory that defines one of the devices too. Engines then
	// refuse that device.
	ConflictsWith string
}

// Resolve ranks the files as the CDI library does, and leaves out those that are wholly outranked.
func Resolve(files []SpecFile) []Provider {
	all := nvidiaSpecs(files)
	var providers []Provider
	for i, spec := range all {
		provider := Provider{Path: spec.Path, Hooked: true, Ours: spec.isOurs()}
		for _, device := range spec.Devices {
			outranks := func(other parsedSpec) bool { return other.dir() != spec.dir() && other.has(device.Name) }
			if slices.ContainsFunc(all[i+1:], outranks) {
				continue
			}
			provider.Devices = append(provider.Devices, device.Name)
			hooks := slices.Concat(spec.ContainerEdits.Hooks, device.ContainerEdits.Hooks)
			provider.Hooked = provider.Hooked && slices.ContainsFunc(hooks, callsOurHook)
			for _, other := range all {
				if other.Path != spec.Path && other.dir() == spec.dir() && other.has(device.Name) {
					provider.ConflictsWith = other.Path
				}
			}
		}
		if len(provider.Devices) > 0 {
			providers = append(providers, provider)
		}
	}
	return providers
}

func (s parsedSpec) has(name string) bool {
	return slices.ContainsFunc(s.Devices, func(device specs.Device) bool { return device.Name == name })
}
