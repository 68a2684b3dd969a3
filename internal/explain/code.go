package explain

import (
	"fmt"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
	"cudafit/internal/report"
)

// withLinkedRuntime adds the runtime that a main library must have linked in: nvcc does so by default,
// and no libcudart of an older major version could serve the file's code.
func withLinkedRuntime(found []cudart.Runtime, files []gpucode.File) []cudart.Runtime {
	for _, file := range files {
		built := file.Code.BuiltWith()
		served := len(found) > 0 && found[0].CUDA.Major() >= built.Major()
		if file.Main() && file.Code.UsesRuntime && built != 0 && !served {
			found = append([]cudart.Runtime{{CUDA: built, Source: file.Path, Use: cudart.Named}}, found...)
		}
	}
	return found
}

// listCode records how each file fares under the winner, and warns of those that did not decide.
func (in *inquiry) listCode() {
	const mostWarnings = 3
	var shortfalls []string
	for _, card := range in.facts.Host.Cards() {
		judged := in.facts.Work.JudgeCode(in.facts.Host, card, in.winnerSet().CUDA)
		for _, file := range judged.Files {
			code := describeCode(file, card)
			in.GPUCode = append(in.GPUCode, code)
			if code.Detail != "" && file.Path != judged.Source {
				shortfalls = append(shortfalls, string(code.Detail))
			}
		}
	}
	if in.Verdict == verdict.WillNotWork { // they would only bury the cause
		return
	}
	for _, shortfall := range shortfalls[:min(len(shortfalls), mostWarnings)] {
		in.warn(shortfall)
	}
	if more := len(shortfalls) - mostWarnings; more > 0 {
		in.warn(fmt.Sprintf("more files have GPU code that falls short (%d); --json lists them", more))
	}
}

func describeCode(file predict.File, card driver.GPU) GPUCode {
	fit := file.Fit
	code := GPUCode{
		Path: report.Text(file.Path), Main: file.Main(), GPU: card.Capability.String(),
		Outcome: fit.Outcome, Error: file.Error, Detail: report.Text(file.Text),
	}
	for _, target := range fit.Targets {
		code.Targets = append(code.Targets, target.String())
	}
	if fit.Outcome != gpucode.NoCode {
		code.Taken = fit.Taken.String()
	}
	// A few fatbins for other GPUs are usual, and NVIDIA's libraries are made of them.
	if file.None() && 4*fit.Failing >= fit.Fatbins && file.Role != gpucode.Vendor {
		code.Detail = report.Text(fmt.Sprintf("%s has no code for %v in %d of its %d fatbins, whose kernels fail "+
			"if they are launched", file.Path, card.Capability, fit.Failing, fit.Fatbins))
	}
	return code
}
