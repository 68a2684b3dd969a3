// Package survey gathers the facts about a container and has the choice made, loading no more
// libraries than the choice asks for. The hook, explain and run all go through it.
package survey

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/mps"
	"cudafit/internal/predict"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
	"cudafit/internal/runtimes"
)

// Input is a container, the host that it runs on, and how to choose.
type Input struct {
	Root        *rootfs.Root
	Process     loader.Process
	MountPoints []string

	Host    *host.Host
	GPUs    []driver.GPU // those that the container gets
	Machine *rootfs.Root // the tree "/", where the operator's compat sets are; Root itself for a plain process
	// Store, unless nil, stands for the compat store. A set that has no files is judged by its note.
	Store []driver.Set

	Settings  config.Config
	Policy    config.Policy
	Supplying bool // cudafit is to supply the whole driver
	Later     Later
	// Runtimes, unless nil, is the result of an earlier search of the same container.
	Runtimes *runtimes.Found
	Prober   *probe.Prober
}

// Survey is the facts and the choice. Nothing changes it once Take has returned it.
type Survey struct {
	Input
	Inventory *discover.Inventory
	Supply    host.Supply
	Found     runtimes.Found

	HostSet *driver.Set // Host.Set, or what stands in for it; nil if there is neither
	// HostLoaded says that Facts.Host.CUDA comes from dlopen.
	HostLoaded bool
	Sets       []discover.Found // the files of each of Facts.Candidates
	Facts      choose.Facts
	Choice     choose.Choice // its Reasons are nil if the survey stopped before the choice

	Warnings []string
	// Cache holds what was learnt about the host, for the caller to save. It may be nil.
	Cache *host.Cache
}

// taker is a survey in the making.
type taker struct {
	Survey
	triedHost bool
}

func begin(in Input) *taker {
	s := &taker{Survey: Survey{Input: in, Choice: choose.Choice{Next: choose.None, Winner: choose.None}}}
	s.Facts = choose.Facts{Policy: in.Policy, Host: in.Host.ForPrediction(in.GPUs)}
	s.useHostSet(in.Host.Set)
	if in.Supplying {
		s.Supply = in.Host.Supply(in.Machine)
		s.Warnings = slices.Clone(s.Supply.Gaps)
	}
	return s
}

// Take surveys a container. An error comes with all that was found out before it.
func Take(in Input) (Survey, error) {
	s := begin(in)
	err := s.take()
	if errors.Is(err, rootfs.ErrChanged) { // the start of another container on the same rootfs has replaced a file
		s = begin(in)
		err = s.take()
	}
	return s.Survey, err
}

func (s *taker) take() error {
	scanErr := s.scan()
	s.useHostSet(s.findHostSet())
	if scanErr != nil {
		return scanErr
	}
	if s.Facts.Host.CUDA == 0 { // it has no note
		s.loadHost()
	}
	s.Facts.Work.Required = driver.ParseRequirement(s.Process.Getenv(cudart.RequireVariable))
	if s.Runtimes != nil {
		s.useRuntimes(*s.Runtimes)
	} else {
		s.useRuntimes(runtimes.Near(s.Root, s.Process, s.Inventory.Cudart))
	}
	if err := s.findCandidates(); err != nil {
		return err
	}
	s.learnOfRivals()
	s.choose()
	if !s.Found.Wide && s.needsWideSearch() {
		s.useRuntimes(s.Found.Widen(s.Root, s.Process))
		s.choose()
	}
	if s.Winner() == nil {
		return fmt.Errorf("no set of libraries works here: %w", s.Host.Missing)
	}
	return errors.Join(s.Root.Err(), s.Host.Root.Err())
}

// HostOnly surveys no more than it takes to supply the host's driver, and makes no choice. It serves
// where Take has failed, has run out of time or is not wanted.
func HostOnly(in Input) (Survey, error) {
	s := begin(in)
	s.Choice.Reasons = []reason.Reason{}
	if in.Host.Set == nil {
		return s.Survey, in.Host.Missing
	}
	var err error
	s.Inventory, err = discover.ScanSystemNames(in.Root, in.Process, slices.Concat(s.HostSet.Libraries, s.Supply.Libraries))
	return s.Survey, err
}

func (s *taker) scan() error {
	scanner := discover.Begin(s.Root, s.Process, discover.Options{
		Supplied: s.Supply.Libraries, MountPoints: s.MountPoints, HostRelease: s.Host.Release, Orin: s.Host.Orin,
		OnHost: s.Root == s.Machine,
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

func (s *taker) useRuntimes(found runtimes.Found) {
	s.Found = found
	s.Facts.Work.Runtimes = found.Runtimes
	s.Facts.Work.RuntimeGap = found.Gap()
	if found.Cut {
		s.warn(found.Gap())
	}
}

// needsWideSearch reports whether a runtime that lies anywhere in the image could change what becomes of the container.
func (s *taker) needsWideSearch() bool {
	if s.Root == s.Machine || s.Winner() == nil { // a machine is no image
		return false
	}
	outcome := s.Outcome()
	doomed, _ := s.Facts.Work.Doomed(s.Facts.Host, s.WinnerSet())
	mayBeToldOfFailure := outcome.Cause == predict.RuntimeTooNew && doomed.Use < cudart.Installed
	// The plan leaves a newer copy alone if the winner falls short.
	newerLoses := slices.ContainsFunc(s.Facts.Candidates, func(c choose.Candidate) bool {
		return !c.Stored && c.CUDA().Major() > s.CUDA().Major()
	})
	return s.Settings.Audit || s.Settings.Strict || mayBeToldOfFailure || newerLoses || s.Facts.DependsOnRuntime(s.Choice)
}

// learnOfRivals gathers what only matters if some candidate could win.
func (s *taker) learnOfRivals() {
	if !slices.ContainsFunc(s.Facts.Candidates, s.couldWin) {
		return
	}
	s.loadHost()
	s.describeGPUs()
	s.readGPUCode()
	s.Facts.MPS = mps.Find(s.Root, s.Process, s.Root != s.Machine)
	libcuda, found := s.Inventory.Resolve(driver.LibcudaSONAME)
	s.Facts.Proxy = found && libcuda.MayBeProxy()
	for i, f := range s.Sets {
		c := &s.Facts.Candidates[i]
		if c.Foreign() && s.Policy == config.Auto && len(s.Found.Runtimes) == 0 && !s.Facts.Installer {
			s.Facts.Installer = runtimes.HasInstaller(s.Root, s.Process)
		}
		if s.Facts.Proxy || s.Facts.MPS.Shared { // a proxy hides libcuda, but not its compiler
			jit, _ := f.Library(driver.PTXJIT)
			taken, found, hosts := s.TakesAfter(jit.SONAME, s.Later)
			c.Taken = found && !hosts && taken.Same(jit.File)
		}
	}
}

// choose loads what the choice asks for until it is final.
func (s *taker) choose() {
	for {
		s.Choice = choose.Choose(s.Facts)
		next := s.Choice.Next
		if next == choose.None {
			return
		}
		s.Facts.Candidates[next].Load = s.load(s.Sets[next])
	}
}

// couldWin reports whether a candidate could win, given the right GPUs and a need for it.
func (s *taker) couldWin(c choose.Candidate) bool {
	facts := s.Facts
	facts.Host.GPUs = nil
	facts.Work.Required.CUDA = math.MaxInt32
	return facts.Objection(c).None()
}

func (s *taker) warn(text string) {
	if !slices.Contains(s.Warnings, text) {
		s.Warnings = append(s.Warnings, text)
	}
}
