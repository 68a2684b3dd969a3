//go:build cluster

package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

const (
	metricsPort = 9477
	logFile     = "/var/log/cudafit/decisions.jsonl"
)

const podText = `apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {%s}}
spec:
  hostNetwork: true
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  containers:
    - name: main
      image: ` + enginerig.Image + `
      imagePullPolicy: Never
      command: [/bin/sh, -c, "loaded; until [ -e /tmp/end ]; do sleep 1; done"]
      env: [{name: VIRTUAL_ENV, value: %q}]
      resources: {limits: {nvidia.com/gpu: %d}}
`

// pod is what sets one pod apart.
type pod struct {
	annotations string
	venv        string
	gpus        int
}

// run starts a pod, and returns what it loaded.
func (c *cluster) run(name string, p pod) string {
	c.SetFile(state+"/pod.yaml", fmt.Sprintf(podText, name, p.annotations, p.venv, p.gpus))
	c.kubectl("create", "--filename", state+"/pod.yaml")
	return c.loaded(name, 0)
}

// loaded waits until a pod runs after the given number of restarts, and returns what it loaded then.
func (c *cluster) loaded(name string, restarts int) (release string) {
	restarted := fmt.Sprint("--for=jsonpath={.status.containerStatuses[0].restartCount}=", restarts)
	c.kubectl("wait", "--timeout=150s", restarted, "pod/"+name)
	c.Await(func() error {
		out, err := c.tryKubectl("logs", name)
		release = c.Loaded(out)
		if err == nil && !strings.Contains(out, "loaded:") {
			err = fmt.Errorf("pod %s printed %q", name, out)
		}
		return err
	})
	return release
}

// restart ends a pod's container for the first time, and returns what the next one loaded.
func (c *cluster) restart(name string) string {
	_, _ = c.tryKubectl("exec", name, "--", "mkdir", "/tmp/end") // the container may end under it
	return c.loaded(name, 1)
}

// newGPUCluster is a cluster whose node offers the rig's GPU, and has cudafit's image.
func newGPUCluster(t *testing.T, r *rig.Rig) *cluster {
	r.NeedRoot()
	c := newCluster(t, r)
	c.offerGPUs()
	c.importImage(r.Repository())
	r.Sh(r.Tool("make"), "-C", r.Repository(), "chart", "DIST="+r.Work+"/chart",
		"PATH="+filepath.Dir(r.Tool("helm/bin/helm"))+":"+os.Getenv("PATH"))
	return c
}

// importImage gives the node the image that a source tree builds.
func (c *cluster) importImage(source string) {
	dir := c.TempDir()
	c.Sh(c.Tool("make"), "-C", source, "image", "IMAGE_ARCHES="+runtime.GOARCH, "IMAGE_BUILD="+dir, "IMAGE_FILE="+dir+"/image.tar")
	c.Exec(c.Tool("ctr"), "--namespace", "k8s.io", "images", "import", dir+"/image.tar")
}

func (c *cluster) chart() string {
	return strings.TrimSpace(c.Sh("find", c.Work+"/chart", "-name", "*.tgz"))
}

// values fit the chart to this cluster.
func (c *cluster) values() string {
	return "hostNetwork=true,metrics.address=127.0.0.1,image.pullPolicy=Never,config.driver_root=" + c.DriverRoot
}

// upgrade changes some values. It is over when the pod with the new ones is ready.
func (c *cluster) upgrade(args ...string) {
	c.helm(append([]string{"upgrade", "cudafit", c.chart(), "--reset-then-reuse-values"}, args...)...)
	c.awaitRollout()
}

func (c *cluster) awaitRollout() {
	c.kubectl("--namespace", "kube-system", "rollout", "status", "--timeout=150s", "daemonset/cudafit")
}

func (c *cluster) expect(what, got, want string) {
	c.t.Helper()
	c.t.Logf("%s: %s", what, got)
	if got != want {
		c.t.Errorf("want %s", want)
	}
}

func TestChartOnACluster(t *testing.T) {
	r := rig.New(t)
	r.Real = true
	r.Host(rig.Mid)
	r.Compat(rig.Newest)
	c := newGPUCluster(t, r)

	c.SetFile(state+"/defaults.yaml", c.helm("template", "cudafit", c.chart()))
	c.kubectl("create", "--dry-run=server", "--validate=strict", "--filename", state+"/defaults.yaml")
	c.expect("a GPU pod before the install", c.run("before", pod{gpus: 1}), rig.Mid)

	c.helm("install", "cudafit", c.chart(), "--wait", "--set", c.values())
	c.awaitRollout()
	c.expect("a GPU pod", c.run("gpu", pod{gpus: 1}), rig.Newest)
	pinned := pod{gpus: 1, annotations: "cudafit.policy/container.main: host"}
	c.expect("a GPU pod with the policy host", c.run("pinned", pinned), rig.Mid)
	c.run("plain", pod{})
	c.AwaitMetric(metricsPort, "cudafit_nri_hooks_added_total 2")
	c.AwaitMetric(metricsPort, "cudafit_nri_missed_containers 1")
	c.AwaitMetric(metricsPort, `cudafit_decisions_total{reason="newer",winner="compat"} 1`)
	names := c.ReadLog(c.File(logFile))[0].Container
	c.expect("the log's first start", fmt.Sprint(names.Namespace, "/", names.Pod, "/", names.Name), "default/gpu/main")
	decision := c.kubectl("exec", "gpu", "--", "cat", "/dev/cudafit/decision.json")
	if !strings.Contains(decision, rig.Newest) {
		t.Errorf("the pod's decision.json is %s", decision)
	}

	c.Restart()
	c.AwaitMetric(metricsPort, "cudafit_nri_connections_total 2")
	c.expect("the first pod, restarted after containerd was", c.restart("before"), rig.Newest)

	c.upgrade("--set", "config.policy=host")
	c.expect("a pod that ran through an upgrade", c.Loaded(c.kubectl("exec", "gpu", "--", "loaded")), rig.Newest)
	c.expect("that pod, restarted under config.policy=host", c.restart("gpu"), rig.Mid)
	c.AwaitMetric(metricsPort, `cudafit_decisions_total{reason="policy",winner="host"} 1`)

	c.helm("uninstall", "cudafit", "--wait")
	c.kubectl("--namespace", "kube-system", "wait", "--for=delete", "--timeout=150s", "pods", "--all")
	c.Exec("/opt/cudafit/oci-hook", "--version")
	c.expect("a pod restarted after the removal", c.restart("pinned"), rig.Mid)
}
