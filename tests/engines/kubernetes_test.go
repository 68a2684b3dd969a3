package engines_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

const nvidiasDropIn = "/etc/containerd/conf.d/99-nvidia.toml"

// gpuPod is as NVIDIA's device plugin asks for it.
var gpuPod = enginerig.Container{Script: "loaded", Env: map[string]string{"NVIDIA_VISIBLE_DEVICES": "all"}}

// nvidiaTables defines runc and NVIDIA's runtime below CRI's table.
func nvidiaTables(cri string) string {
	return fmt.Sprintf(`
[plugins."%[1]s".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
[plugins."%[1]s".containerd.runtimes.nvidia]
  base_runtime_spec = ""
  runtime_type = "io.containerd.runc.v2"
[plugins."%[1]s".containerd.runtimes.nvidia.options]
  BinaryName = %[2]q
`, cri, enginerig.NVIDIARuntime)
}

func importing(config string) string {
	return strings.Replace(config, "\n", "\nimports = ['/etc/containerd/conf.d/*.toml']\n", 1)
}

func TestContainerdUnderTheGPUOperator(t *testing.T) {
	t.Parallel()
	for config, theirs := range map[string]string{
		enginerig.ConfigV2: "version = 2" + nvidiaTables("io.containerd.grpc.v1.cri"),
		enginerig.ConfigV3: "version = 3" + nvidiaTables("io.containerd.cri.v1.runtime"),
	} {
		t.Run(config[:len("version = 2")], func(t *testing.T) {
			c, m := brokenImage(t)
			m.InstallToolkit()
			m.SetFile(nvidiasDropIn, theirs)
			engine := m.Containerd(importing(config))
			run := func() string { return engine.Pod(enginerig.PodOptions{Handler: "nvidia"}).Run(gpuPod) }
			c.want("before setup", run(), rig.Old)
			c.doctor("containerd", 1, "containerd is not set up")

			m.Exec(setup(m, "containerd")...)
			if got := m.Exec("cat", nvidiasDropIn); got != theirs {
				t.Errorf("NVIDIA's file became:\n%s", got)
			}
			c.doctor("containerd", 1, "systemctl restart containerd")
			engine.Restart()
			c.doctor("containerd", 0, "pods of the runtime nvidia: gets the hook")
			c.want("set up", run(), rig.Mid, report.Applied)

			m.Exec("rm", nvidiasDropIn)
			engine.Restart()
			c.want("while the operator is away", engine.Pod(enginerig.PodOptions{}).Run(enginerig.Container{Script: "loaded"}),
				rig.Old)
			m.SetFile(nvidiasDropIn, theirs)
			engine.Restart()
			c.want("once it is back", run(), rig.Mid, report.Applied)

			m.Exec(setup(m, "containerd", "--remove")...)
			engine.Restart()
			c.want("after --remove", run(), rig.Old)
		})
	}
}

// There NVIDIA's file replaces all of CRI's settings. It keeps ours when NVIDIA's tools copy runc's table.
func TestContainerd17UnderTheGPUOperator(t *testing.T) {
	const baseSpec = `base_runtime_spec = "/etc/containerd/cudafit-base-spec.json"`
	c, m := brokenImage(t)
	m.InstallToolkit()
	theirs := enginerig.ConfigV2 + nvidiaTables("io.containerd.grpc.v1.cri")
	m.SetFile(nvidiasDropIn, theirs)
	engine := m.OldContainerd(importing(enginerig.ConfigV2))
	run := func() string { return engine.Pod(enginerig.PodOptions{Handler: "nvidia"}).Run(gpuPod) }

	m.Exec(engine.Installed(setup(m, "containerd")...)...)
	c.says([]string{"cat", enginerig.ContainerdConfig}, baseSpec)
	engine.Restart()
	c.want("set up", run(), rig.Mid, report.Applied)
	c.doctor("containerd", 0, "pods of the runtime nvidia: gets the hook")

	m.SetFile(nvidiasDropIn, strings.Replace(theirs, `base_runtime_spec = ""`, baseSpec, 1))
	engine.Restart()
	c.want("once NVIDIA's file is written again", run(), rig.Mid, report.Applied)

	m.Exec(engine.Installed(setup(m, "containerd", "--remove")...)...)
	engine.Restart()
	c.want("after --remove", run(), rig.Old)
}

// No package source of the tests has k3s or RKE2. This does what they do at each start: it renders the user's
// template or their own, and starts containerd 2 with the result.
func restartRancher(engine *enginerig.Containerd, dir string, imports bool) {
	base := enginerig.ConfigV3 + nvidiaTables("io.containerd.cri.v1.runtime")
	if imports {
		base = strings.Replace(base, "\n", "\nimports = [\""+dir+"/config-v3.toml.d/*.toml\"]\n", 1)
	}
	users, err := os.ReadFile(engine.File(dir + "/config-v3.toml.tmpl"))
	if os.IsNotExist(err) {
		users, err = []byte(`{{ template "base" . }}`), nil
	}
	engine.Must(err)
	parsed, err := template.New("").Parse(`{{ define "base" }}` + base + "{{ end }}" + string(users))
	engine.Must(err)
	var config strings.Builder
	engine.Must(parsed.Execute(&config, nil))
	engine.Config = dir + "/config.toml"
	engine.SetFile(engine.Config, config.String())
	engine.Restart()
}

func TestK3sAndRKE2(t *testing.T) {
	t.Parallel()
	for name, importsAtFirst := range map[string]bool{"k3s": false, "rke2": true} {
		t.Run(name, func(t *testing.T) {
			c, m := brokenImage(t)
			m.InstallToolkit()
			m.Exec("install", "/bin/true", "/usr/local/bin/"+name)
			dir := "/var/lib/rancher/" + name + "/agent/etc/containerd"
			engine := m.Containerd(enginerig.ConfigV3)
			run := func() string { return engine.Pod(enginerig.PodOptions{Handler: "nvidia"}).Run(gpuPod) }
			restartRancher(engine, dir, importsAtFirst)
			c.doctor(name, 1, name+" is not set up")

			c.says(setup(m, name), "systemctl restart "+name+"-agent")
			restartRancher(engine, dir, importsAtFirst)
			c.want("set up", run(), rig.Mid, report.Applied)
			c.says(setup(m, name), "nothing to change")
			c.doctor(name, 0, "pods of the runtime nvidia: gets the hook")

			restartRancher(engine, dir, true)
			c.want("after an upgrade", run(), rig.Mid, report.Applied)

			m.Exec(setup(m, name, "--remove")...)
			restartRancher(engine, dir, true)
			c.want("after --remove", run(), rig.Old)
			if left := m.Exec("ls", dir); left != "config.toml\n" {
				t.Errorf("--remove left:\n%s", left)
			}
		})
	}
}

func TestDoctorSeesTheNRIPlugin(t *testing.T) {
	c, m := brokenImage(t)
	dir := filepath.Dir(install(m))
	m.Exec("install", m.Program("nri-plugin"), dir)
	m.Background(dir + "/nri-plugin")
	engine := m.Containerd(enginerig.ConfigV3 + enginerig.NRITable + "disable = true\n")
	c.doctor("containerd", 1, "no engine has let it in")

	m.SetFile(enginerig.ContainerdConfig, enginerig.ConfigV3+enginerig.NRITable+enginerig.PatientNRI)
	engine.Restart()
	m.Await(func() error {
		_, err := m.TryExec(m.Program("cudafit"), "doctor", "--driver-root", m.DriverRoot, "--engine", "containerd")
		return err
	})
	c.doctor("containerd", 0, "gets the hook from the NRI plugin")
}
