package cdi_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/discover"
	"cudafit/internal/loader/ldcache"
	"cudafit/internal/report"
	"cudafit/tests/cdi/cdirig"
	"cudafit/tests/rig"
)

const (
	gpu0 = "cudafit/gpu=0"
	// whole shows the core, a tool and NVML.
	whole = "loaded; nvidia-smi"
)

// supplied is a container that asks for the first GPU of a full host.
func supplied(t *testing.T) *rig.Rig {
	t.Helper()
	r := fullHost(t)
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	return r
}

func wantWholeDriver(t *testing.T, r *rig.Rig, release string) {
	t.Helper()
	names := slices.Concat(sonames, []string{
		"libcuda.so", "libnvidia-ml.so", "libnvcuvid.so", "libGLX_indirect.so.0", "libnvidia-egl-gbm.so.1",
		"libnvidia-glcore.so." + release, "libnvidia-gpucomp.so." + release,
		r.LibDir + "/gbm/nvidia-drm_gbm.so", r.LibDir + "/vdpau/libvdpau_nvidia.so.1",
	})
	script := fmt.Sprintf(`for name in %s; do [ "$(loaded $name)" = %q ] || echo no $name; done
		nvidia-smi; nvidia-cuda-mps-control; cat /lib/firmware/nvidia/%s/gsp_ga10x.bin
		cat /usr/share/glvnd/egl_vendor.d/10_nvidia.json /etc/vulkan/icd.d/nvidia_icd.json
		cat /etc/OpenCL/vendors/*
		for socket in /run/nvidia-persistenced /var/run/nvidia-persistenced /run/nvidia-fabricmanager; do
			[ -S $socket/socket ] || echo no $socket; done`, strings.Join(names, " "), loaded(release), release)
	want(t, r, script, smiOutput(release), smiOutput(release), "firmware "+release,
		`{"library_path": "libEGL_nvidia.so.0"}`, `{"library_path": "libGLX_nvidia.so.0"}`, "libnvidia-opencl.so.1")
}

func TestDeviceSuppliesTheWholeDriver(t *testing.T) {
	for _, runtime := range []string{"runc", "crun"} {
		for _, stage := range []string{rig.Prestart, rig.CreateRuntime, rig.CreateContainer} {
			t.Run(runtime+" "+stage, func(t *testing.T) {
				r := fullHost(t)
				r.Runtime, r.Stage = r.Tool(runtime), stage
				cdirig.Generate(r)
				cdirig.Request(r, gpu0)
				wantWholeDriver(t, r, rig.Mid)
				if record := r.Last(); record.Outcome != report.Applied || record.Error != "" {
					t.Errorf("logged %s", record.Line())
				}
				wantWholeDriver(t, r, rig.Mid) // a restart meets the links of the first start
			})
		}
	}
}

// Whatever the settings and the image, the container must not be left without a driver.
func TestDriverIsSuppliedRegardless(t *testing.T) {
	for name, c := range map[string]struct {
		shape func(*rig.Rig)
		error string
	}{
		"policy off":       {shape: func(r *rig.Rig) { r.Env["CUDAFIT_POLICY"] = "off" }},
		"policy host":      {shape: func(r *rig.Rig) { r.Env["CUDAFIT_POLICY"] = "host" }},
		"the host's off":   {shape: func(r *rig.Rig) { r.Flags = []string{"--policy=off"} }},
		"a bad policy":     {func(r *rig.Rig) { r.Env["CUDAFIT_POLICY"] = "latest" }, "latest"},
		"a bad setting":    {func(r *rig.Rig) { r.Flags = []string{"--method=guess"} }, "guess"},
		"too many copies":  {tooManyCopies, "limit exceeded"},
		"a huge conf file": {hugeConf, "limit exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			r := fullHost(t)
			r.Compat(rig.Newest)
			c.shape(r)
			cdirig.Generate(r)
			cdirig.Request(r, gpu0)
			wantWholeDriver(t, r, rig.Mid)
			if got := string(r.Last().Error); !strings.Contains(got, c.error) || (got == "") != (c.error == "") {
				t.Errorf("logged the error %q, want %q", got, c.error)
			}
		})
	}
}

func hugeConf(r *rig.Rig) { r.Write("/etc/ld.so.conf", strings.Repeat("# padding\n", 1<<20)) }

func tooManyCopies(r *rig.Rig) {
	for i := range discover.MaxCopies + 1 {
		r.Write(fmt.Sprint("/usr/local/lib/libcuda.so.1.", i), "")
	}
}

func TestStrictRefusesTrouble(t *testing.T) {
	r := fullHost(t)
	r.Flags, r.Env["CUDAFIT_POLICY"] = []string{"--strict"}, "latest"
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	if out, err := r.Try("true"); err == nil || r.Last().Outcome != report.Refused {
		t.Errorf("the container started: %s", out)
	}
}

func TestImages(t *testing.T) {
	for name, shape := range map[string]func(*rig.Rig){
		"read-only":      func(r *rig.Rig) { cdirig.Then(r, func(spec *oci.Spec) { spec.Root.Readonly = true }) },
		"another user":   func(r *rig.Rig) { cdirig.Then(r, func(spec *oci.Spec) { spec.Process.User.UID = 1000 }) },
		"no cache":       func(r *rig.Rig) { r.Remove("/etc/ld.so.*") },
		"a broken cache": func(r *rig.Rig) { r.Write("/etc/ld.so.cache", "rubbish") },
		"/var/run link":  func(r *rig.Rig) { r.Link("/run", "/var/run") },
		"a tmpfs on /run": func(r *rig.Rig) {
			r.Link("../run", "/var/run")
			r.Mounts = append(r.Mounts, oci.Mount{Source: "tmpfs", Destination: "/run", Type: "tmpfs"})
		},
		"a baked-in driver": bakeIn,
		"empty leftovers":   leftovers,
		"a baked-in driver under policy off": func(r *rig.Rig) {
			bakeIn(r)
			r.Env["CUDAFIT_POLICY"] = "off"
		},
		"empty leftovers under policy off": func(r *rig.Rig) {
			leftovers(r)
			r.Env["CUDAFIT_POLICY"] = "off"
		},
		"empty leftovers and a huge conf file": func(r *rig.Rig) {
			leftovers(r)
			hugeConf(r)
		},
		"a baked-in driver and a huge cache": func(r *rig.Rig) {
			bakeIn(r)
			r.Must(os.Truncate(r.Path("/etc/ld.so.cache"), ldcache.MaxSize+1))
		},
		"a baked-in driver and too many copies beside it": func(r *rig.Rig) {
			bakeIn(r)
			for i := range discover.MaxCopies + 1 {
				r.Write(fmt.Sprint(r.LibDir, "/libcuda.so.0.", i), "")
			}
		},
		"a driver first on both paths": func(r *rig.Rig) {
			r.Install(rig.Old, "/usr/local/nvidia/lib64")
			r.Put(r.Library("libnvidia-ml.so.1", rig.Old), "/usr/local/nvidia/lib64/libnvidia-ml.so.1")
			r.Env["PATH"], r.Env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/bin:/bin:/usr/bin", "/usr/local/nvidia/lib64"
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := supplied(t)
			shape(r)
			wantWholeDriver(t, r, rig.Mid)
		})
	}
}

// bakeIn installs an older driver into the image, as a package does.
func bakeIn(r *rig.Rig) {
	r.Install(rig.Old, r.LibDir)
	r.Put(r.Library("libnvidia-ml.so.1", rig.Old), r.LibDir+"/libnvidia-ml.so."+rig.Old)
	r.Ldconfig()
	r.Put(smi(r, rig.Old), "/usr/bin/nvidia-smi")
	r.Write("/etc/vulkan/icd.d/nvidia_icd.json", "old")
	r.Write("/lib/firmware/nvidia/"+rig.Old+"/gsp_ga10x.bin", "old")
}

// leftovers makes the image one that was committed from a container of NVIDIA's toolkit.
func leftovers(r *rig.Rig) {
	bakeIn(r)
	for _, stem := range []string{
		"libcuda.so.", "libnvidia-ptxjitcompiler.so.", "libnvidia-nvvm.so.", "libnvidia-ml.so.",
	} {
		r.Write(r.LibDir+"/"+stem+rig.Old, "")
	}
	for _, file := range []string{
		"/usr/bin/nvidia-smi", "/run/nvidia-persistenced/socket", "/etc/OpenCL/vendors/nvidia.icd",
	} {
		r.Write(file, "")
	}
}

func TestUsersOwnFilesStay(t *testing.T) {
	r := supplied(t)
	r.WriteFile(r.Work+"/mine", "mine\n")
	r.Mounts = append(r.Mounts, rig.Bind(r.Work+"/mine", "/etc/vulkan/icd.d/nvidia_icd.json"))
	r.Write("/usr/local/bin/nvidia-smi", "#!/bin/sh\necho wrapper; exec /usr/bin/nvidia-smi\n")
	r.Must(os.Chmod(r.Path("/usr/local/bin/nvidia-smi"), 0o755))
	r.Env["PATH"] = "/usr/local/bin:/usr/bin"
	want(t, r, "nvidia-smi; cat /etc/vulkan/icd.d/nvidia_icd.json", "wrapper", smiOutput(rig.Mid), "mine")
}

func TestToolThatAsksForTheHostsOwnLoader(t *testing.T) {
	r := supplied(t)
	usual := strings.Fields(r.Sh("sh", "-c", `cd "$0" && ls lib*/ld-linux*`, r.Rootfs))[0]
	tool := r.Compile(`int main(void) { return 0; }`, "-Wl,--dynamic-linker=/nix/store/glibc/lib/"+path.Base(usual))
	r.Place(tool, r.DriverRoot+"/usr/bin/nvidia-debugdump")
	want(t, r, "nvidia-debugdump && echo ran", "ran")
}

func TestHostsFilesCannotBeWritten(t *testing.T) {
	r := supplied(t)
	want(t, r, `for file in /usr/bin/nvidia-smi /lib/firmware/nvidia/*/* /dev/cudafit/lib*; do
		(: >>$file) 2>/dev/null && echo wrote $file; done; echo end`, "end")
}

func TestNewerCompatWinsBesideTheHostsNVML(t *testing.T) {
	r := supplied(t)
	r.Compat(rig.Newest)
	want(t, r, whole+"; ldconfig; "+whole,
		loaded(rig.Newest), smiOutput(rig.Mid), loaded(rig.Newest), smiOutput(rig.Mid))
}

func TestRealLibraries(t *testing.T) {
	r := rig.New(t)
	r.Real = true
	r.Host(rig.Mid)
	r.DevNodes(0)
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	for _, release := range []string{rig.Mid, rig.Newest} {
		if got := r.Run("loaded"); got != release {
			t.Errorf("loaded %s, want %s", got, release)
		}
		r.Compat(rig.Newest)
	}
}

func TestSpecOutlivesAnUpgradeAndAReboot(t *testing.T) {
	r := supplied(t)
	wantWholeDriver(t, r, rig.Mid)

	r.InstallAt(rig.Newest, r.HostLibs) // on disk only: the kernel still runs the old release
	want(t, r, whole, loaded(rig.Mid), smiOutput(rig.Mid))

	r.Sh("sh", "-c", `find "$0" -mindepth 1 -name "*$1" -prune -exec rm -r {} +`, r.DriverRoot, rig.Mid)
	installRest(r, rig.Newest)
	r.Banner("NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + rig.Newest + "  Tue Jan  6 00:00:00 UTC 2026")
	r.Must(os.Remove(r.DriverRoot + "/dev/nvidia-uvm"))
	r.Sh("mknod", r.DriverRoot+"/dev/nvidia-uvm", "c", "237", "0")
	wantWholeDriver(t, r, rig.Newest)
	want(t, r, `set -- $(ls -l /dev/nvidia-uvm); echo $5`, "237,")
	if stale := r.Sh("find", r.Rootfs, "-name", "*"+rig.Mid+"*", "-o", "-lname", "*"+rig.Mid+"*"); stale != "" {
		t.Errorf("the rootfs still names the old release:\n%s", stale)
	}
}

func TestHookGivenTwice(t *testing.T) {
	for _, stage := range []string{rig.Prestart, rig.CreateRuntime, rig.CreateContainer} {
		t.Run("and by hooks.d at "+stage, func(t *testing.T) {
			r := supplied(t)
			cdirig.Then(r, func(spec *oci.Spec) { rig.AddHook(spec, stage, r.HookEntry()) })
			wantOnce(t, r)
		})
	}
	t.Run("by three kinds", func(t *testing.T) {
		r := supplied(t)
		cdirig.Generate(r, "--kind", "nvidia.com/gpu")
		cdirig.Request(r, "cudafit/compat=auto", gpu0, "nvidia.com/gpu=1")
		wantOnce(t, r)
	})
}

func wantOnce(t *testing.T, r *rig.Rig) {
	t.Helper()
	wantWholeDriver(t, r, rig.Mid)
	if records := r.Log(); len(records) != 1 {
		t.Errorf("logged %+v, want one record", records)
	}
}

func TestOtherGPUsAreOutOfSight(t *testing.T) {
	r := fullHost(t)
	for minor, bus := range []string{"0000:10:00.0", "0000:11:00.0"} {
		node := fmt.Sprint("renderD", 128+minor)
		r.Symlink("../"+node, r.DriverRoot+"/dev/dri/by-path/pci-"+bus+"-render")
		r.Sh("mknod", r.DriverRoot+"/dev/dri/"+node, "c", "226", fmt.Sprint(128+minor))
	}
	r.Env["NVIDIA_VISIBLE_DEVICES"] = "all"
	cdirig.Generate(r)
	cdirig.Request(r, "cudafit/gpu="+rig.UUID(1))
	want(t, r, "cd /dev; echo $NVIDIA_VISIBLE_DEVICES nvidia* dri/r*; ls -L dri/by-path/*",
		"void nvidia-uvm nvidia-uvm-tools nvidia1 nvidiactl dri/renderD129", "dri/by-path/pci-0000:11:00.0-render")
	var allowed []string
	for _, rule := range r.Spec("true").Linux.Resources.Devices {
		if rule.Allow {
			allowed = append(allowed, fmt.Sprint(*rule.Major, ":", *rule.Minor))
		}
	}
	if got := strings.Join(allowed, " "); got != "195:255 509:0 509:1 195:1 226:129" {
		t.Errorf("the device cgroup allows %s", got)
	}
}

func TestSocketReachesTheDaemon(t *testing.T) {
	r := supplied(t)
	socket := r.DriverRoot + "/run/nvidia-persistenced/socket"
	r.Must(os.Remove(socket))
	t.Chdir(r.DriverRoot) // a socket's path must be short
	daemon, err := net.Listen("unix", "run/nvidia-persistenced/socket")
	r.Must(err)
	t.Cleanup(func() { _ = daemon.Close() })
	go func() {
		if client, err := daemon.Accept(); err == nil {
			_, _ = io.WriteString(client, "hello")
			_ = client.Close()
		}
	}()
	r.Put(r.Compile(`#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
int main(void) {
    struct sockaddr_un to = {AF_UNIX, "/var/run/nvidia-persistenced/socket"};
    char text[5];
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    return connect(fd, (struct sockaddr *)&to, sizeof to) || read(fd, text, 5) != 5 || write(1, text, 5) != 5;
}`), "/usr/bin/client")
	want(t, r, "client", "hello")
}

func TestRootlessRuntime(t *testing.T) {
	r := bareHost(t, 0)
	installRest(r, rig.Mid)
	r.Rootless, r.Stage = true, rig.CreateContainer
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	cdirig.Then(r, func(spec *oci.Spec) { // as a rootless engine does, which may not make nodes
		for _, device := range spec.Linux.Devices {
			spec.Mounts = append(spec.Mounts, rig.Bind("/dev/null", device.Path))
		}
		spec.Linux.Devices, spec.Linux.Resources = nil, nil
	})
	want(t, r, whole, loaded(rig.Mid), smiOutput(rig.Mid))
}

func TestCompatDeviceBesideAnotherVendors(t *testing.T) {
	r := rig.New(t)
	r.Host(rig.Mid)
	r.Compat(rig.Newest)
	cdirig.Generate(r, "--kind", "cudafit/compat")
	r.Stage = ""
	want(t, r, "loaded", loaded(rig.Mid))
	r.Edit = func(spec *oci.Spec) {
		_, err := cdirig.Load(r).InjectDevices(spec, "cudafit/compat=auto")
		r.Must(err)
	}
	want(t, r, "loaded", loaded(rig.Newest))
}

func TestRootfsThatCannotBeWritten(t *testing.T) {
	r := supplied(t)
	r.Before = []string{"mount --bind " + r.Rootfs + " " + r.Rootfs, "mount -o remount,bind,ro " + r.Rootfs}
	want(t, r, "loaded; /dev/cudafit/files/usr/bin/nvidia-smi", loaded(rig.Mid), smiOutput(rig.Mid))
}

func TestReadOnlyUnderCrunAtCreateContainer(t *testing.T) {
	r := fullHost(t)
	r.Runtime, r.Stage = r.Tool("crun"), rig.CreateContainer
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	cdirig.Then(r, func(spec *oci.Spec) { spec.Root.Readonly = true })
	want(t, r, "loaded; /dev/cudafit/files/usr/bin/nvidia-smi", loaded(rig.Mid), smiOutput(rig.Mid))
}

func TestTheDriverIsToldToMakeNoNodes(t *testing.T) {
	r := fullHost(t)
	const params = "ResmanDebugLevel: 4294967295\nModifyDeviceFiles: 1\nDeviceFileMode: 438\n"
	r.WriteFile(r.DriverRoot+"/proc/driver/nvidia/params", params)
	r.Stage = rig.CreateContainer
	cdirig.Generate(r)
	cdirig.Request(r, gpu0)
	// An earlier hook gives the container's /proc the simulated driver; runc allows the spec no such mount.
	cdirig.Then(r, func(spec *oci.Spec) {
		args := []string{"mount", "--bind", r.DriverRoot + "/proc/driver", r.Path("/proc/driver")}
		spec.Hooks.CreateContainer = slices.Insert(spec.Hooks.CreateContainer, 0,
			oci.Hook{Path: r.Tool("mount"), Args: args, Env: []string{"PATH=/usr/bin"}})
	})
	want(t, r, "cd /proc/driver/nvidia; (: >>params) 2>/dev/null && echo written; cat params",
		"ResmanDebugLevel: 4294967295", "ModifyDeviceFiles: 0", "DeviceFileMode: 438")
	if got := read(r, r.DriverRoot+"/proc/driver/nvidia/params"); got != params {
		t.Errorf("the host's file holds %q", got)
	}
}

func TestAHostFileThatCannotBeReadIsLogged(t *testing.T) {
	for _, policy := range []string{"newest", "off"} {
		r := fullHost(t)
		r.Must(os.Mkdir(r.DriverRoot+"/proc/driver/nvidia/params", 0o755))
		r.Env["CUDAFIT_POLICY"] = policy
		cdirig.Generate(r)
		cdirig.Request(r, gpu0)
		want(t, r, "loaded", loaded(rig.Mid))
		if line := string(r.Last().Line()); strings.Count(line, "nvidia/params: is a directory") != 1 {
			t.Errorf("under %s, the record does not name the file once: %s", policy, line)
		}
	}
}
