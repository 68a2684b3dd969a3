package situation

import (
	"os"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

// hostAt is a host that keeps its libraries in dir, and a container that has none but those.
func hostAt(name, dir string) Situation {
	return Situation{Name: "host: " + name, Want: mid, Build: func(r *rig.Rig) {
		r.Must(os.RemoveAll(r.DriverRoot))
		r.HostAt(mid, dir)
		all(with(old, compat, "LD_LIBRARY_PATH", compat), inject(rig.InjectNothing))(r)
	}}
}

// hosts try the places and states in which a driver is found.
var hosts = []Situation{
	hostAt("RHEL", "/usr/lib64"),
	hostAt("Debian's packages", "/usr/lib/"+loader.Multiarch()+"/nvidia/current"),
	hostAt("GKE", "/home/kubernetes/bin/nvidia/lib64"),
	hostAt("GKE's directory as the driver root", "/lib64"),
	hostAt("Talos", "/usr/local/glibc/usr/lib"),
	hostAt("Bottlerocket", "/usr/lib/nvidia/tesla"),
	{Name: "host: NixOS", Want: mid, Build: func(r *rig.Rig) {
		hostAt("", "/nix/store/nvidia-x11/lib").Build(r)
		r.Symlink("/nix/store/nvidia-x11", r.DriverRoot+"/run/opengl-driver")
	}},
	{Name: "host: a directory that only its cache names", Want: mid, Build: func(r *rig.Rig) {
		hostAt("", "/srv/gpu").Build(r)
		r.WriteFile(r.DriverRoot+loader.ConfPath, "/srv/gpu\n")
		r.Sh(r.Tool("ldconfig"), "-r", r.DriverRoot)
	}},
	{Name: "host: corrupt cache", Build: all(with(newest, compat), func(r *rig.Rig) { r.WriteFile(r.DriverRoot+loader.CachePath, "ld.so-1.7.0\x00\xff\xff") }), Want: newest},
	{Name: "host: the closed module's banner", Want: newest, Build: all(with(newest, compat), func(r *rig.Rig) {
		r.Banner("NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + mid + "  Mon Dec  8 11:22:45 UTC 2025")
	})},
	{Name: "host: upgraded on disk beside the old files", Host: old, Want: old, Build: func(r *rig.Rig) {
		r.InstallAt(mid, r.HostLibs)
		r.Injection = rig.InjectNothing
	}},
	{Name: "host: upgraded on disk, and a compat fits the module", Host: old, Want: mid, Build: func(r *rig.Rig) {
		r.Must(os.RemoveAll(r.HostLibs))
		r.InstallAt(newest, r.HostLibs)
		all(with(mid, compat), inject(rig.InjectNothing))(r)
	}},
	{Name: "host: compat directory", Want: newest, Build: func(r *rig.Rig) {
		r.InstallAt(newest, r.Work+"/compat")
		r.Flags = append(r.Flags, "--compat-dir", r.Work+"/compat")
	}},
	{Name: "host: mixed models, both given", Want: mid, Reason: reason.GPU, Build: all(with(newest, compat), func(r *rig.Rig) {
		r.GPU(1, "NVIDIA TITAN RTX")
		r.GPUs = []int{0, 1}
	})},
	{Name: "host: mixed models, the eligible one given", Want: newest, Build: all(with(newest, compat), func(r *rig.Rig) {
		r.GPU(0, rig.GeForce)
		r.GPU(1, "Tesla T4")
		r.GPUs = []int{1}
	})},
}
