package rollout_test

import (
	"fmt"
	"strings"
	"testing"

	"cudafit/internal/explain/upgrade"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

// The way of the manual: audit, read the summary, switch on.
func TestFromAuditToSwitchedOn(t *testing.T) {
	onEachDockerLike(t, func(t *testing.T, e dockerLike) {
		loads := func(name, want string, flags ...string) {
			t.Helper()
			if got := e.Loaded(e.run(name, "loaded", e.gpu(append(flags, withHook)...)...)); got != want {
				t.Errorf("%s loaded %q, want %q", name, got, want)
			}
		}
		// The hook goes by the runtime that is on the loader's path.
		const runtimeDir = "/usr/local/cuda/lib64"
		onRuntime := "--env=LD_LIBRARY_PATH=" + runtimeDir
		e.offerHook("--audit")
		loads("train", rig.Old, onRuntime)
		loads("serve", rig.Mid, onCompat+":"+runtimeDir)
		loads("pinned", rig.Old, onRuntime, hostOnlyFlag)
		e.cudafit(0, "log").says("train audited compat "+rig.Mid, "would fix: it gets host "+rig.Old)
		e.cudafit(1, "log", "train").says("Image "+enginerig.Image, "error 35", "would get compat "+rig.Mid)
		e.cudafit(0, "log", "serve").says("no change")
		e.cudafit(0, "log", "--summary").says(enginerig.Image+" audit 3 1 0 1 1", "the policy host rules out")

		e.start("watched", e.gpu(withHook, onCompat)...)
		e.predicts(map[string]upgrade.Effect{"watched": upgrade.Breaks})
		e.cudafit(1, "explain", "--running", "--driver", rig.Newest).says("with cudafit switched on it would work")
		e.cudafit(0, "explain", "--running").says("watched " + enginerig.Image + " audit works")

		e.offerHook()
		loads("again", rig.Mid, onRuntime)
		e.client(e.name, "rename", "again", "renamed")
		e.cudafit(0, "log", "renamed").says("fixed: it would have got host " + rig.Old)
		e.cudafit(0, "log", "--summary").says(enginerig.Image + " on 1 1 0 0 0")
		e.cudafit(2, "log", "other").says(`no decision for "other"`)
	})
}

func TestAnAuditedStartWithTheHookTwiceCountsOnce(t *testing.T) {
	n := newNode(t)
	podman := n.withPodman(4, false)
	n.offerHook("--audit")
	spec := n.Exec("cat", "/etc/cdi/hook.yaml")
	n.SetFile("/etc/cdi/again.yaml", strings.ReplaceAll(spec, "cudafit/compat", "other/hook"))
	podman.run("twice", "true", podman.gpu(withHook, "--device=other/hook=auto", onCompat)...)
	if records := n.ReadLog(n.File("/var/log/cudafit/decisions.jsonl")); len(records) != 2 {
		t.Fatalf("the hook logged %d records", len(records))
	}
	n.cudafit(0, "log", "--summary").says(enginerig.Image + " audit 1 0 0 1 0")
}

func TestMetricsHaveTheSummarysFigures(t *testing.T) {
	const port = 9477
	n := newNode(t)
	n.Loopback()
	engine := n.withContainerd(enginerig.ConfigV3 + enginerig.NRITable + enginerig.PatientNRI)
	n.Background(n.Program("nri-plugin"), "--install-dir", "/opt/cudafit", "--audit",
		"--metrics-address", fmt.Sprint("127.0.0.1:", port), "--driver-root", n.DriverRoot)
	n.AwaitMetric(port, "cudafit_nri_ready 1")
	pod := engine.Pod(enginerig.PodOptions{})
	for _, path := range []string{"/usr/local/cuda/lib64", "/usr/local/cuda/lib64", rig.CompatDir} {
		pod.Run(engine.WithGPU(enginerig.Container{Script: "loaded", Env: map[string]string{"LD_LIBRARY_PATH": path}}))
	}
	n.cudafit(0, "log", "--summary").says(enginerig.Image + " audit 3 2 0 1 0")
	n.AwaitMetric(port, `cudafit_starts_total{effect="mended",mode="audit"} 2`)
	n.AwaitMetric(port, `cudafit_starts_total{effect="unchanged",mode="audit"} 1`)
	n.AwaitMetric(port, `cudafit_image_starts_total{effect="mended",image="`+enginerig.Image+`",mode="audit"} 2`)
}
