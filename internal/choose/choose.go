// Package choose picks the newest set of driver libraries that works on a host. It does no I/O.
package choose

import (
	"cmp"
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

// Candidate is a libcuda, with its set, that could take the place of the host's.
type Candidate struct {
	Path      string
	Release   driver.Release
	Note      driver.Note
	Flaw      reason.Reason  // what its files already have against it
	Misplaced bool           // its Flaw is only that it was copied onto the loader's path, and is no compat package
	OldestGPU gpu.Capability // that it holds code for; 0 if its branch is to say
	Stored    bool           // it is from the host's compat store
	Dormant   bool           // it lies in an environment that the container does not use
	Taken     bool           // the loader would take it without cudafit
	Load      *Load          // nil until it has been tried
}

// Foreign reports whether the candidate is none of the image's own.
func (c Candidate) Foreign() bool { return c.Stored || c.Dormant }

// Set is the candidate for package predict.
func (c Candidate) Set() predict.Set {
	set := predict.Set{Release: c.Release, Note: c.Note, CUDA: c.CUDA(), OldestGPU: c.OldestGPU}
	if c.Load != nil {
		set.Flaw = c.Load.Failure
		set.Init = c.Load.Init
	}
	return set
}

// Load is the result of trying a candidate. If the try was inconclusive, CUDA and Failure are zero
// and its note decides.
type Load struct {
	CUDA       driver.CUDA
	Failure    reason.Reason
	Init       *int // what cuInit answered, if it was asked
	Remembered bool // the result is that of an earlier start
}

// CUDA is the candidate's version: what it answered when loaded, or else what its note claims.
func (c Candidate) CUDA() driver.CUDA {
	if c.Load != nil && c.Load.CUDA != 0 {
		return c.Load.CUDA
	}
	return c.Note.CUDA
}

// Facts are all that the choice depends on.
type Facts struct {
	Host       predict.Host
	Work       predict.Work
	Candidates []Candidate
	Policy     config.Policy
	Installer  bool // the container has pip, uv or conda on its PATH
	Proxy      bool // the loader takes somebody's layer for libcuda
	MPS        MPS
}

// MPS is what the container has of NVIDIA's Multi-Process Service, whose clients hang on another set than their server's.
type MPS struct {
	Shared  bool           // its directory lies in a volume
	Serving bool           // a server listens there
	Release driver.Release // of that server's set, if it could be learnt
}

// NeedsCompat reports whether the host's own libraries fall short of the container's CUDA runtime.
func (f Facts) NeedsCompat() bool {
	need := f.Work.Need()
	return need != 0 && (!f.Host.HasSet || (f.Host.CUDA != 0 && need > f.Host.CUDA))
}

// DependsOnRuntime reports whether a runtime that has not been found could change a final choice.
func (f Facts) DependsOnRuntime(choice Choice) bool {
	const newerThanAny, olderThanAny = 99000, 1000
	return slices.ContainsFunc([]driver.CUDA{newerThanAny, olderThanAny}, func(version driver.CUDA) bool {
		with := f
		with.Work.Runtimes = []cudart.Runtime{{CUDA: version}}
		if len(f.Work.Runtimes) > 0 {
			with.Work.Runtimes[0].CUDA = max(version, f.Work.Runtimes[0].CUDA)
		}
		other := Choose(with)
		return other.Next != None || other.Winner != choice.Winner
	})
}

// None stands for no candidate in a Choice.
const None = -1

// Choice is the outcome.
type Choice struct {
	// Next is a candidate that must be tried before the choice is final, or None. Candidates are
	// asked for best first, so no library is loaded that could not win.
	Next int
	// Winner is the winning candidate, or None if the host's set wins or nothing does.
	Winner int
	// Reasons holds why each candidate lost.
	Reasons []reason.Reason
	// HostReason is why the host's set lost, if it did.
	HostReason reason.Reason
}

// Choose decides. The order of the candidates does not matter.
func Choose(f Facts) Choice {
	choice := Choice{Next: None, Winner: None, Reasons: make([]reason.Reason, len(f.Candidates))}
	var eligible []int
	for i, c := range f.Candidates {
		choice.Reasons[i] = f.Objection(c)
		if choice.Reasons[i].None() {
			eligible = append(eligible, i)
		}
	}
	if len(eligible) == 0 {
		return choice
	}
	best := slices.MaxFunc(eligible, func(i, j int) int { return f.rank(f.Candidates[i], f.Candidates[j]) })
	winner := f.Candidates[best]
	if winner.Load == nil {
		choice.Next = best
		return choice
	}
	choice.Winner = best
	version := describe(winner.Release, winner.CUDA())
	outranked := reason.Outranked.Because(winner.Path + " (" + version + ") also works here and ranks higher")
	for _, i := range eligible {
		if i != best {
			choice.Reasons[i] = outranked
		}
	}
	if f.Host.HasSet {
		choice.HostReason = outranked
	}
	return choice
}

// rank orders eligible candidates. Unless the policy is newest, an image's own that suffices for its runtime
// comes before all others. Otherwise the newest comes first.
func (f Facts) rank(a, b Candidate) int {
	need := f.Work.Need()
	suffices := func(c Candidate) bool {
		return f.Policy != config.Newest && !c.Foreign() && need != 0 && c.hope() >= need
	}
	return cmp.Or(
		prefer(suffices(a), suffices(b)),
		cmp.Compare(a.hope(), b.hope()),
		prefer(!a.Foreign(), !b.Foreign()),
		prefer(!a.Stored, !b.Stored),
		a.Release.Compare(b.Release),
		cmp.Compare(b.Path, a.Path),
	)
}

// hope is the best version that the candidate may turn out to have.
func (c Candidate) hope() driver.CUDA {
	if c.Load == nil && c.CUDA() == 0 {
		return 1 << 30
	}
	return c.CUDA()
}

// prefer orders true above false.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func describe(release driver.Release, cuda driver.CUDA) string {
	switch {
	case cuda == 0:
		return "driver " + cmp.Or(string(release), "of unknown version")
	case release == "":
		return "CUDA " + cuda.String()
	}
	return "driver " + string(release) + ", CUDA " + cuda.String()
}
