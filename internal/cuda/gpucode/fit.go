package gpucode

import (
	"slices"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
)

// Outcome is what the driver makes of a file's GPU code.
type Outcome string

// The outcomes.
const (
	Native   Outcome = "cubin"               // it runs as it is
	Compiled Outcome = "ptx"                 // it runs once the driver has compiled it
	Unknown  Outcome = "unknown"             // only a form that cudafit cannot judge might serve
	TooNew   Outcome = "ptx-too-new"         // error 222
	NoCode   Outcome = "no-code"             // error 209
	Packed   Outcome = "compression-too-new" // the driver cannot unpack it
)

// Fails reports whether the code is known not to run.
func (o Outcome) Fails() bool { return o == Packed || o.CUDAError() != 0 }

// CUDAError is CUDA's number for the failure, or 0.
func (o Outcome) CUDAError() int {
	switch o {
	case NoCode:
		return 209
	case TooNew:
		return 222
	default:
		return 0
	}
}

// Fit is how a file's code suits a GPU and a driver.
type Fit struct {
	Outcome Outcome
	Taken   Target   // what the driver picks, unless the outcome is NoCode
	Targets []Target // what it picks from
	// Failing is how many of the file's fatbins do not run, which some may do even where Outcome runs.
	Failing, Fatbins int
}

// Fit judges the code for a GPU, under a libcuda of the given CUDA version.
//
// Most files are built for one list of targets, and a few of their sources for some more: those
// few must not vouch for the whole, so the list that most fatbins have decides. Libraries such as
// cuBLASLt hold other kernels for each GPU and pick among them, so there any fatbin will do.
func (c Code) Fit(capability gpu.Capability, cuda driver.CUDA) Fit {
	fit := fitOf(c.Targets(), capability, cuda)
	fatbins, failing := 0, 0
	for _, group := range c.Groups {
		fatbins += group.Fatbins
	}
	for _, group := range c.Groups {
		own := fitOf(group.Targets, capability, cuda)
		if own.Outcome.Fails() {
			failing += group.Fatbins
		}
		forSeveralGPUs := slices.ContainsFunc(group.Targets, func(t Target) bool {
			return t.Capability != group.Targets[0].Capability
		})
		if forSeveralGPUs && 2*group.Fatbins > fatbins {
			fit = own
		}
	}
	fit.Failing, fit.Fatbins = failing, fatbins
	return fit
}

// fitOf picks as the driver does: a cubin, or else the PTX for the nearest GPU. If that is too new,
// the driver tries no other.
func fitOf(targets []Target, capability gpu.Capability, cuda driver.CUDA) Fit {
	fit := Fit{Outcome: NoCode, Targets: targets}
	for _, target := range targets {
		outcome := target.on(capability, cuda)
		if outcome != NoCode && (fit.Outcome == NoCode || target.Kind == fit.Taken.Kind) {
			fit.Outcome, fit.Taken = outcome, target
		}
	}
	return fit
}

func (t Target) on(capability gpu.Capability, cuda driver.CUDA) Outcome {
	// Machine code runs on later GPUs of its own major version, and plain PTX on all later ones.
	withinMajor := t.Kind == Cubin || t.Suffix == Family
	switch {
	case t.Capability > capability,
		t.Suffix == Specific && t.Capability != capability,
		withinMajor && t.Capability.Major() != capability.Major():
		return NoCode
	case t.Zstd && cuda != 0 && cuda < ZstdSince:
		return Packed
	case t.Kind == Cubin:
		return Native
	case t.Kind == Other || cuda == 0:
		return Unknown
	case t.Version.FirstCUDA() > cuda:
		return TooNew
	}
	return Compiled
}

// FirstCUDA is the first CUDA version whose driver compiles this version of PTX.
func (v Version) FirstCUDA() driver.CUDA {
	switch {
	case v.Major < 6:
		return 8000
	case v.Major == 6 && v.Minor < 3:
		return driver.CUDA(9000 + 10*v.Minor)
	case v.Major == 6:
		return driver.CUDA(10000 + 10*(v.Minor-3))
	case v.Major == 8 && v.Minor > 5: // CUDA 12.6 brought no new PTX
		return driver.CUDA(12000 + 10*(v.Minor+1))
	}
	return driver.CUDA(1000*(v.Major+4) + 10*v.Minor)
}

// BuiltWith is the oldest CUDA toolkit that can have made the code, or 0 if nothing shows.
func (c Code) BuiltWith() driver.CUDA {
	var oldest driver.CUDA
	for _, target := range c.Targets() {
		oldest = max(oldest, driver.CUDA(target.Capability.Toolkits().First))
		// Before CUDA 13 only Blackwell's cubins had the format 1.8.
		newFormat := target.Kind == Cubin && target.Capability < 100 && target.Version == Version{1, 8}
		switch {
		case target.Kind == PTX:
			oldest = max(oldest, target.Version.FirstCUDA())
		case newFormat:
			oldest = max(oldest, 13000)
		}
	}
	return oldest
}
