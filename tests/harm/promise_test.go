package harm_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/report"
	"cudafit/tests/rig"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "of the generated containers")
	seeds     = flag.Uint64("seeds", 80, "how many containers to generate")
)

const branch580 = "580.95.05"

var releases = []string{old, branch580, mid, newest}

// dice makes a generated case's choices, and keeps their names for the report of a failure.
type dice struct {
	*rand.Rand
	story []string
}

func newDice(seed uint64) *dice { return &dice{Rand: rand.New(rand.NewPCG(seed, 12))} }

func (d *dice) tell(format string, args ...any) {
	d.story = append(d.story, fmt.Sprintf(format, args...))
}

// oneIn says yes once in n times, and then tells so.
func (d *dice) oneIn(n int, what string) bool {
	yes := d.IntN(n) == 0
	if yes {
		d.tell("%s", what)
	}
	return yes
}

func pick[T any](d *dice, options ...T) T { return options[d.IntN(len(options))] }

func eachSeed(t *testing.T, count uint64, test func(t *testing.T, seed uint64)) {
	t.Helper()
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			test(t, seed)
		})
	}
}

// generated is a container that has been made up, and what a GPU would do with it.
type generated struct {
	*world
	model     string
	mps       bool
	needsNVML bool
	runtime   int // the major version of its CUDA runtime; 0 if it has none
	dirs      []string
}

// works is the rule by which a GPU accepts a set, written apart from the code under test.
func (g *generated) works(loaded string) bool {
	if !slices.Contains(releases, loaded) { // nothing, a stub, a mix, or an entrypoint that has failed
		return false
	}
	if rig.StandIn(loaded).CUDA/1000 < g.runtime || (g.model == v100 && g.runtime == 13) {
		return false
	}
	return loaded == g.Release || g.forward(loaded)
}

func (g *generated) forward(release string) bool {
	dropped := g.model == v100 && release >= mid
	return release > g.Release && rig.RunsOn(release, g.Release) && g.model != rig.GeForce && !dropped && !g.mps
}

// moveToHost gives the container a host, and a way to get its driver.
func (g *generated) moveToHost(d *dice) {
	release := pick(d, releases...)
	if g.model == v100 {
		release = pick(d, old, branch580)
	}
	g.Host(release)
	g.GPU(0, g.model)
	d.tell("host %s with %s", release, g.model)
}

func (g *generated) addToPath(dir string) {
	g.Env["LD_LIBRARY_PATH"] = strings.TrimSuffix(dir+":"+g.Env["LD_LIBRARY_PATH"], ":")
}

// addDriver puts a release, a stub or the leavings of a commit somewhere into the image.
func (g *generated) addDriver(d *dice) {
	release := pick(d, releases...)
	dir := pick(d, compat, compat, compat, "/usr/local/cuda-12.4/compat", "/opt/conda/envs/ml/cuda-compat",
		"/opt/app/lib", "/usr/local/lib", g.LibDir)
	kind := pick(d, "package", "package", "package", "package", "cp -L", "stub", "empty files")
	if slices.Contains(g.dirs, dir) { // two packages can share a directory, but a copy would write through links
		kind = "package"
	}
	switch kind {
	case "package":
		g.Install(release, dir)
	case "cp -L":
		g.copyResolved(release, dir)
	case "stub":
		dir = pick(d, stubs, dir)
		g.stub(dir + "/libcuda.so")
		g.Link("libcuda.so", dir+"/libcuda.so.1")
	case "empty files":
		g.Write(dir+"/libcuda.so."+release, "")
		g.Link("libcuda.so."+release, dir+"/libcuda.so.1")
	}
	g.dirs = append(g.dirs, dir)
	d.tell("%s of %s in %s", kind, release, dir)
	if d.oneIn(4, "  on LD_LIBRARY_PATH") {
		g.addToPath(dir)
	}
	if d.oneIn(4, "  in ld.so.conf") {
		g.inConf(dir)
	}
	if d.oneIn(16, "  in the program's RPATH") {
		g.Put(g.Compile(rig.LoadedSource, "-ldl", "-Wl,-rpath,"+dir), "/usr/bin/loaded")
	}
	if d.oneIn(16, "  preloaded") {
		g.Env["LD_PRELOAD"] = dir + "/libcuda.so.1"
	}
}

func (g *generated) addRuntime(d *dice) {
	g.runtime = pick(d, 0, 0, 12, 13)
	if g.runtime != 0 {
		g.pipRuntime("/usr/local", fmt.Sprint(g.runtime, ".0.96"))
		d.tell("a CUDA %d runtime", g.runtime)
	}
}

// entrypoint is a few of the things that entrypoints do, and last `loaded`.
func (g *generated) entrypoint(d *dice) string {
	script := "set -e; "
	for range d.IntN(4) {
		dir := pick(d, append([]string{compat}, g.dirs...)...)
		own := dir // a directory that holds nothing else
		if dir == g.LibDir {
			own = compat
		}
		script += pick(d,
			"ldconfig",
			"rm -rf "+own,
			"rm -f "+own+"/libcuda.so*",
			"rm -f "+own+"/libcuda.so* "+own+"/libnvidia-*; ldconfig",
			"[ ! -d "+own+" ] || mv -T "+own+" "+own+".$$.$(ls "+own+"/.. | grep -c .)",
			"export LD_LIBRARY_PATH="+dir+":$LD_LIBRARY_PATH",
			"export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:"+dir,
			"export LD_LIBRARY_PATH=$SYSTEM:$LD_LIBRARY_PATH",
			"unset LD_LIBRARY_PATH",
			"echo "+dir+" >/etc/ld.so.conf.d/000.conf; ldconfig",
			"rm -f /etc/ld.so.conf.d/*cuda*.conf /etc/ld.so.conf.d/*compat*.conf; ldconfig",
			"rm -f /etc/ld.so.cache",
			"[ ! -e "+own+"/libcuda.so.1 ] || cp -rL "+own+" /tmp/backup",
			"mkdir -p "+compat+"; cp -a --remove-destination /srv/download/* "+compat+"; ldconfig",
			"export LD_LIBRARY_PATH=/srv/download",
			"ldconfig -n "+dir+" || true",
			"[ ! -e "+own+"/libcuda.so.1 ] || { cp -a "+own+" /tmp/copy; export LD_LIBRARY_PATH=/tmp/copy; }",
			"[ -e $SYSTEM/libcuda.so ] || ln -sf libcuda.so.1 $SYSTEM/libcuda.so",
			"env -i /usr/bin/loaded >/dev/null; unset LD_LIBRARY_PATH LD_PRELOAD",
			"rm -f /etc/ld.so.conf.d/*; echo "+dir+" >/etc/ld.so.conf.d/app.conf; ldconfig",
			"[ ! -d "+own+" ] || [ ! -e $SYSTEM/libcuda.so.1 ] || ln -sf $SYSTEM/libcuda.so.1 "+own+"/libcuda.so",
			"[ ! -e "+own+"/libcuda.so.1 ] || mv "+own+"/libcuda.so.1 "+own+"/libcuda.so.1.bak",
			"[ ! -e "+own+"/libcuda.so.1 ] || { mkdir -p /tmp/libs; cp -a "+own+"/lib* /tmp/libs; }",
			// As the images of Amazon SageMaker do.
			"own=$(readlink "+compat+"/libcuda.so.1 | cut -d. -f3); "+
				"[ 0$own -le "+g.Release[:3]+" ] || export LD_LIBRARY_PATH="+compat+":$LD_LIBRARY_PATH",
		) + "; "
	}
	if g.needsNVML {
		script += "loaded " + nvml + " | grep -q 'loaded: " + g.Release + "'; "
	}
	return script + "loaded"
}

// generate makes the container of a seed. It makes the same one each time.
func generate(t *testing.T, d *dice) *generated {
	t.Helper()
	how := pick(d, starts...)
	d.tell("%s", how.name)
	g := &generated{world: newWorld(t, how), model: pick(d, rig.H100, rig.H100, rig.H100, rig.GeForce, v100)}
	g.addTools("env")
	g.moveToHost(d)
	g.Install(pick(d, releases...), "/srv/download")
	if d.oneIn(4, "the host's whole directory is mounted") {
		g.gke()
	}
	for range d.IntN(4) {
		g.addDriver(d)
	}
	if d.oneIn(3, "the host has NVML") {
		g.HostLibrary(nvml)
		g.needsNVML = true
		if d.oneIn(2, "  and so has the image") {
			dir, release := pick(d, append([]string{g.LibDir}, g.dirs...)...), pick(d, releases...)
			g.bake(nvml, release, dir)
			d.tell("  %s in %s", release, dir)
		}
	}
	g.Ldconfig()
	g.addRuntime(d)
	if d.oneIn(5, "the policy needed") {
		g.Env["CUDAFIT_POLICY"] = "needed"
	}
	if d.oneIn(10, "an MPS server") {
		g.mps = true
		g.serveOnHost(g.mpsVolume(mpsDir))
	}
	readOnly, ordinary := d.oneIn(10, "a read-only root"), d.oneIn(10, "an ordinary user")
	g.Edit = func(spec *specs.Spec) {
		g.edit(spec)
		spec.Root.Readonly = readOnly
		if ordinary {
			spec.Process.User = specs.User{UID: 1000, GID: 1000}
		}
	}
	return g
}

// outcome is what one start of a generated container came to.
type outcome struct {
	loaded string
	works  bool
	log    string
}

// live starts the container of a seed up to three times. Where NVIDIA's tools serve it without cudafit,
// it may have the device cudafit/gpu with it.
func live(t *testing.T, seed uint64, withCudafit bool) (outcomes []outcome, story string) {
	t.Helper()
	d := newDice(seed)
	g := generate(t, d)
	if g.Injection == rig.InjectFiles && d.oneIn(3, "cudafit/gpu") && withCudafit {
		g.supply(true)
	}
	if !withCudafit {
		g.Stage = ""
	}
	for {
		script := g.entrypoint(d)
		d.tell("start: %s", script)
		out, err := g.Try(script)
		loaded := g.Loaded(out)
		if err != nil {
			loaded = err.Error()
		}
		outcomes = append(outcomes, outcome{loaded, g.works(loaded), g.lastLine()})
		if len(outcomes) == 3 || !d.oneIn(2, "and again") {
			return outcomes, strings.Join(d.story, "\n")
		}
		if d.IntN(2) == 0 {
			g.moveToHost(d)
		}
		if d.oneIn(4, "committed, and started without the variables of the first start") {
			delete(g.Env, "LD_PRELOAD")
			delete(g.Env, "CUDAFIT_POLICY")
			g.Must(os.Rename(g.Rootfs, g.Rootfs+".container"))
			g.Sh("cp", "-a", g.Rootfs+".container", g.Rootfs)
			g.Must(os.RemoveAll(g.Rootfs + ".container"))
		}
		if d.oneIn(4, "now with the policy needed") {
			g.Env["CUDAFIT_POLICY"] = "needed"
		}
	}
}

// Three of the five ways to start have NVIDIA's hooks, and the others no hook at all. To look further:
// go test ./tests/harm -run WhatWorks -first-seed 1000 -seeds 2000
func TestWhatWorksWithoutCudafitWorksWithIt(t *testing.T) {
	var worked, ran atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d of %d containers worked without cudafit", worked.Load(), ran.Load())
		if ran.Load() >= 50 && worked.Load() < ran.Load()/3 {
			t.Error("too few work without cudafit to show anything")
		}
	})
	eachSeed(t, *seeds, func(t *testing.T, seed uint64) {
		ran.Add(1)
		without, story := live(t, seed, false)
		if !slices.ContainsFunc(without, func(o outcome) bool { return o.works }) {
			return
		}
		worked.Add(1)
		with, _ := live(t, seed, true)
		for i := range without {
			if without[i].works && !with[i].works {
				t.Errorf("start %d gave %s without cudafit, and %s with it\n%s\n%s",
					i+1, without[i].loaded, with[i].loaded, story, with[i].log)
			}
		}
	})
}

func TestTheLogSaysWhatAContainerWouldHaveHad(t *testing.T) {
	eachSeed(t, *seeds/2, func(t *testing.T, seed uint64) {
		d := newDice(seed)
		plain, served := generate(t, newDice(seed)), generate(t, d)
		plain.Stage = ""
		for _, g := range []*generated{plain, served} { // the log cannot know an RPATH
			g.Put(g.Compile(rig.LoadedSource, "-ldl"), "/usr/bin/loaded")
		}
		out, err := plain.Try("loaded")
		if err != nil { // NVIDIA's hooks cannot write to a read-only root under crun
			return
		}
		had := plain.Loaded(out)
		got := served.Run("loaded")

		want := report.Changed
		switch {
		case !served.works(got):
			want = report.CannotHelp
		case !plain.works(had):
			want = report.Mended
		case got == had:
			want = report.Unchanged
		}
		record := served.Last()
		libcuda, _, _ := strings.Cut(had, "+")
		named := !slices.Contains(releases, libcuda) || (record.Without != nil && record.Without.DriverVersion == libcuda)
		if record.Effect != want || !named {
			t.Errorf("it had %s and got %s, so want the effect %q\n%s\n%s",
				had, got, want, strings.Join(d.story, "\n"), record.Line())
		}
	})
}

func TestAStartOnlyAdds(t *testing.T) {
	eachSeed(t, *seeds/2, func(t *testing.T, seed uint64) {
		d := newDice(seed)
		g := generate(t, d)
		g.Stage = ""
		if _, err := g.Try("true"); err != nil { // NVIDIA's hooks cannot write to a read-only root under crun
			return
		}
		g.wantOnlyAdded("echo started", "started")
		if t.Failed() {
			t.Log(strings.Join(d.story, "\n"))
		}
	})
}
