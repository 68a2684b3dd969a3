package explain

import (
	"cmp"
	"slices"

	"cudafit/internal/account"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/hookspec"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/source/target"
	"cudafit/internal/survey"
)

// later is what other tools do to the container's loader.
func (in *inquiry) later() survey.Later {
	byToolkit := in.usesLegacyHook() || hookspec.Runs(in.hooks(), hookspec.EnableCompat)
	if byToolkit && !in.started() { // or they have done their work
		return survey.Later{Engine: true, Compat: true}
	}
	return survey.Later{Engine: in.Target.Supplied}
}

// compareWithout foresees the start without cudafit, and with NVIDIA's toolkit alone.
func (in *inquiry) compareWithout() {
	in.Without = in.foresee(in.later())
	if !in.started() {
		in.Toolkit = in.foresee(survey.Later{Engine: true, Compat: true})
	}
}

// started reports whether the question is about a container as it runs now.
func (in *inquiry) started() bool { return in.Target.Kind == target.Process && !in.WhatIf }

// foresee follows the loader in a container that cudafit has no hand in.
func (in *inquiry) foresee(later survey.Later) *Without {
	w := &Without{}
	taken := in.survey.Without(later)
	switch {
	case taken.Missing:
		w.takes = "the loader finds no " + driver.LibcudaSONAME
	case taken.Own:
		w.Source = report.FromHost
		w.takes = "the loader takes " + describe(w.Source, string(taken.Release), taken.CUDA.String())
	default:
		w.Source, w.Path = report.FromCompat, report.Text(taken.Copy.Path)
		w.takes = "the loader takes " + taken.Copy.Path
	}
	if library := in.libraryAt(w); library != nil { // explain may have loaded what the choice did not
		w.Path = library.Path
		taken.CUDA = cmp.Or(parseCUDA(library.CUDAVersion), taken.CUDA)
		taken.Init = cmp.Or(library.Init, taken.Init)
	}
	w.DriverVersion, w.CUDAVersion = string(taken.Release), taken.CUDA.String()
	w.problem = in.outlook(taken.Set)
	for _, unsafePath := range slices.Backward(in.survey.Inventory.Search.LibraryPath) {
		if c, ok := inLegacyDirs(in.survey.Inventory.Dir(unsafePath)); ok {
			w = &Without{
				takes:   "a glibc before 2.37 takes " + c.Path + " on some processors",
				problem: predict.Doubt("which cannot be foreseen").OfLibcuda(),
			}
		}
	}
	w.Verdict, w.Error = w.problem.Answer(), w.problem.Error
	w.Detail = report.Text(w.problem.After(w.takes))
	if w.problem.None() {
		w.Detail += ", which works"
		if judged := account.Runtimes(in.facts, taken.Set); len(judged) > 0 && judged[0].Verdict == cudart.MinorOnly {
			w.Detail += ", but newer PTX fails with error 222"
		}
	}
	return w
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
	return in.library(func(l *Library) bool {
		return l.Source == w.Source && (l.Path == w.Path || l.Source == report.FromHost)
	})
}
