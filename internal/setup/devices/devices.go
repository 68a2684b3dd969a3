// Package devices writes and reads the CDI specs of a set-up, which all engines share.
package devices

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	cdispecs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// ownKinds are those that setup writes specs of.
var ownKinds = []string{cdi.KindCompat, cdi.KindGPU, cdi.KindNVIDIA}

// SpecDirs picks the first of the engine's directories that outlasts a reboot, and the first that does not.
func SpecDirs(s engine.Settings) (lasting, volatile string) {
	for _, dir := range s.CDIDirs() {
		if txn.IsVolatile(dir) {
			volatile = cmp.Or(volatile, dir)
		} else if filepath.IsAbs(dir) {
			lasting = cmp.Or(lasting, dir)
		}
	}
	return lasting, volatile
}

// SpecPath names setup's spec of a kind in a directory.
func SpecPath(dir, kind string) string { return filepath.Join(dir, cdi.FileName(kind, cdi.YAML)) }

func cdiOptions(d *txn.Draft, hook hookspec.Entry) cdi.Options {
	return cdi.Options{Hook: hook, Warn: func(message string) { d.Notef("%s", message) }}
}

// seesGPUs reports whether the GPUs that cudafit finds are those of the host. This machine's are not a Root's.
func seesGPUs(h machine.Host, hook hookspec.Entry) bool { return h.Root == "" || hook.DriverRoot != "" }

// Add writes the spec that has only the hook where it lasts. The spec of the GPUs goes where
// it does not, since another boot may number them differently.
func Add(d *txn.Draft, s engine.Settings, hook hookspec.Entry) error {
	if err := s.EnableCDI(); err != nil {
		return err
	}
	lasting, volatile := SpecDirs(s)
	if lasting == "" && volatile == "" {
		return fmt.Errorf("the settings of %s name no directory for CDI specs; add %s to their list",
			d.Engine, strings.Join(engine.DefaultSpecDirs, " and "))
	}
	if lasting == "" {
		d.Notef("%s reads CDI specs only from where a reboot removes them; add %s to its list and run this again",
			d.Engine, cdi.LastingDir)
	}
	compat, err := cdi.Compat(cdiOptions(d, hook))
	if err != nil {
		return err
	}
	if err := putSpec(d, cmp.Or(lasting, volatile), compat); err != nil {
		return err
	}
	if err := FollowNVIDIAKind(d, s, hook); err != nil {
		return err
	}
	if d.Engine != machine.Docker {
		d.Notef("devices of %s get the hook; beside any others, give a container the device %s=%s",
			cdi.KindNVIDIA, cdi.KindCompat, cdi.CompatDevice)
	}
	if volatile == "" || !seesGPUs(d.Host, hook) {
		return nil
	}
	gpu, err := cdi.GPU(cdiOptions(d, hook))
	if err != nil {
		d.Notef("there is no device %s: %v", cdi.KindGPU, err)
		return nil
	}
	d.Notef("the device %s=%s needs nothing of NVIDIA's toolkit; the package writes its spec again at each boot "+
		"(else run: cudafit-cdi-gen --output %s)", cdi.KindGPU, cdi.AllDevice, SpecPath(volatile, cdi.KindGPU))
	return putSpec(d, volatile, gpu)
}

// putSpec writes a spec, unless the directory has another of its kind: engines would then refuse both.
func putSpec(d *txn.Draft, dir string, spec *cdispecs.Spec) error {
	path := SpecPath(dir, spec.Kind)
	others, err := ReadSpecs(d, dir)
	if err != nil {
		return err
	}
	for _, other := range others {
		switch {
		case other.Path == path && other.New.IsSetups():
		case other.Path == path && other.Kind() != spec.Kind:
			return fmt.Errorf("%s is in the way: it is no spec of the kind %s; rename it", other.Place, spec.Kind)
		case other.Kind() == spec.Kind:
			d.Notef("%s has the kind %s already, and stays as it is", other.Path, spec.Kind)
			return nil
		}
	}
	text, err := cdi.Encode(spec, cdi.YAML)
	if err != nil {
		return err
	}
	return d.Put(path, "# "+txn.Mark+"\n"+string(text))
}

// RemoveStraySpecs takes those of setup's that no journal knows.
func RemoveStraySpecs(d *txn.Draft, s engine.Settings) error {
	if d.Host.User != nil || len(s.CDIDirs()) == 0 {
		return nil
	}
	err := d.Drop(cdi.FollowFile)
	for _, dir := range s.CDIDirs() {
		for _, kind := range ownKinds {
			err = errors.Join(err, d.Drop(SpecPath(dir, kind)))
		}
	}
	return err
}

// List lists the kinds that the engine offers, each with the file that counts, and those files that call
// the hook. A file that is outranked gives no container anything.
func List(d *txn.Draft, s engine.Settings) ([]engine.Device, []engine.Route, error) {
	if s.CDISwitchedOff() {
		return nil, nil, nil
	}
	files, err := ReadSpecs(d, s.CDIDirs()...)
	providers := cdi.Resolve(specTexts(files))
	var devices []engine.Device
	var routes []engine.Route
	for _, f := range slices.Backward(files) {
		if strings.HasPrefix(filepath.Base(f.Path), "cudafit") {
			err = errors.Join(err, f.err)
		}
		hook := f.OurHook()
		dev := engine.Device{Kind: f.Kind(), File: f.Path, Hooked: hook != nil, BySetup: f.New.IsSetups() && hook != nil}
		seen := slices.IndexFunc(devices, func(other engine.Device) bool { return other.Kind == dev.Kind })
		if dev.Kind == cdi.KindNVIDIA {
			i := slices.IndexFunc(providers, func(p cdi.Provider) bool { return p.Path == f.Path })
			if i < 0 {
				continue
			}
			dev.Hooked = providers[i].Hooked
		}
		switch {
		case seen < 0 && (hook != nil || strings.Contains(dev.Kind, "nvidia")):
			devices = append(devices, dev)
		case seen >= 0 && dev.Kind == cdi.KindNVIDIA && !dev.Hooked:
			devices[seen] = dev
		case seen >= 0:
			devices[seen].BySetup = devices[seen].BySetup || dev.BySetup
		}
		if hook != nil {
			route := engine.NewRoute(d, engine.ViaCDI, f.Path, OCIHook(hook), hook.HookName)
			route.Kind = dev.Kind
			routes = append(routes, route)
		}
	}
	slices.Reverse(routes)
	slices.Reverse(devices)
	return devices, routes, err
}
