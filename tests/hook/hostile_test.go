package hook_test

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"unicode"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/loader"
	"cudafit/internal/plan"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// outside is a directory of the host that looks like the parts of an image that the hook reads and
// writes. When the test ends, nothing in it may have been opened or changed.
func outside(t *testing.T, r *rig.Rig) string {
	t.Helper()
	dir := r.Work + "/outside"
	r.Sh("cp", "-r", r.Path("/etc"), dir)
	r.CopyAt(newest, dir)
	r.Must(os.MkdirAll(dir+"/ld.so.conf.d", 0o755))
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	r.Must(err)
	const anyUse = unix.IN_ACCESS | unix.IN_MODIFY | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	for _, watched := range []string{dir, dir + "/ld.so.conf.d"} {
		_, err = unix.InotifyAddWatch(watcher, watched, anyUse)
		r.Must(err)
	}
	t.Cleanup(func() {
		defer unix.Close(watcher)
		events := make([]byte, 512)
		size, _ := unix.Read(watcher, events) // it fails if there is no event
		if size > 0 {
			t.Errorf("%s: %q", readOnHost, events[:size])
		}
	})
	return dir
}

func TestLinksThatLeaveTheRootfs(t *testing.T) {
	t.Parallel()
	for at, target := range map[string]string{
		"/etc":                   "",
		"/etc/ld.so.conf.d":      "/ld.so.conf.d",
		loader.CachePath:         "/ld.so.cache",
		loader.ConfPath:          "/ld.so.conf",
		loader.DropIn:            "/ld.so.conf",
		realCompat:               "",
		compat + "/libcuda.so.1": "/libcuda.so.1",
		plan.RootInfoDir:         "",
	} {
		for form, prefix := range map[string]string{"absolute": "", "relative": strings.Repeat("../", 12)} {
			t.Run(form+at, func(t *testing.T) {
				r := withCompat(t, old)
				r.Link(prefix+outside(t, r)+target, at)
				if at == plan.RootInfoDir {
					r.Edit = bindDev(r)
					wantLoaded(t, r, "echo started", "started")
					return
				}
				wantLoaded(t, r, "loaded", mid)
				// Only this method is sure to write the loader's files.
				r.Injection = rig.InjectNothing
				r.Flags = []string{"--method", "ldconfig"}
				delete(r.Env, "LD_LIBRARY_PATH")
				wantLoaded(t, r, "echo started", "started")
			})
		}
	}
}

func TestLinksIntoAVolume(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"/etc", "/etc/ld.so.conf.d", loader.CachePath, loader.ConfPath} {
		for _, method := range []string{"auto", "ldconfig"} {
			t.Run(method+at, func(t *testing.T) {
				r := withCompat(t, newest)
				r.Injection = rig.InjectNothing
				r.Flags = []string{"--method", method}
				dir := volume(r, "/data")
				r.Sh("cp", "-r", r.Path("/etc")+"/.", dir)
				r.Link("/data"+strings.TrimPrefix(at, "/etc"), at)
				watchVolume(t, r, dir)
				wantLoaded(t, r, "loaded", newest)
			})
		}
	}
}

// A volume that is a tmpfs, and that a link has steered onto /dev, is still a volume.
func TestVolumeThatLooksLikeTheContainersOwn(t *testing.T) {
	r := withCompat(t, newest)
	dir := volume(r, "/data")
	r.Link("/dev", "/data")
	r.Before = []string{"mount -t tmpfs volume " + dir}
	r.After = []string{fmt.Sprintf("test ! -e %s/cudafit || { echo %s; exit 1; }", dir, wroteIntoVolume)}
	wantLoaded(t, r, "loaded", newest)
}

func TestWritesToACoveredVolumeAreKept(t *testing.T) {
	r := withCompat(t, old)
	dir := volume(r, "/data")
	r.InstallAt(old, dir)
	r.Env["LD_LIBRARY_PATH"] = "/data"
	wantLoaded(t, r, "echo mine >/data/note && loaded", mid)
	if note, err := os.ReadFile(dir + "/note"); string(note) != "mine\n" {
		t.Errorf("the user's write was swallowed: %v", err)
	}
}

func TestNoMountReachesTheHost(t *testing.T) {
	r := withCompat(t, newest)
	share := func(dir string) { r.Before = append(r.Before, "mount --bind "+dir+" "+dir, "mount --make-shared "+dir) }
	for _, name := range []string{"loser", "data"} {
		dir := r.Work + "/" + name
		r.WriteFile(dir+"/file", "")
		share(dir)
		r.Mounts = append(r.Mounts, rig.Bind(dir, "/"+name, "rshared"))
	}
	share(r.HostLibs)
	r.InstallAt(old, r.Work+"/loser")
	r.Env["LD_LIBRARY_PATH"] = "/loser:/data"
	r.Edit = func(spec *specs.Spec) { spec.Linux.RootfsPropagation = "rshared" }
	before := r.Work + "/mounts"
	r.Before = append(r.Before, "cat /proc/self/mountinfo >"+before)
	// Other tests' mounts may vanish meanwhile, as their directories are removed.
	r.After = []string{
		"if grep -vxFf " + before + " /proc/self/mountinfo; then echo a mount reached the host; exit 1; fi",
		"if grep -vxFf /proc/self/mountinfo " + before + " | grep " + r.Work + "; then echo the host lost a mount; exit 1; fi",
	}

	wantLoaded(t, r, "loaded", newest)
	wantRecord(t, r, report.Applied, "the shared mount /loser ")
	if strings.Contains(string(r.Last().Line()), "mount /data") {
		t.Error("a volume without a loser was made a slave")
	}
}

// linksMadeLater gives the container a hook that passes for NVIDIA's create-symlinks.
func linksMadeLater(r *rig.Rig) func(*specs.Spec) {
	return func(spec *specs.Spec) {
		rig.AddHook(spec, rig.CreateContainer, specs.Hook{Path: r.Tool("true"), Args: []string{"hook", "create-symlinks"}})
	}
}

func TestLinkCannotSteerAMount(t *testing.T) {
	t.Parallel()
	for where, link := range map[string]func(r *rig.Rig, target string){
		"in the image": func(r *rig.Rig, target string) { r.Link(target, "/app/libnvidia-nvvm.so.4") },
		"in a volume":  func(r *rig.Rig, target string) { r.Symlink(target, volume(r, "/app")+"/libnvidia-nvvm.so.4") },
		"where NVIDIA's hook links": func(r *rig.Rig, target string) {
			r.Link(target, r.LibDir+"/libnvidia-nvvm.so")
			r.Flags = []string{"--method", "mount"}
			r.Edit = linksMadeLater(r)
		},
	} {
		for _, target := range []string{"/usr/bin/loaded", "/etc/passwd", "/proc/version", "/dev/null"} {
			t.Run(where+target, func(t *testing.T) {
				r := withCompat(t, old)
				r.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\n")
				link(r, target)
				r.Env["LD_LIBRARY_PATH"] = "/app:/proc/self:/proc/sys"
				mountsOnTarget := func(mounts string) int {
					return len(slices.DeleteFunc(strings.Fields(mounts), func(at string) bool { return at != target }))
				}
				want := mountsOnTarget(withoutHook(r, listMounts))
				if got := mountsOnTarget(r.Run(listMounts)); got != want {
					t.Errorf("a link steered a mount onto %s", target)
				}
				wantLoaded(t, r, "echo >/dev/null && loaded", mid)
			})
		}
	}
}

// wantUnopened checks a trace of openat. A descriptor of the kind O_PATH opens nothing.
func wantUnopened(t *testing.T, r *rig.Rig, trace, file string) {
	t.Helper()
	text, err := os.ReadFile(trace)
	r.Must(err)
	if !strings.Contains(string(text), "ld.so.cache>") {
		t.Errorf("the trace does not show what the hook reads: %s", text)
	}
	for line := range strings.Lines(string(text)) {
		_, result, _ := strings.Cut(line, " = ")
		if strings.Contains(result, file) && !strings.Contains(line, "O_PATH") {
			t.Errorf("the hook opened %s: %s", file, line)
		}
	}
}

// traceOpens has strace print each call that succeeds on one line, whatever other threads do meanwhile.
func traceOpens(r *rig.Rig) string { return underStrace(r, "-y", "-z", "-e", "trace=openat") }

// The runtime masks /proc's dangerous files only after the hooks have run.
func TestKernelFilesAreNotRead(t *testing.T) {
	r := withCompat(t, old)
	r.Link("/proc/version", loader.ConfPath)
	trace := traceOpens(r)
	wantLoaded(t, r, "loaded", mid)
	wantUnopened(t, r, trace, "rootfs/proc/version")
}

func TestWinnerIsReadOnly(t *testing.T) {
	r := withCompat(t, old)
	r.Must(os.Remove(r.HostLibs + "/libcuda.so." + mid)) // a copy, in case the write goes through
	r.Sh("cp", r.ReleaseDir(mid)+"/libcuda.so."+mid, r.HostLibs)
	r.Injection = rig.InjectNothing
	files := strings.Join([]string{
		plan.InfoDir + "/libcuda.so.1", plan.InfoDir + "/new",
		plan.DriverDir + "/libcuda.so.1", plan.DriverDir + "/new",
		compat + "/tls/libcuda.so.1", compat + "/glibc-hwcaps/new", plan.FirstDir + "/new",
	}, " ")
	wantLoaded(t, r, `for f in `+files+`; do
		(: >>$f) 2>/dev/null && echo it can write to $f; done; echo done`, "done")
}

func TestOddFilesInPlaceOfLibraries(t *testing.T) {
	t.Parallel()
	kinds := map[string]func(r *rig.Rig, p string){
		"FIFO":      mkfifo,
		"link loop": func(r *rig.Rig, p string) { r.Link(p, p) },
		"directory": func(r *rig.Rig, p string) {
			r.Remove(p)
			r.Write(p+"/file", "")
		},
		"device": func(r *rig.Rig, p string) {
			r.NeedRoot()
			r.Remove(p)
			r.Sh("mknod", r.Path(p), "c", "1", "5")
		},
		"sparse": func(r *rig.Rig, p string) {
			r.Write(p, "\x7fELF")
			r.Must(os.Truncate(r.Path(p), 1<<40))
		},
	}
	places := []string{compat + "/libcuda.so." + newest, compat + "/libnvidia-nvvm.so." + newest, "/etc/ld.so.conf.d/x.conf"}
	for kind, put := range kinds {
		for _, p := range places {
			t.Run(kind+p, func(t *testing.T) {
				r := withCompat(t, newest)
				put(r, p)
				trace := traceOpens(r)
				if strings.HasSuffix(p, ".conf") {
					wantLoaded(t, r, "echo started", "started")
				} else {
					wantLoaded(t, r, "loaded", mid)
				}
				if kind == "FIFO" || kind == "device" {
					wantUnopened(t, r, trace, "/"+path.Base(p))
				}
			})
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const dir = "/opt/a\ninclude evil\n\x1b[31m\u009b\u202e\xff\"x"
	for _, method := range []string{"auto", "ldconfig"} {
		t.Run(method, func(t *testing.T) {
			r := withCompat(t, old)
			r.Flags = []string{"--method", method}
			if method == "ldconfig" {
				delete(r.Env, "LD_LIBRARY_PATH")
			}
			r.Install(newest, dir)
			r.Link(dir, "/usr/local/cuda-14/compat")
			r.Put(r.Libcuda(rig.StandIn(old)), compat+"/libcuda.so.1\n\x1b]0;x\a")
			wantLoaded(t, r, "ldconfig 2>/dev/null && loaded", newest)

			log, err := os.ReadFile(r.LogFile())
			r.Must(err)
			texts := string(r.Last().Winner.Path) + strings.TrimSuffix(string(log), "\n") // as jq -r prints it, and as it is
			raw := func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }
			if i := strings.IndexFunc(texts, raw); i >= 0 {
				t.Errorf("the log has raw text at %q", texts[i:])
			}
			if conf := snapshot(r, r.Path("/etc")); strings.Contains(conf, "evil") {
				t.Errorf("a name got into a loader file: %s", conf)
			}
		})
	}
}

func TestImageCannotClaimToBeServed(t *testing.T) {
	r := withCompat(t, old)
	r.Write(plan.RootInfoDir+"/"+plan.DecisionFile, fmt.Sprintf(`{"format":1,"container":{"id":%q}}`, r.ID))
	wantLoaded(t, r, "loaded", mid)
}

func TestContainerCannotNameAHostPath(t *testing.T) {
	r := withCompat(t, old)
	dir := outside(t, r)
	for _, name := range []string{"CUDAFIT_COMPAT_DIRS", "CUDA_HOME", "CONDA_PREFIX", "VIRTUAL_ENV", "LD_LIBRARY_PATH"} {
		r.Env[name] = strings.Repeat("../", 12) + dir
	}
	wantLoaded(t, r, "loaded", mid)
}

func TestCompatThatItsUserMayNotRead(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	r.Remove(compat + "/libnvidia-nvvm.so." + newest)
	r.Sh("install", "-m", "640", r.ReleaseDir(newest)+"/libnvidia-nvvm.so."+newest, r.Path(compat))
	r.Edit = func(spec *specs.Spec) { spec.Process.User = specs.User{UID: 1000, GID: 1000} }
	wantLoaded(t, r, "loaded", mid)
	wantReason(t, r, reason.Unreadable)
}
