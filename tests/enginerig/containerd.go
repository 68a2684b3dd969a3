package enginerig

import (
	"fmt"
	"path/filepath"
	"strings"
)

// Where a machine's containerd has its files. All are containerd's defaults.
const (
	ContainerdConfig = "/etc/containerd/config.toml"
	ContainerdSocket = "/run/containerd/containerd.sock"
	NRISocket        = "/run/nri/nri.sock"
)

// ConfigV3 and ConfigV2 are the least that runs pods without a registry or CNI. CDI and NRI are on,
// as they are by default. A test may append tables that these do not have.
const (
	ConfigV3 = `version = 3

[plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = '` + Image + `'

[plugins.'io.containerd.cri.v1.runtime']
  restrict_oom_score_adj = true
`
	ConfigV2 = `version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + Image + `"
  restrict_oom_score_adj = true
`
)

// Containerd is containerd on a machine.
type Containerd struct {
	*Machine
	// Daemon is the running process, which each Restart replaces.
	Daemon *Daemon
	// Config is the file that it is started with.
	Config  string
	program string
	pods    int
}

// Containerd writes config.toml, starts containerd 2, and imports the rig's rootfs as it is now under
// the name Image. The runtime is the machine's runc.
func (m *Machine) Containerd(config string) *Containerd {
	return m.containerd(m.Tool("containerd"), config)
}

// OldContainerd is Containerd with release 1.7, which needs ConfigV2.
func (m *Machine) OldContainerd(config string) *Containerd {
	return m.containerd(m.Tool("debian13/usr/bin/containerd"), config)
}

// Containerd22 is Containerd with release 2.2.
func (m *Machine) Containerd22(config string) *Containerd {
	return m.containerd(m.Tool("containerd22/bin/containerd"), config)
}

func (m *Machine) containerd(program, config string) *Containerd {
	c := &Containerd{Machine: m, Config: ContainerdConfig, program: program}
	m.Tool("containerd-shim-runc-v2")
	m.Tool("runc")
	m.SetFile(ContainerdConfig, config)
	c.Restart()
	m.Cleanup(func() { _, _ = c.TryCrictl("rmp", "--all", "--force") }) // cgroups outlive the machine
	m.Inject()                                                          // its links belong to the image
	c.Import(Image, m.Rootfs)
	return c
}

// Installed turns a command line into one that finds this release of containerd on the PATH.
func (c *Containerd) Installed(argv ...string) []string {
	return append([]string{"sh", "-c", `PATH=${0%/*}:$PATH exec "$@"`, c.program}, argv...)
}

// Restart stops containerd if it runs, starts it, and waits until CRI answers. Pods live on.
func (c *Containerd) Restart() {
	if c.Daemon != nil {
		c.Daemon.Stop()
	}
	const withOwnShim = `PATH=${0%/*}:$PATH exec "$0" --config "$1"`
	c.Daemon = c.Background("sh", "-c", withOwnShim, c.program, c.Config)
	c.Await(func() error {
		if log := c.Daemon.Output(); c.Daemon.Ended() || failedCRI(log) {
			c.Fail(fmt.Errorf("containerd did not start:\n%s", log))
		} else if !strings.Contains(log, "successfully booted") {
			return fmt.Errorf("containerd is still starting:\n%s", log)
		}
		_, err := c.TryCrictl("pods")
		return err
	})
}

// failedCRI reports whether containerd has gone on without its CRI plugin, as it does on bad settings.
func failedCRI(log string) bool {
	for line := range strings.Lines(log) {
		if strings.Contains(line, "failed to load plugin") && strings.Contains(line, "io.containerd.grpc.v1.cri") {
			return true
		}
	}
	return false
}

// Import makes an image of a rootfs, and waits until CRI knows it.
func (c *Containerd) Import(name, rootfs string) {
	c.Exec(filepath.Dir(c.program)+"/ctr", "--namespace", "k8s.io", "images", "import", "--local", c.Archive(name, rootfs))
	c.Await(func() error { _, err := c.TryCrictl("inspecti", name); return err })
}

// TryCrictl runs crictl against this containerd.
func (c *Containerd) TryCrictl(args ...string) (string, error) {
	endpoint := "unix://" + ContainerdSocket
	return c.TryExec(append([]string{c.Tool("crictl"), "--runtime-endpoint", endpoint, "--image-endpoint", endpoint, "--timeout", "2m"}, args...)...)
}

// Crictl is TryCrictl for a command that must succeed. The output has no space around it.
func (c *Containerd) Crictl(args ...string) string {
	out, err := c.TryCrictl(args...)
	c.Must(err)
	return strings.TrimSpace(out)
}
