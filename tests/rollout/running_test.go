package rollout_test

import (
	"fmt"
	"maps"
	"testing"

	"cudafit/internal/explain/upgrade"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

// predicts expects what the upgrade to rig.Newest does to each container, and gives the release that each is
// said to load afterwards.
func (n *node) predicts(want map[string]upgrade.Effect) (loads map[string]string) {
	n.t.Helper()
	said := decode[upgrade.Report](n.cudafit(1, "explain", "--running", "--driver", rig.Newest, "--json"))
	got, loads := map[string]upgrade.Effect{}, map[string]string{}
	for _, c := range said.Containers {
		got[string(c.Names.Name)] = c.Effect
		loads[string(c.Names.Name)] = c.After.DriverVersion
	}
	if !maps.Equal(got, want) {
		n.t.Errorf("the upgrade's effects are %v, want %v", got, want)
	}
	return loads
}

func TestWhatAnUpgradeWouldDo(t *testing.T) {
	onEachDockerLike(t, func(t *testing.T, e dockerLike) {
		e.cudafit(0, "explain", "--running", "--driver", rig.Newest).says("no GPU container")
		ways := map[string][]string{
			"served": {withHook, onCompat},
			"bare":   {onCompat},
			"needy":  {withHook, hostOnlyFlag},
		}
		for name, flags := range ways {
			e.start(name, e.gpu(flags...)...)
		}
		e.start("database")
		e.client(e.name, "exec", "--detach", "served", "sleep", "86400")

		loads := e.predicts(map[string]upgrade.Effect{
			"served": upgrade.StillWorks, "bare": upgrade.Breaks, "needy": upgrade.Mends,
		})
		e.cudafit(1, "explain", "--running", "--driver", rig.Newest).says(
			"bare "+enginerig.Image+" absent works (compat "+rig.Mid+") fails (compat "+rig.Mid+") breaks",
			"error 803", "with cudafit switched on it would work", "breaks 1 and fixes 1")
		e.cudafit(0, "explain", "--running", "served", "needy", "--driver", rig.Newest).says("breaks 0 and fixes 1")
		e.cudafit(1, "explain", "--running").says("works in 2 of 3", "error 35")
		e.cudafit(2, "explain", "--running", "other").says("no such container")

		// The upgrade itself.
		e.Host(rig.Newest)
		e.PlugIn()
		e.offerHook()
		for name, flags := range ways {
			if got := e.Loaded(e.run(name+"-again", "loaded", e.gpu(flags...)...)); got != loads[name] {
				t.Errorf("after the upgrade %s loads %q, and was said to load %q", name, got, loads[name])
			}
		}
	})
}

func TestWhatAnUpgradeWouldDoToPods(t *testing.T) {
	n := newNode(t)
	engine := n.withContainerd(enginerig.ConfigV3)
	pod := engine.Pod(enginerig.PodOptions{Name: "train", Namespace: "ml"})
	start := func(c enginerig.Container) {
		c.Script = "exec sleep 86400"
		_, err := pod.Start(c)
		n.Must(err)
	}
	compatFirst := map[string]string{"LD_LIBRARY_PATH": rig.CompatDir}
	start(enginerig.Container{Name: "sidecar"})
	start(engine.WithGPU(enginerig.Container{Name: "served", Env: compatFirst, CDIDevices: []string{hookDevice}}))
	start(engine.WithGPU(enginerig.Container{Name: "bare", Env: compatFirst}))
	// As on GKE, where the driver's directory is mounted whole, and gets the new files.
	n.Injection = rig.InjectDirectory
	start(engine.WithGPU(enginerig.Container{
		Name: "gke", Env: map[string]string{"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"},
	}))

	engine.Daemon.Stop() // no engine is asked
	n.predicts(map[string]upgrade.Effect{"served": upgrade.StillWorks, "bare": upgrade.Breaks, "gke": upgrade.Mends})
	n.cudafit(1, "explain", "--running", "--driver", rig.Newest).says("ml/train/bare")
	n.as = n.AsUser
	n.cudafit(2, "explain", "--running", "--driver", rig.Newest).says("Could not tell", "only by root")
	engine.Restart()
}

// withToolkit offers a CDI device whose hook does what NVIDIA's enable-cuda-compat and update-ldcache do.
func (n *node) withToolkit() (device string) {
	const hook = "/usr/bin/nvidia-cdi-hook"
	n.SetFile(hook, `#!/bin/sh -e
		bundle=$(sed 's/.*"bundle": *"\([^"]*\)".*/\1/')
		cd "$bundle"
		root=$(sed 's/.*"root":{"path":"\([^"]*\)".*/\1/' config.json)
		echo `+rig.CompatDir+` >"$root/etc/ld.so.conf.d/00-compat-1.conf"
		/sbin/ldconfig -r "$root"`)
	n.Exec("chmod", "755", hook)
	n.SetFile("/etc/cdi/toolkit.json", fmt.Sprintf(`{"cdiVersion": "0.5.0", "kind": "example.com/toolkit", "devices": [
		{"name": "all", "containerEdits": {"hooks": [
			{"hookName": "createRuntime", "path": %q, "args": ["nvidia-cdi-hook", "enable-cuda-compat"]}]}}]}`, hook))
	return "example.com/toolkit=all"
}

func (n *node) startPod(device string) {
	engine := n.withContainerd(enginerig.ConfigV3)
	_, err := engine.Pod(enginerig.PodOptions{}).Start(engine.WithGPU(enginerig.Container{
		Name: "pod", Script: "exec sleep 86400", CDIDevices: []string{device},
	}))
	n.Must(err)
}

// A compat that NVIDIA's toolkit has enabled stays enabled when a container is restarted, and not in a pod.
func TestAnUpgradeUnderNVIDIAsToolkit(t *testing.T) {
	n := newNode(t)
	device := n.withToolkit()
	n.startPod(device)
	docker := n.withDocker()
	docker.start("container", docker.gpu("--device", device)...)
	if got := n.Loaded(n.client("docker", "exec", "container", "loaded")); got != rig.Mid {
		t.Fatalf("the toolkit's stand-in gives %q", got)
	}
	n.predicts(map[string]upgrade.Effect{"pod": upgrade.StillWorks, "container": upgrade.Breaks})
}

// An image that was committed from such a container brings the toolkit's drop-in to every pod.
func TestAnUpgradeUnderAnImageWithTheToolkitsDropIn(t *testing.T) {
	n := newNode(t)
	n.Write("/etc/ld.so.conf.d/00-compat-1.conf", rig.CompatDir+"\n")
	n.startPod(n.withToolkit())
	n.predicts(map[string]upgrade.Effect{"pod": upgrade.Breaks})
}

func TestWhichContainersCountAsGPUContainers(t *testing.T) {
	n := newNode(t)
	podman := n.withPodman(4, false)
	podman.start("monitor", "--volume=/dev:/dev")
	podman.start("trainer", podman.gpu("--volume=/dev:/dev", onCompat)...)
	n.predicts(map[string]upgrade.Effect{"trainer": upgrade.Breaks})

	// One without a bundle, as enroot starts it, is never left out once it uses CUDA.
	n.Exec("mkfifo", "/run/never")
	n.Background("sh", "-c", `unshare --mount env LD_PRELOAD="$0" sh -c ': >/run/loaded; read -r _ </run/never' & wait`,
		n.HostLibs+"/libcuda.so.1")
	n.Await(func() error { _, err := n.TryExec("test", "-e", "/run/loaded"); return err })
	n.cudafit(2, "explain", "--running").says("pid:", "no engine that cudafit knows", "1 could not be judged")
}
