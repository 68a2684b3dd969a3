package devices

import (
	"fmt"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
	"cudafit/internal/setup/txn"
)

// SpecFile is a file in a directory of CDI specs.
type SpecFile struct {
	*txn.File
	Spec *cdispecs.Spec // nil if the text is none
	err  error          // why
}

// ParseSpec reads one content of a file.
func ParseSpec(f *txn.File, c txn.Content) SpecFile {
	spec, err := cdi.Parse([]byte(c.Text))
	if err != nil {
		return SpecFile{f, nil, fmt.Errorf("%s: %w", f.Place, err)}
	}
	return SpecFile{f, spec, nil}
}

// Kind is empty for a file that is no spec.
func (f SpecFile) Kind() string {
	if f.Spec == nil {
		return ""
	}
	return f.Spec.Kind
}

// OurHook finds the entry that calls cudafit's hook. In a spec of cudafit's own kinds that is any.
func (f SpecFile) OurHook() *cdispecs.Hook {
	if f.Spec == nil {
		return nil
	}
	hooks := slices.Clone(f.Spec.ContainerEdits.Hooks)
	for _, device := range f.Spec.Devices {
		hooks = append(hooks, device.ContainerEdits.Hooks...)
	}
	for _, hook := range hooks {
		if hook != nil && (hookspec.IsOurs(OCIHook(hook)) || strings.HasPrefix(f.Spec.Kind, "cudafit/")) {
			return hook
		}
	}
	return nil
}

// OCIHook is the entry as a runtime gets it.
func OCIHook(hook *cdispecs.Hook) specs.Hook {
	return specs.Hook{Path: hook.Path, Args: hook.Args, Env: hook.Env}
}

// ReadSpecs reads directories as the draft has them, by rising rank.
func ReadSpecs(d *txn.Draft, dirs ...string) ([]SpecFile, error) {
	var all []SpecFile
	for _, dir := range dirs {
		paths, err := d.List(dir, "*")
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			if !cdi.IsSpecName(path) {
				continue
			}
			f, err := d.Open(path)
			if err != nil {
				return nil, err
			}
			f.Watched = true
			all = append(all, ParseSpec(f, f.New))
		}
	}
	return all, nil
}

func specTexts(files []SpecFile) []cdi.SpecFile {
	texts := make([]cdi.SpecFile, len(files))
	for i, f := range files {
		texts[i] = cdi.SpecFile{Path: f.Path, Text: []byte(f.New.Text)}
	}
	return texts
}
