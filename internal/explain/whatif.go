package explain

import (
	"fmt"
	"slices"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/predict"
)

// doubtAssumptions says what a what-if had to guess, and weakens a verdict that rests on the guess.
func (in *inquiry) doubtAssumptions() {
	if !in.WhatIf {
		return
	}
	if in.survey.CompatWins() && in.Applied {
		in.doubtModel(in.host.GPUs[0])
	}
	branch := in.host.Release.Branch()
	if branch <= whatif.NewestBranch() {
		return
	}
	guess := fmt.Sprintf("branch %d is newer than any that cudafit knows, and is taken to offer CUDA %s or later",
		branch, in.Host.CUDAVersion)
	needsNewerCUDA := in.problem.Cause == predict.RuntimeTooNew || in.problem.Cause == predict.CodeTooNew
	if needsNewerCUDA && !in.survey.CompatWins() && in.Applied {
		in.conclude(predict.Doubt(guess), guess+"; with no more than that "+string(in.Summary))
		return
	}
	in.warn(guess)
}

// doubtModel is for a compat that wins on a GPU whose model was not named, and may be a GeForce.
func (in *inquiry) doubtModel(card driver.GPU) {
	const caveat = "a compat wins only on a GPU that supports forward compatibility; name the model with --gpu"
	if card.Model == whatif.AnyGPU {
		in.warn(caveat)
	}
	mayBeGeForce := slices.ContainsFunc(gpu.Models(), func(model gpu.Model) bool {
		return model.Capability.String() == card.Model && !(driver.GPU{Model: model.Name}).RunsCompat(driver.Note{})
	})
	if !mayBeGeForce {
		return
	}
	onHostsDriver := in.outlook(predict.Set{Own: true, Release: in.host.Release, CUDA: in.facts.Host.CUDA})
	if in.Verdict == verdict.WillWork && !onHostsDriver.None() {
		in.conclude(predict.Doubt(caveat), string(in.Summary)+", which it needs; but "+caveat)
		return
	}
	in.warn(caveat)
}
