// Package containerd sets up the CRI of containerd, k3s and RKE2.
package containerd

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const runcType = "io.containerd.runc.v2"

// ErrNoCRI means that containerd does not serve Kubernetes, as when it came with Docker.
var ErrNoCRI = errors.New("containerd's CRI plugin is disabled, and only that takes a hook from containerd's settings")

// CheckCRI makes sure that containerd has a use for the settings.
func (c *Settings) CheckCRI() error {
	for _, id := range []string{"cri", criPluginV2, criPluginV3} {
		if slices.Contains(c.disabled, id) {
			const fix = `for Docker run "cudafit setup docker", or else take it out of disabled_plugins`
			return c.main().Wrap(fmt.Errorf("%w; %s", ErrNoCRI, fix))
		}
	}
	return nil
}

// prepare makes sure that the settings can be added to.
func (c *Settings) prepare() error {
	if err := c.CheckCRI(); err != nil {
		return err
	}
	for _, f := range c.files {
		if f.version > newestConfig || f.version < 0 {
			return f.Wrap(fmt.Errorf("version %d is not known; this cudafit reads 2 to %d", f.version, newestConfig))
		}
	}
	main := c.main()
	if main.version >= 2 {
		return nil
	}
	// Version 1 gives plugins short names. A file that has none means the same in version 2.
	var required []string
	if err := txn.Get(main.Document, confedit.Key{"required_plugins"}, &required); err != nil {
		return err
	}
	names := slices.Concat(main.Names(confedit.Key{"plugins"}), c.disabled, required)
	isShort := func(name string) bool { return !strings.HasPrefix(name, "io.containerd.") }
	if slices.ContainsFunc(names, isShort) || main.generated {
		return main.Wrap(errors.New(`version 1 is not supported; convert the file with "containerd config migrate"`))
	}
	if main.Has(confedit.Key{"plugins", criPluginV3}) {
		return main.Wrap(errors.New(`it has the tables of version 3 and does not say so; add "version = 3" at its top`))
	}
	return c.Set(main.Document, txn.Edit{Key: confedit.Key{"version"}, New: "2", Scaffold: true})
}

// CDIDirs is cdi_spec_dirs.
func (c *Settings) CDIDirs() []string { return c.specDirs }

// EnableCDI is for containerd 1.7, which reads version 2, and for a later one that was told not to.
func (c *Settings) EnableCDI() error {
	if err := c.prepare(); err != nil {
		return err
	}
	c.Verify = c.verify((*Settings).readsCDI)
	f := c.lastWithCRI()
	if f.Raw(f.cri().With("enable_cdi")) == "true" || c.cdi && f.version >= 3 {
		return nil
	}
	f, err := c.editable(f)
	if err != nil {
		return err
	}
	err = c.Set(f.Document, txn.Edit{Key: f.cri().With("enable_cdi"), New: "true"})
	if main := c.main(); err == nil && f.generated { // NVIDIA's tools write theirs anew from it
		err = c.Set(main.Document, txn.Edit{Key: main.cri().With("enable_cdi"), New: "true"})
	}
	return err
}

// CDISwitchedOff goes by enable_cdi and the release.
func (c *Settings) CDISwitchedOff() bool { return !c.cdi || c.release.Before(1, 7) }

func (c *Settings) ownBaseSpec() string {
	return filepath.Join(filepath.Dir(c.main().File.Path), BaseSpecName)
}

// AddHook serves every runtime that uses the host's kernel.
func (c *Settings) AddHook(o engine.Options) error {
	if err := c.prepare(); err != nil {
		return err
	}
	c.Verify = c.verify((*Settings).servesEveryRuntime)
	var served, passed []string
	for _, r := range c.runtimes {
		if !r.isRunc() {
			passed = append(passed, r.name)
			continue
		}
		served = append(served, r.name)
		if err := c.serve(r, o); err != nil {
			return err
		}
	}
	if len(served) == 0 {
		return c.main().Wrap(fmt.Errorf("no runtime has the type %s, so none would run the hook where it can work", runcType))
	}
	c.Notef("the hook is set up for the runtimes: %s", strings.Join(served, ", "))
	if len(passed) > 0 {
		c.Notef("left alone, as not of the type %s: %s", runcType, strings.Join(passed, ", "))
	}
	return nil
}

// serve puts the hook into a runtime's base spec, and gives it setup's own if it has none.
func (c *Settings) serve(r *criRuntime, o engine.Options) error {
	own := c.ownBaseSpec()
	if r.baseSpec != "" {
		if !filepath.IsAbs(r.baseSpec) {
			return r.last.Wrap(fmt.Errorf("the base_runtime_spec of %s, %q, is not an absolute path", r.name, r.baseSpec))
		}
		return addToBaseSpec(c.Draft, r.baseSpec, r.baseSpec == own, o.Hook)
	}
	f, err := c.editable(r.last)
	if err != nil {
		return err
	}
	if main := c.main(); f.generated { // NVIDIA's tools write theirs anew, as a copy of runc's table
		runc := &criRuntime{name: "runc", last: main}
		if err := txn.Get(main.Document, main.runtimes().With("runc", "base_runtime_spec"), &runc.baseSpec); err != nil {
			return err
		}
		if err := c.serve(runc, o); err != nil {
			return err
		}
	}
	// Before 2.0, runc's table replaces the default one. Another runtime gets no type from a drop-in: it must
	// not outlive the file that defines it as a plain runc, which would start pods without their GPUs.
	table := f.runtimes().With(r.name)
	if r.name == "runc" && !f.Has(table) {
		kind := confedit.Quote(cmp.Or(r.kind, runcType))
		if err := c.Set(f.Document, txn.Edit{Key: table.With("runtime_type"), New: kind, Scaffold: true}); err != nil {
			return err
		}
	}
	if err := addToBaseSpec(c.Draft, own, true, o.Hook); err != nil {
		return err
	}
	return c.Set(f.Document, txn.Edit{Key: table.With("base_runtime_spec"), New: confedit.Quote(own)})
}

// Routes lists the base specs that have the hook.
func (c *Settings) Routes() ([]engine.Route, error) {
	var routes []engine.Route
	var errs []error
	seen := map[string]bool{"": true}
	for _, r := range c.runtimes {
		if !seen[r.baseSpec] {
			seen[r.baseSpec] = true
			found, err := baseSpecRoutes(c.Draft, r.baseSpec)
			routes = append(routes, found...)
			errs = append(errs, err)
		}
	}
	return routes, errors.Join(errs...)
}

// Ways has one for each such runtime, and the CDI devices.
func (c *Settings) Ways(routes []engine.Route, devices []engine.Device) []engine.Way {
	var ways []engine.Way
	var everyone string
	for _, r := range c.runtimes {
		if !r.isRunc() {
			continue
		}
		from := engine.From(routes, r.baseSpec)
		way := engine.NewWay(c.Draft, "pods of the runtime "+r.name, from, "it has no base_runtime_spec with the hook")
		switch {
		case from != "" && r.name == c.defaultRuntime:
			everyone = from
		case from == "" && engine.ChoseCDI(devices) && !strings.Contains(r.name, "nvidia"):
			way.Answer = engine.LeftOut
		}
		ways = append(ways, way)
	}
	return append(ways, engine.DeviceWays(c.Draft, everyone, devices)...)
}

// RemoveStrays matters most where a tool has copied runc's table for a new runtime, as nvidia-ctk does:
// containerd serves no pod while a base spec is missing.
func (c *Settings) RemoveStrays() error {
	if err := c.removeStrayDropIns(); err != nil {
		return err
	}
	if _, err := cleanBaseSpec(c.Draft, c.ownBaseSpec()); err != nil {
		return err
	}
	var needed []string
	for _, f := range c.files {
		for _, name := range f.Names(f.runtimes()) {
			key := f.runtimes().With(name, "base_runtime_spec")
			var path string
			if err := txn.Get(f.Document, key, &path); err != nil {
				return err
			}
			if path == "" || !f.File.New.Exists {
				continue
			}
			gone, err := cleanBaseSpec(c.Draft, path)
			if gone && f.generated {
				needed = append(needed, path)
			} else if gone {
				err = f.Wrap(f.Delete(key))
				f.Save()
			}
			if err != nil {
				return err
			}
		}
	}
	for _, path := range needed { // that line is not ours to delete, so the spec stays, without the hook
		f, err := c.Open(path)
		if err != nil {
			return err
		}
		f.New = txn.Holding(txn.Encode(DefaultBaseSpec()) + "\n")
	}
	return nil
}

// Finish has nothing to do.
func (c *Settings) Finish() error { return nil }

// Advice is to restart.
func (c *Settings) Advice(bool) string { return engine.RestartAdvice(c.Draft) }

// CheckDaemon leaves out a file that somebody else has changed since setup, as its date says nothing of setup's lines.
func (c *Settings) CheckDaemon(daemon *machine.Process, routes []engine.Route) (engine.Daemon, error) {
	paths := c.AsWritten()
	for _, route := range routes {
		paths = append(paths, route.File)
	}
	return engine.StartedBefore(c.Draft, daemon, paths), nil
}
