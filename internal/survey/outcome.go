package survey

import (
	"cmp"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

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
func (s *Survey) CUDA() driver.CUDA { return s.WinnerSet().CUDA }

// WinnerSet is the winner for package predict.
func (s *Survey) WinnerSet() predict.Set {
	if s.CompatWins() {
		return s.Facts.Candidates[s.Choice.Winner].Set()
	}
	return s.hostsSet()
}

func (s *Survey) hostsSet() predict.Set {
	if s.HostSet == nil {
		return predict.Set{Missing: true}
	}
	return predict.Set{Own: true, Release: s.HostSet.Release, CUDA: s.Facts.Host.CUDA}
}

// Outcome is what the winner does for the container.
func (s *Survey) Outcome() predict.Finding {
	return predict.Outcome(s.Facts.Host, s.WinnerSet(), s.Facts.Work)
}

// Taken is the libcuda that the loader takes where cudafit does nothing.
type Taken struct {
	predict.Set
	Copy      discover.Copy // zero if it is Missing, or the host's and yet to be mounted
	Candidate int           // its place among the candidates, or choose.None
}

// Without follows the loader once the other tools have done their work.
func (s *Survey) Without(later Later) Taken {
	c, found, hosts := s.TakesAfter(driver.LibcudaSONAME, later)
	taken := Taken{Copy: c, Candidate: choose.None}
	switch {
	case !found:
		taken.Missing = true
	case hosts:
		taken.Set = s.hostsSet()
	case c.MayBeProxy():
		taken.Proxy = true
	default:
		taken.Candidate = slices.IndexFunc(s.Sets, func(f discover.Found) bool { return f.Libcuda().Same(c.Node) })
		taken.Set = predict.Set{Release: c.Release, Note: c.Note, CUDA: c.Note.CUDA}
		if taken.Candidate != choose.None {
			taken.Set = s.Facts.Candidates[taken.Candidate].Set()
		}
		taken.CUDA = cmp.Or(taken.CUDA, cudart.OfBranch(taken.Release.Branch()))
		taken.Flaw = cmp.Or(s.Inventory.LoadFlaw(c), taken.Flaw)
	}
	taken.MixedWith = s.otherCompiler(taken.Release, later)
	return taken
}

// otherCompiler is the release of a compiler that the loader would give to the libcuda of another release.
func (s *Survey) otherCompiler(release driver.Release, later Later) driver.Release {
	for _, member := range driver.Members[1:] {
		if release == "" || !member.Core(release) {
			continue
		}
		var other driver.Release
		switch c, found, hosts := s.TakesAfter(member.SONAME(release), later); {
		case hosts:
			other = s.HostSet.Release
		case found:
			other = c.Release
		}
		if other != "" && other != release {
			return other
		}
	}
	return ""
}
