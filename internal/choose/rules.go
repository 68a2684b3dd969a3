package choose

import (
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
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
	if r := f.Host.Forward(c.Set(), f.Work.Required); !r.None() {
		return r
	}
	return f.useObjection(c)
}

// useObjection asks whether this container should have a compat that would work.
func (f Facts) useObjection(c Candidate) reason.Reason {
	need := f.Work.Need()
	// An image's requirement may be inherited, and says nothing of what it will install.
	hasRuntime := len(f.Work.Runtimes) > 0
	switch {
	case !f.Host.HasSet: // there is nothing else
	case f.MPS.Serving && (c.Release == "" || c.Release != f.MPS.Release):
		return reason.MPS.Because("an MPS server listens in a volume, and its clients hang on another libcuda than its own")
	case f.MPS.Serving:
	case f.Proxy && !c.Taken && need.Major() <= f.Host.CUDA.Major():
		return reason.NotNeeded.Because("a proxy stands in for libcuda and may open the host's by its release, " +
			"so the set that works without cudafit stays")
	case f.NeedsCompat():
	case f.MPS.Shared && !c.Taken:
		return reason.MPS.Because("the container shares an MPS directory, whose users must agree on a libcuda, " +
			"and no runtime needs this one")
	case f.Policy == config.Newest:
	case !c.Foreign() && (f.Policy == config.Auto || !hasRuntime):
	case hasRuntime:
		return reason.NotNeeded.Because("the host's CUDA " + f.Host.CUDA.String() + " suffices for the CUDA " +
			need.String() + " runtime")
	case f.Policy != config.Auto || !f.Installer:
		return reason.NotNeeded.Because("no CUDA runtime was found that needs it")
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
	case c.Load == nil || (f.Host.Platform != driver.Jetson && c.Set().Branch() > f.Host.Release.Branch()):
		return reason.Reason{}
	}
	return reason.Tie.Because("it cannot be shown to be newer than the host (" + host + ")")
}
