package harm_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"cudafit/internal/cuda/verdict"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// Every command that says whether CUDA works is asked about the same host and image.
func TestAllCommandsGiveOneAnswer(t *testing.T) {
	eachSeed(t, *seeds/2, func(t *testing.T, seed uint64) {
		d := newDice(seed)
		g := &generated{world: newWorld(t, starts[0]), model: pick(d, rig.H100, rig.H100, rig.GeForce, v100)}
		g.moveToHost(d)
		for range d.IntN(3) {
			g.addDriver(d)
		}
		if d.oneIn(4, "a compat on the path with another nvvm") {
			g.Install(pick(d, mid, newest), "/opt/mixed")
			g.bake(rig.Core[2][1], old, "/opt/mixed")
			g.addToPath("/opt/mixed")
		}
		g.Put(g.Compile(rig.LoadedSource, "-ldl"), "/usr/bin/loaded")
		g.addRuntime(d)
		g.Env["NVIDIA_REQUIRE_CUDA"] = pick(d, "", "", "cuda>=12.4", "cuda>=13.0")
		stored := pick(d, releases...)
		store := g.store(stored)
		d.tell("%s is stored, and the environment is %v", stored, g.Env)
		defer func() {
			if t.Failed() {
				t.Log(strings.Join(d.story, "\n"), g.lastLine())
			}
		}()

		g.Run("true")
		record := g.Last()
		var said struct {
			Verdict verdict.Verdict
			Winner  report.Library
			Runtime report.Runtime
			Without struct{ Verdict verdict.Verdict } `json:"without_cudafit"`
		}
		_, out := g.ask("explain", "--json", g.Bundle)
		g.Must(json.Unmarshal(out, &said))
		fails := said.Verdict == verdict.WillNotWork
		isFixed := !fails && said.Without.Verdict == verdict.WillNotWork
		if fails != (record.Effect == report.CannotHelp) || isFixed != (record.Effect == report.Mended) ||
			said.Winner.DriverVersion != record.Winner.DriverVersion || said.Runtime != *cmp.Or(record.Runtime, &report.Runtime{}) {
			t.Errorf("explain and the log differ: %s", out)
		}
		if code, out := g.ask("log", "--log-file", g.LogFile(), g.ID); (code == 1) != fails {
			t.Errorf("log gave %d: %s", code, out)
		}

		// The store, doctor and the remedy, on the stored release.
		serves := g.forward(stored)
		_, listed := g.ask("compat", "list", "--json", "--compat-store", store)
		g.WriteFile(g.Work+"/doctor.toml", fmt.Sprintf("compat_dirs = [%q]", store+"/"+stored+"/lib"))
		checked, _ := exec.Command(g.Program("cudafit"), "doctor", "--engine", "none", "--config", g.Work+"/doctor.toml",
			"--driver-root", g.DriverRoot).Output() // the simulated host lacks some things
		if bytes.Contains(listed, []byte(`"can_run": "yes"`)) != serves || bytes.Contains(checked, []byte("can serve")) != serves {
			t.Errorf("want %v of both the store and doctor: %s%s", serves, listed, checked)
		}
		if _, version, named := strings.Cut(string(said.Runtime.Remedy), "compat add "); named && fails {
			g.store(map[string]string{"13.0": branch580, "13.1": mid, "13.2": newest}[version])
			if g.Run("true"); g.Last().Effect == report.CannotHelp {
				t.Errorf("the remedy %q did not help", said.Runtime.Remedy)
			}
		}
	})
}
