package containerd

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/txn"
)

// BaseSpecName is that of the base spec which setup writes beside containerd's settings.
const BaseSpecName = "cudafit-base-spec.json"

// DefaultBaseSpec is what containerd's CRI starts from when it has no base spec. That is the output of
// "ctr oci spec" less its limit of 1024 open files, which CRI drops only from its own default.
func DefaultBaseSpec() specs.Spec {
	capabilities := strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_FSETID CAP_FOWNER CAP_MKNOD CAP_NET_RAW CAP_SETGID
		CAP_SETUID CAP_SETFCAP CAP_SETPCAP CAP_NET_BIND_SERVICE CAP_SYS_CHROOT CAP_KILL CAP_AUDIT_WRITE`)
	mount := func(point, kind, source, options string) specs.Mount {
		return specs.Mount{Destination: point, Type: kind, Source: source, Options: strings.Split(options, ",")}
	}
	return specs.Spec{
		Version: "1.1.0",
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Cwd: "/", NoNewPrivileges: true,
			Capabilities: &specs.LinuxCapabilities{Bounding: capabilities, Effective: capabilities, Permitted: capabilities},
		},
		Mounts: []specs.Mount{
			mount("/proc", "proc", "proc", "nosuid,noexec,nodev"),
			mount("/dev", "tmpfs", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
			mount("/dev/pts", "devpts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
			mount("/dev/shm", "tmpfs", "shm", "nosuid,noexec,nodev,mode=1777,size=65536k"),
			mount("/dev/mqueue", "mqueue", "mqueue", "nosuid,noexec,nodev"),
			mount("/sys", "sysfs", "sysfs", "nosuid,noexec,nodev,ro"),
			mount("/run", "tmpfs", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
		},
		Linux: &specs.Linux{
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.NetworkNamespace},
			},
			MaskedPaths: strings.Fields(`/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys
				/proc/latency_stats /proc/timer_list /proc/timer_stats /proc/sched_debug /sys/firmware
				/sys/devices/virtual/powercap /proc/scsi`),
			ReadonlyPaths: strings.Fields("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
		},
	}
}

// parseBaseSpec reads a base spec as containerd would.
func parseBaseSpec(d *txn.Draft, path string) (txn.Document, error) {
	doc, err := d.Parse(path, confedit.JSON)
	if err != nil {
		return doc, err
	}
	if !doc.File.New.Exists {
		return doc, doc.Wrap(errors.New("containerd's settings name this base_runtime_spec, and it does not exist"))
	}
	if err := json.Unmarshal([]byte(doc.Text()), new(specs.Spec)); err != nil {
		return doc, doc.Wrap(fmt.Errorf("not a runtime spec: %w", err))
	}
	return doc, nil
}

// addToBaseSpec makes the hook the last of its stage. Setup's own spec is made if it is missing.
func addToBaseSpec(d *txn.Draft, path string, own bool, hook hookspec.Entry) error {
	entry, stage := txn.MarkedHook(hook)
	f, err := d.Open(path)
	if err != nil {
		return err
	}
	if own && !f.New.Exists {
		d.Track(f, confedit.JSON)
		f.New = txn.Holding(txn.Encode(DefaultBaseSpec()) + "\n")
	}
	doc, err := parseBaseSpec(d, path)
	if err == nil {
		err = txn.RemoveHooks(doc) // another runtime has the same spec, or the journal was lost
	}
	if err != nil {
		return err
	}
	var present []specs.Hook
	if err := txn.Get(doc, confedit.Key{"hooks", stage}, &present); err != nil {
		return err
	}
	if slices.ContainsFunc(present, func(theirs specs.Hook) bool { return txn.SameCall(theirs, entry) }) {
		return nil
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	d.Track(f, confedit.JSON)
	defer doc.Save()
	return doc.Wrap(doc.Append(confedit.Key{"hooks", stage}, string(text)))
}

func baseSpecRoutes(d *txn.Draft, path string) ([]engine.Route, error) {
	doc, err := parseBaseSpec(d, path)
	if err != nil {
		return nil, err
	}
	var routes []engine.Route
	for _, stage := range hookspec.Stages {
		var hooks []specs.Hook
		err = errors.Join(err, txn.Get(doc, confedit.Key{"hooks", stage}, &hooks))
		for _, hook := range hooks {
			if hookspec.IsOurs(hook) {
				routes = append(routes, engine.NewRoute(d, engine.ViaBaseSpec, path, hook, stage))
			}
		}
	}
	return routes, err
}

// cleanBaseSpec takes setup's hooks out of a base spec. Setup's own goes altogether, unless the user
// has changed it.
func cleanBaseSpec(d *txn.Draft, path string) (gone bool, err error) {
	f, err := d.Open(path)
	if err != nil {
		return false, err
	}
	if f.New.IsSetups() {
		doc, err := d.Parse(path, confedit.JSON)
		if err == nil {
			err = txn.RemoveHooks(doc)
		}
		if err != nil {
			return false, err
		}
	}
	unchanged := !f.New.Exists || confedit.Same(confedit.JSON, f.New.Text, txn.Encode(DefaultBaseSpec()))
	if filepath.Base(path) == BaseSpecName && unchanged {
		f.New = txn.Content{}
		return true, nil
	}
	return false, nil
}
