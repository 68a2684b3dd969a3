package doctor

import (
	"fmt"
	"slices"

	"cudafit/internal/hookspec"
	"cudafit/internal/report"
	"cudafit/internal/setup"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const checkEngine = "engine"

func (e *examination) checkEngines() {
	if txn.Interrupted(e.Engines) {
		e.add(checkEngine, Failure, "a cudafit setup is running, or was killed halfway", "run that command again")
	}
	names := e.Only
	if names == nil {
		names = slices.DeleteFunc(slices.Clone(machine.Names), func(n machine.Name) bool { return e.Engines.Program(n) == "" })
		if len(names) == 0 {
			e.add(checkEngine, OK,
				"none of podman, CRI-O, containerd, k3s, RKE2, Docker and enroot is installed; cudafit run needs none", "")
		}
	}
	byNRI := slices.ContainsFunc(names, machine.Name.ServesKubernetes) && e.checkNRI()
	for _, name := range names {
		e.checkEngine(setup.Check(e.Engines, name), byNRI && name.ServesKubernetes())
	}
}

// checkNRI reports whether cudafit's plugin gives the hook to the pods of this node.
func (e *examination) checkNRI() bool {
	const check = "nri"
	plugin, err := e.Engines.NRIPlugin()
	switch {
	case err != nil:
		e.add(check, Unknown, "could not look for the NRI plugin: "+err.Error(), "mount /proc")
	case plugin.Connected:
		e.add(check, OK, fmt.Sprintf("cudafit's NRI plugin runs, as process %d", plugin.PID), "")
	case plugin.PID != 0:
		e.add(check, Failure, fmt.Sprintf("cudafit's NRI plugin runs, as process %d, and no engine has let it in", plugin.PID),
			"switch NRI on in the engine's settings; the plugin's log says more")
	}
	return plugin.Connected
}

func (e *examination) addForEngine(name machine.Name, status Status, detail, fix string) {
	e.addFinding(Finding{Check: checkEngine, Engine: name, Status: status, Detail: report.Text(detail), Fix: report.Text(fix)})
}

// checkEngine answers whether the engine's next GPU container gets the hook.
func (e *examination) checkEngine(s setup.Status, byNRI bool) {
	name := string(s.Engine)
	fix := "cudafit setup " + name
	orSkip := ""
	if e.Only == nil {
		orSkip = "; if it runs no GPU containers, name the engines that do with --engine"
	}
	served := slices.ContainsFunc(s.Ways, func(way engine.Way) bool { return way.Answer == engine.Served })
	switch {
	case !s.Installed():
		e.addForEngine(s.Engine, Failure, name+" is not installed", "install it, or name another engine")
		return
	case s.NoCRI:
		e.addForEngine(s.Engine, OK, name+" does not serve Kubernetes, and needs no set-up", "")
		return
	case byNRI:
		e.addForEngine(s.Engine, OK, name+": every pod with a GPU gets the hook from the NRI plugin", "")
	case s.Err != nil:
		e.addForEngine(s.Engine, Unknown, name+": "+oneLine(s.Err), "correct that, as root if need be, and run: "+fix)
	case len(s.Routes) == 0 && !served:
		e.addForEngine(s.Engine, Failure, name+" is not set up, so no container of it gets the hook", fix+orSkip)
	default:
		for _, way := range s.Ways {
			e.checkWay(s.Engine, way, orSkip)
		}
		if !served && !slices.ContainsFunc(s.Ways, func(way engine.Way) bool { return way.Answer == engine.NotServed }) {
			e.addForEngine(s.Engine, Warning, name+": only a container that names a device of cudafit's gets the hook", fix)
		}
	}
	for _, route := range s.Routes {
		e.checkRoute(s.Engine, route)
	}
	switch {
	case byNRI:
	case s.DaemonErr != nil:
		e.addForEngine(s.Engine, Unknown, name+": could not tell whether the daemon has its settings: "+oneLine(s.DaemonErr),
			"run cudafit doctor as root")
	case s.Daemon.Stale != "":
		e.addForEngine(s.Engine, Failure, name+" does not yet do as its settings say: "+s.Daemon.Stale, s.Daemon.Fix)
	}
}

func (e *examination) checkWay(name machine.Name, way engine.Way, orSkip string) {
	status, outcome := OK, "gets the hook from "+way.From
	switch way.Answer {
	case engine.Served:
	case engine.NotServed:
		status, outcome = Failure, "no hook, since "+way.Why
		way.Fix += orSkip
	case engine.LeftOut:
		status, outcome = Warning, "no hook, since "+way.Why
	case engine.Refused:
		status, outcome = Warning, "does not start, since "+way.Why
	case engine.Unsupported:
		outcome = way.Why
	}
	e.addFinding(Finding{
		Check: checkEngine, Engine: name, Way: report.Text(way.Name), Status: status,
		Detail: report.Text(fmt.Sprintf("%s, %s: %s", name, way.Name, outcome)), Fix: report.Text(way.Fix),
	})
}

// checkRoute speaks only of trouble. The ways name the files that work.
func (e *examination) checkRoute(name machine.Name, route engine.Route) {
	fix := "cudafit setup " + string(name)
	how := fmt.Sprintf("%s gets the hook from %s", name, route.File)
	if route.Kind != "" {
		how += ", with a device of " + route.Kind
	}
	settings, err := hookspec.Parse(route.Flags).Settings()
	why, _ := inactive(settings)
	general, _ := inactive(e.Config)
	switch {
	case route.Missing != "":
		e.addForEngine(name, Failure, how+", but "+route.Missing+" cannot be run", "reinstall cudafit, or run: "+fix)
	case err != nil && e.ConfigErr == nil:
		e.addForEngine(name, Failure, how+", with bad settings: "+oneLine(err), "correct them, or run: "+fix)
	case why != "" && why != general:
		e.addForEngine(name, Warning, how+", where "+why, "unless that is meant, run: "+fix)
	}
}
