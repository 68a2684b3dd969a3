// Package account puts a survey into the words of a record: the libraries, the runtime, and the difference that
// cudafit makes. All its verdicts are those of package predict.
package account

import (
	"cmp"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/decide"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/survey"
)

// Decision describes a survey for the log and for people.
func Decision(s *survey.Survey) report.Decision {
	d := report.Decision{Host: &report.Host{
		Platform:      string(s.Host.Platform),
		DriverVersion: string(s.Host.Release),
		CUDAVersion:   s.Facts.Host.CUDA.String(),
	}}
	for _, card := range s.GPUs {
		d.Host.GPUs = append(d.Host.GPUs, cmp.Or(card.Model, "unknown"))
	}
	for _, warning := range s.Warnings {
		d.Warn(warning)
	}
	if s.Choice.Reasons == nil { // it stopped before the choice
		return d
	}
	var libraries []report.Library
	if s.HostSet != nil {
		libraries = append(libraries, hostLibrary(s))
	}
	for i, c := range s.Facts.Candidates {
		if !c.Stored || s.Choice.Winner == i || s.Facts.NeedsCompat() { // or each record would list the whole store
			libraries = append(libraries, candidateLibrary(s, i))
		}
	}
	for _, library := range libraries {
		if library.Reason == "" {
			d.Winner = &library
		} else {
			d.Losers = append(d.Losers, library)
		}
	}
	if runtimes := Runtimes(s.Facts, s.WinnerSet()); len(runtimes) > 0 {
		d.Runtime = &runtimes[0]
	}
	return d
}

// Runtimes judges the runtimes that count under a set, newest first, and last what NVIDIA_REQUIRE_CUDA asks for.
func Runtimes(facts choose.Facts, set predict.Set) []report.Runtime {
	if set.CUDA == 0 {
		return nil
	}
	demands := facts.Work.Demands(facts.Host, set)
	if required, ok := facts.Work.Requirement(); ok && !slices.Contains(demands, required) {
		demands = append(demands, required)
	}
	var all []report.Runtime
	for _, runtime := range demands {
		all = append(all, Runtime(facts, set, runtime))
	}
	return all
}

// Runtime judges one runtime under a set.
func Runtime(facts choose.Facts, set predict.Set, runtime cudart.Runtime) report.Runtime {
	verdict, detail := cudart.Judge(runtime.CUDA, set.CUDA, set.Release)
	judged := report.Runtime{
		CUDAVersion: runtime.CUDA.String(), Source: report.Text(runtime.Source), Verdict: verdict, Detail: report.Text(detail),
	}
	if verdict != cudart.Supported {
		judged.Remedy = report.Text(remedy(facts, set, runtime.CUDA))
	}
	return judged
}

// remedy says what would give the container a CUDA version on this host.
func remedy(facts choose.Facts, set predict.Set, needed driver.CUDA) string {
	known := facts.Host.Remedy(needed)
	atHand := slices.IndexFunc(facts.Candidates, func(c choose.Candidate) bool {
		helps := c.CUDA() > set.CUDA && c.CUDA().Major() >= needed.Major()
		return helps && c.Flaw.None() && !predict.Outcome(facts.Host, c.Set(), predict.Work{}).Fails()
	})
	switch {
	case !known.Exists() && atHand < 0:
		return known.Text
	case facts.Policy == config.Host || facts.Policy == config.Off:
		return "the policy " + string(facts.Policy) + " rules out a compat, which could fix it"
	case facts.MPS.Serving:
		return "a client of an MPS server gets that server's driver, so start the server on a newer one"
	case atHand >= 0:
		return "a restart of the container gives it release " + string(facts.Candidates[atHand].Release) + ", which is at hand"
	}
	return known.Text
}

// Effect compares the winner with the libcuda that the loader would take without cudafit, which it
// also returns. That is nil where the loader would find none, or a proxy.
func Effect(s *survey.Survey) (report.Effect, *report.Library) {
	if s.Choice.Reasons == nil {
		return "", nil
	}
	taken := s.Without(s.Later)
	var without *report.Library
	switch {
	case taken.Own:
		without = new(hostLibrary(s))
	case taken.Candidate != choose.None:
		without = new(candidateLibrary(s, taken.Candidate))
	case taken.Proxy: // it passes its calls on to the host's
		taken.Set = predict.Set{Own: true, Release: s.Host.Release, CUDA: s.Facts.Host.CUDA}
	}
	winner := s.WinnerSet()
	sameSet := (without != nil && without.Reason == "") || (taken.Own && winner.Own) ||
		(taken.Release != "" && taken.Release == winner.Release)
	switch {
	case s.Outcome().Fails():
		return report.CannotHelp, without
	case predict.Outcome(s.Facts.Host, taken.Set, s.Facts.Work).Fails():
		return report.Mended, without
	case sameSet:
		return report.Unchanged, without
	}
	return report.Changed, without
}

// Inform adds what a survey found, and the error that came with it, to a situation.
func Inform(s *survey.Survey, situation decide.Situation, err error) decide.Situation {
	situation.NoLibcuda = !s.Inventory.Has(driver.Libcuda)
	if outcome := s.Outcome(); s.Choice.Reasons != nil && outcome.Fails() && outcome.Cause == predict.RuntimeTooNew {
		situation.Shortfall = Runtimes(s.Facts, s.WinnerSet())[0].Shortfall()
	}
	return situation.WithTrouble(err)
}

// Notice is what the container's user must hear, since it is sure that CUDA will not work. It is empty otherwise.
func Notice(s *survey.Survey) string {
	runtime, doomed := s.Facts.Work.Doomed(s.Facts.Host, s.WinnerSet())
	if !doomed {
		return ""
	}
	judged := Runtime(s.Facts, s.WinnerSet(), runtime)
	return "CUDA will not work with " + runtime.Source + ": " + judged.Shortfall()
}

func hostLibrary(s *survey.Survey) report.Library {
	library := describe(s, s.HostSet, s.Choice.HostReason)
	library.Source = report.FromHost
	library.CUDAVersion = s.Facts.Host.CUDA.String()
	library.Loaded = s.HostLoaded
	return library
}

func candidateLibrary(s *survey.Survey, i int) report.Library {
	candidate := s.Facts.Candidates[i]
	load := cmp.Or(candidate.Load, &choose.Load{})
	library := describe(s, &s.Sets[i].Set, s.Choice.Reasons[i])
	library.Source = report.FromCompat
	library.CUDAVersion = candidate.CUDA().String()
	library.Loaded = load.CUDA != 0
	library.Remembered = load.Remembered
	library.Stored = candidate.Stored
	return library
}

func describe(s *survey.Survey, set *driver.Set, why reason.Reason) report.Library {
	library := report.Library{
		Path:          report.Text(set.Libcuda().Path),
		OnHost:        set.Root != s.Root,
		DriverVersion: string(set.Release),
		Reason:        why.Code,
		Detail:        report.Text(why.Detail),
	}
	if library.OnHost {
		library.Path = report.Text(set.Root.HostPath(set.Libcuda().Path))
	}
	return library
}
