package hpc_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"cudafit/packaging/files"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

// enrootVariable may name the prefix of an installed enroot. No package source of the tests has one,
// so without it startLikeEnroot stands in.
const enrootVariable = "CUDAFIT_TEST_ENROOT"

const (
	enrootHook   = "/usr/libexec/cudafit/99-cudafit.sh"
	enrootRootfs = enginerig.UserHome + "/.local/share/enroot/job"
	userLog      = enginerig.UserHome + "/.local/state/cudafit/decisions.jsonl"
)

// startLikeEnroot takes the steps of "enroot start" that a hook can notice, in a user namespace.
const startLikeEnroot = `
export ENROOT_ROOTFS=$1 ENROOT_ENVIRON=$XDG_RUNTIME_DIR/environment
mount -t tmpfs tmpfs "$XDG_RUNTIME_DIR"
mount --bind "$1" "$1"
cp "$1/etc/environment" "$ENROOT_ENVIRON"
for dir in /proc /dev; do mount --rbind $dir "$1$dir"; done
mount -t tmpfs tmpfs "$1/tmp"
for hook in /etc/enroot/hooks.d/*.sh; do
	[ ! -x "$hook" ] || "$hook"
done
mount -o remount,bind,ro "$1"
exec chroot "$1" /bin/sh -ec "$(sed 's/^/export /' "$ENROOT_ENVIRON"); $2"
`

// injectDriver does what nvidia-container-cli does for enroot's 98-nvidia.sh.
const injectDriver = `#!/bin/sh -e
grep -q NVIDIA_VISIBLE_DEVICES "$ENROOT_ENVIRON" || exit 0
bind() {
	touch "$ENROOT_ROOTFS$2"
	if command -v enroot-mount; then
		echo "$1 $ENROOT_ROOTFS$2 none bind" | enroot-mount -
	else
		mount --bind "$1" "$ENROOT_ROOTFS$2"
	fi
}
for lib in %[1]s/*.so.%[2]s; do bind "$lib" "%[3]s/${lib##*/}"; done
[ -e "$ENROOT_ROOTFS/dev/nvidia0" ] || bind /dev/nvidia0 /dev/nvidia0
/sbin/ldconfig -r "$ENROOT_ROOTFS"
`

type enrootNode struct {
	*enginerig.Machine
	prefix string
}

// newEnrootNode gives the user a container that has a compat release on its LD_LIBRARY_PATH.
func newEnrootNode(t *testing.T, compat string) enrootNode {
	n := enrootNode{newNode(t, true), os.Getenv(enrootVariable)}
	if n.prefix != "" {
		n.Exec("cp", "-a", n.prefix+"/etc/enroot", "/etc/")
		n.Exec("sh", "-ec", "cd /etc/enroot/hooks.d; rm 10-cgroups.sh 99-mellanox.sh")
		n.Exec("sh", "-ec", "mkdir /dev/hugepages; : >/dev/log") // its own /dev gets these
	}
	n.SetFile("/etc/enroot/hooks.d/98-nvidia.sh", fmt.Sprintf(injectDriver, n.HostLibs, rig.Mid, n.LibDir))
	n.SetFile(enrootHook, files.Text("99-cudafit.sh", "/usr"))
	n.Exec("chmod", "+x", enrootHook, "/etc/enroot/hooks.d/98-nvidia.sh")
	n.Exec("cudafit", "setup", "enroot")

	n.Compat(compat)
	for _, name := range []string{"fstab", "passwd", "group"} {
		n.Write("/etc/"+name, "")
	}
	n.Write("/etc/rc", `exec "$@"`)
	n.Write("/root/.profile", "")
	n.Exec(n.AsUser("sh", "-ec", `mkdir -p "$1"; cp -a "$0/." "$1"`, n.Rootfs, enrootRootfs)...)
	n.setEnv("NVIDIA_VISIBLE_DEVICES=all")
	return n
}

func (n enrootNode) setEnv(env ...string) {
	env = append(env, "PATH=/usr/bin", "LD_LIBRARY_PATH="+rig.CompatDir)
	n.SetFile(enrootRootfs+"/etc/environment", strings.Join(env, "\n")+"\n")
}

// start runs a script in the container. settings are enroot's variables.
func (n enrootNode) start(script string, settings ...string) (string, error) {
	line := []string{"unshare", "--map-root-user", "--mount", "sh", "-ec", startLikeEnroot, "-", enrootRootfs, script}
	if n.prefix != "" {
		path := "PATH=" + n.prefix + "/bin:/usr/bin:/bin"
		line = slices.Concat([]string{path}, settings, []string{"enroot", "start", "job", "sh", "-c", script})
	}
	out, err := n.TryExec(n.AsUser(line...)...)
	return n.Loaded(out), err
}

func (n enrootNode) loads(settings ...string) string {
	out, err := n.start("loaded", settings...)
	n.Must(err)
	return out
}

func TestEnrootGetsTheNewestSetThatWorks(t *testing.T) {
	for compat, want := range map[string]string{rig.Old: rig.Mid, rig.Newest: rig.Newest} {
		t.Run(compat, func(t *testing.T) {
			n := newEnrootNode(t, compat)
			for _, setting := range []string{"ENROOT_REMAP_ROOT=n", "ENROOT_REMAP_ROOT=y", "ENROOT_RESTRICT_DEV=y"} {
				equal(t, "with "+setting, n.loads(setting), want)
			}
			log := n.ReadLog(n.File(userLog))
			if len(log) != 3 || !strings.HasPrefix(string(log[0].Container.ID), "enroot-job-") {
				t.Errorf("the log holds %+v", log)
			}
			n.setEnv("NVIDIA_VISIBLE_DEVICES=all", "CUDAFIT_POLICY=host")
			equal(t, "under the policy host", n.loads(), rig.Mid)

			n.Exec("rm", "-r", "/usr/libexec/cudafit", "/usr/bin/cudafit")
			equal(t, "once cudafit is removed", n.loads(), compat)
		})
	}
}

// The jobs of one unpacked image share its files, and each has its own mounts.
func TestEnrootStartLeavesARunningContainerItsSet(t *testing.T) {
	n := newEnrootNode(t, rig.Newest)
	n.Exec("mkfifo", "-m", "666", "/dev/shm/started", "/dev/shm/go")
	type result struct {
		out string
		err error
	}
	first := make(chan result, 1)
	go func() {
		out, err := n.start("echo >/dev/shm/started; read -r _ </dev/shm/go; loaded")
		first <- result{out, err}
	}()
	n.Exec("cat", "/dev/shm/started")
	n.setEnv("NVIDIA_VISIBLE_DEVICES=all", "CUDAFIT_POLICY=host")
	equal(t, "the second container", n.loads(), rig.Mid)
	n.Exec("sh", "-c", "echo >/dev/shm/go")
	got := <-first
	n.Must(got.err)
	equal(t, "the first, afterwards", got.out, rig.Newest)
}

func TestEnrootStartsUnlessStrictRefuses(t *testing.T) {
	n := newEnrootNode(t, rig.Old)
	n.setEnv()
	equal(t, "without a GPU", n.loads(), rig.Old)
	if log := n.ReadLog(n.File(userLog)); len(log) > 0 {
		t.Errorf("the hook acted without a GPU: %+v", log)
	}

	n.setEnv("NVIDIA_VISIBLE_DEVICES=all", "CUDAFIT_POLICY=typo")
	equal(t, "with a wrong policy", n.loads(), rig.Old)
	n.Exec("sh", "-c", "echo strict = true >>/etc/cudafit/config.toml")
	if _, err := n.start("true"); err == nil || !strings.Contains(err.Error(), `"typo"`) {
		t.Errorf("under strict: %v", err)
	}

	n.Exec("rm", "/usr/libexec/cudafit/oci-hook")
	equal(t, "without the hook's program", n.loads(), rig.Old)
}

func TestSetupEnroot(t *testing.T) {
	n := newEnrootNode(t, rig.Old)
	n.Exec("install", "/dev/null", "/usr/bin/enroot")
	doctor := func(want string) {
		t.Helper()
		if out := n.Exec("sh", "-c", "cudafit doctor --engine enroot; true"); !strings.Contains(out, want) {
			t.Errorf("doctor does not say %q:\n%s", want, out)
		}
	}
	doctor("gets the hook from /etc/enroot/hooks.d/99-cudafit.sh")
	n.Exec("cudafit", "setup", "enroot", "--remove")
	doctor("enroot is not set up")
	equal(t, "after --remove", n.loads(), rig.Old)

	n.Exec("ln", "-s", enrootHook, "/etc/enroot/hooks.d/")
	n.Exec("cudafit", "setup", "enroot")
	equal(t, "the operator's own link", n.Exec("readlink", "/etc/enroot/hooks.d/99-cudafit.sh"), enrootHook+"\n")
	doctor("gets the hook from /etc/enroot/hooks.d/99-cudafit.sh")
	equal(t, "by that link", n.loads(), rig.Mid)
}
