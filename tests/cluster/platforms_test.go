//go:build cluster

package cluster_test

import (
	"testing"

	"cudafit/internal/store"
	"cudafit/tests/rig"
	"cudafit/tests/store/wheel"
)

// needingTheStore is a cluster whose pods need a release that an image of its registry has. It gives the flags by which
// the chart takes that image.
func needingTheStore(t *testing.T) (c *cluster, flags []string, cuda13 pod) {
	r := rig.New(t)
	r.Host(rig.Old)
	wheel.Install(r, "/opt/cuda13", "13.0.96")
	c = newGPUCluster(t, r)
	image := c.serveRegistry(rig.Mid)
	c.kubectl("--namespace", "kube-system", "create", "secret", "docker-registry", "ours",
		"--docker-server", registryAddress, "--docker-username", registryUser, "--docker-password", registrySecret)
	flags = []string{"--wait", "--set", c.values(), "--set", "compat.images={" + image + "},imagePullSecrets[0].name=ours"}
	return c, flags, pod{gpus: 1, venv: "/opt/cuda13"}
}

func (c *cluster) awaitSet() {
	c.awaitRollout()
	c.AwaitMetric(metricsPort, `cudafit_compat_release_info{cuda_version="13.1",release="`+rig.Mid+`"} 1`)
}

// The node has the mounts of GKE's Container-Optimized OS: nothing can be made in /opt, and nothing runs from /var.
func TestTheChartOnALockedDownNode(t *testing.T) {
	c, flags, cuda13 := needingTheStore(t)
	c.Exec("sh", "-ec", `mount -t tmpfs -o ro tmpfs /opt; mkdir -p /home/kubernetes/bin
		for dir in /var/lib/cudafit /var/log/cudafit; do mkdir $dir; mount -t tmpfs -o noexec,mode=755 tmpfs $dir; done`)
	c.helm(append([]string{"install", "cudafit", c.chart(), "--set", "platform=gke"}, flags...)...)
	c.awaitSet()
	c.expect("CUDA 13.0 wheels", c.run("cuda13", cuda13), rig.Mid)

	c.SetFile(state+"/openshift.yaml", c.helm("template", "other", c.chart(), "--set", "platform=openshift"))
	c.kubectl("create", "--dry-run=server", "--validate=strict", "--filename", state+"/openshift.yaml")
}

func TestAnUpgradeFromTheLastReleasesChart(t *testing.T) {
	c, flags, cuda13 := needingTheStore(t)
	c.importImage(c.ReleasedSource())
	c.helm(append([]string{"install", "cudafit", c.ReleasedSource() + "/packaging/helm/cudafit"}, flags...)...)
	c.awaitSet()
	c.expect("under the last release", c.run("running", cuda13), rig.Mid)
	identify := func() (hook, set string) {
		return c.Exec("/opt/cudafit/oci-hook", "--version"), c.Exec("stat", "-c", "%i", store.DefaultDir+"/"+rig.Mid+"/lib")
	}
	oldHook, oldSet := identify()

	c.helm("upgrade", "cudafit", c.chart(), "--wait", "--reset-then-reuse-values")
	c.awaitSet()
	if hook, set := identify(); hook == oldHook || set != oldSet {
		t.Errorf("the hook went from %s to %s, and the stored set from the inode %s to %s", oldHook, hook, oldSet, set)
	}
	c.expect("a pod that ran through it", c.Loaded(c.kubectl("exec", "running", "--", "loaded")), rig.Mid)
	c.expect("that pod, restarted", c.restart("running"), rig.Mid)
	c.expect("a new pod", c.run("new", cuda13), rig.Mid)
}
