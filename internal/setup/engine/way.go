package engine

import (
	"cmp"
	"slices"

	"cudafit/internal/cdi"
	"cudafit/internal/setup/txn"
)

// Device is a kind of CDI device that gives a container GPUs, or the hook.
type Device struct {
	Kind, File string
	Hooked     bool
	BySetup    bool
}

// HookFrom is the file that gives the device the hook, or empty.
func (dev Device) HookFrom() string {
	if dev.Hooked {
		return dev.File
	}
	return ""
}

// NVIDIADevice finds the kind that --gpus stands for.
func NVIDIADevice(devices []Device) (Device, bool) {
	if i := slices.IndexFunc(devices, func(dev Device) bool { return dev.Kind == cdi.KindNVIDIA }); i >= 0 {
		return devices[i], true
	}
	return Device{Kind: cdi.KindNVIDIA}, false
}

// Answer says whether a container that asks for a GPU in some way gets the hook.
type Answer int

// The answers.
const (
	Served      Answer = iota
	NotServed          // it gets its GPUs, and no hook
	LeftOut            // the same, but not for the next container of an engine that is used as it was set up
	Refused            // it does not start, and setup would mend that
	Unsupported        // this release of the engine has no such way
)

// Way is one way to ask an engine for a GPU.
type Way struct {
	Name   string
	Answer Answer
	From   string // the file that gives the hook
	Why    string // none does
	Fix    string
}

func setupCommand(d *txn.Draft) string { return "cudafit setup " + string(d.Engine) }

// NewWay is served if from names a file.
func NewWay(d *txn.Draft, name, from, whyNot string) Way {
	if from != "" {
		return Way{Name: name, From: from}
	}
	return Way{Name: name, Answer: NotServed, Why: whyNot, Fix: setupCommand(d)}
}

// RefusedWay is one by which no container starts until setup has written a spec.
func RefusedWay(d *txn.Draft, name, why string) Way {
	fix := "while the driver is loaded, run as root: " + setupCommand(d)
	return Way{Name: name, Answer: Refused, Why: why, Fix: fix}
}

// DeviceWays has one for each kind of CDI device with GPUs. everyone is the file that gives all of the engine's
// containers the hook, if any.
func DeviceWays(d *txn.Draft, everyone string, devices []Device) []Way {
	var ways []Way
	for _, dev := range devices {
		if !cdi.IsCompat(dev.Kind) {
			from := cmp.Or(dev.HookFrom(), everyone)
			ways = append(ways, NewWay(d, "a CDI device of "+dev.Kind, from, dev.File+" does not call it"))
		}
	}
	return ways
}

// ChoseCDI reports whether the host was set up with --cdi, to run no hook for other containers.
func ChoseCDI(devices []Device) bool {
	return slices.ContainsFunc(devices, func(dev Device) bool { return dev.BySetup && cdi.IsCompat(dev.Kind) })
}
