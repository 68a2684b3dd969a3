package harm_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/loader"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// releaseIn is a command that prints the release which a file holds, without loading it.
const releaseIn = "grep -aoE '5[0-9]{2}[.][0-9]{2}[.][0-9]{2}' "

// wantOnlyAdded starts the container with a script that changes nothing, and checks the rootfs afterwards.
func (w *world) wantOnlyAdded(script, want string) {
	w.t.Helper()
	w.Stage = ""
	w.Run("true") // the engine makes its mount points and links
	w.Stage = w.how.stage
	shipped := w.Paths()
	w.want(script, want)
	ofToolkit := func(change string) bool { return toolkitFiles.MatchString(change) }
	if changed := slices.DeleteFunc(w.Changed(shipped), ofToolkit); len(changed) > 0 {
		w.t.Errorf("paths of the image name something else: %q", changed)
	}
}

func TestThePathsOfAnImageKeepTheirMeaning(t *testing.T) {
	for name, c := range compats {
		own := map[string]string{mid: old, newest: newest}[c.winner]
		test := func(w *world) {
			c.build(w)
			w.wantOnlyAdded("loaded", c.winner)
			w.want(releaseIn+compat+"/libcuda.so.1", own)
		}
		each(t, name, test)
		supplied(t, "under cudafit/gpu "+name, test)
	}
}

func TestNoLibraryIsCopied(t *testing.T) {
	alone(t, "a large compat without links", func(w *world) {
		w.copyResolved(old, compat)
		w.Must(os.Truncate(w.Path(compat+"/libcuda.so.1"), 64<<20))
		w.Env["LD_LIBRARY_PATH"] = compat
		w.Overlay(w.Rootfs)
		w.Before = append(w.Before, "mount -o remount,size=1m "+w.Work+"/top")
		w.want("echo room >/tmp/left; loaded", mid)
		if warnings := w.Last().Warnings; len(warnings) > 0 {
			w.t.Errorf("got the warnings %q", warnings)
		}
	})
}

func TestWhatEntrypointsDoWithACompat(t *testing.T) {
	const system = "$SYSTEM/libcuda.so.1"
	for name, c := range map[string]struct{ own, script, want string }{
		"clear the environment":     {newest, "env -i /usr/bin/loaded", newest},
		"ask the cache":             {newest, "set -- $(ldconfig -p | grep 'libcuda.so.1 ' | head -1); loaded $4", newest},
		"find the host's behind it": {newest, "ldconfig -p | grep -c 'libcuda.so.1 .*=> .*-linux-gnu/'", "1"},
		"read the host's link":      {newest, "readlink " + system, "libcuda.so." + mid},
		"take CUDA out of ld.so.conf": {newest,
			"rm -f /etc/ld.so.conf.d/*cuda*.conf /etc/ld.so.conf.d/*compat*.conf; ldconfig; loaded", mid},
		"relink an older one":   {old, "ldconfig -n " + compat + "; LD_LIBRARY_PATH=" + compat + " loaded", mid},
		"move an older one":     {old, "mv " + compat + " /opt; LD_LIBRARY_PATH=/opt loaded", mid},
		"copy an older one":     {old, "cp -a " + compat + " /opt; LD_LIBRARY_PATH=/opt loaded", mid},
		"list an older one":     {old, "echo " + compat + " >/etc/ld.so.conf.d/00.conf; ldconfig; loaded", mid},
		"link the host's there": {old, "ln -sf " + system + " " + compat + "; LD_LIBRARY_PATH=" + compat + " loaded", mid},
	} {
		eachOf(t, starts[1:4], name, func(w *world) {
			w.addTools("env")
			w.Compat(c.own)
			w.want(c.script, c.want)
		})
	}
}

func TestTheLinkerGetsTheStubAndTheLoaderDoesNot(t *testing.T) {
	for name, edit := range map[string]func(*world){"fronts": func(*world) {}, "mounts": (*world).withoutSubdirs} {
		eachOf(t, starts[1:3], name, func(w *world) {
			edit(w)
			w.addTools("ld")
			w.Put(w.Libcuda(rig.Libcuda{Release: "stub", Status: 34, Code: "int cuTooNew(void) { return 34; }"}),
				stubs+"/libcuda.so")
			w.Link("libcuda.so", stubs+"/libcuda.so.1")
			w.Env["LD_LIBRARY_PATH"] = stubs
			w.Put(w.Compile("int cuTooNew(void); int use(void) { return cuTooNew(); }", "-c", "-fPIC"), "/tmp/use.o")
			w.want("ld -shared --no-undefined /tmp/use.o -L"+stubs+" -lcuda -o /tmp/use.so; loaded", mid)
		})
	}
}

func TestUnderCudafitGPUEveryLibraryHasTheNameOfItsRelease(t *testing.T) {
	for image, c := range images {
		supplied(t, image, func(w *world) {
			w.HostLibrary(nvcuvid)
			c.build(w)
			for _, lib := range slices.Concat(rig.Core, w.HostExtras) {
				w.want(releaseIn+"$SYSTEM/"+lib[0]+"."+mid, mid)
			}
		})
	}
}

func TestContainersThatShareARootfsKeepTheirOwnWinners(t *testing.T) {
	const script = `for i in 1 2 3 4 5 6; do for dir in ` + compat + ` /opt/old ""; do
		LD_LIBRARY_PATH=$dir loaded; done; sleep 0.05; done`
	eachOf(t, starts[:2], "", func(w *world) {
		w.Compat(newest)
		w.Install(old, "/opt/old")
		w.Env["LD_LIBRARY_PATH"] = "/opt/old"
		w.wantWithoutHook("echo made", "made")
		var all sync.WaitGroup
		for i, policy := range []string{"host", "newest", "host", "newest"} {
			twin := *w.Rig
			twin.ID = fmt.Sprint(w.ID, "-", i)
			twin.Bundle = fmt.Sprint(w.Bundle, "-", i)
			twin.Flags = []string{"--policy", policy}
			twin.Edit = func(spec *specs.Spec) { spec.Root.Path = w.Rootfs }
			twin.Configure(script)
			want := map[string]string{"host": mid, "newest": newest}[policy]
			all.Go(func() {
				out, err := twin.RunCommand(w.t.Context()).Output()
				lines := slices.Collect(strings.Lines(string(out)))
				if err != nil || len(lines) != 18 || slices.ContainsFunc(lines, func(l string) bool { return w.Loaded(l) != want }) {
					w.t.Errorf("under the policy %s it loaded %s (%v), want only %s", policy, out, err, want)
				}
			})
		}
		all.Wait()
	})
}

func TestNVIDIAsPileOfDropInsIsNoLimit(t *testing.T) {
	eachOf(t, starts[2:4], "", func(w *world) {
		w.Compat(old)
		w.Env["LD_LIBRARY_PATH"] = compat
		for i := range 3 * loader.MaxConfFiles {
			w.Write(fmt.Sprint("/etc/ld.so.conf.d/00-nvcr-", i, ".conf"), w.LibDir+"\n")
			w.Write(fmt.Sprint("/etc/ld.so.conf.d/00-compat-", i+10, ".conf"), "/opt/gone\n")
		}
		w.want("loaded", mid)
	})
}

// withoutSubdirs makes the loader search no subdirectory, as on arm64.
func (w *world) withoutSubdirs() { w.Env["GLIBC_TUNABLES"] = "glibc.cpu.hwcaps=-SSE4_2" }

// withOldLoader makes `loaded` run on glibc 2.28, which knows no glibc-hwcaps, beside this machine's ldconfig.
func (w *world) withOldLoader() {
	sysroot := rig.ToolsDir() + "/glibc-2.28/x86_64-conda-linux-gnu/sysroot"
	if _, err := os.Stat(sysroot); err != nil {
		w.Missing("glibc 2.28 (.ci/run installs it)")
	}
	for _, name := range []string{"ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2"} {
		w.Sh("install", "-D", sysroot+"/lib64/"+name, w.Path("/old/"+name))
	}
	w.Put(w.Compile(rig.LoadedSource, "--sysroot="+sysroot, "-B"+sysroot+"/usr/lib64", "-L"+sysroot+"/usr/lib64", "-ldl",
		"-Wl,--dynamic-linker=/old/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,/old"), "/usr/bin/loaded")
}

func TestOtherLoaders(t *testing.T) {
	for way, prepare := range map[string]func(*world){
		"no subdirectories": (*world).withoutSubdirs, "glibc 2.28": (*world).withOldLoader,
	} {
		for name, c := range compats {
			eachOf(t, starts[1:3], way+", "+name, func(w *world) {
				prepare(w)
				c.build(w)
				w.wantOnlyAdded("loaded", c.winner)
				w.want(`test "$(loaded)" = "$(ldconfig; loaded)"; LD_LIBRARY_PATH= loaded`, c.winner)
			})
		}
	}
}

func TestWhereCudafitStandsAsideNVIDIAsCompatStays(t *testing.T) {
	for name, flags := range map[string][]string{
		"audit": {"--audit"}, "off": {"--policy=off"}, "a typo": {"--policy=newset"}, "no driver": {"--config=/none"},
	} {
		eachOf(t, starts[2:], name, func(w *world) {
			w.Host(old)
			w.Compat(mid)
			w.pipRuntime("/usr/local", "13.0.96")
			w.Flags = flags
			w.wantOnlyAdded("loaded", mid)
			if effect := w.Last().Effect; name == "audit" && effect != report.Unchanged {
				w.t.Errorf("the audit calls that %q", effect)
			}
		})
	}
}

func TestAContainerThatTheLastReleaseHasServedRestartsRight(t *testing.T) {
	for name, c := range compats {
		test := func(w *world) {
			c.build(w)
			w.stub(stubs + "/libcuda.so.1")
			hook := w.Hook
			w.Hook = []string{w.ReleasedHook()}
			w.want("loaded", c.winner)
			w.Hook = hook
			const everyWay = `for dir in ` + compat + " " + stubs + `; do
				test "$(loaded)" = "$(LD_LIBRARY_PATH=$dir loaded)"; done; test "$(loaded)" = "$(ldconfig; loaded)"; loaded`
			w.want(everyWay, c.winner)
			w.Env["CUDAFIT_POLICY"] = "host"
			w.want(everyWay, mid)
			w.want("LD_LIBRARY_PATH=$SYSTEM loaded", mid)
			w.Host("600.10.01")
			w.want(everyWay, "600.10.01")
		}
		eachOf(t, starts[1:4], name, test)
		supplied(t, "under cudafit/gpu "+name, test)
	}
}
