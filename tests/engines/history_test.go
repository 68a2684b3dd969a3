package engines_test

import (
	"os"
	"strings"
	"testing"

	"cudafit/internal/cdi"
	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

// refuses wants setup to fail with each of the parts, and to leave the engines' files as they were.
func (c *checker) refuses(argv []string, parts ...string) {
	c.Helper()
	files := func() string {
		return c.m.Exec("sh", "-c", "find /etc/docker /etc/containerd /etc/cdi /etc/cudafit /run/cdi /var/lib/cudafit "+
			"-type f 2>/dev/null | sort | xargs -r cksum")
	}
	before := files()
	_, err := c.m.TryExec(argv...)
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			c.Errorf("%q gives %v, want %q", argv[1:], err, part)
		}
	}
	if after := files(); after != before {
		c.Errorf("the files were\n%sand are\n%s", before, after)
	}
}

func TestDockerdsOwnFlags(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	docker := m.DockerOf(29)
	restartWith := func(flags ...string) {
		docker.Flags = flags
		docker.Restart()
	}

	restartWith("--add-runtime", "nvidia="+enginerig.NVIDIARuntime)
	c.refuses(setup(m, "docker"), "--add-runtime", "move them into")
	restartWith("--default-runtime=runc")
	c.refuses(setup(m, "docker"), "--default-runtime")
	restartWith("--feature", "cdi=false")
	c.refuses(setup(m, "docker"), "--feature cdi=true")

	restartWith()
	m.SetFile(daemonJSON, `{"no-such-setting": 1}`)
	c.refuses(setup(m, "docker"), "dockerd would not start", "no-such-setting")

	m.SetFile("/etc/docker/other.json", "{}")
	restartWith("--feature=containerd-snapshotter=true", "--config-file", "/etc/docker/other.json")
	m.Exec(setup(m, "docker")...)
	docker.Restart()
	c.want("--gpus", docker.Run("loaded", "--gpus=all"), rig.Mid, report.Applied)
	c.doctor("docker", 0, "reservations: gets the hook")
	m.Exec(setup(m, "docker", "--remove")...)
	if got := m.Exec("cat", "/etc/docker/other.json"); got != "{}" {
		t.Errorf("--remove left %s", got)
	}
}

func TestRootlessDockerIsRefused(t *testing.T) {
	c, m := brokenImage(t)
	m.Exec("ln", "-s", "/bin/sleep", "/usr/sbin/dockerd") // its name and its user are all that is looked at
	m.Background(m.AsUser("/usr/sbin/dockerd", "1000")...)
	m.Await(func() error { _, err := m.TryExec("sh", "-c", "grep -qx dockerd /proc/[0-9]*/comm"); return err })
	c.refuses(setup(m, "docker"), "rootless Docker")
}

// nvidiaCTK installs NVIDIA's own nvidia-ctk and runtime, if they lie beside the nvidia-cdi-hook that the tests were
// given. The runtime's legacy mode then calls the stand-in for the prestart hook.
func nvidiaCTK(m *enginerig.Machine) bool {
	dir, ok := strings.CutSuffix(os.Getenv(rig.PeerVariable), "nvidia-cdi-hook")
	if ok {
		m.Exec("install", dir+"nvidia-ctk", dir+"nvidia-container-runtime", "/usr/bin/")
		m.Exec("nvidia-ctk", "config", "--in-place", "--set", "nvidia-container-runtime.mode=legacy")
	}
	return ok
}

func TestTheHookSurvivesNVIDIAsConfigure(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	configure := func() {
		m.Exec("sh", "-ec", `touch $0; text=$(jq -s '(.[0] // {}) | .runtimes.nvidia = {path: "nvidia-container-runtime", `+
			`args: []} | .["default-runtime"] = "nvidia"' $0); echo "$text" >$0`, daemonJSON)
	}
	m.SetFile(daemonJSON, "{}")
	if nvidiaCTK(m) {
		configure = func() { m.Exec("nvidia-ctk", "runtime", "configure", "--runtime=docker", "--set-as-default") }
	}
	configure()
	docker := m.Docker()
	c.want("before setup", docker.Run("loaded", nvidiaRuntime...), rig.Old)
	m.Exec(setup(m, "docker")...)
	docker.Restart()
	c.want("set up", docker.Run("loaded", nvidiaRuntime...), rig.Mid, report.Applied)

	configure()
	docker.Restart()
	c.want("--runtime=nvidia", docker.Run("loaded", nvidiaRuntime...), rig.Mid, report.Applied)
	c.want("--gpus", docker.Run("loaded", "--gpus=all"), rig.Mid, report.Applied)
	c.doctor("docker", 0, "--runtime=nvidia: gets the hook from /etc/docker/cudafit-runtime.below-nvidia")

	m.Exec(setup(m, "docker", "--remove")...)
	c.want("after --remove", docker.Run("loaded", nvidiaRuntime...), rig.Old)
	if left := m.Exec("sh", "-c", "grep -rs cudafit /etc/nvidia-container-runtime; true"); left != "" {
		t.Errorf("--remove left %s", left)
	}
}

func TestContainerdWithFilesOfTwoVersions(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	m.SetFile(nvidiasDropIn, enginerig.ConfigV3+nvidiaTables("io.containerd.cri.v1.runtime"))
	engine := m.Containerd22(importing(enginerig.ConfigV2))
	c.refuses(setup(m, "containerd"), "containerd config migrate")

	// A drop-in as earlier releases wrote it, which this containerd ignores.
	m.SetFile("/etc/containerd/spec.json", `{"ociVersion": "1.1.0", "hooks": {"createRuntime": [{"path": "`+
		m.Program("oci-hook")+`"}]}}`)
	m.SetFile("/etc/containerd/conf.d/zz.toml", `version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
base_runtime_spec = "/etc/containerd/spec.json"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
base_runtime_spec = "/etc/containerd/spec.json"
`)
	engine.Restart()
	run := func() string { return engine.Pod(enginerig.PodOptions{Handler: "nvidia"}).Run(gpuPod) }
	c.want("with that drop-in", run(), rig.Old)
	c.doctor("containerd", 1, "cudafit setup containerd")
	m.Exec("rm", "/etc/containerd/conf.d/zz.toml")

	m.SetFile(enginerig.ContainerdConfig, importing(enginerig.ConfigV3))
	m.Exec(setup(m, "containerd")...)
	engine.Restart()
	c.want("in one version", run(), rig.Mid, report.Applied)
}

func TestPodsStartAfterARemovalWhateverNVIDIAsToolsCopied(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	engine := m.Containerd(enginerig.ConfigV3)
	m.Exec(setup(m, "containerd")...)
	if nvidiaCTK(m) {
		m.Exec(engine.Installed("nvidia-ctk", "runtime", "configure", "--runtime=containerd")...)
	} else {
		m.SetFile(enginerig.ContainerdConfig, importing(m.Exec("cat", enginerig.ContainerdConfig)))
		m.SetFile(nvidiasDropIn, "version = 3"+strings.Replace(nvidiaTables("io.containerd.cri.v1.runtime"),
			`base_runtime_spec = ""`, `base_runtime_spec = "/etc/containerd/cudafit-base-spec.json"`, 1))
	}
	c.says([]string{"cat", nvidiasDropIn}, "cudafit-base-spec.json")
	engine.Restart()
	run := func() string { return engine.Pod(enginerig.PodOptions{Handler: "nvidia"}).Run(gpuPod) }
	c.want("set up", run(), rig.Mid, report.Applied)
	for _, removal := range [][]string{{"containerd", "--remove"}, {"all", "--remove", "--uninstall"}} {
		m.Exec(setup(m, removal[0], removal[1:]...)...)
		engine.Restart()
		c.want(strings.Join(removal, " "), run(), rig.Old)
	}
}

func TestRemovalSpeaksOnlyOfWhatIsThere(t *testing.T) {
	_, m := brokenImage(t)
	m.Exec(setup(m, "podman")...)
	out := m.Exec(setup(m, "all", "--remove")...)
	for line := range strings.Lines(out) {
		if !strings.HasPrefix(line, "podman: ") || strings.Count(out, line) > 1 || strings.Contains(line, `\n`) {
			t.Errorf("it says %q in:\n%s", line, out)
		}
	}
}

func TestThePlaceholderStandsOnlyWhereItIsNeeded(t *testing.T) {
	c, m := brokenImage(t)
	m.Exec("ln", "-s", m.Tool("docker29/bin/dockerd"), "/usr/sbin/dockerd")
	want := func(when string, there bool) {
		t.Helper()
		if _, err := os.Stat(m.File(cdi.Placeholder)); (err == nil) != there {
			t.Errorf("%s: %v", when, err)
		}
	}
	m.Exec(m.Program("cudafit"), "setup", "docker", "--driver-root", m.TempDir())
	want("without a GPU", false)
	m.Exec("install", "/dev/null", "/usr/bin/amd-container-runtime")
	c.says(setup(m, "docker"), "AMD")
	want("beside AMD's GPUs", false)
	m.Exec("rm", "/usr/bin/amd-container-runtime")
	m.Exec(setup(m, "docker")...)
	want("with NVIDIA's GPU alone", true)
	m.InstallToolkit()
	m.Exec(m.Program("cdi-gen"), "refresh")
	want("once the real program has come", false)
}
