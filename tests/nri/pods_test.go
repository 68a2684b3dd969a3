package nri_test

import (
	"fmt"
	"strings"
	"testing"

	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
	"cudafit/tests/store/wheel"
)

func TestGPUPodGetsTheWinner(t *testing.T) {
	n := newNode(t, patient, func(r *rig.Rig) { r.Real = true })
	n.plugin(port)
	container := n.gpu()
	container.Name = "trainer"
	n.expect(n.Pod(enginerig.PodOptions{Name: "job-0", Namespace: "research"}), container, rig.Newest)
	got := n.Last().Container
	want := report.Container{ID: got.ID, Namespace: "research", Pod: "job-0", Name: "trainer", Image: enginerig.Image}
	if got != want {
		t.Errorf("the log names %+v", got)
	}
	if !n.Last().Winner.Loaded {
		t.Error("the installed hook did not use the probe")
	}
	n.AwaitMetric(port, `cudafit_decisions_total{reason="newer",winner="compat"} 1`)
	n.AwaitMetric(port, `cudafit_hook_duration_seconds_count 1`)
	n.AwaitMetric(port, `cudafit_node_driver_info{cuda_version="13.1",driver_version="`+rig.Mid+`"} 1`)
}

func TestOnlyContainersThatMayHaveAGPUGetTheHook(t *testing.T) {
	n := newNode(t, patient)
	gpu := n.gpu()
	var mounts []string
	for _, m := range gpu.Mounts {
		const mount = `{"hostPath":%q,"containerPath":%q,"options":["ro","bind"]}`
		mounts = append(mounts, fmt.Sprintf(mount, m.HostPath, m.ContainerPath))
	}
	const nvidias = `{"cdiVersion":"0.5.0","kind":"nvidia.com/gpu","devices":[{"name":"0","containerEdits":
		{"deviceNodes":[{"path":"/dev/nvidia0","hostPath":%q}],"mounts":[%s]}}]}`
	n.SetFile("/etc/cdi/nvidia.json", fmt.Sprintf(nvidias, n.DriverRoot+"/dev/nvidia0", strings.Join(mounts, ",")))
	n.SetFile("/etc/cdi/other.json",
		`{"cdiVersion":"0.5.0","kind":"example.com/nic","devices":[{"name":"0","containerEdits":{"env":["NIC=0"]}}]}`)
	n.Restart() // to have read those
	n.plugin(port)
	pod := n.Pod(enginerig.PodOptions{Annotations: map[string]string{"cudafit.policy": "newest"}})
	for want, containers := range [][]enginerig.Container{{
		{Name: "plain"},
		{Name: "void", Env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "void"}},
		{Name: "other-cdi", CDIDevices: []string{"example.com/nic=0"}},
	}, {
		{Name: "variable", Env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}},
	}} {
		for _, container := range containers {
			if got := n.hooks(pod, container); got != want {
				t.Errorf("%s has %d hooks, want %d", container.Name, got, want)
			}
		}
	}
	if log := n.Log(); len(log) > 0 {
		t.Errorf("the hook acted without a GPU: %+v", log)
	}
	byCDI := enginerig.Container{Name: "cdi", Script: "loaded", CDIDevices: []string{"nvidia.com/gpu=0"}}
	n.expect(pod, byCDI, rig.Newest)
}

func TestAnnotationsSetThePolicy(t *testing.T) {
	n := newNode(t, patient)
	n.plugin(port)
	pod := n.Pod(enginerig.PodOptions{Annotations: map[string]string{
		"cudafit.policy":                "host",
		"cudafit.policy/container.new":  "newest",
		"cudafit.policy/container.off":  "off",
		"cudafit.policy/container.typo": "newset",
	}})
	for _, c := range []struct{ name, loads, series string }{
		{"main", rig.Mid, `{reason="policy",winner="host"}`},
		{"new", rig.Newest, `{reason="newer",winner="compat"}`},
		{"off", rig.Mid, `{reason="off",winner="none"}`},
		{"typo", rig.Mid, `{reason="error",winner="none"}`},
	} {
		container := n.gpu()
		container.Name, container.Env = c.name, map[string]string{"CUDAFIT_POLICY": "newest"}
		n.expect(pod, container, c.loads)
		n.AwaitMetric(port, "cudafit_decisions_total"+c.series+" 1")
	}
	if got := n.Last().Error.String(); !strings.Contains(got, `cudafit.policy: "newset"`) {
		t.Errorf("the log says %q of a wrong policy", got)
	}
	n.AwaitMetric(port, `cudafit_errors_total{outcome="untouched"} 1`)
}

func TestAuditAndThePolicyNeededReachTheHook(t *testing.T) {
	n := newNode(t, patient)
	auditing := n.plugin(port, "--audit")
	n.expect(n.Pod(enginerig.PodOptions{}), n.gpu(), rig.Mid)
	if last := n.Last(); last.Outcome != report.Audited || last.Winner.DriverVersion != rig.Newest {
		t.Errorf("under audit the log says %s", last.Line())
	}
	auditing.Stop()

	n.plugin(port, "--policy=needed") // the host's driver is enough for this runtime
	wheel.Install(n.Rig, "/opt/venv", "12.8.90")
	n.Import(enginerig.Image, n.Rootfs)
	n.expect(n.Pod(enginerig.PodOptions{}), n.gpu(), rig.Mid)
	if last := n.Last(); last.Policy != "needed" || last.Error != "" {
		t.Errorf("under needed the log says %s", last.Line())
	}
}

// The GPU operator's driver container shows its files at /run/nvidia/driver, and "/" has none.
func TestOperatorsDriverRoot(t *testing.T) {
	n := newNode(t, patient)
	gpu := n.gpu()
	n.Exec("sh", "-ec", `mkdir -p /run/nvidia/driver; mount --bind "$0" /run/nvidia/driver
		mount --bind "$0/proc/driver" /proc/driver`, n.DriverRoot)
	n.plugin(port, "--driver-root=") // the hook must find it by itself
	pod := n.Pod(enginerig.PodOptions{Annotations: map[string]string{"cudafit.policy": "host"}})
	gpu.Env = map[string]string{"LD_LIBRARY_PATH": rig.CompatDir}
	n.expect(pod, gpu, rig.Mid)
}

// On a node with the package, the plugin installs nothing and the hook reads the node's settings.
func TestWithoutInstalling(t *testing.T) {
	n := newNode(t, patient)
	n.SetFile("/etc/cudafit/config.toml", fmt.Sprintf("driver_root = %q\n", n.DriverRoot))
	n.Background(n.Program("nri-plugin"))
	n.awaitReady(port)
	n.bothStart(rig.Newest)
	n.AwaitMetric(port, `cudafit_decisions_total{reason="newer",winner="compat"} 1`)
}

func TestMemoryAfter500PodEvents(t *testing.T) {
	const pods, rounds = 5, 50 // each round is a creation and a removal
	n := newNode(t, patient)
	plugin := n.plugin(port)
	for range pods {
		large := map[string]string{"example.com/applied": strings.Repeat("x", 64<<10)}
		pod := n.Pod(enginerig.PodOptions{Annotations: large})
		n.expect(pod, n.gpu(), rig.Newest)
		for range rounds {
			n.Crictl("rm", pod.CreateAgain())
		}
		n.Crictl("rmp", "--force", pod.ID)
	}
	n.AwaitMetric(port, fmt.Sprint("cudafit_nri_hooks_added_total ", pods*(rounds+1)))
	peak := float64(plugin.PeakMemory()) / 1e6
	if t.Logf("peak resident memory: %.1f MB", peak); peak >= 50 {
		t.Error("that is not under 50 MB")
	}
}
