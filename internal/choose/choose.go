// Package choose picks the newest set of driver libraries that works on a host. It does no I/O.
package choose

import (
	"cmp"
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/driver"
	"cudafit/internal/driver/reason"
	"cudafit/internal/gpu"
)

// Host is what the choice needs to know of the machine.
type Host struct {
	Platform driver.Platform
	NvGPU    bool           // a Jetson up to Orin
	Release  driver.Release // of the kernel driver
	HasSet   bool           // libraries of that release are at hand
	CUDA     driver.CUDA    // of those libraries, if known
	GPUs     []driver.GPU   // those that the container gets
}

// Candidate is a libcuda, with its set, that could take the place of the host's.
type Candidate struct {
	Path      string
	Release   driver.Release
	Note      driver.Note
	Flaw      reason.Reason  // what its files already have against it
	Misplaced bool           // its Flaw is only that it was copied onto the loader's path, and is no compat package
	OldestGPU gpu.Capability // that it holds code for; 0 if its branch is to say
	Stored    bool           // it is from the host's compat store
	// BehindProxy says that the loader takes a proxy for libcuda, and another set's compilers with it.
	BehindProxy bool
	Load        *Load // nil until it has been tried
}

// Load is the result of trying a candidate. If the try was inconclusive, CUDA and Failure are zero
// and its note decides.
type Load struct {
	CUDA       driver.CUDA
	Failure    reason.Reason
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
	Host       Host
	Candidates []Candidate
	Required   []int // branches from NVIDIA_REQUIRE_CUDA, which stand in for a missing note's
	Policy     config.Policy
	Runtime    driver.CUDA // the container's newest CUDA runtime; 0 if it is not known to have one
	MPSClient  bool        // the container can reach an MPS server outside it
}

// NeedsCompat reports whether the host's own libraries fall short of the container's CUDA runtime.
func (f Facts) NeedsCompat() bool {
	return f.Runtime != 0 && (!f.Host.HasSet || (f.Host.CUDA != 0 && f.Runtime > f.Host.CUDA))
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

// rank orders eligible candidates. A container's own that suffices for its runtime comes before all
// stored ones, and otherwise the newest comes first.
func (f Facts) rank(a, b Candidate) int {
	suffices := func(c Candidate) bool { return !c.Stored && c.hope() >= f.Runtime }
	return cmp.Or(
		prefer(suffices(a), suffices(b)),
		cmp.Compare(a.hope(), b.hope()),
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
