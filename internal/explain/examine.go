package explain

import (
	"errors"
	"slices"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/probe"
	"cudafit/internal/report"
)

// unloadable are the reasons of files that have nothing to tell the probe.
var unloadable = []reason.Code{reason.Empty, reason.Architecture, reason.Stub, reason.LoadFailed}

// examineAll loads the libraries that the choice could do without, where there is a question for them.
func (in *inquiry) examineAll() {
	for _, library := range in.libraries() {
		if set := in.setOf(library); set != nil && !slices.Contains(unloadable, library.Reason) {
			in.examine(library, set)
		}
		failsInit := library.Reason == reason.InitFailed && library.Init != nil
		if failsInit && in.Verify && !in.Config.Verify {
			in.warn(string(library.Path) + " passes every check but cuInit; " +
				"set verify = true, or the hook will choose it")
		}
	}
	for _, c := range in.survey.Inventory.Copies() {
		if c.Stem == driver.Libcuda && c.MayBeProxy() && !slices.Contains(in.Proxies, report.Text(c.Path)) {
			in.Proxies = append(in.Proxies, report.Text(c.Path))
		}
	}
}

// setOf finds the files that the survey described as library.
func (in *inquiry) setOf(library *Library) *driver.Set {
	s := in.survey
	if library.Source == report.FromHost {
		return s.HostSet
	}
	for i := range s.Sets {
		set := &s.Sets[i].Set
		if (set.Root != s.Inventory.Root) == library.OnHost && set.Libcuda().Path == string(library.Path) {
			return set
		}
	}
	return nil
}

func (in *inquiry) examine(library *Library, set *driver.Set) {
	asked := in.Verify || len(in.Symbols) > 0
	known := library.CUDAVersion != "" || library.Reason == reason.Broken
	if known && !asked {
		return
	}
	answer, err := in.load(set, probe.Request{Symbols: in.Symbols})
	if err != nil {
		library.ProbeError = report.Text(oneLine(err.Error()))
		return
	}
	library.CUDAVersion = answer.CUDA.String()
	library.Loaded = true
	library.Symbols = map[string]bool{}
	for _, symbol := range in.Symbols {
		library.Symbols[symbol] = slices.Contains(answer.Symbols, symbol)
	}
	if !in.Verify {
		return
	}
	answer, err = in.load(set, probe.Request{GPU: in.survey.GPUAccess()})
	switch {
	case err != nil:
		library.ProbeError = report.Text(oneLine(err.Error()))
	case answer.Init < 0:
		library.ProbeError = "it has no cuInit"
	default:
		library.Init = &answer.Init
	}
}

// load trusts only the files that were found on the host itself.
func (in *inquiry) load(set *driver.Set, request probe.Request) (answer probe.Answer, err error) {
	switch {
	case !set.HasFiles():
		err = errors.New("a what-if host has no library to load")
	case set != in.host.Set:
		answer, err = in.Prober.Load(set.Root, set.Libcuda(), request)
	default:
		answer, err = in.Prober.LoadHost(set, request)
	}
	_, err = probe.Version(answer, err)
	return answer, err
}
