package hook_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"cudafit/internal/loader"
	"cudafit/internal/report"
	"cudafit/tests/hook/fixture"
	"cudafit/tests/rig"
)

// What hangs in these tests does so until the test ends. So none of them measures a time: a start
// that waited for it would never come.

// bothStages runs a test outside the container's namespaces and inside them.
func bothStages(t *testing.T, release string, test func(t *testing.T, r *rig.Rig)) {
	t.Helper()
	t.Parallel()
	for _, stage := range []string{rig.CreateRuntime, rig.CreateContainer} {
		t.Run(stage, func(t *testing.T) {
			r := withCompat(t, release)
			r.Stage = stage
			fixture.OwnMounts(t)
			test(t, r)
		})
	}
}

// wantRunning starts a container that stays, and checks what it loads.
func wantRunning(t *testing.T, r *rig.Rig, want string) *running {
	t.Helper()
	c := startShell(t, r)
	if got := c.ask("loaded"); got != want {
		t.Errorf("the container gave %q, want %q\nlog: %s", got, want, lines(r.Log()))
	}
	return c
}

func wantNoteDecided(t *testing.T, r *rig.Rig) {
	t.Helper()
	wantRecord(t, r, report.Applied, "its note decides: the probe ran out of time")
	if winner := r.Last().Winner; winner == nil || winner.Loaded || winner.DriverVersion != newest {
		t.Errorf("want %s to win by its note: %s", newest, r.Last().Line())
	}
	if loads := rememberedLoads(r); len(loads) > 0 {
		t.Errorf("a load that never ended is remembered: %v", loads)
	}
}

func TestLibraryThatRunsOutOfTimeIsJudgedByItsNote(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		statements string
		flags      []string
	}{
		"spins":        {"for (;;);", nil},
		"sleeps":       {"idle(0);", nil},
		"under verify": {"idle(0);", []string{"--verify"}},
		"under strict": {"idle(0);", []string{"--strict"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.Flags = c.flags
			library := onLoad(t, r, c.statements)
			r.Run("true")
			wantNoteDecided(t, r)
			wantLoaded(t, r, "loaded", newest)
			wantNoProbeLeft(t, library)
		})
	}
}

func TestCompatOnStorageThatStallsWinsByItsNote(t *testing.T) {
	bothStages(t, newest, func(t *testing.T, r *rig.Rig) {
		byProbe := func(request string, caller fuse.Caller) bool { return request == opening && caller.Uid != 0 }
		r.Mounts = append(r.Mounts, rig.Bind(mountStuck(t, r, r.Path(realCompat), byProbe), realCompat))
		wantRunning(t, r, newest)
		wantNoteDecided(t, r)
	})
}

// Each file that is no driver is loaded to learn what it is. The compat's turn comes after theirs.
func TestHangingLibrariesShareOneBudget(t *testing.T) {
	r := withCompat(t, old)
	hangs := r.Libcuda(rig.Libcuda{Release: "hangs", Code: constructor("idle(0);")})
	for i := range 6 {
		r.Put(hangs, fmt.Sprint("/usr/local/lib/libcuda.so.", i+2))
	}
	r.Install(newest, "/opt/x")
	r.Env["LD_LIBRARY_PATH"] += ":/opt/x"
	wantLoaded(t, r, "loaded", newest)
	wantNoteDecided(t, r)
	wantRecord(t, r, report.Applied, "used up the time")
	wantNoProbeLeft(t, hangs)
}

func TestFileSystemThatHangs(t *testing.T) {
	r := withCompat(t, old)
	hangAt(t, r, []string{"getdents64"}, below(realCompat))
	wantUntouched(t, r)
	wantRecord(t, r, report.Untouched, "did not answer within")
}

// hangsOnListing puts a FUSE directory on the loader's path, in which names can be looked up but not listed.
func hangsOnListing(t *testing.T, r *rig.Rig) {
	t.Helper()
	dir := mountStuck(t, r, r.Path("/tmp"), func(request string, _ fuse.Caller) bool { return request == listing })
	r.Mounts = append(r.Mounts, rig.Bind(dir, "/data"))
	r.Env["LD_LIBRARY_PATH"] += ":/data"
}

func TestFUSEDirectoryThatHangsDoesNotHoldTheStart(t *testing.T) {
	bothStages(t, old, func(t *testing.T, r *rig.Rig) {
		hangsOnListing(t, r)
		wantRunning(t, r, old)
		wantRecord(t, r, report.Untouched, "did not answer within")
	})
}

func TestHangInTheScanLeavesTheHostsDriver(t *testing.T) {
	bothStages(t, newest, func(t *testing.T, r *rig.Rig) {
		supplying(r)
		hangsOnListing(t, r)
		wantRunning(t, r, mid)
		wantRecord(t, r, report.Applied, "did not answer within", `"winner":{"source":"host"`)
	})
}

func TestHangInTheWritesLeavesTheHostsDriver(t *testing.T) {
	t.Parallel()
	for name, hangs := range map[string]func(call) bool{
		"the first": func(c call) bool { return c.inRootfs() && !below("/dev")(c) },
		"the last":  func(c call) bool { return c.path == loader.CachePath },
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			supplying(r)
			hangAt(t, r, writeCalls, hangs)
			wantLoaded(t, r, "loaded", mid)
			wantRecord(t, r, report.Applied, "did not answer within", `"winner":{"source":"host"`)
		})
	}
}

// onFrozenDisk gives the container an upper layer to which nothing can be written for now.
func onFrozenDisk(t *testing.T, r *rig.Rig) {
	t.Helper()
	r.Inject() // the runtime must find its mount points made
	disk := newDisk(t, r)
	overlay(t, r, r.Rootfs, disk)
	freeze(t, r, disk)
}

func TestFrozenUpperDiskRefusesNothing(t *testing.T) {
	bothStages(t, old, func(t *testing.T, r *rig.Rig) {
		onFrozenDisk(t, r)
		c := startShell(t, r)
		got := c.ask("loaded")
		if outcome := r.Last().Outcome; (outcome != report.Untouched || got != old) && (outcome != report.Applied || got != mid) {
			t.Errorf("the container gave %q, want it untouched or served: %s", got, gist(r))
		}
	})
}

func TestFrozenUpperDiskLeavesTheHostsDriver(t *testing.T) {
	r := withCompat(t, newest)
	fixture.OwnMounts(t)
	supplying(r)
	onFrozenDisk(t, r)
	wantRunning(t, r, mid)
	wantRecord(t, r, report.Applied, `"winner":{"source":"host"`)
}

func TestStalledWriteRefusesOnlyUnderStrict(t *testing.T) {
	t.Parallel()
	for name, image := range map[string]func(*testing.T) *rig.Rig{"links": everyLink, "loader files": everyLoaderFile} {
		t.Run(name, func(t *testing.T) {
			r := image(t)
			untouched := withoutHook(r, everyRoute)
			late := func(c call) bool { return c.path == loader.CachePath || below("/opt/copied")(c) }
			hangAt(t, r, []string{"renameat"}, late)
			if got, err := r.Try(everyRoute); err != nil || got != untouched {
				t.Errorf("the container gave %q, %v, and without the hook %q", got, err, untouched)
			}
			wantRecord(t, r, report.Untouched, "did not answer within")

			r.Flags = append(r.Flags, "--strict")
			if out, err := r.Try("echo started"); err == nil {
				t.Errorf("under strict the start gave %q", out)
			}
			wantRecord(t, r, report.Refused, "did not answer within")
		})
	}
}

// A write that ends too late is the last, and no mount follows. The hook leaves itself so little time for
// that, that this test could not aim at it on a busy machine, so it builds one that leaves more.
func TestTimeOutWhileRegisteringChangesNothingThatIsLoaded(t *testing.T) {
	const undoTime, writesEndAfter = "attemptLimit - 2*time.Second", 2 * time.Second
	r := everyLoaderFile(t)
	r.Hook = []string{buildWith(r.Owner, replace("internal/hook", "", "undoTime", undoTime)) + "/oci-hook"}
	timeIsUp := sync.OnceValue(func() time.Time { return time.Now().Add(writesEndAfter) })
	stop := intercept(t, r, []string{"openat2", "renameat"}, func(c call, _ int) unix.Errno {
		end := timeIsUp() // counted from the hook's first call
		if c.name == "renameat" && c.path == loader.ConfPath {
			time.Sleep(time.Until(end))
		}
		return 0
	})
	wantReached(t, stop, func(c call) bool { return c.name == "renameat" && c.path == loader.ConfPath })
	wantLoaded(t, r, "ldconfig; loaded", mid)
	wantRecord(t, r, report.Untouched, "out of time")
}

func TestFrozenLogDiskDoesNotHoldTheStart(t *testing.T) {
	bothStages(t, newest, func(t *testing.T, r *rig.Rig) {
		disk := newDisk(t, r)
		r.Flags = []string{"--strict", "--log-file", disk + "/decisions.jsonl", "--cache-dir", disk + "/cache"}
		freeze(t, r, disk)
		c := wantRunning(t, r, newest)
		if decision := c.ask("cat /dev/cudafit/decision.json"); !strings.Contains(decision, `"outcome":"applied"`) {
			t.Errorf("the container's decision is %s", decision)
		}
	})
}

func TestInputThatNeverEndsDoesNotHoldTheStart(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"the state"} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, old)
			r.Must(syscall.Mkfifo(r.Bundle+"/config.json", 0o644))
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			cmd := exec.CommandContext(ctx, r.Hook[0], append(r.HookFlags(), "--strict")...)
			cmd.WaitDelay = time.Second
			in, err := cmd.StdinPipe()
			r.Must(err)
			_, err = fmt.Fprintf(in, `{"id":"x","pid":%d,"bundle":%q}`, os.Getpid(), r.Bundle)
			r.Must(err)
			if name != "the state" {
				r.Must(in.Close())
			}
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("the hook ended with %v: %s", err, out)
			}
			wantRecord(t, r, report.Untouched, "did not answer within")
		})
	}
}

func TestOnlyTheHookMayOversleep(t *testing.T) {
	r := withCompat(t, old)
	const script = "read slack </proc/self/timerslack_ns; echo $slack"
	usual := withoutHook(r, script)
	var inHook atomic.Pointer[string]
	stop := intercept(t, r, []string{"mount"}, func(_ call, thread int) unix.Errno {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", thread)) // no text fails the test
		inHook.Store(new(string(text)))
		return 0
	})
	inContainer, err := r.Try(script)
	r.Must(err)
	if len(stop()) == 0 {
		t.Fatal("the hook mounted nothing")
	}
	if *inHook.Load() != "300000\n" || inContainer != usual {
		t.Errorf("timer slack: %q in the hook and %q in the container, where %q is usual", *inHook.Load(), inContainer, usual)
	}
}
