package target

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/bundle"
	"cudafit/internal/hookspec"
	"cudafit/internal/rootfs"
)

// openBundle makes the target the container that a runtime would start from a bundle.
func (t *Target) openBundle(dir string) error {
	spec, err := bundle.ReadSpec(dir)
	if err != nil {
		return err
	}
	t.Kind = Bundle
	c := &bundle.Container{Spec: spec}
	c.State.Bundle = dir
	return t.openSpec(c, "", dir)
}

// openSpec takes the spec's paths, and the bundle's dir, to lie below hostView.
func (t *Target) openSpec(c *bundle.Container, hostView, dir string) error {
	t.takeSpec(c)
	t.distrustHookArgs(hostView + dir)
	v, err := t.newView(hostView)
	if err != nil {
		return err
	}
	if err := v.bind("/", c.Spec.Root.Path, false); err != nil {
		return fmt.Errorf("the bundle's root: %w", err)
	}
	return t.mountAll(v, c.Spec.Mounts, dir)
}

// distrustHookArgs keeps a bundle from having this program read a file that its author could not. The settings
// that it names count only if the bundle is this user's or root's, and if every user may read them.
func (t *Target) distrustHookArgs(dir string) {
	named := hookspec.Parse(t.HookArgs).Value("--config")
	if named == "" {
		return
	}
	var spec, settings unix.Stat_t
	err := errors.Join(unix.Stat(dir+"/config.json", &spec), unix.Stat(named, &settings))
	ownBundle := (spec.Uid == 0 || int(spec.Uid) == os.Geteuid()) && spec.Mode&0o002 == 0
	public := settings.Mode&unix.S_IFMT == unix.S_IFREG && settings.Mode&0o004 != 0
	if named != os.DevNull && (err != nil || !ownBundle || !public) {
		t.HookArgs = append(slices.Clone(t.HookArgs), "--config=")
		t.warn("the bundle's hook has the settings " + named + "; to judge by them, name them with --config")
	}
}

// takeSpec takes all but the files from a spec.
func (t *Target) takeSpec(c *bundle.Container) {
	spec := c.Spec
	t.Spec = &spec
	t.Process = spec.LoaderProcess()
	t.MountPoints = spec.MountPoints()
	t.Policy = c.Policy()
	t.Image = string(c.Names().Image)
	t.Sandboxed = c.Sandboxed()
	legacy := t.readHooks(spec.Hooks)
	mayGetMore := legacy || c.Privileged() || spec.BindsDev()
	if nodes := spec.Nodes(); nodes.Any() || !mayGetMore {
		t.Nodes = &nodes
	}
	t.Incidental = c.Privileged() || (spec.BindsDev() && !spec.Nodes().Any())
}

// readHooks finds cudafit's entry, and what will bring the driver. It reports whether that is
// NVIDIA's legacy hook, which also makes device nodes that the spec lacks.
func (t *Target) readHooks(hooks specs.Hooks) (legacy bool) {
	for _, h := range hookspec.BeforeStart(hooks) {
		supplies := hookspec.Supplies(h)
		if hookspec.IsOurs(h) && (!t.Hooked || supplies) {
			t.Hooked = true
			t.HookArgs = hookspec.ArgumentsOf(h)
		}
		t.Supplying = t.Supplying || supplies
		t.Supplied = t.Supplied || supplies || hookspec.IsNVIDIAs(h)
		legacy = legacy || hookspec.IsLegacy(h)
	}
	return legacy
}

func (t *Target) newView(hostView string) (*view, error) {
	host, err := rootfs.Open(hostView + "/")
	if err != nil {
		return nil, err
	}
	v := &view{host: host, hostView: hostView, roots: []*rootfs.Root{host}, replaced: t.replaced}
	t.view = v
	t.closers = append(t.closers, v.close)
	return v, nil
}

// mountAll adds a spec's mounts to a view of its root, and makes that the target's.
func (t *Target) mountAll(v *view, mounts []specs.Mount, dir string) (err error) {
	for _, m := range mounts {
		isBind := m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
		if !isBind {
			v.cover(m.Destination)
			continue
		}
		if !filepath.IsAbs(m.Source) {
			m.Source = filepath.Join(dir, m.Source)
		}
		noExec := slices.Index(m.Options, "noexec") > slices.Index(m.Options, "exec")
		if err := v.bind(m.Destination, m.Source, noExec); err != nil {
			t.warn("the mount at " + m.Destination + " is left out: " + err.Error())
		}
	}
	t.Root, err = rootfs.Virtual(v)
	return err
}
