package hook_test

import (
	"os"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// These hosts are simulated from NVIDIA's and Microsoft's public documentation.

// otherHost empties the rig's host, and gives the container the one node in place of /dev/nvidia0.
func otherHost(r *rig.Rig, node string) {
	r.Must(os.RemoveAll(r.DriverRoot))
	r.WriteFile(r.DriverRoot+"/proc/driver/nvidia/.keep", "")
	r.WriteFile(r.DriverRoot+node, "")
	r.GPUs, r.Mounts = nil, []specs.Mount{rig.Bind("/dev/null", node)}
}

func TestWSL2(t *testing.T) {
	const store, lib = "/usr/lib/wsl/drivers/nv_dispi.inf_amd64_0123", "/usr/lib/wsl/lib"
	build := func(t *testing.T) *rig.Rig {
		t.Helper()
		r := withCompat(t, newest)
		otherHost(r, "/dev/dxg")
		r.Place(r.Libcuda(rig.Libcuda{Release: "wsl", CUDA: 12060}), r.DriverRoot+lib+"/libcuda.so.1")
		r.Place(r.Library("libnvidia-ptxjitcompiler.so.1", "wsl"), r.DriverRoot+store+"/libnvidia-ptxjitcompiler.so.1")
		r.Place(r.Libcuda(rig.Libcuda{Release: "store", CUDA: 12060}), r.DriverRoot+store+"/libcuda.so.1.1")
		r.Mounts = append(r.Mounts, rig.Bind(r.DriverRoot+store, store, "ro"))
		r.Env["LD_LIBRARY_PATH"] = compat + ":" + store
		return r
	}
	t.Run("its libcuda is mounted", func(t *testing.T) {
		r := build(t)
		r.Mounts = append(r.Mounts, rig.Bind(r.DriverRoot+lib, lib, "ro"))
		wantLoaded(t, r, "loaded", "wsl+wsl+none")
		wantReason(t, r, reason.Platform)
		wantLoaded(t, r, "loaded "+store+"/libcuda.so.1.1", "store+wsl+none")
	})
	t.Run("nothing has mounted it", func(t *testing.T) {
		r := build(t)
		wantLoaded(t, r, "loaded", "wsl+wsl+none")
		wantRecord(t, r, report.Applied, `"platform":"wsl2"`)
	})
}

// tegra puts a Jetson's set, whose libcuda has no release in its name, into a directory.
func tegra(r *rig.Rig, dir, name string, cuda int, note string) {
	r.Place(r.Libcuda(rig.Libcuda{Release: name, CUDA: cuda, Note: note}), dir+"/libcuda.so.1.1")
	r.Symlink("libcuda.so.1.1", dir+"/libcuda.so.1")
	for _, lib := range rig.Core[1:] {
		r.Place(r.Library(lib[1], name), dir+"/"+lib[1])
	}
}

func TestJetson(t *testing.T) {
	const brokenNote = `{"format": 1, "CUDA version": "13.1",}`
	for name, c := range map[string]struct {
		board string
		build func(*rig.Rig)
		want  string
	}{
		"newer compat": {"tegra234", func(r *rig.Rig) { tegra(r, r.Path(compat), "newer", 13010, brokenNote) }, "newer"},
		"older compat": {"tegra234", func(r *rig.Rig) { tegra(r, r.Path(compat), "older", 12020, "") }, "board"},
		"compat for discrete GPUs": {"tegra234", func(r *rig.Rig) {
			r.Banner("NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  " + mid + "  Release Build")
			r.Compat(newest)
		}, "board"},
		"compat_orin on Orin": {"tegra234", func(r *rig.Rig) {
			tegra(r, r.Path(compat), "thor", 13020, "")
			tegra(r, r.Path(compat+"_orin"), "orin", 13010, brokenNote)
		}, "orin"},
		"compat_orin on Thor": {"tegra264", func(r *rig.Rig) { tegra(r, r.Path(compat+"_orin"), "orin", 13010, brokenNote) }, "board"},
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.Remove(compat + "/*")
			otherHost(r, "/dev/nvhost-ctrl-gpu")
			r.WriteFile(r.DriverRoot+"/etc/nv_tegra_release", "# R36 (release), REVISION: 4.3\n")
			r.WriteFile(r.DriverRoot+"/proc/device-tree/compatible", "nvidia,p3737-0000\x00nvidia,"+c.board+"\x00")
			libs := "/usr/lib/" + loader.Multiarch() + "/nvidia"
			tegra(r, r.DriverRoot+libs, "board", 12060, "")
			r.Mounts = append(r.Mounts, rig.Bind(r.DriverRoot+libs, libs, "ro"))
			r.Env["LD_LIBRARY_PATH"] = compat + "_orin:" + compat + ":" + libs
			c.build(r)
			wantLoaded(t, r, "loaded", c.want)
			wantRecord(t, r, report.Applied, `"platform":"jetson"`)
		})
	}
}

func TestOperatorsDriverRootNeedsNoSetting(t *testing.T) {
	r := withCompat(t, old)
	r.Injection, r.Flags = rig.InjectNothing, []string{"--driver-root="}
	r.Before = []string{
		"mount -t tmpfs run /run", "mkdir -p /run/nvidia/driver", "mount --bind " + r.DriverRoot + " /run/nvidia/driver",
		"mount --bind " + r.DriverRoot + "/proc/driver /proc/driver",
	}
	wantLoaded(t, r, "loaded", mid)
	wantRecord(t, r, report.Applied, "/run/nvidia/driver/")
}

func TestMountedLibrariesStandInForAnUnknownPlace(t *testing.T) {
	r := withCompat(t, old)
	r.Must(os.RemoveAll(r.DriverRoot))
	r.HostAt(mid, "/somewhere/else")
	wantLoaded(t, r, "loaded", mid)
}

func TestMIGInstanceCountsAsItsGPU(t *testing.T) {
	r := withCompat(t, newest)
	r.GPU(0, rig.GeForce)
	r.GPU(2, "NVIDIA A100-SXM4-80GB")
	r.GPUs = []int{2}
	r.Mounts = []specs.Mount{rig.Bind("/dev/null", "/dev/nvidia-caps/nvidia-cap0"), rig.Bind("/dev/null", "/dev/nvidia-caps/nvidia-cap282")}
	wantLoaded(t, r, "loaded", newest)
	wantRecord(t, r, report.Applied, `"gpus":["NVIDIA A100-SXM4-80GB"]`)
}

// Each case denies the calls that some kernel or host lacks.
func TestFallbacks(t *testing.T) {
	const since418 = "openat2,statx,open_tree,move_mount,mount_setattr,fsopen,fsmount,close_range,pidfd_open,clone3,faccessat2"
	for name, c := range map[string]struct {
		deny, errno string
		loaded      bool
	}{
		"RHEL 8's kernel":         {since418, "ENOSYS", true},
		"an old seccomp profile":  {"openat2,statx,fsopen,open_tree,pidfd_open", "EPERM", true},
		"no chroot":               {"chroot", "EPERM", false},
		"no seccomp":              {"seccomp", "ENOSYS", false},
		"no change of privileges": {"prctl", "EPERM", false},
	} {
		for _, stage := range []string{rig.CreateRuntime, rig.CreateContainer} {
			t.Run(name+"/"+stage, func(t *testing.T) {
				r := withCompat(t, newest)
				r.NeedRoot()
				r.Install(old, "/opt/x")
				r.Link("/opt/x", "/opt/link")
				r.Stage, r.Env["LD_LIBRARY_PATH"] = stage, "/opt/link/../link"
				denying(r, c.deny, c.errno)
				wantLoaded(t, r, "loaded", newest)
				if record := r.Last(); record.Winner.Loaded != c.loaded {
					t.Errorf("want loaded to be %v: %s", c.loaded, record.Line())
				} else if !c.loaded {
					wantRecord(t, r, report.Applied, "its note decides")
				}
			})
		}
	}
}

// The hook and its probe make no user namespace and mount no /proc, so a host may forbid both.
func TestNoUserNamespaceAndNoNewProc(t *testing.T) {
	r := withCompat(t, newest)
	trace := underStrace(r, "-e", "trace=clone,clone3,unshare,mount,fsopen")
	wantLoaded(t, r, "loaded", newest)
	wantRecord(t, r, report.Applied, `"loaded":true},"losers"`)
	// NEWPID shows that the jail was traced. Without root it takes several tries to find a user.
	if found := r.Sh("sh", "-c", `grep -oE 'NEWUSER|"proc"|NEWPID' "$0" | sort -u`, trace); found != "NEWPID\n" {
		t.Errorf("the trace has %q, want only NEWPID", found)
	}
}
