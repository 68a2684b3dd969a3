package containerd

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	// newestConfig is the highest version of config.toml whose layout is known.
	newestConfig = 4
	// The plugin that has CRI's runtime settings, up to version 2 and from version 3.
	criPluginV2 = "io.containerd.grpc.v1.cri"
	criPluginV3 = "io.containerd.cri.v1.runtime"
	// nvidiaDropInName is the file that nvidia-ctk writes, and that the GPU operator deletes whenever it stops.
	nvidiaDropInName = "99-nvidia.toml"
)

// containerdFile is config.toml or a file that it imports.
type containerdFile struct {
	txn.Document
	version int
	// generated marks a file that another program writes anew, so that setup must not.
	generated bool
}

// cri is the table of CRI's runtime settings.
func (f containerdFile) cri() confedit.Key {
	if f.version < 3 {
		return confedit.Key{"plugins", criPluginV2}
	}
	return confedit.Key{"plugins", criPluginV3}
}

func (f containerdFile) runtimes() confedit.Key { return f.cri().With("containerd", "runtimes") }

// criRuntime is one of CRI's runtime handlers.
type criRuntime struct {
	name, kind, baseSpec string
	// last is the last file that mentions it. What is set there holds in every release of containerd.
	last containerdFile
}

// isRunc reports whether the runtime runs containers on the host's kernel.
func (r *criRuntime) isRunc() bool {
	return strings.HasPrefix(r.kind, "io.containerd.runc.") || r.kind == "" && r.name == "runc"
}

// Settings is the settings of containerd, or of that in k3s or RKE2.
type Settings struct {
	*txn.Draft
	release  machine.Release
	files    []containerdFile // in the order of loading
	imports  []string         // of all files, as absolute patterns
	disabled []string

	// CRI's settings.
	runtimes       []*criRuntime
	defaultRuntime string
	specDirs       []string
	cdi            bool
}

func (c *Settings) main() containerdFile { return c.files[0] }

func (c *Settings) resetCRI() {
	c.runtimes = nil
	c.defaultRuntime = "runc"
	c.specDirs = engine.DefaultSpecDirs
	c.cdi = !c.release.Before(2, 0)
}

// Read reads config.toml, or the file config, and all that it imports.
func Read(d *txn.Draft, config string) (*Settings, error) {
	c := &Settings{Draft: d}
	if d.Engine == machine.Containerd {
		c.release = d.Host.Release(machine.Containerd)
		config = cmp.Or(config, runningConfig(d.Host), "/etc/containerd/config.toml")
	} else {
		config = cmp.Or(config, machine.RancherDir(d.Engine)+"/agent/etc/containerd/config.toml")
	}
	c.resetCRI()
	for pending := []string{config}; len(pending) > 0; pending = pending[1:] {
		imported, err := c.load(pending[0])
		if err != nil {
			return nil, err
		}
		pending = append(pending, imported...)
	}
	if c.defaultRuntime == "runc" {
		c.runtime("runc") // it needs no mention
	}
	return c, nil
}

// runningConfig is the file that the daemon's command line names, if it does.
func runningConfig(h machine.Host) string {
	daemon, _ := h.Daemon(machine.Containerd) // Check reports a /proc that cannot be read
	if daemon == nil {
		return ""
	}
	if path := cmp.Or(machine.FlagValues(daemon.Arguments(), "--config", "-config", "-c")...); filepath.IsAbs(path) {
		return path
	}
	return ""
}

// load reads a file unless it has been read, and lists those that it imports.
func (c *Settings) load(path string) ([]string, error) {
	doc, err := c.Parse(path, confedit.TOML)
	if err != nil || slices.ContainsFunc(c.files, func(f containerdFile) bool { return f.File == doc.File }) {
		return nil, err
	}
	fromTemplate := len(c.files) == 0 && c.Engine != machine.Containerd
	if fromTemplate && !doc.File.New.Exists {
		return nil, fmt.Errorf("%s has not written %s; start it once, or name the file with --engine-config",
			c.Engine, doc.File.Place)
	}
	patterns, err := c.read(containerdFile{
		Document: doc, generated: fromTemplate || filepath.Base(path) == nvidiaDropInName,
	})
	if err == nil && fromTemplate && len(patterns) == 0 {
		patterns, err = c.templateImports()
	}
	if err != nil {
		return nil, err
	}
	var imported []string
	for _, pattern := range patterns {
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(filepath.Dir(path), pattern)
		}
		pattern = filepath.Clean(pattern)
		c.imports = append(c.imports, pattern)
		paths, err := glob(c.Draft, pattern)
		if err != nil {
			return nil, doc.Wrap(fmt.Errorf("imports: %s: %w", pattern, err))
		}
		imported = append(imported, paths...)
	}
	return imported, nil
}

// glob expands a pattern only if it has a star, as containerd does.
func glob(d *txn.Draft, pattern string) ([]string, error) {
	if !strings.Contains(pattern, "*") {
		return []string{pattern}, nil
	}
	if dir, name := filepath.Split(pattern); !strings.Contains(dir, "*") {
		return d.List(dir, name)
	}
	places, err := filepath.Glob(filepath.Join(d.Host.Root, pattern))
	for i, place := range places {
		places[i] = filepath.Join("/", strings.TrimPrefix(place, d.Host.Root))
	}
	return places, err
}

func (c *Settings) read(f containerdFile) (imports []string, err error) {
	if len(c.files) > 0 && !f.Has(f.cri()) { // a drop-in may leave its version out, and have either layout
		f.version = max(c.main().version, 3)
	}
	if err := txn.Get(f.Document, confedit.Key{"version"}, &f.version); err != nil {
		return nil, err
	}
	if c.release.Before(2, 0) && f.Has(f.cri()) { // the last file with a plugin's table replaces all of it
		c.resetCRI()
	}
	var disabled []string
	err = cmp.Or(
		txn.Get(f.Document, confedit.Key{"imports"}, &imports),
		txn.Get(f.Document, confedit.Key{"disabled_plugins"}, &disabled),
		txn.Get(f.Document, f.cri().With("enable_cdi"), &c.cdi),
		txn.Get(f.Document, f.cri().With("cdi_spec_dirs"), &c.specDirs),
		txn.Get(f.Document, f.cri().With("containerd", "default_runtime_name"), &c.defaultRuntime))
	c.files = append(c.files, f)
	c.disabled = append(c.disabled, disabled...)
	for _, name := range f.Names(f.runtimes()) {
		r := c.runtime(name)
		r.last = f
		err = cmp.Or(err,
			txn.Get(f.Document, f.runtimes().With(name, "runtime_type"), &r.kind),
			txn.Get(f.Document, f.runtimes().With(name, "base_runtime_spec"), &r.baseSpec))
	}
	return imports, err
}

func (c *Settings) runtime(name string) *criRuntime {
	if i := slices.IndexFunc(c.runtimes, func(r *criRuntime) bool { return r.name == name }); i >= 0 {
		return c.runtimes[i]
	}
	c.runtimes = append(c.runtimes, &criRuntime{name: name, last: c.lastWithCRI()})
	return c.runtimes[len(c.runtimes)-1]
}

// lastWithCRI is the file whose CRI settings hold in every release of containerd.
func (c *Settings) lastWithCRI() containerdFile {
	for _, f := range slices.Backward(c.files) {
		if f.Has(f.cri()) {
			return f
		}
	}
	return c.main()
}
