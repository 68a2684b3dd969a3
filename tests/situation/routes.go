package situation

import (
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

// onPath installs the old release in dir, and spells LD_LIBRARY_PATH in a way that leads there.
func onPath(name, dir, spelling string) Situation {
	return Situation{Name: "LD_LIBRARY_PATH " + name, Want: mid, Reason: reason.Older, Build: func(r *rig.Rig) {
		with(old, dir, "LD_LIBRARY_PATH", spelling)(r)
		r.Link("/opt/deep/er", "/link")
		r.Write("/opt/deep/er/file", "")
		r.Edit = func(spec *specs.Spec) {
			spec.Process.Cwd, spec.Process.Args = "/opt", []string{"loaded"}
		}
	}}
}

// stub puts the toolkit's stub, or one like it, at path.
func stub(path string) func(*rig.Rig) {
	return func(r *rig.Rig) {
		if r.Real {
			r.Put(r.RealStub(), path)
		} else {
			r.Put(r.Libcuda(rig.Libcuda{Release: "stub", Status: 34}), path)
		}
	}
}

func proxy(path string) func(*rig.Rig) {
	return func(r *rig.Rig) { r.Put(r.Libcuda(rig.Libcuda{Release: "proxy", CUDA: 12000}), path) }
}

func env(name, value string) func(*rig.Rig) { return func(r *rig.Rig) { r.Env[name] = value } }

func program(flags ...string) func(*rig.Rig) {
	return func(r *rig.Rig) { r.Put(r.Compile(rig.LoadedSource, append(flags, "-ldl")...), "/usr/bin/loaded") }
}

const (
	stubs       = "/usr/local/cuda/lib64/stubs"
	behindProxy = "proxy+" + mid + "+" + mid
)

// routes try each way by which a loser can get into a process.
var routes = []Situation{
	{Name: "loser in ld.so.conf", Build: all(with(old, compat), inConf(compat)), Want: mid},
	{Name: "loser exported by an entrypoint", Build: with(old, compat), Script: "LD_LIBRARY_PATH=" + compat + " loaded", Want: mid},
	{Name: "loser in RPATH", Build: all(with(old, compat), program("-Wl,--disable-new-dtags,-rpath,"+compat)), Want: mid},
	{Name: "loser in RUNPATH", Build: all(with(old, compat), program("-Wl,--enable-new-dtags,-rpath,"+compat)), Want: mid},
	{Name: "unversioned name", Build: with(newest, compat), Script: "loaded libcuda.so", Want: newest},
	{Name: "loser among other files", Build: all(with(old, "/app", "LD_LIBRARY_PATH", "/app"), write("/app/keep", "")), Script: "cat /app/keep && loaded", Want: mid},
	{Name: "loser behind links", Want: mid, Script: "LD_LIBRARY_PATH=/store loaded", Build: all(
		with(old, "/store"), link("/store/libcuda.so.1", "/app/libcuda.so.1"), env("LD_LIBRARY_PATH", "/app"))},
	{Name: "link to a loser of another name", Want: mid, Build: func(r *rig.Rig) {
		r.Put(r.ReleaseDir(old)+"/libcuda.so."+old, "/store/blob")
		all(link("/store/blob", "/app/libcuda.so.1"), env("LD_LIBRARY_PATH", "/app"), write("/app/keep", ""))(r)
	}},
	{Name: "loser in a volume", Build: all(volume(old, "/mnt/libs"), env("LD_LIBRARY_PATH", "/mnt/libs")), Want: mid, Reason: reason.Older},
	{Name: "host's directory on the path", Want: newest, Build: all(
		with(newest, compat, "LD_LIBRARY_PATH", "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"), inject(rig.InjectDirectory))},
	{Name: "host's libraries not mounted", Build: all(with(old, compat), inject(rig.InjectNothing)), Want: mid},
	{Name: "driver in the system directory", Host: old, Want: old, Reason: reason.Leftover, Script: "ldconfig && LD_LIBRARY_PATH=$SYSTEM loaded", Build: func(r *rig.Rig) {
		all(with(newest, r.LibDir, "SYSTEM", r.LibDir), ldconfig())(r)
	}},
	{Name: "driver in the system directory, none mounted", Want: mid, Reason: reason.NotCompat, Build: func(r *rig.Rig) {
		all(with(newest, r.LibDir), ldconfig(), inject(rig.InjectNothing))(r)
	}},
	{Name: "empty files of docker commit", Want: mid, Reason: reason.Empty, Build: all(
		write("/opt/lib/libcuda.so.535.54.03", ""), link("libcuda.so.535.54.03", "/opt/lib/libcuda.so.1"),
		write("/opt/lib/libnvidia-ptxjitcompiler.so.1", ""), env("LD_LIBRARY_PATH", "/opt/lib"))},
	{Name: "stub on the path", Want: mid, Reason: reason.Stub, Build: all(
		stub(stubs+"/libcuda.so"), link("libcuda.so", stubs+"/libcuda.so.1"), env("LD_LIBRARY_PATH", stubs))},
	{Name: "stub by its unversioned name", Build: all(stub(stubs+"/libcuda.so"), inConf(stubs), env("LD_LIBRARY_PATH", stubs)), Script: "loaded libcuda.so", Want: mid},
	{Name: "stub copied elsewhere", Build: all(stub("/app/libcuda.so.1"), env("LD_LIBRARY_PATH", "/app")), Want: mid, Reason: reason.Stub},
	{Name: "stub exported by an entrypoint", Build: stub(stubs + "/libcuda.so.1"), Script: "LD_LIBRARY_PATH=" + stubs + " loaded", Want: mid},
	{Name: "proxy on the path", Build: all(with(newest, compat), proxy("/opt/share/libcuda.so.1"), env("LD_LIBRARY_PATH", "/opt/share")), Want: mid, Loads: behindProxy},
	{
		Name: "proxy in the cache", Build: all(with(newest, compat), proxy("/opt/share/libcuda.so.1"), inConf("/opt/share")),
		Script: "ldconfig && loaded", Want: mid, Loads: behindProxy,
	},
	{Name: "proxy preloaded", Build: all(with(newest, compat), proxy("/opt/trace.so"), env("LD_PRELOAD", "/opt/trace.so")), Want: mid, Loads: behindProxy},

	{Name: "LD_PRELOAD of a loser", Build: with(old, "/opt/x", "LD_PRELOAD", "libm.so.6 /opt/x/libcuda.so."+old+":/opt/x/libnvidia-nvvm.so.4"), Want: mid},
	{Name: "LD_PRELOAD of a renamed loser", Want: mid, Build: func(r *rig.Rig) {
		r.Put(r.ReleaseDir(old)+"/libcuda.so."+old, "/opt/gpu.bin")
		r.Env["LD_PRELOAD"] = "opt/gpu.bin"
	}},
	{Name: "ld.so.preload of a loser", Build: all(with(old, "/opt/x"), write("/etc/ld.so.preload", "# driver\n/opt/x/libcuda.so.1\n")), Want: mid},
	onPath("with semicolons", "/opt/x", "/none;/opt/x"),
	onPath("with doubled slashes", "/opt/x", "//opt/./x//"),
	onPath("relative", "/opt/x", "x"),
	onPath("with an empty item", "/opt", "/none:"),
	onPath("with dot-dot after a link", "/opt/deep/x", "/link/../x"),
	onPath("with $ORIGIN", "/usr/x", "$ORIGIN/../x"),
	onPath("with ${LIB}", "/opt/lib/"+loader.Multiarch(), "/opt/${LIB}"),
	{Name: "LD_LIBRARY_PATH with $PLATFORM", Want: mid, Reason: reason.Older, Build: all(
		with(old, "/opt/x86_64", "LD_LIBRARY_PATH", "/opt/$PLATFORM"), link("x86_64", "/opt/haswell"), link("x86_64", "/opt/aarch64"))},
	{Name: "glibc-hwcaps on the path", Build: with(old, "/opt/x/glibc-hwcaps/x86-64-v2", "LD_LIBRARY_PATH", "/opt/x"), Want: mid},
	{Name: "glibc-hwcaps in the cache", Build: all(with(old, "/opt/x/glibc-hwcaps/x86-64-v2"), inConf("/opt/x")), Script: "loaded && ldconfig && loaded", Want: mid},
	{Name: "legacy hwcaps on the path", Build: with(old, "/opt/x/tls/x86_64", "LD_LIBRARY_PATH", "/opt/x"), Want: mid},

	{Name: "method mount", Build: all(with(newest, compat), flags("--method", "mount")), Want: newest},
	{Name: "method mount, none mounted", Build: all(with(old, compat), flags("--method", "mount"), inject(rig.InjectNothing)), Want: mid},
	{Name: "method ldconfig", Build: all(with(newest, compat), flags("--method", "ldconfig")), Script: "loaded && ldconfig && loaded", Want: newest},
	{Name: "method ldconfig, loser in the cache", Build: all(with(old, compat), inConf(compat), flags("--method=ldconfig")), Want: mid},
}
