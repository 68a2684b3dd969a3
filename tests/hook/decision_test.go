package hook_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

func TestContainerReadsItsDecision(t *testing.T) {
	r := withCompat(t, newest)
	r.Edit = func(spec *specs.Spec) {
		spec.Annotations = map[string]string{
			"io.kubernetes.cri.sandbox-namespace": "ml", "io.kubernetes.cri.sandbox-name": "train-0", "io.kubernetes.cri.container-name": "worker",
		}
	}
	var inside report.Record
	r.Must(json.Unmarshal([]byte(r.Run("cat /dev/cudafit/decision.json")), &inside))
	logged := r.Last()
	if logged.DurationMS < inside.DurationMS || inside.DurationMS <= 0 {
		t.Errorf("the durations are %v in the container and %v in the log", inside.DurationMS, logged.DurationMS)
	}
	inside.DurationMS = logged.DurationMS
	if string(inside.Line()) != string(logged.Line()) {
		t.Errorf("the container read %s, and the log has %s", inside.Line(), logged.Line())
	}
	wantRecord(t, r, report.Applied, `"format":1`, `"id":"`+r.ID, `"name":"worker","pod":"train-0","namespace":"ml"`, rig.H100)
}

func TestPolicyOff(t *testing.T) {
	r := withCompat(t, old)
	r.Env["CUDAFIT_POLICY"], r.Flags = "off", []string{"--strict"}
	wantUntouched(t, r)
	wantRecord(t, r, report.Untouched, `"policy":"off"`)
}

func configure(r *rig.Rig, text string) {
	r.WriteFile(r.Work+"/config.toml", text)
	r.Flags = append(r.Flags, "--config", r.Work+"/config.toml")
}

func TestSettingsFileAndFlags(t *testing.T) {
	r := withCompat(t, newest)
	configure(r, "\ufeff Policy = \"HOST\" \r\n")
	wantLoaded(t, r, "loaded", mid)
	r.Flags = append(r.Flags, "--from-a-later-release", "--policy", "newest")
	wantLoaded(t, r, "loaded", newest)
	wantRecord(t, r, report.Applied, "unknown argument --from-a-later-release")
}

// troubles are causes of trouble in a rig with an old compat, by the words that the log has for them.
var troubles = map[string]func(*rig.Rig){
	`line 2: unknown key \"metod\"`:    func(r *rig.Rig) { configure(r, "\nmetod = \"mount\"\n") },
	`CUDAFIT_POLICY: \"newst\" is not`: func(r *rig.Rig) { r.Env["CUDAFIT_POLICY"] = "newst" },
	"--method: method: ":               func(r *rig.Rig) { r.Flags = []string{"--method", "bind"} },
	"no driver version in":             func(r *rig.Rig) { r.Banner("NVRM version: unknown") },
	"driver root: open":                func(r *rig.Rig) { r.Flags = []string{"--driver-root", r.Work + "/none"} },
	"cannot beat":                      func(r *rig.Rig) { r.Flags = []string{"--method", "ldconfig"} },
	"reboot or reload the kernel module": func(r *rig.Rig) {
		r.Banner("NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.95.05  Tue Sep 23 10:11:16 UTC 2025")
	},
}

func TestTrouble(t *testing.T) {
	t.Parallel()
	for words, cause := range troubles {
		t.Run(words, func(t *testing.T) {
			r := withCompat(t, old)
			cause(r)
			wantUntouched(t, r)
			wantRecord(t, r, report.Untouched, words)
			r.Flags = append(r.Flags, "--strict")
			if out, err := r.Try("echo started"); err == nil || !strings.Contains(err.Error(), "cudafit:") {
				t.Errorf("under strict the start gave %q, %v", out, err)
			}
			wantRecord(t, r, report.Refused, words)
		})
	}
}

func TestBadStateIsReportedAndStopsNothing(t *testing.T) {
	r := withCompat(t, old)
	cmd := exec.Command(r.Hook[0], append(r.HookFlags(), "--strict")...)
	cmd.Stdin = strings.NewReader(`{"id":`)
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "standard input") {
		t.Errorf("got %q, %v", out, err)
	}
	wantRecord(t, r, report.Untouched, "standard input")
}

func TestRuntimeVerdict(t *testing.T) {
	for file, verdict := range map[string]string{"12.4.127": "supported", "13.2.51": "minor-version", "14.0.1": "cannot-run"} {
		t.Run(verdict, func(t *testing.T) {
			r := withCompat(t, old)
			withRuntime(r, file)
			wantLoaded(t, r, "loaded", mid)
			wantRecord(t, r, report.Applied, `"verdict":"`+verdict)
			r.Flags = []string{"--strict"}
			if _, err := r.Try("true"); (err != nil) != (verdict == "cannot-run") {
				t.Errorf("under strict the start gave %v", err)
			}
		})
	}
}

func TestVerify(t *testing.T) {
	for status, want := range map[int]string{0: newest, 804: mid} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			r := withCompat(t, newest)
			r.GPU(1, rig.H100)
			r.DevNodes(0, 1)
			libcuda := rig.StandIn(newest)
			libcuda.Code = fmt.Sprintf(`#include <unistd.h>
				int cuInit(int flags) {
					if (access("/dev/nvidia0", 0) || access("/dev/nvidiactl", 0) || access("/proc/driver/nvidia/version", 0)) return 100;
					return !access("/dev/nvidia1", 0) || !access("/etc", 0) || !access("/proc/1/cmdline", 0) ? 999 : %d;
				}`, status)
			r.CompatWith(libcuda)
			configure(r, "verify = true")
			wantLoaded(t, r, "loaded", want)
			if want == mid {
				wantReason(t, r, reason.InitFailed)
				wantRecord(t, r, report.Applied, "error 804")
			}
		})
	}
}

func TestOptionalMembers(t *testing.T) {
	r := withCompat(t, newest)
	add := func(dir, soname, release string) { r.Put(r.Library(soname, release), dir+"/"+soname) }
	add(compat, "libnvidia-gpucomp.so."+newest, newest)
	add(r.LibDir, "libnvidia-gpucomp.so."+mid, mid)
	add(r.LibDir, "libnvidia-nvvm70.so.4", mid)
	add(r.LibDir, "libcudadebugger.so.1", mid)
	add(r.LibDir, "libnvidia-ml.so.1", mid)
	for name, want := range map[string]string{
		"libnvidia-gpucomp.so." + newest: newest, // the winner's
		"libnvidia-gpucomp.so." + mid:    mid,    // the graphics stack's
		"libnvidia-ml.so.1":              mid,
		"libnvidia-nvvm70.so.4":          mid,    // it serves any release
		"libcudadebugger.so.1":           "none", // the winner has none, and this one is of an unknown release
	} {
		if got, _, _ := strings.Cut(r.Run("loaded "+name), "+"); got != want {
			t.Errorf("%s gave %s, want %s", name, got, want)
		}
	}
}

func TestMethodsKeepToTheirMeans(t *testing.T) {
	t.Run("mount writes nothing", func(t *testing.T) {
		r := withCompat(t, newest)
		before := snapshot(r, r.Path("/etc"))
		r.Flags = []string{"--method", "mount"}
		wantLoaded(t, r, "loaded", newest)
		if snapshot(r, r.Path("/etc")) != before {
			t.Error("/etc changed")
		}
	})
	t.Run("ldconfig covers nothing", func(t *testing.T) {
		r := withCompat(t, newest)
		r.Flags = []string{"--method", "ldconfig"}
		wantLoaded(t, r, "loaded "+r.LibDir+"/libcuda.so.1", mid+"+"+newest+"+"+newest)
	})
}
