package answers_test

import (
	"os"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/tests/rig"
	"cudafit/tests/store/wheel"
)

func TestAnExportThatWasCutBetweenTwoFiles(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	export, whole := u.Work+"/export.tar", u.rootfsLayer()
	u.WriteFile(export, whole)
	u.cudafit("explain", export).exits(0)
	const magicAt = 257
	u.WriteFile(export, whole[:strings.LastIndex(whole, "ustar  \x00")-magicAt])
	u.cudafit("explain", export).fails(2, "cut short")
}

func TestANodeWithLastBootsNumber(t *testing.T) {
	u := newUser(t)
	u.NeedRoot()
	u.Host(rig.Mid)
	u.DevNodes(0)
	node := u.DriverRoot + "/dev/nvidia-uvm"
	u.Must(os.RemoveAll(node))
	u.Must(unix.Mknod(node, unix.S_IFCHR|0o666, int(unix.Mkdev(511, 0))))
	for major, code := range map[int64]int{511: 0, 235: 1} {
		u.Edit = func(spec *specs.Spec) {
			spec.Linux.Devices = append(spec.Linux.Devices, specs.LinuxDevice{Path: "/dev/nvidia-uvm", Type: "c", Major: major})
		}
		u.Configure("true")
		said := u.cudafit("explain", u.Bundle).exits(code)
		equal(t, "whether it names error 999", strings.Contains(said.stdout, "error 999"), code == 1)
	}
}

func TestTheLogCanBeReadAfterATypoInTheSettings(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Run("true")
	u.WriteFile(u.Work+"/config.toml", "polcy = 'host'\nlog_file = '"+u.LogFile()+"'\n")
	said := u.exec(u.Program("cudafit"), "log", "--config", u.Work+"/config.toml").exits(0).prints("host " + rig.Mid)
	equal(t, "whether it names the typo", strings.Contains(said.stderr, "polcy"), true)
}

func TestARuntimeThatCameAfterTheStartNeedsARestart(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Old)
	store := []string{"--compat-store", u.Work + "/store"}
	u.cudafit("compat add", append(store, u.ReleaseDir(rig.Mid))...).exits(0)
	u.Flags = store
	pid := u.start()
	wheel.Install(u.Rig, "/opt/venv", "13.0.96")
	u.WriteFile(u.Work+"/config.toml", "compat_store = '"+u.Work+"/store'")
	said := u.cudafit("explain", "--config", u.Work+"/config.toml", pid).exits(1).prints("a restart of the container gives it release " + rig.Mid)
	equal(t, "whether it says to add a release", strings.Contains(said.stdout, "compat add"), false)
}

// The stand-in for podman leaves a copy in TMPDIR, as the real one does, kills cudafit, and writes on.
func TestAKilledExplainLeavesNoneOfPodmansFiles(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	tmp := u.TempDir()
	u.WriteFile(u.Work+"/bin/podman", `#!/bin/sh
case $* in
*"image inspect"*) echo '[{"Id": "1", "RootFS": {"Layers": []}}]' ;;
*"image save"*) touch "$TMPDIR/copy" saved; kill -KILL "$(cat pid)"; exec yes ;;
esac`)
	u.Must(os.Chmod(u.Work+"/bin/podman", 0o755))
	u.env = append(u.env, "PATH="+u.Work+"/bin:/usr/bin:/bin", "CUDAFIT_ENGINE=podman", "TMPDIR="+tmp, "XDG_RUNTIME_DIR="+u.Work)
	u.prefix = []string{"sh", "-c", `echo $$ >pid; exec "$@"`, "-"}
	u.cudafit("explain", "containers-storage:app").exits(-1)
	u.Sh("test", "-e", u.Work+"/saved")
	u.Sh("timeout", "60", "sh", "-c", `while [ -n "$(ls -A "$0")" ]; do sleep 0.05; done`, tmp)
}
