package survey

import (
	"cmp"
	"slices"
	"strings"

	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/probe"
)

func (s *taker) useHostSet(set *driver.Set) {
	s.HostSet = set
	if set != nil {
		s.Facts.Host.HasSet = true
		s.Facts.Host.CUDA = set.Note.CUDA
	}
}

// findHostSet falls back on libraries of the kernel driver's release that the container has, as it
// does when another tool mounted them from a place that we do not know. On WSL2 those come first:
// only the tool that mounted them knows which of Windows's driver stores is in use.
func (s *taker) findHostSet() *driver.Set {
	if s.Host.Set == nil && s.Host.Missing != nil {
		s.warn(s.Host.Missing.Error())
	}
	if s.Host.Set != nil && s.Host.Platform != driver.WSL {
		return s.Host.Set
	}
	for _, dir := range s.Inventory.Dirs {
		for _, c := range dir.Copies {
			if set := s.standIn(dir, c); set != nil {
				return set
			}
		}
	}
	return s.Host.Set
}

// standIn is the set around c, if c can serve as the host's libcuda.
func (s *taker) standIn(dir *discover.Dir, c discover.Copy) *driver.Set {
	if c.Stem != driver.Libcuda || (c.Kind != discover.Driver && !c.MayBeProxy()) {
		return nil
	}
	switch {
	case s.Host.Platform == driver.Linux && c.Release == s.Host.Release:
		return host.SetIn(s.Root, dir.Path, c.Release)
	case s.mayBeWindowsDriver(c) && !dir.Compat:
		return host.SetIn(s.Root, dir.Path, "")
	}
	return nil
}

// mayBeWindowsDriver reports whether c looks like WSL2's libcuda, which has neither a release nor a note.
func (s *taker) mayBeWindowsDriver(c discover.Copy) bool {
	mounted := c.Mount != s.Root.Top().Mount
	return s.Host.Platform == driver.WSL && mounted && c.Release == "" && c.Name() == driver.LibcudaSONAME
}

// isHostSet reports whether f is the host's own set seen from the container, and so no rival.
func (s *taker) isHostSet(f discover.Found) bool {
	if s.HostSet == nil {
		return false
	}
	libcuda, own := f.Libcuda(), s.HostSet.Libcuda()
	mounted := libcuda.Mount != f.Root.Top().Mount
	if s.Host.Platform == driver.WSL && mounted && strings.HasPrefix(libcuda.Path, "/usr/lib/wsl/") {
		return true
	}
	samePath := f.Root.HostPath(libcuda.Path) == s.HostSet.Root.HostPath(own.Path)
	return libcuda.Same(own) && (mounted || samePath)
}

func (s *taker) cache() *host.Cache {
	if s.Cache == nil {
		s.Cache = s.Host.OpenCache(s.Settings.CacheDir)
	}
	return s.Cache
}

// loadHost gets the host's version by dlopen. If that fails, its note stands.
func (s *taker) loadHost() {
	if s.HostSet == nil || !s.HostSet.HasFiles() || s.triedHost {
		return
	}
	s.triedHost = true
	version, err := s.askHost()
	if err != nil {
		s.warn("the host's libcuda was not loaded, so its note and release stand for it: " + err.Error())
		return
	}
	s.Facts.Host.CUDA = version
	s.HostLoaded = true
}

func (s *taker) askHost() (driver.CUDA, error) {
	if s.HostSet != s.Host.Set { // it lies in the container, so it is not trusted
		return probe.Version(s.Prober.Load(s.HostSet.Root, s.HostSet.Libcuda(), probe.Request{}))
	}
	if version := s.cache().CUDA; version != 0 {
		return version, nil
	}
	version, err := probe.Version(s.Prober.LoadHost(s.HostSet, probe.Request{}))
	if err == nil {
		s.cache().SetCUDA(version)
	}
	return version, err
}

// describeGPUs takes each GPU's brand and compute capability from NVML, where the host has it.
func (s *taker) describeGPUs() {
	gpus := s.Facts.Host.GPUs
	if nvml, ok := s.Host.NVML(); ok && len(gpus) > 0 {
		cache := s.cache()
		unasked := func(card driver.GPU) bool {
			_, asked := cache.Brands[card.Minor]
			return !asked
		}
		if slices.ContainsFunc(gpus, unasked) {
			s.askNVML(s.Host.Root.HostPath(nvml.Path))
		}
		for i, card := range gpus {
			gpus[i].Brand = cache.Brands[card.Minor]
			gpus[i].Capability = cmp.Or(cache.Capabilities[card.Minor], card.Capability)
		}
	}
}

// askNVML keeps only what NVML said. After a failure, or for a GPU that it left out, it is asked again next time.
func (s *taker) askNVML(library string) {
	devices, err := s.Prober.Devices(library)
	if err != nil {
		s.warn("NVML did not answer, so the GPUs are judged by their model names: " + err.Error())
	}
	for _, device := range devices {
		if device.Brand != 0 {
			s.cache().SetGPU(device.Minor, device.Brand, device.Capability)
		}
	}
}
