package survey

import (
	"fmt"

	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
)

// MaxUnknown bounds the files that must be loaded to learn what they are.
const MaxUnknown = 16

// identify tells stubs from proxies where names and headers could not.
func (s *taker) identify(unknown []discover.Copy) (map[string]discover.Kind, error) {
	kinds := map[string]discover.Kind{}
	loaded := 0
	for _, c := range unknown {
		if s.isHostFile(c) {
			kinds[c.Path] = discover.Driver
			continue
		}
		loaded++
		if loaded > MaxUnknown {
			return kinds, fmt.Errorf("%w: more than %d files with a driver's name that are no driver",
				rootfs.ErrLimit, MaxUnknown)
		}
		kinds[c.Path] = s.stubOrProxy(c)
	}
	return kinds, nil
}

func (s *taker) isHostFile(c discover.Copy) bool {
	if c.Stem == driver.NVML {
		nvml, ok := s.Host.NVML()
		return ok && c.Same(nvml)
	}
	return (s.Host.Set != nil && c.Same(s.Host.Set.Libcuda())) || s.mayBeWindowsDriver(c)
}

func (s *taker) stubOrProxy(c discover.Copy) discover.Kind {
	answer, err := s.Prober.Load(s.Root, c.Node, probe.Request{})
	// Unloaded, a stub gives itself away by having no means to pass a call on.
	if answer.Status == probe.StubStatus || (probe.Inconclusive(err) && !c.Forwards) {
		return discover.Stub
	}
	if c.Stem == driver.Libcuda {
		s.warn(c.Path + " is no NVIDIA driver and is left in place as a proxy; " +
			"if it brings its own libcuda, set CUDAFIT_POLICY=host")
	}
	return discover.Proxy
}
