package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
)

// checkRuntimes names the compat release for each CUDA runtime that a recent container could not run, and
// that the next one could not either.
func (e *examination) checkRuntimes() {
	const check = "runtime"
	if e.Log == "" {
		return
	}
	failed, err := failedRuntimes(e.Log, time.Now().Add(-recent))
	if err != nil {
		e.add(check, Warning, "could not look for containers whose CUDA runtime cannot run: "+oneLine(err),
			"run cudafit doctor as root")
	}
	for _, runtime := range slices.Sorted(maps.Keys(failed)) {
		if !e.starts(runtime) {
			c := failed[runtime]
			detail := fmt.Sprintf("the CUDA %s runtime of %s cannot run on this host (error 35)",
				runtime, cmp.Or(c.Image, c.Name, c.ID))
			e.add(check, Warning, detail, e.facts().Remedy(runtime).Text)
		}
	}
}

// failedRuntimes gives the last container of each. One without a remedy has asked for no compat.
func failedRuntimes(log string, since time.Time) (map[driver.CUDA]report.Container, error) {
	reader := logreader.New(log)
	defer reader.Close()
	failed := map[driver.CUDA]report.Container{}
	err := reader.Poll(func(entry logreader.Entry) {
		r := entry.Runtime
		if r == nil || r.Verdict != cudart.CannotRun || r.Remedy == "" || entry.Time.Before(since) {
			return
		}
		if runtime, err := driver.ParseCUDA(r.CUDAVersion); err == nil {
			failed[runtime] = entry.Container
		}
	})
	return failed, err
}

// starts reports whether one of the sets that this host offers now lets a runtime start.
func (e *examination) starts(runtime driver.CUDA) bool {
	sets := append([]offer{{release: e.host.Release, cuda: e.hostCUDA}}, e.compats...)
	return slices.ContainsFunc(sets, func(set offer) bool {
		work := predict.Work{Runtimes: []cudart.Runtime{{CUDA: runtime}}}
		// The checks of the store and of compat_dirs have found that each runs on this kernel driver.
		return !predict.Outcome(e.facts(), predict.Set{Own: true, Release: set.release, CUDA: set.cuda}, work).Fails()
	})
}
