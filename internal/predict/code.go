package predict

import (
	"fmt"
	"slices"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
)

// Code is how a container's GPU code suits one GPU under one libcuda.
type Code struct {
	Finding
	Files              []File
	mainRuns, someRuns bool
}

// File is how one file's does.
type File struct {
	gpucode.File
	Fit gpucode.Fit
	Finding
}

// JudgeCode lets only those files decide that are sure to be loaded.
func (w Work) JudgeCode(h Host, card driver.GPU, cuda driver.CUDA) Code {
	hasMain := len(w.Code) > 0 && w.Code[0].Main()
	var result Code
	if w.CodeGap != "" && !hasMain {
		result.Finding = Doubt(w.CodeGap)
	}
	if card.Capability == 0 && hasMain {
		result.Finding = Doubt("whether the GPU code in " + w.Code[0].Path + " runs depends on " +
			"the compute capability of " + nameOf(card) + ", which is not known; name the GPU with --driver and --gpu")
	}
	if card.Capability == 0 || len(w.Code) == 0 {
		return result
	}
	byRole := map[gpucode.Role][]Finding{}
	for _, file := range w.Code {
		judged := judgeFile(h, file, card, cuda)
		result.Files = append(result.Files, judged)
		byRole[file.Role] = append(byRole[file.Role], judged.Finding)
		result.someRuns = result.someRuns || judged.None()
		result.mainRuns = result.mainRuns || (judged.None() && file.Main())
	}
	// Of several copies of a framework, or several other libraries, the one that runs may be the one in use.
	ifAllFail := func(role gpucode.Role) Finding {
		if slices.ContainsFunc(byRole[role], Finding.None) {
			return Finding{}
		}
		return Worst(byRole[role]...)
	}
	if hasMain {
		result.Finding = Worst(Worst(byRole[gpucode.Program]...), ifAllFail(gpucode.Framework))
	} else if problem := ifAllFail(w.Code[0].Role); !problem.None() {
		result.Finding = Doubt("it is not known which of its libraries it loads: " + problem.Text)
		result.Source = problem.Source
	}
	return result
}

func judgeFile(h Host, file gpucode.File, card driver.GPU, cuda driver.CUDA) File {
	fit := file.Code.Fit(card.Capability, cuda)
	holds := file.Path + " holds " + shortList(fit.Targets)
	var f Finding
	switch {
	case file.Err != nil:
		fit.Outcome = gpucode.Unknown
		f = Doubt(file.Path + " cannot be judged: " + file.Err.Error())
	case fit.Outcome == gpucode.Unknown:
		f = Doubt(holds + ", and it is not known whether this driver can compile that for " + nameOf(card))
	case fit.Outcome == gpucode.NoCode:
		f.Text = holds + " and nothing that runs on " + nameOf(card) + ", so its kernels fail with error 209; " + rebuildFor(card)
	case fit.Outcome == gpucode.TooNew:
		needed := fit.Taken.Version.FirstCUDA()
		f.Cause = CodeTooNew
		f.Text = fmt.Sprintf("%s, so %s needs PTX %v, which CUDA %v cannot compile: error 222; use a build for %v or %s; %s",
			holds, nameOf(card), fit.Taken.Version, cuda, card.Capability, cudart.DriverFor(needed), h.Remedy(needed).Text)
	case fit.Outcome == gpucode.Packed:
		f.Cause = CodeTooNew
		f.Text = fmt.Sprintf("the GPU code in %s is compressed with zstd, which CUDA %v cannot read; it needs %s; %s",
			file.Path, cuda, cudart.DriverFor(gpucode.ZstdSince), h.Remedy(gpucode.ZstdSince).Text)
	}
	if fit.Outcome.Fails() {
		f.Verdict = verdict.WillNotWork
		f.Error = fit.Outcome.CUDAError()
	}
	if !f.None() {
		f.Source = file.Path
	}
	return File{file, fit, f}
}

func shortList(targets []gpucode.Target) string {
	const most = 16
	var words []string
	for _, target := range targets[:min(len(targets), most)] {
		words = append(words, target.String())
	}
	if len(targets) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(targets)-most)
	}
	return strings.Join(words, ", ")
}

func rebuildFor(card driver.GPU) string {
	advice := "use a build for " + card.Capability.String()
	switch toolkits := card.Capability.Toolkits(); {
	case toolkits.Last != 0:
		return fmt.Sprintf("%s, which takes CUDA %v or older", advice, driver.CUDA(toolkits.Last))
	case toolkits.First != 0:
		return fmt.Sprintf("%s, which takes CUDA %v or later", advice, driver.CUDA(toolkits.First))
	}
	return advice
}
