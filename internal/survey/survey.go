// Package survey gathers the facts about a container and has the choice made, loading no more
// libraries than the choice asks for. The hook, explain and run all go through it.
package survey

import (
	"errors"
	"fmt"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cudart"
	"cudafit/internal/decide"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
)

// Input is a container, the host that it runs on, and how to choose.
type Input struct {
	Root        *rootfs.Root
	Process     loader.Process
	MountPoints []string

	Host    *host.Host
	GPUs    []driver.GPU // those that the container gets
	Machine *rootfs.Root // the tree "/", where the operator's compat sets are
	// AssumedStore, unless nil, stands for the compat store in a what-if. Its sets need no files.
	AssumedStore []driver.Set

	Settings  config.Config
	Policy    config.Policy
	Supplying bool // cudafit is to supply the whole driver
	Later     Later
	Prober    *probe.Prober
}

// Survey is the facts and the choice.
type Survey struct {
	Input
	Inventory *discover.Inventory
	Supply    host.Supply
	// Runtimes are the CUDA runtimes that the container is likely to load, newest first. If it has
	// none, what NVIDIA_REQUIRE_CUDA asks for stands in.
	Runtimes []cudart.Runtime

	HostSet *driver.Set // Host.Set, or what stands in for it; nil if there is neither
	// HostLoaded says that Facts.Host.CUDA comes from dlopen.
	HostLoaded bool
	Sets       []discover.Found // the files of each of Facts.Candidates
	Facts      choose.Facts
	Choice     choose.Choice // its Reasons are nil if the survey stopped before the choice

	Warnings []string
	// Cache holds what was learnt about the host, for the caller to save. It may be nil.
	Cache *host.Cache

	triedHost bool
}

// Take surveys a container. An error comes with all that was found out before it.
func Take(in Input) (*Survey, error) {
	s, err := take(in)
	// The start of another container on the same rootfs may have moved a file in mid-scan.
	if errors.Is(err, rootfs.ErrChanged) {
		return take(in)
	}
	return s, err
}

func take(in Input) (*Survey, error) {
	s := &Survey{Input: in, Choice: choose.Choice{Next: choose.None, Winner: choose.None}}
	s.Facts.Host = choose.Host{Platform: in.Host.Platform, NvGPU: in.Host.NvGPU, Release: in.Host.Release}
	s.Facts.Host.GPUs = slices.Clone(in.GPUs)
	if err := s.gather(); err != nil {
		return s, err
	}
	s.choose()
	if s.Winner() == nil {
		return s, fmt.Errorf("no set of libraries works here: %w", in.Host.Missing)
	}
	return s, errors.Join(in.Root.Err(), in.Host.Root.Err())
}

// gather finds all that the choice depends on, short of loading the candidates.
func (s *Survey) gather() error {
	if s.Supplying {
		s.findSupply()
	}
	required := driver.ParseRequirement(s.Process.Getenv(cudart.RequireVariable))
	s.Facts.Required = required.Branches
	s.Facts.Policy = s.Policy
	s.Facts.MPSClient = s.isMPSClient()
	s.useHostSet(s.Host.Set)

	scanErr := s.scan()
	runtimes := cudart.Installed(s.Root, s.Process, s.Inventory.Cudart)
	s.useHostSet(s.findHostSet())
	if scanErr != nil {
		return scanErr
	}

	s.Runtimes = runtimes
	if len(s.Runtimes) == 0 && required.CUDA != 0 {
		s.Runtimes = []cudart.Runtime{{CUDA: required.CUDA, Source: cudart.RequireVariable}}
	}
	if len(s.Runtimes) > 0 {
		s.Facts.Runtime = s.Runtimes[0].CUDA
	}
	if s.Facts.Host.CUDA == 0 { // it has no note
		s.loadHost()
	}
	return s.findCandidates()
}

func (s *Survey) findSupply() {
	s.Supply = s.Host.Supply(s.Machine)
	for _, gap := range s.Supply.Gaps {
		s.warn(gap)
	}
}

func (s *Survey) scan() error {
	scanner := discover.Begin(s.Root, s.Process, discover.Options{
		Supplied: s.Supply.Libraries, MountPoints: s.MountPoints, HostRelease: s.Host.Release, Orin: s.Host.Orin,
	})
	var kinds map[string]discover.Kind
	var identifyErr error
	if scanner.Err() == nil {
		kinds, identifyErr = s.identify(scanner.Unknown())
	}
	inventory, err := scanner.Finish(kinds)
	s.Inventory = inventory
	return errors.Join(err, identifyErr)
}

// choose loads what the choice asks for until it is final.
func (s *Survey) choose() {
	if slices.ContainsFunc(s.Facts.Candidates, s.couldWin) {
		s.loadHost()
		s.describeGPUs()
		s.readGPUCode()
	}
	for {
		s.Choice = choose.Choose(s.Facts)
		next := s.Choice.Next
		if next == choose.None {
			return
		}
		s.Facts.Candidates[next].Load = s.load(s.Sets[next])
	}
}

// couldWin reports whether a candidate could win, given the right GPUs.
func (s *Survey) couldWin(c choose.Candidate) bool {
	facts := s.Facts
	facts.Host.GPUs = nil
	return facts.Objection(c).None()
}

// Winner is the winning set, or nil if no set works.
func (s *Survey) Winner() *driver.Set {
	if s.CompatWins() {
		return &s.Sets[s.Choice.Winner].Set
	}
	return s.HostSet
}

// CompatWins reports whether a candidate beat the host.
func (s *Survey) CompatWins() bool { return s.Choice.Winner != choose.None }

// CUDA is the winner's CUDA version.
func (s *Survey) CUDA() driver.CUDA {
	if s.CompatWins() {
		return s.Facts.Candidates[s.Choice.Winner].CUDA()
	}
	return s.Facts.Host.CUDA
}

// Inform adds what the survey found, and the error that came with it, to a situation.
func (s *Survey) Inform(situation decide.Situation, err error) decide.Situation {
	situation.NoLibcuda = !s.Inventory.Has(driver.Libcuda)
	if runtime := s.judgeRuntime(); runtime != nil && runtime.Verdict == cudart.CannotRun {
		situation.Shortfall = runtime.Shortfall()
	}
	return situation.WithTrouble(err)
}

func (s *Survey) warn(text string) {
	if !slices.Contains(s.Warnings, text) {
		s.Warnings = append(s.Warnings, text)
	}
}
