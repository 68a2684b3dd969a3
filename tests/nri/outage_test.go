package nri_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

func TestPodsStartThroughOutages(t *testing.T) {
	n := newNode(t, patient)
	plugin := n.plugin(port)
	n.bothStart(rig.Newest)

	n.Daemon.Crash()
	n.AwaitMetric(port, "cudafit_nri_ready 0")
	if _, err := n.Get(port, "/readyz"); err == nil {
		t.Error("ready without a runtime")
	}
	if _, err := n.Get(port, "/healthz"); err != nil {
		t.Errorf("a restart would not bring the runtime back, and yet: %v", err)
	}
	n.Restart()
	n.awaitReady(port)
	n.bothStart(rig.Newest)

	plugin.Crash()
	n.bothStart(rig.Mid)
	n.Restart()
	n.bothStart(rig.Mid)

	late := n.gpu()
	late.Script = "sleep 600"
	id, err := n.Pod(enginerig.PodOptions{Name: "early-bird"}).Start(late)
	n.Must(err)
	plugin = n.plugin(port)
	n.AwaitMetric(port, "cudafit_nri_missed_containers 1")
	if !strings.Contains(plugin.Output(), "pod=early-bird") {
		t.Error("the plugin does not name the pod that it missed")
	}
	n.Crictl("stop", "--timeout", "0", id)
	n.AwaitMetric(port, "cudafit_nri_missed_containers 0")
	n.bothStart(rig.Newest)
}

func TestPodsStartWhileThePluginHangs(t *testing.T) {
	n := newNode(t, "plugin_request_timeout = '10s'")
	// The shell stands between the plugin and nsenter, which would stop with its child and stay so.
	n.Background(append([]string{"sh", "-c", `"$@" & echo $! >/run/plugin.pid; wait`, "-"}, n.command(port)...)...)
	n.awaitReady(port)
	n.Exec("sh", "-c", `kill -STOP "$(cat /run/plugin.pid)"`)
	n.bothStart(rig.Mid)
	n.Exec("sh", "-c", `kill -CONT "$(cat /run/plugin.pid)"`)
	n.AwaitMetric(port, "cudafit_nri_connections_total 2")
	n.bothStart(rig.Newest)
}

func TestUpgradeAndRemovalBreakNoContainer(t *testing.T) {
	n := newNode(t, patient)
	n.SetFile("/etc/old.toml", `policy = "host"`)
	n.SetFile("/etc/new.toml", `policy = "newest"`)
	n.SetFile("/etc/bad.toml", `policy = "fastest"`)
	old := n.plugin(port, "--config", "/etc/old.toml")
	var created []string
	for range 2 {
		pod := n.Pod(enginerig.PodOptions{})
		n.expect(pod, n.gpu(), rig.Mid)
		created = append(created, pod.CreateAgain())
	}
	starts := func(id string) {
		t.Helper()
		n.Crictl("start", id)
		if last := n.Last(); string(last.Container.ID) != id || last.Winner.DriverVersion != rig.Newest {
			t.Errorf("the last decision is %s", last.Line())
		}
	}

	_, err := n.TryExec(n.command(port+1, "--config", "/etc/bad.toml")...)
	if err == nil || !strings.Contains(err.Error(), `line 1: policy: "fastest"`) {
		t.Errorf("a wrong setting gives %v", err)
	}
	if got := n.Exec("cat", installDir+"/config.toml"); got != `policy = "host"` {
		t.Errorf("after a failed upgrade the node has %q", got)
	}

	next := n.plugin(port+1, "--config", "/etc/new.toml")
	annotated := n.Pod(enginerig.PodOptions{Annotations: map[string]string{"cudafit.policy": "host"}})
	if count := n.hooks(annotated, n.gpu()); count != 1 {
		t.Errorf("two plugins gave %d hooks", count)
	}
	old.Stop()
	n.Await(func() error { // on a slow machine the old one may have switched back
		_, err := n.TryExec("cmp", "/etc/new.toml", installDir+"/config.toml")
		return err
	})
	starts(created[0])
	n.bothStart(rig.Newest)

	next.Stop()
	n.Exec("rm", "/etc/old.toml", "/etc/new.toml")
	starts(created[1])
}

func TestMissingHookIsNotNamed(t *testing.T) {
	n := newNode(t, patient)
	plugin := n.plugin(port)
	n.Exec("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", installDir) // the plugin would fix a plain deletion
	n.bothStart(rig.Mid)
	if _, err := n.Get(port, "/healthz"); err == nil {
		t.Error("healthy without a hook, so the kubelet would not restart it")
	}
	plugin.Stop()
	n.Exec("sh", "-ec", `umount "$0"; rm -r "$0"`, installDir)
	n.plugin(port)
	n.bothStart(rig.Newest)
}

func TestUnusableDirectoryIsNamed(t *testing.T) {
	n := newNode(t, patient)
	n.Exec("mkdir", installDir)
	for options, want := range map[string]string{
		"ro": "read-only file system", "noexec": "mounted noexec", "mode=1777": "other users can write",
	} {
		n.Exec("mount", "-t", "tmpfs", "-o", "mode=755,"+options, "tmpfs", installDir)
		_, err := n.TryExec(n.command(port)...)
		said := fmt.Sprint(err)
		if !strings.Contains(said, "install the hook in "+installDir) || !strings.Contains(said, want) {
			t.Errorf("with %s: %v", options, err)
		}
	}
}

// A pod can ask the runtime not to start it without the plugin, as docs/kubernetes.md says.
func TestPodCanRequireThePlugin(t *testing.T) {
	n := newNode(t, patient+"default_validator.enable = true")
	requiring := map[string]string{"required-plugins.noderesource.dev": `["cudafit"]`}
	pod := n.Pod(enginerig.PodOptions{Annotations: requiring})
	if _, err := pod.Try(n.gpu()); err == nil || !strings.Contains(err.Error(), "required plugin") {
		n.Fail(errors.Join(errors.New("the runtime did not hold the pod back"), err))
	}
	n.plugin(port)
	n.expect(pod, n.gpu(), rig.Newest)
}
