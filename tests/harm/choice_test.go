package harm_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

const v100 = "Tesla V100-SXM2-32GB"

// nvmlSays gives the host an NVML that knows one data-centre GPU of a compute capability.
func (w *world) nvmlSays(major, minor int) {
	w.Place(w.Compile(fmt.Sprintf(`int nvmlInit_v2(void) { return 0; }
		int nvmlDeviceGetCount_v2(int *n) { *n = 1; return 0; }
		int nvmlDeviceGetHandleByIndex_v2(int i, long *h) { *h = 1; return 0; }
		int nvmlDeviceGetMinorNumber(long h, int *n) { *n = 0; return 0; }
		int nvmlDeviceGetBrand(long h, int *brand) { *brand = 2; return 0; }
		int nvmlDeviceGetCudaComputeCapability(long h, int *major, int *minor) { *major = %d; *minor = %d; return 0; }`,
		major, minor), "-shared", "-fPIC"), w.HostLibs+"/libnvidia-ml.so."+w.Release)
}

func (w *world) pciSays(device string) {
	dir := w.DriverRoot + "/sys/bus/pci/devices/0000:10:00.0"
	w.WriteFile(dir+"/vendor", "0x10de\n")
	w.WriteFile(dir+"/device", device+"\n")
}

// withCodeFor is a libcuda whose read-only data begins with a cubin for each capability, as NVIDIA's does.
func withCodeFor(release string, capabilities ...int) rig.Libcuda {
	libcuda := rig.StandIn(release)
	libcuda.Code = "const unsigned char cubins[6400][64] = {"
	for _, capability := range append(capabilities, capabilities[0]) {
		libcuda.Code += fmt.Sprintf("{0x7f, 'E', 'L', 'F', 2, 1, [8] = 7, [18] = 190, [48] = %d},", capability)
	}
	libcuda.Code += "};"
	return libcuda
}

func TestACompatMustHoldCodeForTheGPU(t *testing.T) {
	const nameless = "NVIDIA Graphics Device"
	for name, c := range map[string]struct {
		model   string
		build   func(*world)
		dropped bool
	}{
		"Volta by its name":          {v100, nil, true},
		"Pascal by its name":         {"Tesla P100-PCIE-16GB", nil, true},
		"Maxwell by its name":        {"Tesla M60", nil, true},
		"a Quadro by its name":       {"Quadro P4000", nil, true},
		"a vGPU by its name":         {"GRID V100D-16Q", nil, true},
		"Turing by its name":         {"Tesla T4", nil, false},
		"Volta by its PCI id":        {nameless, func(w *world) { w.pciSays("0x1db5") }, true},
		"Turing by its PCI id":       {nameless, func(w *world) { w.pciSays("0x1eb8") }, false},
		"the PCI id beats a name":    {rig.H100, func(w *world) { w.pciSays("0x1db5") }, true},
		"Volta by NVML":              {nameless, func(w *world) { w.nvmlSays(7, 0) }, true},
		"NVML beats the PCI id":      {v100, func(w *world) { w.pciSays("0x1db5"); w.nvmlSays(7, 5) }, false},
		"one of two GPUs":            {rig.H100, func(w *world) { w.GPU(1, v100); w.GPUs = []int{0, 1} }, true},
		"a GPU that it is not given": {rig.H100, func(w *world) { w.GPU(1, v100) }, false},
		"the library holds code after all": {v100, func(w *world) {
			w.Put(w.Libcuda(withCodeFor(mid, 70, 72, 75, 80, 86, 87, 89, 90)), compat+"/libcuda.so."+mid)
		}, false},
		"a later branch drops more": {"Tesla T4", func(w *world) {
			w.Put(w.Libcuda(withCodeFor(mid, 80, 86, 87, 88, 89, 90, 91, 92)), compat+"/libcuda.so.700.10.01")
			w.Remove(compat + "/libcuda.so." + mid)
			w.Link("libcuda.so.700.10.01", compat+"/libcuda.so.1")
			w.bake(rig.Core[1][1], "700.10.01", compat)
			w.bake(rig.Core[2][1], "700.10.01", compat)
		}, true},
	} {
		alone(t, name, func(w *world) {
			w.Host(old)
			w.GPU(0, c.model)
			w.Compat(mid)
			w.Env["LD_LIBRARY_PATH"] = compat
			if c.build != nil {
				c.build(w)
			}
			if !c.dropped {
				w.want("loaded", mid)
				return
			}
			for range 2 { // the second start has what the first has learnt of the host
				w.want("loaded", old)
				w.wantReason(reason.GPUDropped)
			}
		})
	}
	each(t, "the newest that holds code wins", func(w *world) {
		w.Host(old)
		w.GPU(0, v100)
		w.Compat(mid)
		w.Install("580.95.05", "/usr/local/cuda-13.0/compat")
		w.want("loaded", "580.95.05")
	})
	alone(t, "NVIDIA's own libraries", func(w *world) {
		w.Real = true
		w.Host(old)
		w.GPU(0, v100)
		w.Compat(mid)
		w.want("loaded", old)
		w.wantReason(reason.GPUDropped)
	})
}

func TestThePolicyNeeded(t *testing.T) {
	const require = "NVIDIA_REQUIRE_CUDA"
	// Each installs a runtime of a version, and the host has CUDA 13.1.
	installers := map[string]func(w *world, version string){
		"pip on PATH": func(w *world, version string) {
			w.pipRuntime("/opt/venv", version)
			w.Env["PATH"] = "/opt/venv/bin:/usr/bin"
		},
		"pip in VIRTUAL_ENV": func(w *world, version string) {
			w.pipRuntime("/srv/env", version)
			w.Env["VIRTUAL_ENV"] = "/srv/env"
		},
		"pip against NVIDIA_REQUIRE_CUDA": func(w *world, version string) {
			w.pipRuntime("/usr/local", version)
			w.Env[require] = "cuda>=12.4"
		},
		"the newer of two": func(w *world, version string) {
			w.pipRuntime("/usr/local", "12.4.127")
			w.pipRuntime("/srv/env", version)
			w.Env["VIRTUAL_ENV"] = "/srv/env"
		},
		"conda in CONDA_PREFIX": func(w *world, version string) {
			w.bake("libcudart.so.13", version, "/srv/env/lib")
			w.Env["CONDA_PREFIX"] = "/srv/env"
		},
		"conda on PATH": func(w *world, version string) {
			w.bake("libcudart.so.13", version, "/root/miniforge3/envs/ml/lib")
			w.Env["PATH"] = "/root/miniforge3/envs/ml/bin:/usr/bin"
		},
		"a toolkit in ld.so.conf": func(w *world, version string) {
			w.bake("libcudart.so.13", version, "/usr/local/cuda/lib64")
			w.inConf("/usr/local/cuda/lib64")
		},
	}
	for name, install := range installers {
		for version, want := range map[string]string{"13.1.80": mid, "13.2.51": newest} {
			eachOf(t, starts[1:3], name+" "+version, func(w *world) {
				w.Compat(newest)
				w.Env["CUDAFIT_POLICY"] = "needed"
				install(w, version)
				w.want("loaded", want)
				if runtime := w.Last().Runtime; runtime == nil || runtime.CUDAVersion != version[:4] {
					w.t.Errorf("no runtime %s in %s", version, w.lastLine())
				}
				if want == mid {
					w.wantReason(reason.NotNeeded)
				}
			})
		}
	}
	each(t, "no runtime", func(w *world) {
		w.Compat(newest)
		w.Flags = []string{"--policy", "needed"}
		w.want("loaded", newest)
	})
	alone(t, "the default keeps an image's own compat", func(w *world) {
		w.Compat(newest)
		w.pipRuntime("/usr/local", "13.0.96")
		w.want("loaded", newest)
	})
}

// These boards are simulated from the test data of NVIDIA's toolkit.
func TestTegraBoards(t *testing.T) {
	const releaseFile, family = "/etc/nv_tegra_release", "/sys/devices/soc0/family"
	board := func(w *world, chip, sign string) {
		w.WriteFile(w.DriverRoot+sign, "Tegra\n")
		w.WriteFile(w.DriverRoot+"/proc/device-tree/compatible", "nvidia,p3737-0000\x00nvidia,"+chip+"\x00")
	}
	// ownDriver replaces the host's driver by a board's, which has CUDA 13.0 and no release in its names.
	ownDriver := func(w *world) {
		w.Must(os.RemoveAll(w.HostLibs))
		dir := "/usr/lib/" + loader.Multiarch() + "/nvidia"
		w.Place(w.Libcuda(rig.Libcuda{Release: "board", CUDA: 13000}), w.DriverRoot+dir+"/libcuda.so.1.1")
		w.Symlink("libcuda.so.1.1", w.DriverRoot+dir+"/libcuda.so.1")
		for _, lib := range rig.Core[1:] {
			w.Place(w.Library(lib[1], "board"), w.DriverRoot+dir+"/"+lib[1])
		}
		w.Banner("NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  TempVersion  Release Build")
		w.Injection = rig.InjectNothing
		w.Mounts = append(w.Mounts, rig.Bind(w.DriverRoot+dir, dir, "ro"))
		w.Env["LD_LIBRARY_PATH"] = dir
	}
	for name, c := range map[string]struct {
		chip, sign     string
		discrete       bool // the board runs the ordinary driver
		want, platform string
	}{
		"an Orin with only a discrete GPU": {"tegra234", releaseFile, true, newest, "linux"},
		"a Grace server":                   {"tegra241", family, true, newest, "linux"},
		"Thor":                             {"tegra264", releaseFile, false, newest, "jetson"},
		"Thor under Yocto":                 {"tegra264", family, false, newest, "jetson"},
		"Orin":                             {"tegra234", releaseFile, false, "board", "jetson"},
		"Orin under Yocto":                 {"tegra234", family, false, "board", "jetson"},
		"Xavier":                           {"tegra194", releaseFile, false, "board", "jetson"},
	} {
		alone(t, name, func(w *world) {
			board(w, c.chip, c.sign)
			if !c.discrete {
				ownDriver(w)
			}
			w.Compat(newest)
			w.want("loaded", c.want)
			if !strings.Contains(w.lastLine(), `"platform":"`+c.platform+`"`) {
				w.t.Errorf("want the platform %s in %s", c.platform, w.lastLine())
			}
		})
	}
	alone(t, "Thor with a discrete GPU and an older compat", func(w *world) {
		board(w, "tegra264", releaseFile)
		ownDriver(w)
		w.GPU(1, "NVIDIA RTX PRO 6000 Blackwell")
		w.GPUs = []int{0, 1, 2} // the last is the display's node
		w.Compat(old)
		w.want("LD_LIBRARY_PATH="+compat+" loaded", "board")
		w.wantReason(reason.Older)
	})
}
