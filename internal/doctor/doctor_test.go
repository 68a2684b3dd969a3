package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cudafit/internal/config"
	"cudafit/internal/setup/machine"
)

const (
	hook       = "/usr/libexec/cudafit/oci-hook"
	hooksDFile = "/usr/share/containers/oci/hooks.d/zz-cudafit.json"
	enforce    = "/sys/fs/selinux/enforce"
	boolean    = "/sys/fs/selinux/booleans/container_use_devices"
)

func hooksDEntry(path, more string) string {
	return `{"version": "1.0.0", "hook": {"path": "` + path + `"` + more + `},
		"when": {"always": true}, "stages": ["prestart"]}`
}

func nvidiaSpec(hookPath string) string {
	return "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n" +
		"    hooks: [{hookName: createContainer, path: " + hookPath + "}]\n"
}

func denial(age time.Duration, rest string) string {
	return fmt.Sprintf("type=AVC msg=audit(%d.123:45): avc:  denied  { map } for  pid=7 %s\n", time.Now().Add(-age).Unix(), rest)
}

func TestFindings(t *testing.T) {
	const denied = `comm="python" path="/usr/lib/cudafit/driver/libcuda.so.1" ` +
		"scontext=system_u:system_r:container_t:s0:c1 tcontext=system_u:object_r:var_lib_t:s0 permissive="
	type tree map[string]string // each file can be run
	for _, c := range []struct {
		name   string
		tree   tree
		in     Input
		status Status // the worst
		says   string
	}{
		{name: "no engine", status: OK, says: "none of podman"},
		{name: "set up", tree: tree{"/usr/bin/podman": "", hooksDFile: hooksDEntry(hook, ""), "/etc/cdi/n.yaml": nvidiaSpec("/x/oci-hook")},
			status: OK, says: "podman, a CDI device of nvidia.com/gpu: gets the hook from " + hooksDFile},
		{name: "another project's oci-hook", tree: tree{"/usr/bin/crio": "", hooksDFile: hooksDEntry("/x/oci-hook", "")},
			status: Failure, says: "crio is not set up"},
		{name: "that in a spec", tree: tree{"/usr/bin/crio": "", "/etc/cdi/n.yaml": nvidiaSpec("/x/oci-hook")},
			status: Failure, says: "crio is not set up"},
		{name: "an unused engine", tree: tree{"/usr/bin/crio": "", "/usr/bin/dockerd": "", hooksDFile: hooksDEntry(hook, "")},
			status: Failure, says: "--engine"},
		{name: "and left out", tree: tree{"/usr/bin/crio": "", "/usr/bin/dockerd": "", hooksDFile: hooksDEntry(hook, "")},
			in: Input{Only: []machine.Name{machine.CRIO}}, status: OK, says: "crio, any other way: gets the hook"},
		{name: "named and missing", in: Input{Only: []machine.Name{machine.K3s}}, status: Failure, says: "k3s is not installed"},
		{name: "one way of two", status: Failure, says: "--runtime=nvidia: no hook", tree: tree{
			"/usr/bin/dockerd": "", "/etc/cdi/n.yaml": nvidiaSpec(hook),
			"/etc/docker/daemon.json": `{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`,
		}},
		{name: "settings that cannot be read", tree: tree{"/usr/bin/dockerd": "", "/etc/docker/daemon.json": "{"},
			status: Unknown, says: "not valid JSON"},
		{name: "a killed set-up", tree: tree{"/var/lib/cudafit/setup.json.pending": ""}, status: Failure, says: "killed"},
		{name: "a patch that is outranked", status: Failure, says: "nvidia.yaml lacks the hook, and outranks",
			tree: tree{"/etc/cdi/nvidia.yaml": nvidiaSpec(hook), "/var/run/cdi/nvidia.yaml": nvidiaSpec("/x/oci-hook")}},
		{name: "a patch that outranks", status: OK, says: "up to date",
			tree: tree{"/etc/cdi/nvidia.yaml": nvidiaSpec("/x/oci-hook"), "/var/run/cdi/nvidia.yaml": nvidiaSpec(hook)}},
		{name: "the policy off", in: Input{Config: config.Config{Policy: config.Off}}, status: Warning, says: "policy is off"},
		{name: "that by a flag", status: Warning, says: "where the policy is off",
			tree: tree{"/usr/bin/crio": "", hooksDFile: hooksDEntry(hook, `, "args": ["oci-hook", "--policy=off"]`)}},
		{name: "audit", in: Input{Config: config.Config{Audit: true}}, status: Warning, says: "only logs"},
		{name: "a denial", tree: tree{enforce: "1", boolean: "1 1", auditLog: denial(time.Hour, denied+"0")},
			status: Warning, says: "python (container_t) may not map /usr/lib/cudafit/driver/libcuda.so.1 (var_lib_t)"},
		{name: "denials that do not count", status: OK, says: "it is enforcing", tree: tree{
			enforce: "1", boolean: "1 1",
			auditLog: denial(48*time.Hour, denied+"0") + denial(0, denied+"1") + denial(0, `comm="sshd" name="x"`),
		}},
		{name: "no boolean for devices", tree: tree{enforce: "1", boolean: "0 0", auditLog: ""}, status: Warning, says: "setsebool"},
	} {
		t.Run(c.name, func(t *testing.T) {
			e := &examination{Input: c.in}
			e.Engines.Root = t.TempDir()
			for _, files := range []tree{{hook: "", "/x/oci-hook": ""}, c.tree} {
				for path, text := range files {
					path = e.Engines.Root + path
					err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755))
					if err != nil {
						t.Fatal(err)
					}
				}
			}
			e.checkSettings()
			e.checkSELinux()
			e.checkEngines()
			e.checkSpecs()
			order := []Status{OK, Warning, Unknown, Failure}
			var worst int
			var said bool
			for _, f := range e.Findings {
				worst = max(worst, slices.Index(order, f.Status))
				said = said || f.Status == c.status && strings.Contains(string(f.Detail+" "+f.Fix), c.says)
			}
			if order[worst] != c.status || !said {
				t.Errorf("want %s with %q, got %+v", c.status, c.says, e.Findings)
			}
		})
	}
}
