package predict

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
)

// Set is a libcuda, with the libraries that it would open.
type Set struct {
	Own       bool // it is the host's
	Release   driver.Release
	Note      driver.Note
	CUDA      driver.CUDA
	OldestGPU gpu.Capability // that it holds code for; 0 if its branch is to say

	Missing   bool           // there is no libcuda at all
	Proxy     bool           // somebody's layer stands in for it
	Flaw      reason.Reason  // what its files, or a try at loading it, have against it
	Init      *int           // what its cuInit answered, if that was asked
	MixedWith driver.Release // the release of a compiler that it would get from another set
}

func (s Set) loads() Finding {
	switch {
	case s.Missing:
		return Failure(InsufficientDriver, "which gives error 35").OfLibcuda()
	case s.Proxy:
		return Doubt("which is a proxy, and what that loads cannot be known").OfLibcuda()
	}
	switch s.Flaw.Code {
	case reason.Stub:
		return failsWith(StubLibrary, "it is the toolkit's stub")
	case reason.Unreadable:
		return failsWith(InsufficientDriver, "the container's user may not load it")
	case reason.Empty, reason.Broken, reason.Architecture, reason.LoadFailed:
		return failsWith(InsufficientDriver, "it is empty or broken, and does not load")
	default:
		return Finding{}
	}
}

func (s Set) isWhole() Finding {
	if s.MixedWith == "" {
		return Finding{}
	}
	return Failure(0, "its compiler would be of release "+string(s.MixedWith)+", and such a mix crashes")
}

// initializes foresees cuInit and the first context.
func (h Host) initializes(s Set, w Work) Finding {
	foreseen := h.foreseeInit(s, w)
	switch {
	case s.Init != nil && *s.Init != 0:
		return failsWith(*s.Init, "so its cuInit answered")
	case s.Init != nil && foreseen.Error != 0:
		return Finding{}
	}
	return foreseen
}

func (h Host) foreseeInit(s Set, w Work) Finding {
	bothKnown := s.Release != "" && h.Release != "" && h.Platform != driver.Jetson
	onlyBranch := !strings.Contains(string(h.Release), ".")
	switch {
	case s.Own || s.Missing || s.Proxy:
		return Finding{}
	case h.Platform == driver.WSL:
		return Failure(0, "on WSL2 only Windows's own libcuda can reach the GPU")
	case bothKnown && onlyBranch && s.Release.Branch() == h.Release.Branch():
		return Doubt("which works only if the host's release is no later than " + string(s.Release) +
			"; give --driver the whole release").OfLibcuda()
	case bothKnown && s.Release.Compare(h.Release) == 0:
		return Finding{}
	case bothKnown && s.Release.Compare(h.Release) < 0, s.Note.CUDA != 0 && s.Note.CUDA < h.CUDA:
		return failsWith(DriverMismatch, "it is older than the kernel driver")
	}
	switch objection := h.Forward(s, w.Required); objection.Code {
	case "":
		return Finding{}
	case reason.GPU:
		return failsWith(CompatUnsupported, "the GPU does not support forward compatibility")
	case reason.GPUDropped:
		return Failure(0, objection.Detail)
	default:
		return failsWith(DriverMismatch, "it does not run on this kernel driver")
	}
}

// Forward asks whether forward compatibility covers the set on this kernel driver and
// these GPUs, whatever else is true of it.
func (h Host) Forward(s Set, required driver.Requirement) reason.Reason {
	if h.Platform == driver.Jetson {
		// A libcuda that is built for Orin names no branch. Thor shares its own with discrete GPUs, and
		// has no branch to compare with: as in NVIDIA's toolkit, the CUDA version alone decides.
		if s.Note.Branches != nil && h.NvGPU {
			return reason.Platform.Because("it is not built for this Jetson; on Orin, install cuda-compat-orin")
		}
		return reason.Reason{}
	}
	if r := h.branchObjection(s, required); !r.None() {
		return r
	}
	for _, card := range h.GPUs {
		if r := gpuObjection(s, card); !r.None() {
			return r
		}
	}
	return reason.Reason{}
}

func (h Host) branchObjection(s Set, required driver.Requirement) reason.Reason {
	branch := h.Release.Branch()
	branches := s.Note.Branches
	source := "it runs on"
	if branches == nil {
		branches = required.Branches
		source = "NVIDIA_REQUIRE_CUDA allows"
	}
	if branches != nil && !slices.Contains(branches, branch) {
		return reason.Branch.Because(source + " driver branches " + list(branches) + " and not on the host's " +
			strconv.Itoa(branch) + " (error 803); move the host to one of those, or install a cuda-compat that lists it")
	}
	if branches == nil && s.Branch() <= branch {
		return reason.Branch.Because("it has no list of branches and is not of a higher branch than the host's " +
			strconv.Itoa(branch))
	}
	return reason.Reason{}
}

func gpuObjection(s Set, card driver.GPU) reason.Reason {
	name := "GPU " + strconv.Itoa(card.Minor)
	if !card.Identified() {
		return reason.GPU.Because("the model of " + name + " is unknown, so it may not support forward compatibility")
	}
	name += " (" + card.Model + ")"
	switch {
	case !card.RunsCompat(s.Note):
		return reason.GPU.Because(name + " does not support forward compatibility (error 804); " +
			"upgrade the host's driver instead")
	case hasDropped(s, card.Capability):
		return reason.GPUDropped.Because("it holds no code for " + name + ", which is " + card.Capability.String() +
			": it would pass cuInit and fail at the first context; use an older cuda-compat")
	}
	return reason.Reason{}
}

// hasDropped goes by what the library itself holds, and by the table of GPUs where it does not show
// that. Its note says nothing of this.
func hasDropped(s Set, capability gpu.Capability) bool {
	if s.OldestGPU != 0 && capability != 0 {
		return capability < s.OldestGPU
	}
	last := capability.Branches().Last
	return last != 0 && s.Branch() > last
}

// Branch is the set's own branch: by its name, or else the highest that it runs on.
func (s Set) Branch() int {
	if s.Release == "" && len(s.Note.Branches) > 0 {
		return slices.Max(s.Note.Branches)
	}
	return s.Release.Branch()
}

func list(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return cmp.Or(strings.Join(words, ", "), "(none)")
}
