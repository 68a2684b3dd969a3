package survey

import (
	"errors"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/cudart"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/driver/reason"
	"cudafit/internal/host"
	"cudafit/internal/plan"
)

// PlanInput gathers what a plan for the winner depends on. The caller adds what only it knows of the
// container's mounts and hooks.
func (s *Survey) PlanInput() (plan.Input, error) {
	in := plan.Input{
		Inventory: s.Inventory, Winner: s.Winner(), HostSet: s.HostSet, Platform: s.Host.Platform,
		Supply: s.Supply, Supplying: s.Supplying, Method: s.Settings.Method,
	}
	if s.CompatWins() {
		in.Foreign = s.Facts.Candidates[s.Choice.Winner].Stored || s.Sets[s.Choice.Winner].Dormant
	}
	in.FallsShort = s.fallsShort()
	if !s.Supplying {
		in.Companions, in.Supply = s.companions()
	}
	sites, err := discover.LookAt(s.Root, plan.Paths(s.Inventory, in.Supply))
	in.Sites = sites
	return in, errors.Join(err, s.Root.Err(), s.Host.Root.Err())
}

// fallsShort reports whether the image has a runtime that the winner cannot run. That matters only beside a loser
// that could, so the image is not searched otherwise.
func (s *Survey) fallsShort() bool {
	if !slices.ContainsFunc(s.Facts.Candidates, func(c choose.Candidate) bool { return c.CUDA() > s.CUDA() }) {
		return false
	}
	runtimes := append(cudart.Search(s.Root, s.Process, s.Inventory.Cudart), s.Runtimes...)
	return slices.ContainsFunc(runtimes, func(runtime cudart.Runtime) bool {
		verdict, _ := cudart.Judge(runtime.CUDA, s.CUDA(), s.Winner().Release)
		return verdict == cudart.CannotRun
	})
}

// companions finds the host's counterparts of the image's stubs and baked-in copies of NVML, the video
// libraries and their like. If the container has not been given such a counterpart, it also lacks the
// libraries that this one links to, so then all of them must be supplied. NVML links to none.
func (s *Survey) companions() (counterparts, supply host.Supply) {
	counterparts.Root = s.Host.Root
	supply.Root = s.Host.Root
	for _, c := range s.Inventory.Copies() {
		hosts := c.Release == s.Host.Release && c.Mount != s.Root.Top().Mount
		known := slices.ContainsFunc(counterparts.Libraries, func(lib driver.Library) bool { return lib.Stem == c.Stem })
		if hosts || known || c.MayBeProxy() || c.Kind == discover.Foreign {
			continue
		}
		lib, ok := s.Host.Companion(c.Stem)
		if !ok || c.Same(lib.File) {
			continue
		}
		counterparts.Libraries = append(counterparts.Libraries, lib)
		_, mounted := s.Inventory.Mounted(lib.File)
		if !mounted && lib.Stem != driver.NVML && supply.Libraries == nil {
			supply.Libraries = s.Host.Libraries()
		}
	}
	return counterparts, supply
}

// HostOnly surveys no more than it takes to supply the host's driver, and makes no choice. It serves
// where Take has failed, has run out of time or is not wanted.
func HostOnly(in Input) (*Survey, error) {
	s := &Survey{Input: in, Choice: choose.Choice{Next: choose.None, Winner: choose.None, Reasons: []reason.Reason{}}}
	if in.Host.Set == nil {
		return s, in.Host.Missing
	}
	s.useHostSet(in.Host.Set)
	s.findSupply()
	libraries := slices.Concat(s.HostSet.Libraries, s.Supply.Libraries)
	inventory, err := discover.ScanSystemNames(in.Root, in.Process, libraries)
	s.Inventory = inventory
	return s, err
}
