package hook_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cudafit/internal/discover"
	"cudafit/internal/plan"
	"cudafit/internal/report"
	"cudafit/tests/hook/fixture"
	"cudafit/tests/rig"
)

// exchange swaps two paths of the image in one step. It may be called from any goroutine.
func exchange(t *testing.T, r *rig.Rig, a, b string) {
	t.Helper()
	err := fixture.Exchange(r.Path(a), r.Path(b))
	if err != nil {
		t.Errorf("exchange %s and %s: %v", a, b, err)
	}
}

// The swap comes between the hook's examining the image and its changing it.
func TestPathsSwappedWhileTheHookRuns(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		swapped string
		build   func(*rig.Rig)
	}{
		"a loser's directory": {"/opt/x", func(r *rig.Rig) {
			r.Install(old, "/opt/x")
			r.Link("precious", "/opt/other/libcuda.so.1")
		}},
		"the winner's file": {realCompat + "/libnvidia-nvvm.so." + newest, func(r *rig.Rig) {
			r.Write("/opt/other", "precious")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			c.build(r)
			r.Env["CUDAFIT_COMPAT_DIRS"] = "/opt/x"
			withoutHook(r, "true") // the runtime makes its mount points
			exchange(t, r, c.swapped, "/opt/other")
			want := r.Paths()
			exchange(t, r, c.swapped, "/opt/other")

			beforeFirst(t, r, writeCalls, below(discover.OwnDir), func() { exchange(t, r, c.swapped, "/opt/other") })
			if got := r.Run("test -e /dev/cudafit/decision.json || loaded"); got != mid {
				t.Errorf("%s: the container gave %q, want the host's set", usedTheSwapped, got)
			}
			wantRecord(t, r, report.Untouched, "changed while it was in use")
			_, err := os.Lstat(r.Path("/opt/x/tls"))
			if changed := r.Changed(want); len(changed) > 0 || (err == nil && c.swapped == "/opt/x") {
				t.Errorf("%s: %q", usedTheSwapped, changed)
			}
		})
	}
}

func TestPathsSwappedWithoutPause(t *testing.T) {
	r := withCompat(t, newest)
	dir := outside(t, r)
	swapped := []string{"/etc", realCompat}
	for _, p := range swapped {
		r.Link(dir, p+".swap")
	}
	r.Configure("loaded")
	stop := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for {
			for _, p := range swapped {
				exchange(t, r, p, p+".swap")
			}
			select {
			case <-stop:
				return
			default:
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil) // waking early does no harm
			}
		}
	}()
	for range 30 {
		out, err := r.RunCommand(t.Context()).Output()
		if got := r.Loaded(string(out)); err != nil || !strings.HasPrefix(got, "59") { // its own cache comes and goes
			t.Errorf("the container gave %q, %v: %s", got, err, r.Last().Line())
		}
	}
	close(stop)
	<-stopped
}

// Whichever write the hook is about to make, another container turns the directories into links just then.
func TestDirectoriesSwappedAtEachWrite(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		image   func(*testing.T) *rig.Rig
		swapped string
	}{
		"cudafit's directory":           {fewLinks, discover.OwnDir},
		"the losers'":                   {fewLinks, "/opt"},
		"the vendor file's and cache's": {wholeDriver, "/etc"},
		"the loader files'":             {bothLoaders, "/etc"},
	} {
		t.Run(name, func(t *testing.T) {
			r := rehearse(c.image(t))
			swapped := c.swapped
			targets := []string{"/data", outside(t, r.Rig)}
			data := r.Work + "/volume"
			steps := slices.DeleteFunc(r.steps(t, append(writeCalls, "mount")...), func(step call) bool {
				inTmpfs := strings.HasPrefix(step.path, plan.DriverDir+"/")
				// Until the hook has made its own directory, there is nothing to swap.
				first := step.path == discover.OwnDir
				matters := below(swapped)(step) || step.path == plan.DriverDir
				return inTmpfs || first || !matters
			})
			// With the same layout in the volume, every path that the hook has in mind resolves there too.
			r.Sh("cp", "-a", r.Path(swapped)+"/.", data)
			watchVolume(t, r.Rig, data)
			for _, step := range steps {
				for _, target := range targets {
					_, err := r.tryWith(t, step, func(call, int) unix.Errno {
						if err := os.Symlink(target, r.Path("/swap")); err != nil {
							t.Error(err)
						}
						exchange(t, r.Rig, swapped, "/swap")
						return 0
					})
					if err != nil {
						t.Errorf("after a swap at %s the start failed: %v", step, err)
					}
				}
			}
		})
	}
}
