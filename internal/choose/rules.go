package choose

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/driver"
	"cudafit/internal/driver/reason"
	"cudafit/internal/gpu"
)

// Objection gives the first rule that keeps a candidate from beating the host, by what is known.
func (f Facts) Objection(c Candidate) reason.Reason {
	// An image that needs a newer driver, and has one where its loader looks, works without cudafit.
	reliedOn := c.Misplaced && c.Note.Branches != nil && f.NeedsCompat()
	switch {
	case !c.Flaw.None() && !reliedOn:
		return c.Flaw
	case f.Policy == config.Host:
		return reason.Policy.Because("the policy is host")
	case f.Host.Platform == driver.WSL:
		return reason.Platform.Because("on WSL2 only Windows's own libcuda can reach the GPU")
	case c.Load != nil && !c.Load.Failure.None():
		return c.Load.Failure
	}
	if r := f.versionObjection(c); !r.None() {
		return r
	}
	if r := f.CompatObjection(c); !r.None() {
		return r
	}
	return f.useObjection(c)
}

// useObjection asks whether this container should have a compat that would work.
func (f Facts) useObjection(c Candidate) reason.Reason {
	onlyIfNeeded := c.Stored || f.Policy == config.Needed
	switch {
	case !f.Host.HasSet: // there is nothing else
	case f.MPSClient:
		return reason.MPS.Because(
			"a volume holds the socket of an MPS server, whose clients hang on another libcuda than its own")
	case c.BehindProxy && (f.Runtime.Major() <= f.Host.CUDA.Major()):
		return reason.NotNeeded.Because("a proxy stands in for libcuda and may open the host's by its release, " +
			"so the set that works without cudafit stays")
	case onlyIfNeeded && f.Runtime == 0:
		return reason.NotNeeded.Because("the policy is needed, and no CUDA runtime was found")
	case onlyIfNeeded && !f.NeedsCompat():
		return reason.NotNeeded.Because("the host's CUDA " + f.Host.CUDA.String() + " suffices for the CUDA " +
			f.Runtime.String() + " runtime")
	}
	return reason.Reason{}
}

// versionObjection asks whether the candidate is newer than the host.
func (f Facts) versionObjection(c Candidate) reason.Reason {
	host := describe(f.Host.Release, f.Host.CUDA)
	older := reason.Older.Because("it is older than the host (" + host + ") and would fail with error 803; " +
		"it is not needed here")
	tie := reason.Tie.Because("it offers no more than the host (" + host + "), which wins a tie")
	byRelease := c.Release != "" && f.Host.Release != "" && f.Host.Platform != driver.Jetson
	switch {
	case byRelease && c.Release.Compare(f.Host.Release) < 0:
		return older
	case byRelease && !f.Host.HasSet:
		return reason.Reason{}
	case byRelease && c.Release.Compare(f.Host.Release) == 0:
		return tie
	case c.CUDA() != 0 && f.Host.CUDA != 0:
		if c.CUDA() < f.Host.CUDA {
			return older
		}
		if c.CUDA() == f.Host.CUDA {
			return tie
		}
		return reason.Reason{}
	case c.Load == nil || (f.Host.Platform != driver.Jetson && branchOf(c) > f.Host.Release.Branch()):
		return reason.Reason{}
	}
	return reason.Tie.Because("it cannot be shown to be newer than the host (" + host + ")")
}

// CompatObjection asks whether forward compatibility covers the candidate on this kernel driver and
// these GPUs, whatever else is true of it.
func (f Facts) CompatObjection(c Candidate) reason.Reason {
	if f.Host.Platform == driver.Jetson {
		// A libcuda that is built for Orin names no branch. Thor shares its own with discrete GPUs, and
		// has no branch to compare with: as in NVIDIA's toolkit, the CUDA version alone decides.
		if c.Note.Branches != nil && f.Host.NvGPU {
			return reason.Platform.Because("it is not built for this Jetson; on Orin, install cuda-compat-orin")
		}
		return reason.Reason{}
	}
	if r := f.branchObjection(c); !r.None() {
		return r
	}
	for _, card := range f.Host.GPUs {
		if r := gpuObjection(c, card); !r.None() {
			return r
		}
	}
	return reason.Reason{}
}

func (f Facts) branchObjection(c Candidate) reason.Reason {
	branch := f.Host.Release.Branch()
	branches := c.Note.Branches
	source := "it runs on"
	if branches == nil {
		branches = f.Required
		source = "NVIDIA_REQUIRE_CUDA allows"
	}
	if branches != nil && !slices.Contains(branches, branch) {
		return reason.Branch.Because(source + " driver branches " + list(branches) + " and not on the host's " +
			strconv.Itoa(branch) + " (error 803); move the host to one of those, or install a cuda-compat that lists it")
	}
	if branches == nil && branchOf(c) <= branch {
		return reason.Branch.Because("it has no list of branches and is not of a higher branch than the host's " +
			strconv.Itoa(branch))
	}
	return reason.Reason{}
}

func gpuObjection(c Candidate, card driver.GPU) reason.Reason {
	name := "GPU " + strconv.Itoa(card.Minor)
	if !card.Identified() {
		return reason.GPU.Because("the model of " + name + " is unknown, so it may not support forward compatibility")
	}
	name += " (" + card.Model + ")"
	switch {
	case !card.RunsCompat(c.Note):
		return reason.GPU.Because(name + " does not support forward compatibility (error 804); " +
			"upgrade the host's driver instead")
	case hasDropped(c, card.Capability):
		return reason.GPUDropped.Because("it holds no code for " + name + ", which is " + card.Capability.String() +
			": it would pass cuInit and fail at the first context; use an older cuda-compat")
	}
	return reason.Reason{}
}

// hasDropped goes by what the library itself holds, and by the table of GPUs where it does not show
// that. Its note says nothing of this.
func hasDropped(c Candidate, capability gpu.Capability) bool {
	if c.OldestGPU != 0 && capability != 0 {
		return capability < c.OldestGPU
	}
	last := capability.Branches().Last
	return last != 0 && branchOf(c) > last
}

// branchOf is the candidate's own branch: by its name, or else the highest that it runs on.
func branchOf(c Candidate) int {
	if c.Release == "" && len(c.Note.Branches) > 0 {
		return slices.Max(c.Note.Branches)
	}
	return c.Release.Branch()
}

func list(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return cmp.Or(strings.Join(words, ", "), "(none)")
}
