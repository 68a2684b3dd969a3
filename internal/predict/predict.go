// Package predict is the one judge of whether CUDA works: it says what a set of driver libraries does for an
// image's runtimes and GPU code on a host's GPUs. It does no I/O. The hook's record, explain, doctor, run, the
// store and the remedies all give its answer.
package predict

import (
	"cmp"
	"fmt"
	"strconv"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
)

// CUDA's numbers for the errors that are foreseen, besides those of GPU code.
const (
	StubLibrary        = 34
	InsufficientDriver = 35
	DriverMismatch     = 803
	CompatUnsupported  = 804
)

// Host is a machine, as a container has it.
type Host struct {
	Platform driver.Platform
	NvGPU    bool           // a Jetson up to Orin
	Release  driver.Release // of the kernel driver; only a branch on a made-up host
	HasSet   bool           // libraries of that release are at hand
	CUDA     driver.CUDA    // of those libraries, if known
	GPUs     []driver.GPU   // those that the container gets
}

// Work is what a container asks of a driver.
type Work struct {
	Runtimes []cudart.Runtime   // newest first
	Required driver.Requirement // by NVIDIA_REQUIRE_CUDA
	Code     []gpucode.File     // the most important first
	// RuntimeGap and CodeGap say why a search for those was not complete.
	RuntimeGap, CodeGap string
}

// Cause is a kind of finding that some caller treats apart.
type Cause int

// The causes.
const (
	Other         Cause = iota
	RuntimeTooNew       // error 35
	CodeTooNew          // the driver cannot compile or unpack the GPU code
)

// Finding is one reason why CUDA will not work, or may not. The zero value says that it will.
type Finding struct {
	Verdict verdict.Verdict
	Error   int // CUDA's number for it, where that is known
	Cause   Cause
	Text    string
	// Relative says that Text is a clause about the libcuda, from "which" or "whose" on. Any other can follow "and".
	Relative bool
	// Source is the file, or the variable, that the finding is about.
	Source string
}

// Failure is a finding that CUDA will not work.
func Failure(code int, text string) Finding {
	return Finding{Verdict: verdict.WillNotWork, Error: code, Text: text}
}

// Doubt is a finding that it may not.
func Doubt(text string) Finding { return Finding{Verdict: verdict.CouldNotTell, Text: text} }

// OfLibcuda marks the finding's text as Relative.
func (f Finding) OfLibcuda() Finding {
	f.Relative = true
	return f
}

func failsWith(code int, why string) Finding {
	return Failure(code, "which gives error "+strconv.Itoa(code)+": "+why).OfLibcuda()
}

// None reports whether nothing stands in the way.
func (f Finding) None() bool { return f.Verdict == "" }

// Fails reports whether CUDA is known not to work.
func (f Finding) Fails() bool { return f.Verdict == verdict.WillNotWork }

// Answer is the verdict, also where there is no finding.
func (f Finding) Answer() verdict.Verdict { return cmp.Or(f.Verdict, verdict.WillWork) }

// After joins the finding to a clause that names a libcuda.
func (f Finding) After(subject string) string {
	switch {
	case f.None():
		return subject
	case f.Relative:
		return subject + ", " + f.Text
	}
	return subject + ", and " + f.Text
}

// Worst is the first failure, or else the first doubt.
func Worst(findings ...Finding) Finding {
	var result Finding
	for _, f := range findings {
		if f.Fails() {
			return f
		}
		result = cmp.Or(result, f)
	}
	return result
}

// Outcome is the first thing that goes wrong when a process loads the set, in the order in which they would happen.
func Outcome(h Host, s Set, w Work) Finding {
	findings := []Finding{h.supportsGPUs(), s.loads(), w.starts(h, s), h.initializes(s, w), s.isWhole()}
	for _, card := range h.Cards() {
		code := w.JudgeCode(h, card, s.CUDA)
		findings = append(findings, code.Finding, w.runsOn(h, s, card, code))
	}
	if w.RuntimeGap != "" {
		findings = append(findings, Doubt(w.RuntimeGap))
	}
	return Worst(findings...)
}

// Cards lists one GPU of each model. There is always one, although WSL2 and a Jetson list none.
func (h Host) Cards() []driver.GPU {
	var cards []driver.GPU
	seen := map[driver.GPU]bool{}
	for _, card := range h.GPUs {
		if kind := (driver.GPU{Model: card.Model, Capability: card.Capability}); !seen[kind] {
			seen[kind] = true
			cards = append(cards, card)
		}
	}
	if cards == nil {
		return []driver.GPU{{}}
	}
	return cards
}

// nameOf gives "the Tesla T4 (sm_75)".
func nameOf(card driver.GPU) string {
	capability := card.Capability.String()
	switch {
	case capability == "":
		return "the " + cmp.Or(card.Model, "GPU")
	case card.Model == "" || card.Model == capability:
		return "a GPU of " + capability
	}
	return "the " + card.Model + " (" + capability + ")"
}

// supportsGPUs asks whether the kernel driver does. No compat can make up for that.
func (h Host) supportsGPUs() Finding {
	branch := h.Release.Branch()
	for _, card := range h.GPUs {
		supported := card.Capability.Branches()
		switch {
		case h.Platform != driver.Linux || supported.Holds(branch):
		case branch < supported.First:
			return Failure(0, fmt.Sprintf("driver branch %d is older than %s, which needs branch %d or later",
				branch, nameOf(card), supported.First))
		default:
			return Failure(0, fmt.Sprintf("driver branch %d does not support %s: branch %d is the last for %s",
				branch, nameOf(card), supported.Last, card.Capability.Architecture()))
		}
	}
	return Finding{}
}
