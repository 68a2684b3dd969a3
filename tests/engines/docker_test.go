package engines_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

const (
	daemonJSON = "/etc/docker/daemon.json"
	// nvidiasSettings are what "nvidia-ctk runtime configure" writes.
	nvidiasSettings = `{
    "runtimes": {
        "nvidia": {
            "args": [],
            "path": "nvidia-container-runtime"
        }
    }
}`
	// composeFile is after the example in Docker's manual.
	composeFile = `services:
  main:
    image: ` + enginerig.Image + `
    command: loaded
    network_mode: none
    environment: [LD_LIBRARY_PATH=` + rig.CompatDir + `]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
`
	refreshedSpec = "/var/run/cdi/nvidia.yaml"
)

var nvidiaRuntime = []string{"--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all"}

func TestDockerByCDI(t *testing.T) {
	t.Parallel()
	const theirs = "{\n\t\"labels\": [\"a=b\"]\n}"
	m := machine(t, false)
	m.SetFile(daemonJSON, theirs)
	c, docker := &checker{T: t, m: m, log: systemLog}, m.Docker()

	m.Exec(setup(m, "docker")...)
	docker.Restart()
	for _, flags := range [][]string{nil, {"--read-only", "--user=1000"}} {
		c.want(gpuDevice, docker.Run(everyRoute, append(flags, "--device", gpuDevice)...), rig.Newest, report.Applied)
	}
	c.want(compatDevice, docker.Run(everyRoute, append(m.GPUFlags(), "--device", compatDevice)...), rig.Newest, report.Applied)
	c.want("the hook twice", docker.Run(everyRoute, "--device", gpuDevice, "--device", compatDevice), rig.Newest, report.Applied)
	c.want("without a device", docker.Run(everyRoute, m.GPUFlags()...), rig.Newest, report.Applied)
	c.want("by the stock runtime", docker.Run(asBuilt, append(m.GPUFlags(), "--runtime=runc")...), rig.Mid)
	c.want("without a GPU", docker.Run("loaded"), rig.Old)

	m.Exec(setup(m, "docker", "--remove")...)
	if got := m.Exec("cat", daemonJSON); got != theirs {
		t.Errorf("--remove left %s", got)
	}
	docker.Restart()
	if out, err := docker.Try("loaded", "--device", compatDevice); err == nil {
		t.Errorf("the device outlives --remove: %s", out)
	}
}

func TestDockersOrdinaryCommands(t *testing.T) {
	t.Parallel()
	for _, major := range []int{20, 26, 29} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			c, m := brokenImage(t)
			m.InstallToolkit()
			m.SetFile(daemonJSON, nvidiasSettings)
			docker := m.DockerOf(major)
			docker.Create("older", "loaded", "--gpus=all")
			c.want("before setup", docker.Start("older"), rig.Old)
			c.doctor("docker", 1, "docker is not set up")

			c.says(setup(m, "docker"), "systemctl reload docker")
			c.doctor("docker", 1, "does not yet do as its settings say")
			docker.Reload()
			docker.Create("gpus", "loaded", "--gpus=all")
			docker.Create("runtime", "loaded", nvidiaRuntime...)
			c.want("--gpus", docker.Start("gpus"), rig.Mid, report.Applied)
			c.want("--runtime=nvidia", docker.Start("runtime"), rig.Mid, report.Applied)
			if major > 20 { // this compose speaks no API as old as that release's
				c.want("compose", docker.Compose(composeFile), rig.Mid, report.Applied)
			}
			if major == 26 { // for CDI
				docker.Restart()
			}
			c.doctor("docker", 0, "--runtime=nvidia: gets the hook", "reservations: gets the hook", "--force-recreate")

			docker.Create("running", "sleep 1000", "--gpus=all")
			docker.Do("start", "running")
			c.want("exec", docker.Loaded(docker.Do("exec", "running", "loaded")), rig.Mid, report.Applied)
			m.Exec(setup(m, "docker", "--remove")...)
			docker.Do("exec", "running", "loaded")
			docker.Do("rm", "--force", "running")
			for _, when := range []string{"after --remove", "after a restart"} {
				c.want("--gpus "+when, docker.Start("gpus"), rig.Old)
				c.want("--runtime=nvidia "+when, docker.Start("runtime"), rig.Old)
				docker.Restart()
			}

			docker.Do("rm", "gpus", "runtime")
			m.Exec(setup(m, "docker", "--remove")...)
			if got := m.Exec("sh", "-c", "cat /etc/docker/daemon.json /etc/docker/cudafit* 2>/dev/null; true"); got != nvidiasSettings {
				t.Errorf("the last --remove left:\n%s", got)
			}
		})
	}
}

// With NVIDIA's runtime as the default, an image's variable is all that asks for a GPU.
func TestDockerWithNVIDIAsRuntimeAsTheDefault(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	m.SetFile(daemonJSON, strings.Replace(nvidiasSettings, "{", `{"default-runtime": "nvidia",`, 1))
	docker := m.Docker()
	docker.Create("older", "loaded", "--env=NVIDIA_VISIBLE_DEVICES=all")
	c.want("before setup", docker.Start("older"), rig.Old)

	m.Exec(setup(m, "docker")...)
	docker.Reload()
	c.want("set up", docker.Start("older"), rig.Mid, report.Applied)
	c.want("--gpus", docker.Run("loaded", "--gpus=all"), rig.Mid, report.Applied)

	m.Exec(setup(m, "docker", "--remove")...)
	c.want("after --remove", docker.Start("older"), rig.Old)
}

// From 29.2, --gpus takes NVIDIA's spec. Its patch also reaches the containers that were made before.
func TestDockerWithNVIDIAsSpec(t *testing.T) {
	c, m := brokenImage(t)
	m.InstallToolkit()
	m.SetFile(refreshedSpec, m.NVIDIASpec())
	docker := m.DockerOf(29)
	docker.Create("older", "loaded", "--gpus=all")
	c.want("before setup", docker.Start("older"), rig.Old)

	m.Exec(setup(m, "docker")...)
	docker.Restart()
	c.want("an older container", docker.Start("older"), rig.Mid, report.Applied)
	c.want("compose", docker.Compose(composeFile), rig.Mid, report.Applied)
	c.doctor("docker", 0, "reservations: gets the hook from "+refreshedSpec)

	m.SetFile(refreshedSpec, m.NVIDIASpec())
	c.doctor("docker", 1, refreshedSpec+" lacks the hook")
	c.want("by the wrapper alone", docker.Run("loaded", "--gpus=all"), rig.Mid, report.Applied)
	m.Exec(m.Program("cdi-gen"), "refresh")
	c.doctor("docker", 0)

	m.Exec(setup(m, "docker", "--remove")...)
	if got := m.Exec("cat", refreshedSpec); got != m.NVIDIASpec() {
		t.Errorf("--remove left:\n%s", got)
	}
	docker.Restart()
	c.want("after --remove", docker.Start("older"), rig.Old)
}

func TestDockerWithoutNVIDIAsToolkit(t *testing.T) {
	c, m := brokenImage(t)
	docker := m.DockerOf(29)
	if out, err := docker.Try("loaded", "--gpus=all"); err == nil {
		t.Fatalf("--gpus needs no set-up: %s", out)
	}
	c.says(setup(m, "docker"), "systemctl restart docker")
	c.doctor("docker", 1, "systemctl restart docker")
	docker.Restart()
	c.doctor("docker", 0, "reservations: gets the hook")
	docker.Create("gpus", "loaded", "--gpus=all")
	c.want("--gpus", docker.Start("gpus"), rig.Mid, report.Applied)
	c.want("compose", docker.Compose(composeFile), rig.Mid, report.Applied)

	c.says(setup(m, "docker", "--remove"), "a container names a device of nvidia.com/gpu")
	m.Exec("rm", "-rf", "/run/cdi") // as a boot does
	docker.Restart()
	c.want("after --remove", docker.Start("gpus"), rig.Mid, report.Applied)

	m.Exec(setup(m, "all", "--remove", "--uninstall")...)
	docker.Restart()
	c.want("without the hook", docker.Start("gpus"), rig.Old)
}

// Docker 26 reads CDI specs only with features.cdi, so that must stay too.
func TestDockerStartsContainersThatNameOurDevices(t *testing.T) {
	c, m := brokenImage(t)
	m.Exec(setup(m, "docker")...)
	docker := m.DockerOf(26)
	docker.Create("compat", "loaded", append(m.GPUFlags(), "--device", compatDevice)...)
	docker.Create("gpu", asBuilt, "--device", gpuDevice)
	c.want(compatDevice, docker.Start("compat"), rig.Mid, report.Applied)
	c.want(gpuDevice, docker.Start("gpu"), rig.Mid, report.Applied)

	m.Exec(setup(m, "all", "--remove", "--uninstall")...)
	m.Exec("rm", "-rf", "/run/cdi")
	docker.Restart()
	c.want(compatDevice+" without the hook", docker.Start("compat"), rig.Old)
	c.want(gpuDevice+" without the hook", docker.Start("gpu"), rig.Mid)

	docker.Do("rm", "compat", "gpu")
	m.Exec(setup(m, "docker", "--remove")...)
	if left := m.Exec("sh", "-c", "grep -rl cudafit /etc/cdi /etc/docker; true"); left != "" {
		t.Errorf("the last --remove left %s", left)
	}
}

// dockerd does not start while a setting is both a flag and in daemon.json.

// The stand-in for runc prints how it was called.
func TestTheWrapperRunsTheRealRuntimeWhateverHappens(t *testing.T) {
	o := rig.For(t)
	const spec = `{"ociVersion": "1.0.2"}`
	script := t.TempDir() + "/runc"
	o.WriteFile(script, "#!/bin/sh\n"+`printf '<%s>' "$@" "$KEPT" "$(cat)" "$(cat <&3)"; exit 7`)
	o.Sh("chmod", "755", script)
	for _, c := range []struct {
		name, spec, command string
		options             []string
		warns               string
		adds                bool
	}{
		{name: "create", spec: spec, command: "create", adds: true},
		{name: "another command", spec: spec, command: "delete"},
		{name: "a broken spec", spec: "{", command: "create", warns: "unexpected end"},
		{name: "no hook", spec: spec, command: "create", options: []string{"--hook-path=/none"}, warns: "/none"},
		{name: "a newer flag", spec: spec, command: "create", options: []string{"--new"}, warns: "-new"},
	} {
		dir := t.TempDir()
		o.WriteFile(dir+"/config.json", c.spec)
		o.WriteFile(dir+"/log", "")
		args := []string{"--log", dir + "/log", c.command, "--bundle", dir, "a 'name'", ""}
		const caller = `echo input | KEPT=variable "$@" 2>&1 3<<-END
			descriptor
			END
			echo "<$?>"`
		got := o.Sh(slices.Concat([]string{"sh", "-c", caller, "-", o.Program("oci-runtime")}, c.options,
			[]string{"--", script}, args)...)
		if want := "<" + strings.Join(args, "><") + "><variable><input><descriptor><7>\n"; got != want {
			t.Errorf("%s: the runtime saw %s, want %s", c.name, got, want)
		}
		after, log := o.Sh("cat", dir+"/config.json"), o.Sh("cat", dir+"/log")
		if c.adds != strings.Contains(after, o.Program("oci-hook")) || !c.adds && after != c.spec {
			t.Errorf("%s: the spec became %s", c.name, after)
		}
		if !strings.Contains(log, c.warns) || (c.warns == "") != (log == "") {
			t.Errorf("%s: the log has %q", c.name, log)
		}
	}
}
