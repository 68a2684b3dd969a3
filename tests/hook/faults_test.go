package hook_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"cudafit/internal/plan"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// staleRelease is one that neither the host nor the image has.
const staleRelease = "550.54.15"

// copied installs a release as `cp -L` would: its SONAMEs are regular files.
func copied(r *rig.Rig, release, dir string) {
	for _, lib := range rig.Core {
		r.Put(r.ReleaseDir(release)+"/"+lib[0]+"."+release, dir+"/"+lib[1])
	}
}

// staleLink leaves a link of cudafit's in the system's library directory, as a start before a driver
// upgrade would have, and returns its path.
func staleLink(r *rig.Rig) string {
	const name = "/libcuda.so." + staleRelease
	r.Link(plan.DriverDir+name, r.LibDir+name)
	return r.LibDir + name
}

// everyLink is an image that needs each change of the method auto: fronts, the first place in the cache, and
// mounts on a volume's links.
func everyLink(t *testing.T) *rig.Rig {
	t.Helper()
	r := withCompat(t, newest)
	r.Install(old, "/opt/linked")
	copied(r, old, "/opt/copied")
	r.InstallAt(old, volume(r, "/data"))
	r.Env["LD_LIBRARY_PATH"] = "/data:/opt/linked:/opt/copied"
	return r
}

// everyLoaderFile is an image in which the hook writes the loader's cache, ld.so.conf and a drop-in.
func everyLoaderFile(t *testing.T) *rig.Rig {
	t.Helper()
	r := withCompat(t, newest)
	r.Remove("/etc/ld.so.conf.d")
	r.Write("/etc/ld.so.conf", "/usr/local/lib\n")
	r.Flags = []string{"--method", "ldconfig"}
	return r
}

// everyRoute is a script that loads the driver from each directory of LD_LIBRARY_PATH, and then without it.
const everyRoute = `IFS=:; for dir in $LD_LIBRARY_PATH ""; do LD_LIBRARY_PATH=$dir loaded; done`

// routes names the sets in everyRoute's output.
func routes(r *rig.Rig, out string) string {
	var sets []string
	for line := range strings.Lines(out) {
		sets = append(sets, r.Loaded(line))
	}
	return strings.Join(slices.Compact(sets), " ")
}

// rehearsal is an image that is started again and again as it was shipped.
type rehearsal struct {
	*rig.Rig
	untouched string // what everyRoute gives without the hook
	shipped   rig.Paths
}

func rehearse(r *rig.Rig) rehearsal {
	r.Before = append(r.Before, "mount -t tmpfs log /var/log") // where a failed write sends the record
	untouched := routes(r, withoutHook(r, everyRoute))
	r.Sh("cp", "-al", r.Rootfs, r.Work+"/pristine")
	return rehearsal{r, untouched, r.Paths()}
}

func (r rehearsal) reset() {
	for _, dir := range []string{r.Rootfs, r.Work + "/cache", r.Work + "/log"} {
		r.Must(os.RemoveAll(dir))
	}
	r.Sh("cp", "-al", r.Work+"/pristine", r.Rootfs)
}

// steps lists the calls of the given kinds that every start without a fault makes. A single start may
// make more, since a signal cuts a listing short, or has a call made again.
func (r rehearsal) steps(t *testing.T, names ...string) []call {
	t.Helper()
	start := func() []call {
		r.reset()
		stop := intercept(t, r.Rig, names, letPass)
		wantLoaded(t, r.Rig, "loaded", newest)
		return stop()
	}
	steps := start()
	for range 2 {
		again := start()
		steps = slices.DeleteFunc(steps, func(c call) bool { return !slices.Contains(again, c) })
	}
	if len(steps) == 0 {
		t.Fatalf("the hook made no call of %v", names)
	}
	return steps
}

// tryWith starts the image as it was shipped, with a fault at one step. It returns what everyRoute gave.
func (r rehearsal) tryWith(t *testing.T, step call, fault reaction) (string, error) {
	t.Helper()
	r.reset()
	stop := intercept(t, r.Rig, []string{step.name}, func(c call, thread int) unix.Errno {
		if c != step {
			return 0
		}
		return fault(c, thread)
	})
	out, err := r.Try(everyRoute)
	if calls := stop(); !slices.Contains(calls, step) {
		t.Fatalf("the hook never came to %s, but made %v", step, calls)
	}
	return routes(r.Rig, out), err
}

func (r rehearsal) wantOnlyAdded(t *testing.T) {
	t.Helper()
	if changed := r.Changed(r.shipped); len(changed) > 0 {
		t.Errorf("%s: %q", changedPaths, changed)
	}
}

func (r rehearsal) wantNextStartRight(t *testing.T, step call) {
	t.Helper()
	out, err := r.Try(everyRoute)
	if got := routes(r.Rig, out); err != nil || got != newest {
		t.Fatalf("after a fault at %s, the next start gave %q, %v: %s", step, got, err, lines(r.Log()))
	}
}

func (r rehearsal) wantAllOrNothing(t *testing.T, step call) {
	t.Helper()
	got, err := r.tryWith(t, step, func(call, int) unix.Errno { return unix.EIO })
	switch {
	case err == nil && got == newest:
		if step.inRootfs() { // any other may have been the log's
			wantRecord(t, r.Rig, report.Applied)
		}
	case err == nil && got == r.untouched:
		wantRecord(t, r.Rig, report.Untouched, `"error":"`)
	default:
		t.Errorf("the container gave %q, %v: %s", got, err, lines(r.Log()))
	}
	r.wantOnlyAdded(t)
	if t.Failed() {
		t.Fatalf("that was with a failure of %s", step)
	}
	r.wantNextStartRight(t, step)
}

func TestFailureAtEachStep(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		image  func(*testing.T) *rig.Rig
		calls  []string
		stride int
	}{
		"mounts":       {everyLink, []string{"mount"}, 1},
		"links":        {everyLink, []string{"symlinkat"}, 1},
		"other writes": {everyLink, []string{"mkdirat", "renameat", "write"}, 1},
		"listings":     {everyLink, []string{"getdents64"}, 1},
		"lookups":      {everyLink, []string{"openat2"}, 3},
		"loader files": {everyLoaderFile, []string{"mkdirat", "renameat", "write"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := rehearse(c.image(t))
			for steps := range slices.Chunk(r.steps(t, c.calls...), c.stride) {
				r.wantAllOrNothing(t, steps[0])
			}
		})
	}
}

// A hook that is killed fails the start, and takes nothing back. So what it has written must lead where
// the image led.
func TestKillInMidWrite(t *testing.T) {
	t.Parallel()
	kill := func(_ call, thread int) unix.Errno {
		_ = unix.Kill(thread, unix.SIGKILL) // it waits for this answer, so the id is still its own
		return unix.EIO
	}
	for name, c := range map[string]struct {
		image func(*testing.T) *rig.Rig
		calls []string
	}{
		"links":        {everyLink, []string{"renameat", "symlinkat"}},
		"loader files": {everyLoaderFile, []string{"renameat", "write"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := rehearse(c.image(t))
			for _, step := range r.steps(t, c.calls...) {
				if !step.inRootfs() || below(plan.DriverDir)(step) {
					continue
				}
				got, err := r.tryWith(t, step, kill)
				if err == nil {
					t.Fatalf("killed at %s, the hook let a half-served container start: %q", step, got)
				}
				if got := routes(r.Rig, withoutHook(r.Rig, everyRoute)); got != r.untouched {
					t.Fatalf("killed at %s, the hook left an image that gives %q, want %q", step, got, r.untouched)
				}
				r.wantOnlyAdded(t)
				listed := r.Sh(r.Tool("ldconfig"), "-r", r.Rootfs, "-p")
				if !strings.Contains(listed, "libc.so.6") {
					t.Fatalf("killed at %s, the cache lost its entries: %s", step, listed)
				}
				r.wantNextStartRight(t, step)
			}
		})
	}
}

func TestUndoThatFailsRefusesTheStart(t *testing.T) {
	r := everyLink(t)
	var covered atomic.Int32
	intercept(t, r, []string{"mount", "umount2"}, func(c call, _ int) unix.Errno {
		switch {
		case c.name == "umount2":
			return unix.EBUSY
		case below("/data")(c) && covered.Add(1) > 1: // one of the volume's libraries is covered, and the next is not
			return unix.EIO
		}
		return 0
	})
	if out, err := r.Try("loaded"); err == nil {
		t.Errorf("the container started with half of the covers, and gave %q", out)
	}
	wantRecord(t, r, report.Refused, "uncover")
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for name, injection := range map[string]rig.Injection{
		"covering is enough": rig.InjectFiles,
		"it must register":   rig.InjectNothing,
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.Injection = injection
			r.Overlay(r.Rootfs)
			upper := r.Work + "/top"
			r.Before = append(r.Before,
				"mount -o remount,size=64k,nr_inodes=32 "+upper,
				fmt.Sprintf("cat /dev/zero >%s/fill 2>/dev/null || true", upper),
				fmt.Sprintf("i=0; while touch %s/$i 2>/dev/null; do i=$((i+1)); done", upper))
			wantLoaded(t, r, "loaded", newest)
		})
	}
}

func TestDiskThatFillsInMidWrite(t *testing.T) {
	r := everyLink(t)
	intercept(t, r, []string{"symlinkat"}, func(c call, _ int) unix.Errno {
		if below("/opt/copied")(c) { // another directory has its front by then
			return unix.ENOSPC
		}
		return 0
	})
	out, err := r.Try(everyRoute)
	if got := routes(r, out); err != nil || got != newest {
		t.Errorf("the container gave %q, %v, want %s: %s", got, err, newest, gist(r))
	}
	wantRecord(t, r, report.Applied, "no space left on device")
}

func TestUnwritableLog(t *testing.T) {
	r := withCompat(t, newest)
	r.Flags = []string{"--strict"}
	for _, dir := range []string{r.Work + "/log", "/var/log"} {
		r.Before = append(r.Before, "mkdir -p "+dir, "mount -t tmpfs -o ro log "+dir)
	}
	wantLoaded(t, r, "loaded", newest)
}
