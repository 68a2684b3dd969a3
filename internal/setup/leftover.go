package setup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/cdi"
	"cudafit/internal/driver"
	"cudafit/internal/hookspec"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/docker"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/hooksd"
	"cudafit/internal/setup/txn"
)

// namedKinds lists those of the kinds that an existing container of Docker or podman would not start without.
// Every engine reads the same specs, whichever was set up. A CRI engine starts no container twice.
func namedKinds(d *txn.Draft, kinds []string) ([]string, error) {
	asked, err := docker.NamedDevices(d)
	if err != nil {
		return nil, err
	}
	byPodman, err := hooksd.NamedKinds(d, kinds)
	return append(byPodman, slices.DeleteFunc(kinds, func(kind string) bool {
		return !slices.ContainsFunc(asked, func(name string) bool { return strings.HasPrefix(name, kind+"=") })
	})...), err
}

// leftoverComment heads a spec that outlives the set-up. With the mark, a later run takes it away.
const leftoverComment = "# " + txn.Mark + "\n" +
	"# Left behind so that the containers that name these devices still start. Delete it once they are gone.\n"

// keepNamedDevices is for CDI devices that are about to go. An engine stores a device's name with a container,
// and does not start it again while the name is unknown. uninstalling is as in Removal.
func keepNamedDevices(d *txn.Draft, s engine.Settings, uninstalling string) error {
	if d.Host.User != nil {
		return nil
	}
	going, err := goingSpecs(d, s, uninstalling)
	if err != nil || len(going) == 0 {
		return err
	}
	var kinds []string
	for _, f := range going {
		kinds = append(kinds, f.Kind())
	}
	named, err := namedKinds(d, kinds)
	if errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 { // this can only be a dry run
		d.Notef("only root can tell whether containers need some of this to stay")
		return nil
	}
	if err != nil {
		return fmt.Errorf("look for containers that name a device of cudafit's: %w", err)
	}
	for _, f := range going {
		if slices.Contains(named, f.Kind()) {
			if err := leave(d, s, f, uninstalling != ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// goingSpecs lists cudafit's specs, as they were, of the kinds that no other file will supply.
func goingSpecs(d *txn.Draft, s engine.Settings, uninstalling string) ([]devices.SpecFile, error) {
	present, err := devices.ReadSpecs(d, s.CDIDirs()...)
	if err != nil {
		return nil, err
	}
	var going []devices.SpecFile
	var staying []string
	for _, f := range present {
		// The package's scripts delete these next.
		hook := f.OurHook()
		isOwn := hook != nil && (hookspec.Supplies(devices.OCIHook(hook)) || cdi.IsCompat(f.Kind()))
		if isOwn && hook.Path == uninstalling {
			going = append(going, f)
		} else {
			staying = append(staying, f.Kind())
		}
	}
	for _, f := range d.Files {
		if f.Old.Exists && !f.New.Exists && cdi.IsSpecName(f.Path) {
			going = append(going, devices.ParseSpec(f, f.Old))
		}
	}
	return slices.DeleteFunc(going, func(f devices.SpecFile) bool {
		return f.Spec == nil || slices.Contains(staying, f.Kind())
	}), nil
}

// leave keeps a spec's devices. While the hook is installed it goes on supplying the driver, since such a
// container has no other source of it.
func leave(d *txn.Draft, s engine.Settings, f devices.SpecFile, uninstalling bool) error {
	lasting, volatile := devices.SpecDirs(s)
	target, err := d.Open(devices.SpecPath(cmp.Or(lasting, volatile), f.Kind()))
	if err != nil {
		return err
	}
	spec := f.Spec
	hook := f.OurHook()
	supplies := hook != nil && hookspec.Supplies(devices.OCIHook(hook))
	if supplies && uninstalling {
		spec.ContainerEdits.Mounts = append(spec.ContainerEdits.Mounts, driverMounts(d, hook)...)
	}
	if !supplies || uninstalling {
		removeSpecHooks(spec)
	}
	text, err := cdi.Encode(spec, cdi.YAML)
	if err != nil {
		return err
	}
	target.New = txn.Holding(leftoverComment + string(text))
	d.Notef("%s stays, since a container names a device of %s; \"cudafit setup %s --remove\" takes it once none does",
		target.Path, f.Kind(), d.Engine)
	return nil
}

func removeSpecHooks(spec *cdispecs.Spec) {
	spec.ContainerEdits.Hooks = nil
	for i := range spec.Devices {
		edits := &spec.Devices[i].ContainerEdits
		edits.Hooks = nil
		if len(edits.DeviceNodes)+len(edits.Mounts)+len(edits.Env) == 0 { // engines refuse a device without edits
			edits.Env = []string{"CUDAFIT_REMOVED=1"}
		}
	}
}

// driverMounts stands in for the hook with the libraries that CUDA needs. They are named by SONAME, which
// outlasts an upgrade of the driver, and go where the hook has left its mount points, in an image of either layout.
func driverMounts(d *txn.Draft, hook *cdispecs.Hook) []*cdispecs.Mount {
	if d.Host.Root != "" {
		return nil
	}
	settings, err := hookspec.Parse(hookspec.ArgumentsOf(devices.OCIHook(hook))).Settings()
	var h *host.Host
	if err == nil {
		h, err = host.Read(settings.DriverRoot)
	}
	if err == nil {
		defer h.Close()
		err = h.Missing
	}
	if err != nil {
		d.Notef("warning: containers that name cudafit's GPUs will start without the driver's libraries: %v", err)
		return nil
	}
	names := []string{driver.NVML + ".1"}
	for _, library := range h.Set.Libraries {
		names = append(names, library.SONAME)
	}
	var mounts []*cdispecs.Mount
	for _, name := range names {
		source := h.Root.HostPath(path.Join(h.Set.Dir, name))
		_, err := os.Stat(source)
		if holdsRelease := strings.HasSuffix(name, string(h.Release)) && h.Release != ""; err != nil || holdsRelease {
			continue
		}
		for _, dir := range []string{"/usr/lib/" + loader.Multiarch(), "/usr/lib64"} {
			mounts = append(mounts, &cdispecs.Mount{
				HostPath: source, ContainerPath: path.Join(dir, name), Options: []string{"ro", "nosuid", "nodev", "bind"},
			})
		}
	}
	return mounts
}
