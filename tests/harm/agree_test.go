package harm_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/decide"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// answer is what one of the three says or does: an action, and where that is Act, the winner's release.
type answer struct{ action, winner string }

func answerOf(action decide.Action, winner string) answer {
	if action != decide.Act {
		winner = ""
	}
	return answer{action.String(), winner}
}

// explainSays asks about the bundle, which names the hook with its flags.
func (w *world) explainSays() answer {
	w.Configure("loaded")
	ask := exec.Command(w.Program("cudafit"), "explain", "--config", os.DevNull, "--driver-root", w.DriverRoot,
		"--json", w.Bundle)
	ask.Env = []string{"HOME=" + w.Work, "CUDAFIT_ENGINE=none"}
	ask.Stderr = w.t.Output()
	out, err := ask.Output() // its exit code is the verdict
	var said struct {
		Action string
		Winner report.Library
	}
	if json.Unmarshal(out, &said) != nil {
		w.t.Fatalf("explain gave %q: %v", out, err)
	}
	if said.Action != decide.Act.String() {
		said.Winner.DriverVersion = ""
	}
	return answer{said.Action, said.Winner.DriverVersion}
}

// hookDoes starts the container, and goes by what happens in it as well as by the log.
func (w *world) hookDoes() answer {
	out, err := w.Try("loaded")
	if len(w.Log()) == 0 {
		w.Must(err)
		return answerOf(decide.Ignore, "")
	}
	record := w.Last()
	if record.Outcome == report.Refused && err != nil {
		return answerOf(decide.Refuse, "")
	}
	w.Must(err)
	chose := record.Outcome == report.Applied && record.Error == "" && record.Policy != "off"
	switch {
	case chose:
		return answerOf(decide.Act, w.Loaded(out))
	case len(record.Actions) > 0:
		return answerOf(decide.SupplyHost, "")
	}
	return answerOf(decide.Skip, "")
}

// runDoes starts `cudafit run` in the container, which then has no hook.
func (w *world) runDoes() answer {
	mounts := w.Mounts
	w.Stage = ""
	w.Mounts = append(slices.Clone(mounts),
		rig.Bind(path.Dir(w.Program("cudafit")), "/srv/cudafit", "ro"),
		rig.Bind(w.DriverRoot, "/srv/host", "ro"),
		specs.Mount{Source: "tmpfs", Destination: "/srv/cache", Type: "tmpfs", Options: []string{"mode=700"}})
	defer func() { w.Stage, w.Mounts = w.how.stage, mounts }()

	out, err := w.Try("/srv/cudafit/cudafit run --verbose --driver-root /srv/host --cache-dir /srv/cache " +
		strings.Join(w.Flags, " ") + " -- loaded 2>&1")
	if err != nil && strings.Contains(out, "strict refuses the start") {
		return answerOf(decide.Refuse, "")
	}
	if err != nil {
		w.t.Fatalf("run gave %q: %v", out, err)
	}
	if strings.Contains(out, "nothing is changed") || strings.Contains(out, "as it would without cudafit") {
		return answerOf(decide.Skip, "")
	}
	return answerOf(decide.Act, w.Loaded(out))
}

func (w *world) privileged() {
	edit := w.Edit
	w.Edit = func(spec *specs.Spec) {
		edit(spec)
		spec.Annotations["io.podman.annotations.privileged"] = "TRUE"
	}
}

// agreed returns what the three agree on. run is asked for by name, and neither supplies a driver nor
// passes a container by, so it has no say where the hook does one of those.
func (w *world) agreed(story string) answer {
	w.t.Helper()
	explain := w.explainSays()
	var run answer
	asked := !w.supplied && explain.action != decide.Ignore.String()
	if asked {
		run = w.runDoes()
	}
	hook := w.hookDoes()
	if explain != hook || (asked && run != hook) {
		w.t.Errorf("the hook: %v, explain: %v, run: %v\n%s\n%s", hook, explain, run, story, w.lastLine())
	}
	return hook
}

func TestTheHookExplainAndRunAgree(t *testing.T) {
	for name, c := range map[string]struct {
		build func(*world)
		want  answer
	}{
		"strict, a CUDA 12 wheel and an inherited requirement of 13": {func(w *world) {
			w.Host(old)
			w.Flags = []string{"--strict"}
			w.pipRuntime("/usr/local", "12.8.90")
			w.Env["NVIDIA_REQUIRE_CUDA"] = "cuda>=13.0"
		}, answerOf(decide.Act, old)},
		"strict, and that requirement alone": {func(w *world) {
			w.Host(old)
			w.Flags = []string{"--strict"}
			w.Env["NVIDIA_REQUIRE_CUDA"] = "cuda>=13.0"
		}, answerOf(decide.Refuse, "")},
		"privileged, without libcuda": {func(w *world) {
			w.Flags = []string{"--strict"}
			w.Injection = rig.InjectNothing
			w.privileged()
		}, answerOf(decide.Ignore, "")},
		"--supply-driver under the policy off": {func(w *world) {
			w.Compat(newest)
			w.supply(true)
			w.Env["CUDAFIT_POLICY"] = "off"
		}, answerOf(decide.SupplyHost, "")},
	} {
		alone(t, name, func(w *world) {
			c.build(w)
			if got := w.agreed(name); got != c.want {
				w.t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}

	eachSeed(t, *seeds/2, func(t *testing.T, seed uint64) {
		d := newDice(seed)
		g := &generated{world: newWorld(t, pick(d, starts[:2]...)), model: pick(d, rig.H100, rig.H100, rig.GeForce, v100)}
		g.moveToHost(d)
		for range d.IntN(3) {
			g.addDriver(d)
		}
		g.addRuntime(d)
		for _, flag := range []string{"--strict", "--strict", "--audit", "--policy=off", "--policy=needed"} {
			if d.oneIn(4, flag) {
				g.Flags = append(g.Flags, flag)
			}
		}
		g.Env["CUDAFIT_POLICY"] = pick(d, "", "", "", "", "newest", "host", "off", "misspelt")
		g.Env["NVIDIA_REQUIRE_CUDA"] = pick(d, "", "cuda>=12.4", "cuda>=13.0")
		switch {
		case d.oneIn(6, "cudafit/gpu"):
			g.supply(true)
		case d.oneIn(5, "nothing mounts the host's libraries"):
			g.Injection = rig.InjectNothing
		}
		if d.oneIn(5, "privileged") {
			g.privileged()
		} else if d.oneIn(12, "no GPU") {
			g.GPUs = nil
		}
		if d.oneIn(12, "an ld.so.conf past the limit") {
			g.Write("/etc/ld.so.conf", strings.Repeat("include /opt\n", 5000))
		}
		g.agreed(fmt.Sprint(strings.Join(d.story, "\n"), "\n", g.Env))
	})
}
