package choose

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

var branches = []int{535, 570, 575, 580, 590, 595}

func cudaOf(branch int) driver.CUDA { return driver.CUDA(12000 + 10*slices.Index(branches, branch)) }

// world is a host and candidates, with what each would answer if it were loaded.
type world struct {
	facts Facts
	loads map[string]Load
}

func randomWorld(random *rand.Rand) world {
	release := func() (driver.Release, int) {
		branch := branches[random.IntN(len(branches))]
		return driver.Release(fmt.Sprint(branch, ".", random.IntN(3), ".01")), branch
	}
	rarely := func() bool { return random.IntN(6) == 0 }
	hostRelease, hostBranch := release()
	w := world{loads: map[string]Load{}, facts: Facts{Policy: config.Newest, Host: predict.Host{Platform: driver.Linux, Release: hostRelease, HasSet: true, CUDA: cudaOf(hostBranch)}}}
	w.facts.Host.GPUs = []driver.GPU{{Model: "Tesla T4"}}
	if rarely() {
		w.facts.Host.GPUs = append(w.facts.Host.GPUs, driver.GPU{Minor: 1, Model: "NVIDIA GeForce RTX 4090"})
	}
	for i := range random.IntN(6) {
		own, branch := release()
		c := Candidate{Path: fmt.Sprint("/c", i), Release: own}
		if !rarely() {
			c.Note = driver.Note{CUDA: cudaOf(branch), Branches: slices.DeleteFunc(slices.Clone(branches), func(b int) bool { return b > branch || rarely() })}
		}
		if rarely() {
			c.Flaw = reason.Mixed.Because("mixed")
		}
		if w.loads[c.Path] = (Load{CUDA: cudaOf(branch)}); rarely() {
			w.loads[c.Path] = Load{Failure: reason.LoadFailed.Because("broken")}
		}
		w.facts.Candidates = append(w.facts.Candidates, c)
	}
	return w
}

// eligible is the rule as the manual states it, written apart from the code under test.
func (w world) eligible(c Candidate) bool {
	branch := w.facts.Host.Release.Branch()
	listed := slices.Contains(c.Note.Branches, branch) || (c.Note.Branches == nil && c.Release.Branch() > branch)
	return c.Flaw.None() && listed && len(w.facts.Host.GPUs) == 1 && w.loads[c.Path].CUDA > w.facts.Host.CUDA
}

// settle loads what the choice asks for, and returns the winner's path and each loser's reason.
func (w world) settle(t *testing.T) (winner string, reasons map[string]reason.Code) {
	t.Helper()
	f := w.facts
	f.Candidates = slices.Clone(f.Candidates)
	choice := Choose(f)
	for ; choice.Next != None; choice = Choose(f) {
		c := &f.Candidates[choice.Next]
		if c.Load != nil || !c.Flaw.None() {
			t.Fatalf("asked to load %+v", c)
		}
		c.Load = new(w.loads[c.Path])
	}
	reasons = map[string]reason.Code{}
	for i, c := range f.Candidates {
		if i == choice.Winner {
			winner = c.Path
		} else if reasons[c.Path] = choice.Reasons[i].Code; choice.Reasons[i].Detail == "" {
			t.Fatalf("%+v lost without a reason", c)
		}
	}
	return winner, reasons
}

func TestChoiceIsTheBestEligibleSetInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	wins := 0
	for range 20000 {
		w := randomWorld(random)
		winner, reasons := w.settle(t)
		for _, c := range w.facts.Candidates {
			if c.Path == winner && !w.eligible(c) {
				t.Fatalf("the ineligible %s won in %+v", winner, w)
			}
			if w.eligible(c) && w.loads[c.Path].CUDA > w.loads[winner].CUDA {
				t.Fatalf("%q won over the better %s in %+v", winner, c.Path, w)
			}
		}
		if winner != "" {
			wins++
		}
		candidates := w.facts.Candidates
		random.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
		if again, againReasons := w.settle(t); again != winner || fmt.Sprint(againReasons) != fmt.Sprint(reasons) {
			t.Fatalf("another order gave %q %v, and not %q %v", again, againReasons, winner, reasons)
		}
	}
	if wins < 2000 {
		t.Errorf("a compat won only %d times, so the worlds try too little", wins)
	}
}

func TestObjections(t *testing.T) {
	volta := driver.GPU{Model: "Tesla V100", Capability: 70}
	for name, test := range map[string]struct {
		change func(*Facts, *Candidate)
		want   reason.Code
	}{
		"none":               {func(*Facts, *Candidate) {}, ""},
		"a flaw comes first": {func(_ *Facts, c *Candidate) { c.Flaw = reason.Mixed.Because("mixed") }, reason.Mixed},
		"the policy host":    {func(f *Facts, _ *Candidate) { f.Policy = config.Host }, reason.Policy},
		"WSL2":               {func(f *Facts, _ *Candidate) { f.Host.Platform = driver.WSL }, reason.Platform},
		"an older release":   {func(_ *Facts, c *Candidate) { c.Release = "580.65.06" }, reason.Older},
		"the host's release": {func(f *Facts, c *Candidate) { c.Release = f.Host.Release }, reason.Tie},
		"the load outranks the note": {
			func(f *Facts, c *Candidate) { c.Load = &Load{CUDA: f.Host.CUDA} }, reason.Tie,
		},
		"a load that learnt nothing": {func(_ *Facts, c *Candidate) { c.Load = &Load{} }, ""},
		"a gap in the branches":      {func(_ *Facts, c *Candidate) { c.Note.Branches = []int{570, 590} }, reason.Branch},
		"no note, and a requirement": {func(f *Facts, c *Candidate) {
			c.Note.Branches = nil
			f.Work.Required.Branches = []int{535}
		}, reason.Branch},
		"an unknown GPU":         {func(f *Facts, _ *Candidate) { f.Host.GPUs[0].Model = "" }, reason.GPU},
		"NVML outranks the name": {func(f *Facts, _ *Candidate) { f.Host.GPUs[0].Brand = 5 }, reason.GPU},
		"a dropped GPU":          {func(f *Facts, _ *Candidate) { f.Host.GPUs = append(f.Host.GPUs, volta) }, reason.GPUDropped},
		"the library outranks the table": {func(f *Facts, c *Candidate) {
			f.Host.GPUs[0] = volta
			c.OldestGPU = 50
		}, ""},
		"a client of a server on this set": {func(f *Facts, c *Candidate) { f.MPS = MPS{true, true, c.Release} }, ""},
		"a shared MPS directory":           {func(f *Facts, _ *Candidate) { f.MPS.Shared = true }, reason.MPS},
		"an MPS client":                    {func(f *Facts, _ *Candidate) { f.MPS.Serving = true }, reason.MPS},
		"an MPS client on a host without libraries": {func(f *Facts, _ *Candidate) {
			f.MPS.Serving = true
			f.Host.HasSet = false
		}, ""},
		"misplaced":                  {misplaced(13000), reason.NotCompat},
		"misplaced, and relied on":   {misplaced(13010), ""},
		"Orin, and a server's build": {jetson(true), reason.Platform},
		"Thor, and a server's build": {jetson(false), ""},
	} {
		facts := Facts{Policy: config.Newest, Host: predict.Host{
			Platform: driver.Linux, Release: "580.95.05", HasSet: true, CUDA: 13000,
			GPUs: []driver.GPU{{Model: "Tesla T4", Capability: 75}},
		}}
		candidate := Candidate{Release: "590.48.01", Note: driver.Note{CUDA: 13010, Branches: []int{570, 580, 590}}}
		test.change(&facts, &candidate)
		if got := facts.Objection(candidate); got.Code != test.want {
			t.Errorf("%s: got %+v, want %q", name, got, test.want)
		}
	}
}

func misplaced(runtime driver.CUDA) func(*Facts, *Candidate) {
	return func(f *Facts, c *Candidate) {
		f.Work.Runtimes = []cudart.Runtime{{CUDA: runtime}}
		c.Flaw = reason.NotCompat.Because("it is in a system directory")
		c.Misplaced = true
	}
}

func jetson(nvGPU bool) func(*Facts, *Candidate) {
	return func(f *Facts, _ *Candidate) {
		f.Host.Platform = driver.Jetson
		f.Host.NvGPU = nvGPU
	}
}

func TestWhoGetsACompat(t *testing.T) {
	images := []struct {
		name      string
		runtime   driver.CUDA
		installer bool
	}{{"bare", 0, false}, {"pip", 0, true}, {"suffices", 13000, true}, {"needs", 13010, false}}
	for _, c := range []struct {
		policy  config.Policy
		foreign bool
		want    string
	}{
		{config.Auto, false, "bare pip suffices needs"},
		{config.Auto, true, "pip needs"},
		{config.Newest, false, "bare pip suffices needs"},
		{config.Newest, true, "bare pip suffices needs"},
		{config.Needed, false, "bare pip needs"},
		{config.Needed, true, "needs"},
	} {
		var served []string
		for _, image := range images {
			facts := Facts{Policy: c.policy, Installer: image.installer, Host: predict.Host{
				Platform: driver.Linux, Release: "580.95.05", HasSet: true, CUDA: 13000,
			}}
			if image.runtime != 0 {
				facts.Work.Runtimes = []cudart.Runtime{{CUDA: image.runtime}}
			}
			facts.Candidates = []Candidate{{
				Release: "590.48.01", Note: driver.Note{CUDA: 13010, Branches: []int{580}}, Stored: c.foreign, Load: &Load{},
			}}
			choice := Choose(facts)
			if choice.Winner == 0 {
				served = append(served, image.name)
			}
			settled := c.policy == config.Newest || (c.policy == config.Auto && !c.foreign) || image.name == "needs"
			if facts.DependsOnRuntime(choice) == settled {
				t.Errorf("%+v, %s: want a wide search to be %v", c, image.name, !settled)
			}
		}
		if got := strings.Join(served, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
