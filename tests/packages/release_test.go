package packages

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/config"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

func TestALaterCommitSortsAfterTheRelease(t *testing.T) {
	o := start(t)
	dir := o.TempDir()
	o.Sh("cp", o.Repository()+"/Makefile", dir)
	git := func(args ...string) {
		o.Sh(append([]string{o.Tool("git"), "-C", dir, "-c", "user.name=test", "-c", "user.email=test@invalid"}, args...)...)
	}
	git("init", "--quiet")
	var versions []string
	for i := range 13 {
		o.WriteFile(dir+"/VERSION", map[bool]string{false: "1.2.3\n", true: "1.2.4\n"}[i == 12])
		git("add", ".")
		git("commit", "--quiet", "--allow-empty", "--message", "change")
		versions = append(versions, strings.TrimSpace(o.Sh(append(makeCommand(o, dir), "version")...)))
	}
	if versions[0] != "1.2.3" || versions[12] != "1.2.4" {
		t.Errorf("the versions are %q", versions)
	}
	for i, later := range versions[1:] {
		o.Sh(o.Tool("dpkg"), "--compare-versions", versions[i]+"-1", "lt", later+"-1")
		if got := o.Sh(o.Tool("rpm"), "--eval", fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", versions[i], later)); got != "-1\n" {
			t.Errorf("for rpm %s is not before %s", versions[i], later)
		}
	}
}

func TestARelease(t *testing.T) {
	r := start(t).NewRig()
	path := filepath.Dir(r.Tool("helm/bin/helm")) + ":" + filepath.Dir(r.Tool("release/bin/syft")) + ":" + os.Getenv("PATH")
	dir, v := made(r.Owner, "release", "DIST", "release", "PATH="+path), version(r.Owner)
	want := []string{"/SHA256SUMS"}
	for _, name := range []string{"_%s-1_amd64.deb", "_%s-1_arm64.deb", "-%s-1.x86_64.rpm", "-%s-1.aarch64.rpm",
		"-%s-linux-amd64.tar.gz", "-%s-linux-arm64.tar.gz", "-%s-image.tar", "-%s.tgz", "-%s.spdx.json"} {
		want = append(want, "/cudafit"+fmt.Sprintf(name, v))
	}
	if slices.Sort(want); !slices.Equal(filesBelow(r.Owner, dir), want) {
		t.Fatalf("the release holds %q, want %q", filesBelow(r.Owner, dir), want)
	}
	if checked := r.Sh("env", "-C", dir, "sha256sum", "--check", "SHA256SUMS"); strings.Count(checked, ": OK") != len(want)-1 {
		t.Errorf("the checksums cover only:\n%s", checked)
	}
	file, tag := dir+"/cudafit-"+v, "localhost/cudafit:"+strings.ReplaceAll(v, "+", "_")
	mustHold(t, "the bill of materials", read(r.Owner, file+".spdx.json"), "SPDX-2", "github.com/ebitengine/purego")
	mustHold(t, "the chart", r.Sh(r.Tool("helm/bin/helm"), "template", file+".tgz"), tag)
	mustHold(t, "the image", r.Sh("tar", "-xOf", file+"-image.tar", "index.json"), tag)

	r.Host(rig.Mid)
	r.Compat(rig.Newest)
	m := enginerig.NewMachine(r)
	m.Exec("tar", "-C", "/usr/local", "-xf", file+"-linux-"+runtime.GOARCH+".tar.gz")
	m.Exec("/usr/local/bin/cudafit", "setup", "podman", "--driver-root", m.DriverRoot)
	podman := m.Podman(4, false)
	podman.Import()
	if got := podman.Run("loaded", podman.GPUFlags()...); got != rig.Newest {
		t.Errorf("with the tar archive a container loaded %s", got)
	}
}

func TestTheWorkflowsAreValid(t *testing.T) {
	o := start(t)
	workflows, err := filepath.Glob(o.Repository() + "/.github/workflows/*.yml")
	if o.Must(err); len(workflows) != 2 {
		t.Fatalf("the workflows are %q", workflows)
	}
	o.Sh(append([]string{o.Tool("release/bin/actionlint")}, workflows...)...)
}

// The guard against dead file systems is a child that does the work, while the process that the runtime waits for
// only keeps the time.
func TestAPlainBuildGivesAWholeHook(t *testing.T) {
	r := start(t).NewRig()
	for _, cgo := range []string{"0", "1"} {
		dir := r.TempDir()
		r.Sh("env", "CGO_ENABLED="+cgo, "GOBIN="+dir, "go", "install", "-C", r.Repository(), "./cmd/oci-hook", "./cmd/cuda-probe")
		trace := r.Sh("sh", "-c", `"$@" 2>&1`, "-", r.Tool("strace"), "-e", "trace=clone,fork,prctl", "-f", dir+"/oci-hook", "--version")
		mustHold(t, "what the hook does", trace, "PR_SET_PDEATHSIG")
	}
}

func TestAnUpgradeFromTheLastRelease(t *testing.T) {
	r := start(t).NewRig()
	released := r.Once("deb-"+rig.ReleasedCommit, func(dir string) {
		runMake(r.Owner, r.ReleasedSource(), "packages", "BIN="+dir+"/bin", "DIST="+dir)
	})
	h := host{enginerig.NewMachine(r), managers["deb"], t, "deb"}
	h.knowGlibc("")
	h.Host(rig.Old)
	h.Env["NVIDIA_REQUIRE_CUDA"] = "cuda>=13.0"
	h.InstallToolkit()
	const spec = "/etc/cdi/nvidia.yaml"
	h.SetFile(spec, h.NVIDIASpec())
	h.SetFile("/etc/containerd/config.toml", enginerig.ConfigV3)
	h.Exec(h.installCommand(packageFile(h.Owner, released, "deb"))...)
	settings := fmt.Sprintf("driver_root = %q\n", h.DriverRoot)
	h.SetFile(config.DefaultPath, settings)
	h.Exec("cudafit", "setup", "docker")
	h.Exec("cudafit", "setup", "containerd")
	h.Exec("cudafit", "compat", "add", h.ReleaseDir(rig.Mid))
	if strings.Contains(read(h.Owner, h.File(spec)), "nvidia-cdi-hook, enable-cuda-compat") {
		t.Fatal("the last release left NVIDIA's entry, so this shows nothing")
	}
	docker, podman := h.Docker(), h.Podman(4, false)
	podman.Import()
	docker.Create("stopped", "loaded", "--device=nvidia.com/gpu=all")
	docker.Create("running", "sleep 1000", "--gpus=all")
	docker.Do("start", "running")
	h.expect("before the upgrade", docker.Start("stopped"), rig.Mid)
	log := read(h.Owner, h.File(logFile))

	h.Exec(h.installCommand(current(h.Owner, "deb"), "--refuse-downgrade", "--force-confold")...)
	h.expect("the version", h.Exec(hookPath, "--version"), "oci-hook "+version(h.Owner)+"\n")
	h.expect("the settings", read(h.Owner, h.File(config.DefaultPath)), settings)
	h.expect("the log", read(h.Owner, h.File(logFile)), log)
	mustHold(t, "NVIDIA's spec", read(h.Owner, h.File(spec)), "nvidia-cdi-hook, enable-cuda-compat", hookPath)
	mustHold(t, "the store", h.Exec("cudafit", "compat", "list"), rig.Mid)
	mustHold(t, "the summary", h.Exec("cudafit", "log", "--summary"), "fixed 2")
	h.expect("a container that ran through it", docker.Loaded(docker.Do("exec", "running", "loaded")), rig.Mid)
	h.expect("one that the last release served", docker.Start("stopped"), rig.Mid)
	h.expect("a new one of Docker's", docker.Run("loaded", "--gpus=all"), rig.Mid)
	h.expect("a new one of podman's", podman.Run("loaded", podman.GPUFlags()...), rig.Mid)

	docker.Do("rm", "--force", "running", "stopped")
	h.Exec(h.removeCommand()...)
	h.mustNotNameHook("")
	h.expect("NVIDIA's spec after a removal", read(h.Owner, h.File(spec)), h.NVIDIASpec())
	h.expect("containerd's settings after it", read(h.Owner, h.File("/etc/containerd/config.toml")), enginerig.ConfigV3)
}

func TestRemovalIsQuietAndPrintsNoControls(t *testing.T) {
	forEachFormat(t, func(t *testing.T, h host) {
		h.Exec(h.installCommand(current(h.Owner, h.format))...)
		h.Exec("cudafit", "setup", "podman", "--stage", "prestart")
		h.SetFile("/etc/containers/oci/hooks.d/\x1b[2J\\033.json", read(h.Owner, h.File(hooksDFile)))
		said := h.Exec(append([]string{"sh", "-c", `"$@" 2>&1`, "-"}, h.removeCommand()...)...)
		mustHold(t, "what it says", said, `hooks.d/?[2J\033.json`)
		for _, unwanted := range []string{"\x1b", "k3s", "rke2", "docker", `\n`} {
			if strings.Contains(said, unwanted) {
				t.Errorf("it says %q in:\n%s", unwanted, said)
			}
		}
	})
}
