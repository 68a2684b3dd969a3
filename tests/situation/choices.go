package situation

import (
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/tests/rig"
)

// changed is the newest compat with a libcuda that differs from the usual one.
func changed(change func(*rig.Libcuda)) func(*rig.Rig) {
	return func(r *rig.Rig) {
		libcuda := rig.StandIn(newest)
		change(&libcuda)
		r.CompatWith(libcuda)
	}
}

var withoutNote = changed(func(l *rig.Libcuda) { l.Note = "" })

func require(value string) func(*rig.Rig) {
	return func(r *rig.Rig) { r.Env["NVIDIA_REQUIRE_CUDA"] = value }
}

// choices try the rules of the choice, and the places where a candidate is found.
var choices = []Situation{
	{Name: "no compat", Build: all(), Want: mid},
	{Name: "newer compat", Build: with(newest, compat), Want: newest, Reason: reason.Outranked},
	{Name: "older compat", Build: with(old, compat), Want: mid, Reason: reason.Older},
	{Name: "same release", Build: with(mid, compat), Want: mid, Reason: reason.Tie},
	{Name: "same branch, older", Build: with("590.44.01", compat, "LD_LIBRARY_PATH", compat), Want: mid, Reason: reason.Older, StandInsOnly: true},
	{Name: "same branch, newer", Build: with("590.100", compat, "LD_LIBRARY_PATH", compat), Want: mid, Reason: reason.Tie, StandInsOnly: true},
	{Name: "gap in the branch list", Host: old, Build: with(newest, compat, "LD_LIBRARY_PATH", compat), Want: old, Reason: reason.Branch},
	{Name: "newest eligible of two", Host: old, Build: all(with(newest, compat), with(mid, "/usr/local/cuda-13.1/compat")), Want: mid, Reason: reason.Branch},
	{
		Name: "newer of two eligible", Host: "580.95.05", Want: newest, Reason: reason.Outranked, StandInsOnly: true,
		Build: all(with(mid, compat, "LD_LIBRARY_PATH", compat), with(newest, "/usr/local/cuda-13.2/compat")),
	},
	{Name: "GeForce", Build: all(with(newest, compat), func(r *rig.Rig) { r.GPU(0, rig.GeForce) }), Want: mid, Reason: reason.GPU},
	{Name: "unknown model", Build: all(with(newest, compat), func(r *rig.Rig) { r.GPU(0, "Unknown") }), Want: mid, Reason: reason.GPU},
	{Name: "no JIT", Build: all(with(newest, compat, "LD_LIBRARY_PATH", compat), remove(compat+"/libnvidia-ptx*")), Want: mid, Reason: reason.Incomplete},
	{Name: "JIT of another release", Want: mid, Reason: reason.Mixed, Build: func(r *rig.Rig) {
		r.Compat(old)
		r.Compat(newest)
		r.Link("libnvidia-ptxjitcompiler.so."+old, compat+"/libnvidia-ptxjitcompiler.so.1")
	}},
	{
		Name: "leftovers beside the winner", Build: all(with(old, compat), with(newest, compat)), Want: newest, Reason: reason.Leftover,
		Script: "ldconfig -n " + compat + " && LD_LIBRARY_PATH=" + compat + " loaded",
	},
	{Name: "JIT cut short", Want: mid, Reason: reason.Broken, Build: func(r *rig.Rig) {
		r.Compat(newest)
		file := r.Path(compat + "/libnvidia-nvvm.so." + newest)
		whole, err := os.ReadFile(file)
		r.Must(err)
		r.WriteFile(file, string(whole[:5000]))
	}},
	{Name: "links resolved by a copy", Want: newest, Build: func(r *rig.Rig) {
		r.Compat(newest)
		for _, lib := range rig.Core {
			r.Put(r.ReleaseDir(newest)+"/"+lib[0]+"."+newest, compat+"/"+lib[1])
		}
	}},
	{Name: "dlopen beats the note", Build: changed(func(l *rig.Libcuda) { l.CUDA = 13010 }), Want: mid, Reason: reason.Tie, StandInsOnly: true},
	{Name: "does not load", Want: mid, Reason: reason.LoadFailed, StandInsOnly: true, Build: changed(func(l *rig.Libcuda) {
		l.Code = "extern int nowhere; int *use = &nowhere;"
	})},
	{Name: "stub among a compat's files", Build: changed(func(l *rig.Libcuda) { l.Status = 34 }), Want: mid, Reason: reason.Stub, StandInsOnly: true},
	{Name: "no note, higher branch", Build: withoutNote, Want: newest, StandInsOnly: true},
	{Name: "no note, branch required", Build: all(withoutNote, require("cuda>=13.2 brand=tesla,driver>=590,driver<591")), Want: newest, StandInsOnly: true},
	{
		Name: "no note, branch not required", Want: mid, Reason: reason.Branch, StandInsOnly: true,
		Build: all(withoutNote, require("cuda>=13.2 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=580,driver<581")),
	},
	{Name: "policy host", Build: with(newest, compat, "CUDAFIT_POLICY", " Host", "LD_LIBRARY_PATH", compat), Want: mid, Reason: reason.Policy},
	{Name: "policy by annotation", Want: mid, Reason: reason.Policy, Build: all(with(newest, compat, "CUDAFIT_POLICY", "newest"), func(r *rig.Rig) {
		r.Edit = func(spec *specs.Spec) { spec.Annotations["cudafit.policy"] = "host" }
	})},

	{Name: "NGC's lib.real", Build: with(newest, compat+"/lib.real", "LD_LIBRARY_PATH", compat+"/lib"), Want: newest},
	{
		Name: "NGC's entrypoint links an older lib.real", Build: with(old, compat+"/lib.real", "LD_LIBRARY_PATH", compat+"/lib"), Want: mid,
		Script: "ln -s lib.real " + compat + "/lib && loaded",
	},
	{Name: "CUDA_HOME", Build: with(newest, "/opt/kit/compat", "CUDA_HOME", "/opt/kit/"), Want: newest},
	{Name: "CUDA_PATH", Build: with(newest, "/opt/kit/compat", "CUDA_PATH", "/opt/kit"), Want: newest},
	{Name: "toolkit of a libcudart in the cache", Want: newest, Build: all(with(newest, "/opt/kit/compat"), func(r *rig.Rig) {
		r.Put(r.Library("libcudart.so.13", "13.2"), "/opt/kit/targets/x86_64-linux/lib/libcudart.so.13.2.51")
	}, inConf("/opt/kit/targets/x86_64-linux/lib"))},
	{Name: "CONDA_PREFIX", Build: with(newest, "/srv/env/cuda-compat", "CONDA_PREFIX", "/srv/env"), Want: newest},
	{Name: "conda environment", Build: with(newest, "/opt/conda/envs/train/cuda-compat", "CONDA_PREFIX", "/opt/conda/envs/train"), Want: newest},
	{Name: "CUDAFIT_COMPAT_DIRS", Build: with(newest, "/data/libs", "CUDAFIT_COMPAT_DIRS", "/missing:/data/libs"), Want: newest},
	{Name: "set on the loader's path", Build: with(newest, "/app/lib", "LD_LIBRARY_PATH", "/app/lib"), Want: newest},
	{Name: "whole driver on the loader's path", Want: mid, Reason: reason.NotCompat, Build: all(with(newest, "/opt/driver", "LD_LIBRARY_PATH", "/opt/driver"), func(r *rig.Rig) {
		r.Put(r.Library("libnvidia-ml.so.1", newest), "/opt/driver/libnvidia-ml.so.1")
	})},
	{Name: "compat in a volume", Want: newest, Build: volume(newest, compat)},
}

// volume mounts a directory of the host that holds a release.
func volume(release, at string, options ...string) func(*rig.Rig) {
	return func(r *rig.Rig) {
		r.InstallAt(release, r.Work+"/volume")
		r.Mounts = append(r.Mounts, rig.Bind(r.Work+"/volume", at, options...))
	}
}
