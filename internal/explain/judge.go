package explain

import (
	"fmt"
	"slices"

	"cudafit/internal/account"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
	"cudafit/internal/report"
)

// outlook is the first thing that goes wrong in a container with a given set: what package predict says of the
// set, and what stands in the way of any.
func (in *inquiry) outlook(set predict.Set) predict.Finding {
	return predict.Worst(
		in.judgeLegacyHook(),
		in.judgeProcessor(),
		predict.Outcome(in.facts.Host, set, in.facts.Work),
		in.judgeNodes(),
		in.judgeBundled(),
		in.judgeSystem(),
	)
}

// winnerSet is Winner for package predict.
func (in *inquiry) winnerSet() predict.Set {
	w := in.Winner
	if w == nil {
		return predict.Set{Missing: true}
	}
	// The choice has found that it runs on this kernel driver, as the host's own does.
	return predict.Set{Own: true, Release: driver.Release(w.DriverVersion), CUDA: parseCUDA(w.CUDAVersion), Init: w.Init}
}

// judgeWinner concludes for a container that gets the winner.
func (in *inquiry) judgeWinner() {
	w := in.Winner
	gets := "it gets " + describe(w.Source, w.DriverVersion, w.CUDAVersion)
	problem := predict.Worst(in.outlook(in.winnerSet()), in.unverified())
	summary := problem.After(gets)
	short := slices.IndexFunc(in.Runtimes, func(r report.Runtime) bool { return string(r.Source) == problem.Source })
	switch runtime := in.Runtime; {
	case problem.Cause == predict.RuntimeTooNew && short >= 0:
		summary = gets + ", and " + in.Runtimes[short].Shortfall()
	case !problem.None():
	case len(in.facts.Work.Runtimes) == 0:
		summary += "; no CUDA runtime was found" + upTo(parseCUDA(w.CUDAVersion))
	case runtime != nil && runtime.Verdict == cudart.MinorOnly:
		summary += ", with minor-version compatibility only: " + runtime.Shortfall()
	}
	in.conclude(problem, summary)
}

func upTo(cuda driver.CUDA) string {
	switch {
	case cuda == 0:
		return ""
	case cudart.MinorCompatible(cuda, cuda):
		return fmt.Sprintf(", and one up to CUDA %v would run, or any %d.x without newer PTX", cuda, cuda.Major())
	}
	return ", and one up to CUDA " + cuda.String() + " would run"
}

// unverified is what --verify could not find out.
func (in *inquiry) unverified() predict.Finding {
	untried := in.library(func(l *Library) bool { return l.Reason == reason.InitFailed && l.Init == nil })
	switch {
	case in.Verify && !in.Config.Verify && untried != nil:
		return predict.Doubt("the hook may choose " + string(untried.Path) + ", whose cuInit could not be run: " +
			string(untried.ProbeError))
	case in.Verify && in.Winner.Init == nil:
		return predict.Doubt("whose cuInit could not be run: " + string(in.Winner.ProbeError)).OfLibcuda()
	}
	return predict.Finding{}
}

// listRuntimes judges each runtime under the winner.
func (in *inquiry) listRuntimes() {
	in.Runtime = nil
	in.Runtimes = account.Runtimes(in.facts, in.winnerSet())
	if len(in.Runtimes) > 0 {
		in.Runtime = &in.Runtimes[0]
	}
}

func describe(source report.Source, release, cuda string) string {
	text := "the host's driver"
	if source != report.FromHost {
		text = "compat"
	}
	if release != "" {
		text += " " + release
	}
	if cuda != "" {
		text += " (CUDA " + cuda + ")"
	}
	return text
}

// parseCUDA takes a version that cannot be read for an unknown one.
func parseCUDA(text string) driver.CUDA {
	cuda, _ := driver.ParseCUDA(text)
	return cuda
}
