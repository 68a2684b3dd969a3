// Package explain says what a container will load and whether that works, by the hook's own facts
// and choice.
package explain

import (
	"slices"
	"strings"

	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/source/target"
)

// Format is the version of the JSON. Fields may be added without raising it.
const Format = 1

// Report is the answer for one host, or a matrix of answers. docs/formats.md describes it.
type Report struct {
	Format  int             `json:"format"`
	Target  Subject         `json:"target"`
	Verdict verdict.Verdict `json:"verdict"` // the worst of the answers'
	*Answer
	Matrix []*Answer `json:"matrix,omitempty"`
}

// Subject is what was asked about.
type Subject struct {
	Kind target.Kind `json:"kind"`
	Name report.Text `json:"name"`
}

// Answer is the outcome for one target on one host.
type Answer struct {
	Verdict verdict.Verdict `json:"verdict"`
	Summary report.Text     `json:"summary"`
	Error   int             `json:"error,omitempty"` // CUDA's number for the failure, where that is known
	Host    *report.Host    `json:"host"`
	WhatIf  bool            `json:"what_if"`
	Policy  string          `json:"policy"`
	// Action is what the hook does: act, skip, refuse, ignore, or supply the host's driver.
	Action string `json:"action,omitempty"`
	// Applied says that cudafit gives the container the winner.
	Applied  bool             `json:"applied"`
	Winner   *Library         `json:"winner"`
	Losers   []*Library       `json:"losers"`
	Proxies  []report.Text    `json:"proxies,omitempty"`
	Runtime  *report.Runtime  `json:"runtime,omitempty"` // the first of Runtimes
	Runtimes []report.Runtime `json:"runtimes,omitempty"`
	Without  *Without         `json:"without_cudafit,omitempty"`
	// Toolkit is what NVIDIA's container toolkit alone would give.
	Toolkit  *Without      `json:"with_nvidia_toolkit,omitempty"`
	GPUCode  []GPUCode     `json:"gpu_code,omitempty"`
	Warnings []report.Text `json:"warnings,omitempty"`

	problem  predict.Finding
	byLoader bool // cudafit makes no choice, and Winner is only what the loader takes
}

// GPUCode is how the GPU code of one file suits one model of GPU, under the winner.
type GPUCode struct {
	Path    report.Text     `json:"path"`
	Main    bool            `json:"main"` // it is the program, a library that it links to, or a framework's main library
	Targets []string        `json:"targets"`
	GPU     string          `json:"gpu"` // its compute capability
	Outcome gpucode.Outcome `json:"outcome"`
	Taken   string          `json:"taken,omitempty"` // the target that the driver picks
	Error   int             `json:"error,omitempty"`
	Detail  report.Text     `json:"detail,omitempty"`
}

// Library is a libcuda, with what --verify and --symbol found out about it.
type Library struct {
	report.Library
	Init       *int            `json:"cuinit,omitempty"`
	Symbols    map[string]bool `json:"symbols,omitempty"`
	ProbeError report.Text     `json:"probe_error,omitempty"`
}

// Without is what the loader gives where cudafit does nothing.
type Without struct {
	Verdict       verdict.Verdict `json:"verdict"`
	Source        report.Source   `json:"source,omitempty"`
	Path          report.Text     `json:"path,omitempty"`
	DriverVersion string          `json:"driver_version,omitempty"`
	CUDAVersion   string          `json:"cuda_version,omitempty"`
	Error         int             `json:"error,omitempty"` // CUDA's number for it
	Detail        report.Text     `json:"detail"`

	takes   string // the first half of Detail
	problem predict.Finding
}

// NewReport gathers the answers for a target.
func NewReport(t *target.Target, answers []*Answer) Report {
	subject := Subject{t.Kind, report.Text(t.Name)}
	r := Report{Format: Format, Target: subject, Verdict: verdict.WillWork, Matrix: answers}
	for _, a := range answers {
		r.Verdict = r.Verdict.And(a.Verdict)
	}
	if len(answers) == 1 {
		r.Answer, r.Matrix = answers[0], nil
	}
	return r
}

func (a *Answer) libraries() []*Library {
	if a.Winner == nil {
		return a.Losers
	}
	return append([]*Library{a.Winner}, a.Losers...)
}

func (a *Answer) library(match func(*Library) bool) *Library {
	if i := slices.IndexFunc(a.libraries(), match); i >= 0 {
		return a.libraries()[i]
	}
	return nil
}

func (a *Answer) warn(text string) {
	if warning := report.Text(oneLine(text)); !slices.Contains(a.Warnings, warning) {
		a.Warnings = append(a.Warnings, warning)
	}
}

// conclude sets the verdict, which is "will work" if there is no finding.
func (a *Answer) conclude(f predict.Finding, summary string) {
	a.Verdict = f.Answer()
	a.Error = f.Error
	a.Summary = report.Text(oneLine(summary))
	a.problem = f
}

// oneLine undoes errors.Join, which puts each error on a line of its own.
func oneLine(text string) string {
	return strings.Join(slices.Compact(strings.Split(text, "\n")), "; ")
}

// take copies a decision of the hook's.
func (a *Answer) take(d report.Decision) {
	a.Host = d.Host
	a.Losers = []*Library{}
	for _, warning := range d.Warnings {
		a.warn(string(warning))
	}
	if d.Winner != nil {
		a.Winner = &Library{Library: *d.Winner}
	}
	for _, loser := range d.Losers {
		a.Losers = append(a.Losers, &Library{Library: loser})
	}
}
