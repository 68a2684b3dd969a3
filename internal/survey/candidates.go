package survey

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
	"cudafit/internal/store"
)

// MaxSets bounds the distinct libcuda files in one image.
const MaxSets = 256

// newestMeasuredBranch is the last whose GPUs have been checked against the table in package gpu.
const newestMeasuredBranch = 595

// findCandidates lists the image's sets, the operator's and the store's.
func (s *taker) findCandidates() error {
	found := s.Inventory.Sets()
	for _, dir := range s.Settings.CompatDirs {
		sets, err := s.setsOnHost(dir, dir)
		if rootfs.Fatal(err) {
			return fmt.Errorf("compat_dirs: %w", err)
		}
		if err != nil {
			s.warn("compat_dirs: " + err.Error())
		}
		found = append(found, sets...)
	}
	if len(found) > MaxSets {
		return fmt.Errorf("%w: more than %d copies of libcuda", rootfs.ErrLimit, MaxSets)
	}
	for _, f := range found {
		if !s.isHostSet(f) {
			s.addCandidate(f, false)
		}
	}
	if s.Policy == config.Host || s.Policy == config.Off {
		return nil
	}
	s.Machine.Tolerate(s.addStoredSets)
	return nil
}

// addStoredSets leaves out what it cannot read. The container is then no worse off than on a host without that.
func (s *taker) addStoredSets() {
	for _, set := range s.Store {
		s.addCandidate(discover.Found{Set: set}, true)
	}
	if s.Store != nil {
		return
	}
	dirs, err := store.Dirs(s.Settings.CompatStore)
	if err != nil {
		s.warn("the compat store is left out: " + err.Error())
	}
	for _, dir := range dirs {
		sets, err := s.setsOnHost(cmp.Or(s.Settings.CompatStore, store.DefaultDir), dir)
		if err != nil {
			s.warn("a stored set is left out: " + err.Error())
		}
		for _, f := range sets {
			s.addCandidate(f, true)
		}
	}
}

// setsOnHost gives the sets in dir, which is top or lies in it, unless other users could have put them there.
func (s *taker) setsOnHost(top, dir string) ([]discover.Found, error) {
	// What the store holds was checked when it was added.
	inventory, err := discover.ScanCompatDir(s.Machine, s.Process, dir, discover.Options{Checked: dir != top})
	if err != nil {
		return nil, err
	}
	if len(inventory.Dirs) == 0 {
		return nil, errors.New(dir + " is no directory on this host")
	}
	sets := inventory.Sets()
	paths := []string{dir}
	for _, set := range sets {
		for _, lib := range set.Libraries {
			paths = append(paths, lib.File.Path)
		}
	}
	if err := s.Machine.CheckGuarded(top, paths...); err != nil {
		return nil, err
	}
	return sets, nil
}

func (s *taker) addCandidate(f discover.Found, stored bool) {
	s.Sets = append(s.Sets, f)
	s.Facts.Candidates = append(s.Facts.Candidates, choose.Candidate{
		Path: f.Libcuda().Path, Release: f.Release, Note: f.Note, Flaw: f.Flaw, Misplaced: f.Misplaced,
		Stored: stored, Dormant: f.Dormant,
	})
}

func loadKey(f discover.Found) string { return host.LoadKey(f.BuildID, f.Libcuda().Size, f.Note) }

// load tries a candidate: by what the host remembers of it, or else in the confined probe.
func (s *taker) load(f discover.Found) *choose.Load {
	if !f.HasFiles() {
		return &choose.Load{}
	}
	if !s.Settings.Verify && s.cache().Remembers(loadKey(f)) {
		return &choose.Load{CUDA: f.Note.CUDA, Remembered: true}
	}
	return s.probe(f)
}

func (s *taker) probe(f discover.Found) *choose.Load {
	var request probe.Request
	if s.Settings.Verify {
		request.GPU = s.GPUAccess()
	}
	answer, err := s.Prober.Load(f.Root, f.Libcuda(), request)
	version, unsound := probe.Version(answer, err)
	path := f.Libcuda().Path
	switch {
	case errors.Is(err, probe.ErrNotTried) && s.Settings.Verify:
		return &choose.Load{
			Failure: reason.InitFailed.Because("verify is set and cuInit could not be tried: " + err.Error()),
		}
	case probe.Inconclusive(err):
		s.warn(path + " was not loaded, so its note decides: " + err.Error())
		return &choose.Load{}
	case err != nil && s.Host.Platform == driver.Jetson && f.Note.CUDA != 0:
		s.warn(path + " needs the board's libraries, which the probe does not have, so its note decides")
		return &choose.Load{}
	case err != nil:
		return &choose.Load{Failure: reason.LoadFailed.Because("it does not load (" + err.Error() + "); reinstall it")}
	case answer.Status == probe.StubStatus:
		return &choose.Load{Failure: reason.Stub.Because("it answers with error 34, as the toolkit's stub does")}
	case unsound != nil:
		return &choose.Load{Failure: reason.LoadFailed.Because(unsound.Error() + "; reinstall it")}
	case answer.Init != 0:
		failure := reason.InitFailed.Because(
			"cuInit fails with error " + strconv.Itoa(answer.Init) + " on this host's GPUs",
		)
		return &choose.Load{CUDA: version, Failure: failure, Init: &answer.Init}
	}
	if version == f.Note.CUDA {
		s.cache().Remember(loadKey(f))
	}
	return &choose.Load{CUDA: version}
}

// readGPUCode asks each candidate which GPUs it holds code for, where that is in doubt: some branch has
// dropped one of the container's GPUs, or the candidate is of a branch that nobody has checked.
func (s *taker) readGPUCode() {
	anyDropped := slices.ContainsFunc(s.Facts.Host.GPUs, func(card driver.GPU) bool {
		return card.Capability.Branches().Last != 0
	})
	for i, f := range s.Sets {
		checked := f.Release != "" && f.Release.Branch() <= newestMeasuredBranch
		if (checked && !anyDropped) || !f.HasFiles() || !s.couldWin(s.Facts.Candidates[i]) {
			continue
		}
		oldest, err := driver.OldestGPU(f.Root, f.Libcuda())
		if err != nil {
			s.warn(f.Libcuda().Path + " could not be read, so its branch says which GPUs it supports: " + err.Error())
		}
		s.Facts.Candidates[i].OldestGPU = oldest
	}
}

// GPUAccess is what a probe needs in order to run cuInit on the container's GPUs and no others.
func (s *Survey) GPUAccess() *probe.GPU {
	access := &probe.GPU{ProcDir: s.Host.ProcDir}
	for _, name := range []string{"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"} {
		access.Nodes = append(access.Nodes, s.Host.DevDir+"/"+name)
	}
	for _, card := range s.GPUs {
		access.Nodes = append(access.Nodes, s.Host.DevDir+"/nvidia"+strconv.Itoa(card.Minor))
		if card.Bus != "" {
			access.Buses = append(access.Buses, card.Bus)
		}
	}
	return access
}
