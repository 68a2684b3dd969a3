package predict

import (
	"fmt"
	"slices"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
)

// Need is the newest CUDA version that the container may ask for, or 0 if nothing shows one.
func (w Work) Need() driver.CUDA {
	if len(w.Runtimes) == 0 {
		return w.Required.CUDA
	}
	return max(w.Runtimes[0].CUDA, w.Required.CUDA)
}

// Requirement is NVIDIA_REQUIRE_CUDA as a runtime.
func (w Work) Requirement() (cudart.Runtime, bool) {
	return cudart.Runtime{CUDA: w.Required.CUDA, Source: cudart.RequireVariable}, w.Required.CUDA != 0
}

// Demands lists the runtimes that count under a set, newest first. Of those that one program picks from, that
// is the newest that works. Where there is no runtime, what the image requires stands in.
func (w Work) Demands(h Host, s Set) []cudart.Runtime {
	if required, ok := w.Requirement(); ok && len(w.Runtimes) == 0 {
		return []cudart.Runtime{required}
	}
	var demands []cudart.Runtime
	for i, runtime := range w.Runtimes {
		sameProgram := func(other cudart.Runtime) bool { return other.Program != "" && other.Program == runtime.Program }
		dropsGPU := slices.ContainsFunc(h.GPUs, func(card driver.GPU) bool { return drops(runtime.CUDA, card) })
		hasFallback := slices.ContainsFunc(w.Runtimes[i+1:], sameProgram)
		if !slices.ContainsFunc(demands, sameProgram) && (!hasFallback || (s.runs(runtime) && !dropsGPU)) {
			demands = append(demands, runtime)
		}
	}
	return demands
}

func (s Set) runs(runtime cudart.Runtime) bool {
	judged, _ := cudart.Judge(runtime.CUDA, s.CUDA, s.Release)
	return s.CUDA == 0 || judged != cudart.CannotRun
}

func drops(runtime driver.CUDA, card driver.GPU) bool {
	last := driver.CUDA(card.Capability.Toolkits().Last)
	return last != 0 && runtime > last
}

// starts asks whether the runtimes accept the set's version, which they do before they call cuInit.
func (w Work) starts(h Host, s Set) Finding {
	demands := w.Demands(h, s)
	if len(w.Runtimes) > 0 && s.CUDA == 0 {
		return Doubt("whose CUDA version is unknown").OfLibcuda()
	}
	surest := s.surestThatRuns(demands)
	var findings []Finding
	for _, runtime := range demands {
		if !s.runs(runtime) {
			findings = append(findings, tooOldFor(runtime, surest >= cudart.Installed && surest > runtime.Use))
		}
	}
	// A base image's runtime says little of the program that was built on it.
	if required, ok := w.Requirement(); ok && !s.runs(required) && surest < cudart.Installed {
		findings = append(findings, tooOldFor(required, true))
	}
	return Worst(findings...)
}

// surestThatRuns is below every use if none runs.
func (s Set) surestThatRuns(demands []cudart.Runtime) cudart.Use {
	surest := cudart.Elsewhere - 1
	for _, runtime := range demands {
		if s.runs(runtime) {
			surest = max(surest, runtime.Use)
		}
	}
	return surest
}

func tooOldFor(runtime cudart.Runtime, mayBeUnused bool) Finding {
	what := "the CUDA " + runtime.CUDA.String() + " runtime"
	if runtime.Source == cudart.RequireVariable {
		what = "the CUDA " + runtime.CUDA.String() + " that " + runtime.Source + " asks for"
	}
	f := failsWith(InsufficientDriver, "it is too old for "+what)
	if mayBeUnused {
		f = Doubt("which is too old for " + what + " (error 35), if the container uses that").OfLibcuda()
	}
	f.Cause = RuntimeTooNew
	f.Source = runtime.Source
	return f
}

// Doomed gives a runtime that cannot run on the set, and without which the container is sure not to use CUDA.
func (w Work) Doomed(h Host, s Set) (cudart.Runtime, bool) {
	demands := w.Demands(h, s)
	surest := s.surestThatRuns(demands)
	for _, runtime := range demands {
		inUse := runtime.Use >= cudart.Installed && runtime.Use > surest
		theOnlyKind := surest < cudart.Elsewhere && w.RuntimeGap == "" && len(w.Runtimes) > 0
		if !s.runs(runtime) && (inUse || theOnlyKind) {
			return runtime, true
		}
	}
	return cudart.Runtime{}, false
}

// runsOn asks whether the newest runtime supports a GPU. Code that is known to run there settles what the
// versions leave open.
func (w Work) runsOn(h Host, s Set, card driver.GPU, code Code) Finding {
	demands := w.Demands(h, s)
	if len(demands) == 0 || card.Capability == 0 {
		return Finding{}
	}
	newest := demands[0].CUDA
	if first := firstWithCubins(card.Capability); newest < first && !code.someRuns {
		return Doubt(fmt.Sprintf("the CUDA %v runtime is older than %s, so only code that comes with PTX runs there; "+
			"CUDA %v is the first to build for it", newest, nameOf(card), first))
	}
	if !drops(newest, card) {
		return Finding{}
	}
	dropped := fmt.Sprintf("CUDA %v has dropped %s; use an image with CUDA %v or older",
		newest, nameOf(card), driver.CUDA(card.Capability.Toolkits().Last))
	switch {
	case len(w.Runtimes) > 0 && drops(demands[len(demands)-1].CUDA, card):
		return Failure(0, dropped)
	case code.mainRuns:
		return Finding{}
	}
	return Doubt("it is not known which CUDA its programs use: " + dropped)
}

// firstWithCubins is the first CUDA version that builds machine code which a GPU runs.
func firstWithCubins(capability gpu.Capability) driver.CUDA {
	for _, older := range gpu.Capabilities() {
		if older.Major() == capability.Major() {
			return driver.CUDA(older.Toolkits().First)
		}
	}
	return 0
}
