package discover_test

import (
	"errors"
	"fmt"
	"maps"
	"testing"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
	"cudafit/tests/rig"
	"cudafit/tests/rig/unstarted"
)

type container = unstarted.Container

const libcuda = "/libcuda.so." + rig.Newest

func scan(c *container) *discover.Inventory {
	inventory, err := discover.Scan(c.Root(), c.Process(), discover.Options{MountPoints: c.Volumes})
	c.Must(err)
	return inventory
}

func TestWhereSetsAreFound(t *testing.T) {
	for name, test := range map[string]struct {
		dir, variable, value string
		want                 reason.Code
		hidden               bool
	}{
		"a toolkit without the link cuda": {dir: "/usr/local/cuda-13.2/compat"},
		"NGC's lib.real":                  {dir: "/usr/local/cuda/compat/lib.real"},
		"CUDA_HOME":                       {dir: "/opt/kit/compat", variable: "CUDA_HOME", value: "/opt/kit"},
		"a toolkit on PATH":               {dir: "/opt/kit/compat", variable: "PATH", value: "/bin:/opt/kit/bin"},
		"CONDA_PREFIX":                    {dir: "/srv/env/cuda-compat", variable: "CONDA_PREFIX", value: "/srv/env"},
		"a sibling in conda":              {dir: "/c/envs/ml/cuda-compat", variable: "PATH", value: "/c/bin"},
		"pixi":                            {dir: "/.pixi/envs/ml/cuda-compat", variable: "PATH", value: "/root/.pixi/bin"},
		"a named directory":               {dir: "/x", variable: "CUDAFIT_COMPAT_DIRS", value: "/none: /x"},
		"the library path":                {dir: "/x", variable: "LD_LIBRARY_PATH", value: "/none;x"},
		"a preloaded file":                {dir: "/x", variable: "LD_PRELOAD", value: "/x/libcuda.so.1"},
		"a system directory":              {dir: "/usr/lib", want: reason.NotCompat},
		"another board's directory":       {dir: "/usr/local/cuda/compat_orin", want: reason.Platform},
		"where nothing leads":             {dir: "/srv/download", hidden: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := unstarted.New(t)
			c.Install(rig.Newest, test.dir)
			c.Env[test.variable] = test.value
			want := map[string]reason.Code{test.dir + libcuda: test.want}
			if test.hidden {
				clear(want)
			}
			if got := flaws(scan(c)); !maps.Equal(got, want) {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}

func flaws(inventory *discover.Inventory) map[string]reason.Code {
	found := map[string]reason.Code{}
	for _, set := range inventory.Sets() {
		found[set.Libcuda().Path] = set.Flaw.Code
	}
	return found
}

func TestWhatASetHasAgainstIt(t *testing.T) {
	const dir, jit = rig.CompatDir, "libnvidia-ptxjitcompiler.so"
	for want, spoil := range map[reason.Code]func(*container){
		"":                func(*container) {},
		reason.Incomplete: func(c *container) { c.Remove(dir + "/" + jit + "*") },
		reason.Empty:      func(c *container) { c.Write(dir+libcuda, "") },
		reason.Broken:     func(c *container) { c.Write(dir+libcuda, "version https://git-lfs.github.com/spec/v1") },
		reason.Leftover:   func(c *container) { c.Remove(dir + "/libcuda.so.1") },
		reason.Mixed: func(c *container) {
			c.Put(c.Library(jit+".1", rig.Old), dir+"/"+jit+"."+rig.Old)
			c.Link(jit+"."+rig.Old, dir+"/"+jit+".1")
		},
	} {
		c := unstarted.New(t)
		c.Install(rig.Newest, dir)
		spoil(c)
		if got := flaws(scan(c)); !maps.Equal(got, map[string]reason.Code{dir + libcuda: want}) {
			t.Errorf("got %v, want the flaw %q", got, want)
		}
	}
}

func TestWhatAFileIsTakenFor(t *testing.T) {
	stub := rig.Libcuda{Release: "stub", Status: 34}
	for _, test := range []struct {
		at      string
		libcuda rig.Libcuda
		want    discover.Kind
	}{
		{"/x", rig.StandIn(rig.Old), discover.Driver},
		{"/x/stubs", stub, discover.Stub},
		{"/x", stub, discover.Unknown},
	} {
		c := unstarted.New(t)
		c.Put(c.Libcuda(test.libcuda), test.at+"/libcuda.so.1")
		c.Env["LD_LIBRARY_PATH"] = test.at
		if got, ok := scan(c).Resolve(driver.LibcudaSONAME); !ok || got.Kind != test.want {
			t.Errorf("%s in %s: got %+v, want the kind %d", test.libcuda.Release, test.at, got.File, test.want)
		}
	}
}

func TestResolveFollowsTheLoadersOrder(t *testing.T) {
	c := unstarted.New(t)
	// Each step adds a route that comes before all earlier ones.
	for _, step := range []struct {
		dir   string
		route func()
	}{
		{"/usr/lib", func() {}},
		{c.LibDir, func() {}},
		{"/cached", func() {
			c.Write("/etc/ld.so.conf.d/a.conf", "/cached\n")
			c.Ldconfig()
		}},
		{"/path", func() { c.Env["LD_LIBRARY_PATH"] = "/path" }},
		{"/path/glibc-hwcaps/x86-64-v2", func() {}},
		{"/preloaded", func() { c.Env["LD_PRELOAD"] = "/preloaded" + libcuda }},
	} {
		c.Install(rig.Newest, step.dir)
		step.route()
		if got, ok := scan(c).Resolve(driver.LibcudaSONAME); !ok || got.Path != step.dir+libcuda {
			t.Errorf("got %+v, want the one in %s", got.File, step.dir)
		}
	}
}

func TestAScanStopsAtItsLimit(t *testing.T) {
	c := unstarted.New(t)
	for i := range discover.MaxCopies + 1 {
		c.Link("nowhere", fmt.Sprint(c.LibDir, "/libcuda.so.500.", i))
	}
	if _, err := discover.Scan(c.Root(), c.Process(), discover.Options{}); !errors.Is(err, rootfs.ErrLimit) {
		t.Errorf("got %v, want the limit", err)
	}
}

func TestLookAt(t *testing.T) {
	c := unstarted.New(t)
	c.Write("/etc/file", "text")
	c.Link("file", "/etc/link")
	c.Link("nowhere", "/etc/dangling")
	for at, want := range map[string]struct{ exists, resolves bool }{
		"/etc/file":       {true, true},
		"/etc/link":       {true, true},
		"/etc/dangling":   {true, false},
		"/etc/none":       {false, false},
		"/etc/none/below": {false, false},
	} {
		sites, err := discover.LookAt(c.Root(), []string{at})
		c.Must(err)
		if site := sites[at]; site.Dir.Path != "/etc" || site.Exists() != want.exists || site.Resolves != want.resolves {
			t.Errorf("%s: got %+v, want %+v in /etc", at, site, want)
		}
	}
}

func TestOnlyASetThatCanWinIsOpenedWhole(t *testing.T) {
	const jit = rig.CompatDir + "/libnvidia-ptxjitcompiler.so."
	for release, want := range map[string]bool{rig.Old: false, rig.Mid: true, rig.Newest: true} {
		c := unstarted.New(t)
		c.Install(release, rig.CompatDir)
		c.Write(jit+release, "no library")
		inventory, err := discover.Scan(c.Root(), c.Process(), discover.Options{HostRelease: rig.Mid})
		c.Must(err)
		if opened := !inventory.Sets()[0].Flaw.None(); opened != want {
			t.Errorf("%s: its broken compiler was noticed: %t, want %t", release, opened, want)
		}
	}
}
