package explain

import (
	"cmp"
	"slices"

	"cudafit/internal/choose"
	"cudafit/internal/cudart"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/driver/reason"
	"cudafit/internal/explain/target"
	"cudafit/internal/explain/verdict"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/survey"
)

// compareWithout foresees the start without cudafit, and with NVIDIA's toolkit alone. The two are
// one where the spec has the toolkit's hooks.
func (in *inquiry) compareWithout() {
	plain := survey.Later{Engine: in.Target.Supplied}
	if in.started() { // whatever hooks it had have done their work
		in.Without = in.foresee(plain)
		return
	}
	in.Toolkit = in.foresee(survey.Later{Engine: true, Compat: true})
	in.Without = in.Toolkit
	if !in.usesLegacyHook() && !in.hasHook(isCompatHook) {
		in.Without = in.foresee(plain)
	}
}

// started reports whether the question is about a container as it runs now.
func (in *inquiry) started() bool { return in.Target.Kind == target.Process && !in.host.Assumed }

// foresee follows the loader in a container that cudafit has no hand in.
func (in *inquiry) foresee(later survey.Later) *Without {
	w := &Without{}
	problem := in.followLoader(w, later)
	cuda := parseCUDA(w.CUDAVersion)
	problem = in.outlook(problem, cuda, driver.Release(w.DriverVersion))
	w.Verdict, w.Error, w.cause = cmp.Or(problem.verdict, verdict.WillWork), problem.code, problem.text
	w.Detail = report.Text(problem.after(w.takes))
	if problem.none() {
		w.Detail += ", which works"
	}
	if problem.none() && len(in.runtimes) > 0 && cuda != 0 {
		judged, _ := cudart.Judge(in.runtimes[0].CUDA, cuda, driver.Release(w.DriverVersion))
		if judged == cudart.MinorOnly {
			w.Detail += ", but newer PTX fails with error 222"
		}
	}
	return w
}

// followLoader describes in w the libcuda that the loader takes, and says what is wrong with that file.
func (in *inquiry) followLoader(w *Without, later survey.Later) finding {
	s := in.survey
	for _, unsafePath := range s.Inventory.Search.LibraryPath {
		if c, ok := inLegacyDirs(s.Inventory.Dir(unsafePath)); ok {
			w.takes = "a glibc before 2.37 takes " + c.Path + " on some processors"
			return doubt("which cannot be foreseen")
		}
	}
	c, found, hosts := s.TakesAfter(driver.LibcudaSONAME, later)
	switch {
	case !found:
		w.takes = "the loader finds no " + driver.LibcudaSONAME
		return failure(insufficientDriver, "which gives error 35")
	case hosts:
		w.Source = report.FromHost
		w.DriverVersion, w.CUDAVersion = string(s.HostSet.Release), s.Facts.Host.CUDA.String()
		if own := in.library(func(l *Library) bool { return l.Source == report.FromHost }); own != nil {
			w.Path = own.Path
		}
		w.takes = "the loader takes " + describe(w.Source, w.DriverVersion, w.CUDAVersion)
		return worst(probed(in.libraryAt(w)), in.mixedWith(w, later))
	}

	w.Source, w.Path = report.FromCompat, report.Text(c.Path)
	w.DriverVersion, w.CUDAVersion = string(c.Release), c.Note.CUDA.String()
	w.takes = "the loader takes " + c.Path
	if problem := in.tryLoad(c); !problem.none() {
		return problem
	}
	library := in.libraryAt(w)
	if library != nil {
		w.DriverVersion, w.CUDAVersion = library.DriverVersion, library.CUDAVersion
	}
	foreseen := in.tryInit(choose.Candidate{Release: c.Release, Note: c.Note})
	if library != nil && library.Init != nil && foreseen.code != 0 { // what its cuInit answered counts
		foreseen = finding{}
	}
	// A runtime asks for the driver's version before it calls cuInit.
	tooOld := in.judgeRuntime(parseCUDA(w.CUDAVersion), c.Release)
	return worst(tooOld, foreseen, probed(library), in.mixedWith(w, later))
}

// inLegacyDirs looks in subdirectories such as tls/x86_64.
func inLegacyDirs(dir *discover.Dir) (discover.Copy, bool) {
	if dir == nil {
		return discover.Copy{}, false
	}
	for _, sub := range dir.WithSubdirs()[1:] {
		if c, ok := sub.Copy(driver.LibcudaSONAME); ok && !slices.Contains(dir.HWCaps, sub) {
			return c, true
		}
	}
	return discover.Copy{}, false
}

func (in *inquiry) libraryAt(w *Without) *Library {
	return in.library(func(l *Library) bool { return l.Path == w.Path && l.Source == w.Source })
}

// tryLoad foresees the dlopen of a file of the container's.
func (in *inquiry) tryLoad(c discover.Copy) finding {
	switch {
	case c.Kind == discover.Stub:
		return stubFailure()
	case c.MayBeProxy():
		return doubt("which is a proxy, and what that loads cannot be known")
	case c.Kind != discover.Driver:
		return failsWith(insufficientDriver, "it is empty or broken, and does not load")
	case c.Traits.NoExec || !in.Target.Process.CanRead(c.Node):
		return failsWith(insufficientDriver, "the container's user may not load it")
	}
	return finding{}
}

func stubFailure() finding { return failsWith(probe.StubStatus, "it is the toolkit's stub") }

// tryInit foresees the cuInit and the first context of a libcuda that is not the host's own file.
func (in *inquiry) tryInit(c choose.Candidate) finding {
	facts := in.survey.Facts
	facts.Host.GPUs = in.identified()
	kernel := facts.Host.Release
	bothKnown := c.Release != "" && kernel != ""
	switch {
	case facts.Host.Platform == driver.WSL:
		return failure(0, "on WSL2 only Windows's own libcuda can reach the GPU")
	case bothKnown && isBranch(kernel) && c.Release.Branch() == kernel.Branch():
		return doubt("which works only if the host's release is no later than " + string(c.Release) +
			"; give --driver the whole release")
	case bothKnown && c.Release.Compare(kernel) == 0:
		return finding{}
	case bothKnown && c.Release.Compare(kernel) < 0, c.Note.CUDA != 0 && c.Note.CUDA < facts.Host.CUDA:
		return failsWith(driverMismatch, "it is older than the kernel driver")
	}
	switch objection := facts.CompatObjection(c); objection.Code {
	case "":
		return finding{}
	case reason.GPU:
		return failsWith(compatUnsupported, "the GPU does not support forward compatibility")
	case reason.GPUDropped:
		return failure(0, objection.Detail)
	default:
		return failsWith(driverMismatch, "it does not run on this kernel driver")
	}
}

// probed is what loading a library has shown to be wrong with it.
func probed(library *Library) finding {
	switch {
	case library == nil:
	case library.Init != nil && *library.Init != 0:
		return failsWith(*library.Init, "so its cuInit answered")
	case library.Reason == reason.Stub:
		return stubFailure()
	case library.Reason == reason.LoadFailed:
		return failsWith(insufficientDriver, "it does not load")
	}
	return finding{}
}

// mixedWith asks whether the loader would give a libcuda the PTX compiler of another release.
func (in *inquiry) mixedWith(w *Without, later survey.Later) finding {
	var release driver.Release
	switch jit, found, hosts := in.survey.TakesAfter(driver.PTXJIT+".1", later); {
	case hosts:
		release = in.host.Release
	case found:
		release = jit.Release
	}
	if release == "" || w.DriverVersion == "" || string(release) == w.DriverVersion {
		return finding{}
	}
	return failure(0, "its PTX compiler would be of release "+string(release)+", and such a mix crashes")
}
