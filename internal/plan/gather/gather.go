// Package gather reads what a plan depends on beyond a survey, so that package plan need read nothing.
package gather

import (
	"errors"
	"slices"
	"strings"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/plan"
	"cudafit/internal/predict"
	"cudafit/internal/survey"
)

// Input describes the container for a plan. The caller adds what only it knows of its mounts and hooks.
func Input(s *survey.Survey) (plan.Input, error) {
	in := plan.Input{
		Inventory: s.Inventory, Winner: s.Winner(), HostSet: s.HostSet, Platform: s.Host.Platform,
		Supply: s.Supply, Supplying: s.Supplying, Method: s.Settings.Method,
		FallsShort: s.Outcome().Cause == predict.RuntimeTooNew,
	}
	if !s.Supplying {
		in.Companions, in.Supply = companions(s)
	}
	if s.CompatWins() {
		in.Foreign = s.Facts.Candidates[s.Choice.Winner].Foreign()
		in.OpenCL, in.OpenCLNamed = openCL(s)
	}
	for i, why := range s.Choice.Reasons {
		if why.Code == reason.NotNeeded && s.Sets[i].Dormant && len(s.Found.Runtimes) == 0 {
			in.Spared = append(in.Spared, s.Sets[i].Dir)
		}
	}
	sites, err := discover.LookAt(s.Root, plan.Paths(s.Inventory, in.Supply))
	in.Sites = sites
	return in, errors.Join(err, s.Root.Err(), s.Host.Root.Err())
}

// openCL gives the host's OpenCL library if the container has it, and reports whether a vendor file of the image
// names a library by more than its SONAME.
func openCL(s *survey.Survey) (lib *driver.Library, named bool) {
	if s.HostSet != s.Host.Set || (!s.Supplying && !s.Inventory.Has(driver.OpenCL)) {
		return nil, false
	}
	own, found := s.Host.Companion(driver.OpenCL)
	if !found {
		return nil, false
	}
	const most = 16
	vendors, _ := s.Root.Glob("/etc/OpenCL/vendors/*.icd") // the root's Err keeps an I/O error
	for _, vendor := range vendors[:min(len(vendors), most)] {
		text, _ := s.Root.ReadFile(vendor, 4<<10) // likewise
		name := strings.TrimSpace(string(text))
		named = named || (strings.Contains(name, driver.OpenCL) && name != own.SONAME)
	}
	return &own, named
}

// companions finds the host's counterparts of the image's stubs and baked-in copies of NVML, the video
// libraries and their like. If the container has not been given such a counterpart, it also lacks the
// libraries that this one links to, so then all of them must be supplied. NVML links to none.
func companions(s *survey.Survey) (counterparts, supply host.Supply) {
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
