package explain

import (
	"errors"
	"slices"

	"cudafit/internal/account"
	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/decide"
	"cudafit/internal/driver"
	"cudafit/internal/explain/contents"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/host"
	"cudafit/internal/plan"
	"cudafit/internal/plan/gather"
	"cudafit/internal/predict"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
	"cudafit/internal/runtimes"
	"cudafit/internal/source/target"
	"cudafit/internal/survey"
)

// Question is a target and how to judge it. It can be asked about several hosts.
type Question struct {
	Target  *target.Target
	Config  config.Config // the hook's
	Verify  bool          // run cuInit for every library
	Symbols []string
	Prober  *probe.Prober
	Machine *rootfs.Root // the tree "/"

	// Finder must have watched the target's layers, if it has any.
	Finder *contents.Finder
	// Store stands for the compat store of a what-if host. Nil means that it is the same as this host's.
	Store []driver.Set
	// LegacyHook says whether the container is started through NVIDIA's legacy hook. Nil leaves that to its spec.
	LegacyHook *bool

	// These do not depend on the host, and are searched for once.
	searched bool
	runtimes *runtimes.Found
	contents contents.Contents
}

// inquiry is a question about one host.
type inquiry struct {
	*Question
	*Answer
	host      *host.Host
	survey    *survey.Survey
	surveyErr error
	facts     choose.Facts // the survey's, with what only explain searches for
	bundled   []bundledCopy
}

// Ask answers the question for a host. An error means that nothing can be said.
func (q *Question) Ask(h *host.Host) (*Answer, error) {
	t := q.Target
	if t.Sandboxed {
		return nil, errors.New("the container runs under Kata or gVisor, " +
			"which cudafit leaves alone and cannot see into")
	}
	in := &inquiry{Question: q, Answer: &Answer{WhatIf: whatif.Is(h)}, host: h}
	for _, warning := range t.Warnings {
		in.warn(warning)
	}
	var err error
	if record, place, ok := served(t); ok {
		err = in.recall(record, place)
	} else {
		err = in.followHook()
	}
	if err != nil {
		return nil, err
	}
	in.listCode()
	return in.Answer, t.Err()
}

// followHook answers for a container that the hook has yet to serve, by the hook's own steps.
func (in *inquiry) followHook() error {
	t := in.Target
	policy, policyErr := in.Config.PolicyFor(t.Policy, t.Image, t.Process.Getenv(config.PolicyVariable))
	in.Policy = string(policy)
	if err := in.takeSurvey(policy); err != nil {
		return err
	}
	in.take(account.Decision(in.survey))
	in.examineAll()
	in.compareWithout()
	in.decide(in.situation(policy).WithTrouble(policyErr), in.surveyErr)
	in.doubtAssumptions()
	return nil
}

// takeSurvey takes the hook's survey, and then looks further than the hook has time for: for GPU code and bundled
// copies of libcuda. An error is one of those searches; the survey's own is part of the answer.
func (in *inquiry) takeSurvey(policy config.Policy) error {
	t := in.Target
	s, err := survey.Take(in.input(policy))
	in.survey, in.surveyErr = &s, err
	if !in.searched {
		in.contents, err = in.Finder.Find(contents.Container{Root: t.Root, Process: t.Process, Streamed: t.Streamed})
		if err != nil {
			return err
		}
		// Where the hook has not searched the whole image, no runtime there could change its choice.
		in.runtimes = new(s.Found.Widen(t.Root, t.Process))
		in.searched = true
	}
	in.facts = s.Facts
	work := &in.facts.Work
	work.Runtimes = withLinkedRuntime(in.runtimes.Runtimes, in.contents.Code)
	work.RuntimeGap = in.runtimes.Gap()
	work.Code = in.contents.Code
	for _, gap := range in.contents.Gaps {
		work.CodeGap = gap
		in.warn(gap)
	}
	in.bundled, err = inspectBundled(s.Inventory, in.contents.Bundled)
	return err
}

func (in *inquiry) input(policy config.Policy) survey.Input {
	t := in.Target
	gpus := in.host.GPUs
	if t.Nodes != nil && t.Nodes.Any() && !in.WhatIf {
		gpus = in.host.Select(t.Nodes.Minors)
	}
	settings := in.Config
	settings.Verify = (in.Verify || settings.Verify) && !in.WhatIf
	var assumedStore []driver.Set
	if in.WhatIf {
		assumedStore = in.Store
	}
	return survey.Input{
		Root: t.Root, Process: t.Process, MountPoints: t.MountPoints,
		Host: in.host, GPUs: gpus, Machine: in.Machine, Store: assumedStore, Later: in.later(), Runtimes: in.runtimes,
		Settings: settings, Policy: policy, Supplying: t.Supplying && !in.WhatIf, Prober: in.Prober,
	}
}

// situation is what the hook would know before its survey.
func (in *inquiry) situation(policy config.Policy) decide.Situation {
	t := in.Target
	access := decide.Granted
	switch {
	case t.Nodes != nil && !t.Nodes.Any() && !in.WhatIf:
		access = decide.NoGPU
	case t.Incidental:
		access = decide.Incidental
	}
	return decide.Situation{
		Access: access, Supplying: t.Supplying, Policy: policy, Strict: in.Config.Strict, Audit: in.Config.Audit,
	}
}

// decide follows the hook from the choice to the start.
func (in *inquiry) decide(situation decide.Situation, surveyErr error) {
	s := in.survey
	if situation.NeedsSurvey() {
		situation = account.Inform(s, situation, surveyErr)
	}
	if decide.Decide(situation).Action == decide.Act {
		situation = situation.WithTrouble(in.tryPlan())
	}
	decision := decide.Decide(situation)
	decision.Why = oneLine(decision.Why)
	in.Action = decision.Action.String()
	in.listRuntimes()
	if missing := in.host.Missing; missing != nil && errors.Is(decision.Trouble, missing) { // the summary gives it
		in.Warnings = slices.DeleteFunc(in.Warnings, func(w report.Text) bool { return w == report.Text(missing.Error()) })
	}
	fail := func(why string) { in.conclude(predict.Failure(0, why), why) }
	switch {
	case decision.Action == decide.Ignore && situation.Access == decide.NoGPU:
		fail("the container has no GPU, so cudafit leaves it alone; " +
			"the libraries are judged as if it had all the host's")
	case decision.Action == decide.Refuse:
		fail("strict refuses the start: " + decision.Why)
	case decision.Trouble != nil && s.Choice.Reasons != nil && s.Winner() == nil:
		fail(decision.Why)
	case decision.Action != decide.Act:
		in.standAside(decision)
		if errors.Is(surveyErr, rootfs.ErrLimit) { // what the loader takes may be among what was not looked at
			in.Verdict = in.Verdict.And(verdict.CouldNotTell)
		}
	case in.started():
		in.judgeWinner()
		would := in.Verdict.Words()
		if in.Verdict == verdict.CouldNotTell {
			would = "may work"
		}
		in.conclude(in.Without.problem, "cudafit did not serve this container, and "+string(in.Without.Detail)+
			". Started with cudafit it "+would+": "+string(in.Summary))
	default:
		in.Applied = true
		in.judgeWinner()
	}
}

// tryPlan says why the hook could not make the winner win.
func (in *inquiry) tryPlan() error {
	input, err := gather.Input(in.survey)
	if err != nil {
		return err
	}
	// A runtime gives every container a /dev of its own.
	input.Owned = map[uint64]bool{in.Target.Root.Top().Mount: true, input.Sites[plan.InfoDir].Dir.Mount: true}
	_, err = plan.Make(input)
	return err
}

// standAside is for a container that starts as it would without cudafit. Its loader picks the winner.
func (in *inquiry) standAside(decision decide.Decision) {
	libraries, taken := in.libraries(), in.libraryAt(in.Without)
	in.Winner, in.Losers = nil, []*Library{}
	in.byLoader = true
	for _, library := range libraries {
		switch {
		case library == taken && library.CUDAVersion != "":
			library.Reason, library.Detail = "", ""
			in.Winner = library
			continue
		case library.Reason == "" || library.Reason == reason.Outranked:
			library.Reason = reason.Policy
			library.Detail = "cudafit makes no choice here, and the loader does not take it"
		}
		in.Losers = append(in.Losers, library)
	}
	in.listRuntimes()
	does := "cudafit leaves the container alone"
	if decision.Action == decide.SupplyHost {
		does = "cudafit supplies the host's driver and makes no choice"
		in.Applied = true
	}
	in.conclude(in.Without.problem, does+" ("+decision.Why+"), and "+string(in.Without.Detail))
}
