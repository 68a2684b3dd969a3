package situation

import (
	"os"
	"runtime"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

// alone is an image that only registration can serve: nothing has mounted a libcuda to cover.
func alone(steps ...func(*rig.Rig)) func(*rig.Rig) {
	return all(with(newest, compat), inject(rig.InjectNothing), all(steps...))
}

func edit(change func(*specs.Spec)) func(*rig.Rig) { return func(r *rig.Rig) { r.Edit = change } }

func readOnlyMount(r *rig.Rig) {
	r.Before = append(r.Before, "mount --bind "+r.Rootfs+" "+r.Rootfs, "mount -o remount,bind,ro "+r.Rootfs)
}

// musl turns the image into one that has musl's loader and no glibc.
func musl(r *rig.Rig) {
	program := r.CompileWith("musl-gcc", rig.LoadedSource)
	interpreter := "/lib/ld-musl-" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + ".so.1"
	r.Remove("/etc/ld.so.c*", "/usr/lib64/*", "/usr/bin/*")
	r.Sh("install", "-D", interpreter, r.Path(interpreter))
	r.Put(program, "/usr/bin/loaded")
	r.Edit = func(spec *specs.Spec) { spec.Process.Args = []string{"loaded"} }
}

// nix makes the program look only where a Nix-built one does.
func nix(r *rig.Rig) {
	r.Write("/nix/store/.keep", "")
	r.Put(r.Compile(rig.LoadedSource, "-ldl", "-Wl,-z,nodefaultlib,--disable-new-dtags,-rpath,"+loader.NixDir+":/nix/store/glibc"), "/usr/bin/loaded")
	r.Sh("cp", "-al", r.Path(r.LibDir), r.Path("/nix/store/glibc"))
	r.Edit = func(spec *specs.Spec) {
		spec.Process.Args = []string{"/nix/store/ld.so", "--inhibit-cache", "/usr/bin/loaded"}
		spec.Mounts = append(spec.Mounts, specs.Mount{Source: "tmpfs", Destination: "/run", Type: "tmpfs"})
	}
	r.Sh("sh", "-c", `mv "$0"/usr/lib*/ld-linux*.so.? "$0"/nix/store/ld.so`, r.Rootfs)
	r.Remove("/etc", "/usr/lib/*", "/usr/lib64/*")
}

// foreign writes a copy of a library that claims another class or machine.
func foreign(path string, offset int, value byte) func(*rig.Rig) {
	return func(r *rig.Rig) {
		data, err := os.ReadFile(r.Libcuda(rig.StandIn(newest)))
		r.Must(err)
		data[offset] = value
		r.Write(path, string(data))
	}
}

const again = "loaded && ldconfig && loaded"

// images try layouts, loader files and ways to start a container.
var images = []Situation{
	{Name: "distroless", Build: alone(remove("/etc", "/usr/bin/ldconfig")), Want: newest},
	{Name: "musl", Build: alone(musl), Want: newest, StandInsOnly: true},
	{Name: "musl with a loser in its path file", Want: mid, Reason: reason.Older, StandInsOnly: true, Build: all(
		with(old, "/opt/x"), inject(rig.InjectNothing), musl, write(loader.MuslPath(), "/opt/x:/lib\n/usr/lib\n"))},
	{Name: "Nix", Build: alone(nix), Want: newest},
	{Name: "RHEL's layout", Want: mid, Reason: reason.NotCompat, Build: all(
		with(newest, "/usr/lib64"), inject(rig.InjectNothing), inConf("/usr/lib64"), write("/etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")), Script: again},
	{Name: "no cache", Build: alone(remove(loader.CachePath)), Want: newest},
	{Name: "empty cache", Build: alone(write(loader.CachePath, "")), Want: newest},
	{Name: "corrupt cache", Build: alone(write(loader.CachePath, "glibc-ld.so.cache1.1\xff\xff\xff\x7f and so on, for long enough")), Want: newest},
	{Name: "cache in the old format", Build: alone(ldconfig("-c", "old")), Want: newest},
	{Name: "cache in the compat format", Build: alone(ldconfig("-c", "compat")), Want: newest},
	{Name: "cache behind a link", Want: newest, Build: alone(ldconfig("-C", "/usr/ld.so.cache"), link("/usr/ld.so.cache", loader.CachePath))},
	{Name: "ld.so.conf with no include", Build: alone(write(loader.ConfPath, "/usr/local/lib\n")), Script: again, Want: newest},
	{Name: "no ld.so.conf", Build: alone(remove("/etc/ld.so.conf*")), Script: again, Want: newest},
	{Name: "nested includes", Want: mid, Reason: reason.Older, Script: "ldconfig && LD_LIBRARY_PATH=/opt/x loaded", Build: all(
		with(old, "/opt/x"), write("/etc/ld.so.conf.d/a.conf", "include\t../more/*.c[o]nf none # two patterns\n"), write("/etc/more/b.conf", "  /opt/x/  \r\n"))},
	{Name: "looping includes", Build: alone(write("/etc/ld.so.conf.d/loop.conf", "include /etc/ld.so.conf\n")), Want: newest},
	{Name: "32-bit library on the path", Want: mid, Reason: reason.Architecture, Build: all(
		foreign("/usr/lib32/libcuda.so.1", 4, 1), env("LD_LIBRARY_PATH", "/usr/lib32"))},
	{Name: "compat of another architecture", Want: mid, Reason: reason.Architecture, Build: all(
		with(newest, compat), foreign(compat+"/libcuda.so."+newest, 18, 21), env("LD_LIBRARY_PATH", compat))},
	{Name: "package upgrade in a losing directory", Want: mid, Build: with(old, compat, "LD_LIBRARY_PATH", compat), Script: "cd " + compat +
		" && echo >new && mv new libcuda.so." + old + " && rm libnvidia-nvvm.so." + old + " && ldconfig 2>/dev/null && loaded"},
	{Name: "package upgrade in a compat of the host's release", Want: mid, StandInsOnly: true, Script: "cd " + compat + " && rm * && loaded", Build: func(r *rig.Rig) {
		r.Compat(mid)
		r.Sh("sh", "-c", `cd "$0" && for f in *.$1; do cp "$f" new && mv new "$f"; done`, r.Path(compat), mid) // not the host's own files
		r.Put(r.Library("libnvidia-gpucomp.so."+mid, mid), compat+"/libnvidia-gpucomp.so."+mid)
	}},
	{Name: "read-only root", Build: alone(edit(func(spec *specs.Spec) { spec.Root.Readonly = true })), Want: newest},
	{Name: "rootfs on a read-only mount", Build: alone(readOnlyMount), Want: newest},
	{Name: "distroless on a read-only mount", Build: all(with(newest, compat), remove("/etc"), readOnlyMount), Want: newest},
	{Name: "etc in a volume", Want: newest, Build: alone(func(r *rig.Rig) {
		r.Sh("cp", "-a", r.Path("/etc"), r.Work+"/etc")
		r.Mounts = append(r.Mounts, rig.Bind(r.Work+"/etc", "/etc"))
	})},
	{Name: "compat on a noexec mount", Build: volume(newest, compat, "noexec"), Want: mid, Reason: reason.Unreadable},
	{Name: "user who is not root", Want: newest, Build: alone(func(r *rig.Rig) {
		r.NeedRoot()
		r.Edit = func(spec *specs.Spec) { spec.Process.User = specs.User{UID: 1000, GID: 1000} }
	})},
	{Name: "compat that only root may read", Want: newest, Build: alone(func(r *rig.Rig) {
		r.NeedRoot()
		r.Remove(compat + "/libcuda.so." + newest)
		r.Sh("install", "-m", "600", r.ReleaseDir(newest)+"/libcuda.so."+newest, r.Path(compat))
	})},
}
