package hook

import (
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"cudafit/internal/bundle"
	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/hook/detach"
	"cudafit/internal/hookspec"
	"cudafit/internal/host"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
	"cudafit/internal/survey"
)

// container is the one that is being started.
type container struct {
	*bundle.Container
	inside bool // the hook runs in its namespaces
	nodes  bundle.Nodes
}

// enter reads the settings and the bundle, and moves the calling thread into the container's mounts.
// The rootfs is nil if there is nothing to be done there.
func (h *hook) enter(s status, checkpoint func(status)) (status, *rootfs.Root) {
	supplying := h.args.Has(hookspec.SupplyFlag)
	b, err := bundle.Read(h.stdin, detach.Starter())
	if err == nil && !supplying && b.SurelyWithoutGPU() {
		s.container = &container{Container: b, inside: b.StartedByInit()}
		return s.ignored(), nil
	}
	c := container{Container: b, inside: b.Inside(), nodes: b.Spec.Nodes()}
	s.container = new(c)
	s.record.Container.ID = report.Text(b.State.ID)
	checkpoint(s)
	settings, settingsErr := h.args.Settings()
	s.settings = settings
	if err != nil { // nothing says that it is a GPU container, so not even strict refuses it
		return s.withTrouble(err), nil
	}

	s.situation = decide.Situation{
		Access: b.Access(c.nodes), Sandboxed: b.Sandboxed(), Supplying: supplying,
		Strict: settings.Strict, Audit: settings.Audit,
	}
	if !supplying && b.Spec.HasHookArg(hookspec.SupplyFlag) {
		return s.ignored(), nil // that entry does all that this one would
	}
	checkpoint(s)
	if s.situation.Access == decide.Granted || supplying {
		detach.Commit()
	}

	var root *rootfs.Root
	if !s.situation.Sandboxed {
		root, err = b.Enter(c.inside)
	}
	// The host's own /dev shows every GPU, of which the spec may have granted only some.
	if root != nil && (s.situation.Access != decide.Granted || !b.Spec.BindsDev()) {
		c.nodes.AddFromDev(root)
		s.container = new(c)
		s.situation.Access = b.Access(c.nodes)
	}
	if s.action() == decide.Ignore || (root != nil && served(root, b.State.ID)) {
		return s.ignored(), nil
	}

	checkpoint(s)
	s.record.Container = b.Names()
	policy, policyErr := settings.PolicyFor(b.Policy(), string(s.record.Container.Image),
		b.Spec.LoaderProcess().Getenv(config.PolicyVariable))
	s.situation.Policy = policy
	s.record.Policy = string(policy)
	return s.withTrouble(errors.Join(err, settingsErr, policyErr)), root
}

func (s status) ignored() status {
	s.situation = decide.Situation{Access: decide.NoGPU}
	return s
}

// served reports whether an earlier entry of this hook has been here.
func served(root *rootfs.Root, id string) bool {
	for _, text := range discover.Decisions(root) {
		if gjson.GetBytes(text, "container.id").Str == report.Text(id).String() {
			return true
		}
	}
	return false
}

// surveyInput reads the host. The container's mount namespace still shows it, as its root is yet to be pivoted.
func surveyInput(s status, root *rootfs.Root) (survey.Input, error) {
	machine, err := rootfs.Open("/")
	if err != nil {
		return survey.Input{}, err
	}
	machineDriver, err := host.Read(s.settings.DriverRoot)
	if err != nil {
		return survey.Input{}, err
	}
	c := s.container
	return survey.Input{
		Root: root, Process: c.Spec.LoaderProcess(), MountPoints: c.Spec.MountPoints(),
		Host: machineDriver, GPUs: machineDriver.Select(c.nodes.Minors), Machine: machine,
		Settings: s.settings, Policy: s.situation.Policy, Supplying: s.situation.Supplying, Prober: s.prober,
		Later: survey.Later{
			Engine: s.situation.Supplying || c.runsLater(hookspec.CreateSymlinks) || c.runsLater(hookspec.UpdateLDCache),
			Compat: c.runsLater(hookspec.EnableCompat),
		},
	}, nil
}

// withoutHost is for a host whose driver cannot be read. That is no trouble for a container which only
// happens to have every device, and has no use for a GPU.
func withoutHost(s status, root *rootfs.Root, err error) status {
	if s.situation.Access == decide.Incidental {
		spec := s.container.Spec
		inventory, _ := discover.Scan(root, spec.LoaderProcess(), discover.Options{MountPoints: spec.MountPoints()})
		s.situation.NoLibcuda = !inventory.Has(driver.Libcuda) // of what could be searched
	}
	return s.withTrouble(err)
}

// tooTight says why no probe may be started. At createContainer it would count against the
// container's limits, and a hook that then cannot get a thread or a page fails the start.
func (c *container) tooTight() string {
	const pids, memory = 32, 32 << 20
	limits := c.Spec.Linux.Resources
	fewPids := limits.Pids.Limit > 0 && limits.Pids.Limit < pids
	littleMemory := limits.Memory.Limit > 0 && limits.Memory.Limit < memory
	if c.inside && (fewPids || littleMemory) {
		return "the container's pids or memory limit leaves no room for it"
	}
	return ""
}

// runsLater reports whether one of NVIDIA's CDI hooks, named by its command, is yet to run.
func (c *container) runsLater(command string) bool {
	hooks := c.Spec.Hooks.CreateContainer
	if own := slices.IndexFunc(hooks, hookspec.IsOurs); own >= 0 && c.inside {
		hooks = hooks[own:]
	}
	return hookspec.Runs(hooks, command)
}
