package main

import (
	"fmt"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/tests/rig"
)

// withEnvironments adds directories of 20 files each, in which the wide search finds no runtime.
func withEnvironments(r *rig.Rig, dirs int) *rig.Rig {
	for i := range 20 * dirs {
		r.Write(fmt.Sprintf("/opt/app%d/lib%d/data%d", i/400, i/20, i), "")
	}
	return r
}

// searching gives the hook a store with a set that could win, so that it has to know the image's runtimes. Of
// the variables, those that lead to a runtime are gone.
func searching(store string) variant {
	return func(r *rig.Rig, spec *specs.Spec) {
		spec.Process.Env = slices.DeleteFunc(spec.Process.Env, func(setting string) bool {
			return strings.HasPrefix(setting, "NVIDIA_REQUIRE_CUDA=")
		})
		entry := r.HookEntry()
		entry.Args = append(entry.Args, "--compat-store", store)
		rig.AddHook(spec, rig.CreateRuntime, entry)
	}
}

// searchTime is what the wide search adds: the time with a store that could change the choice, less that with an empty one.
func (b *bench) searchTime(r *rig.Rig, set string) float64 {
	store := r.TempDir()
	r.Sh(r.Program("cudafit"), "compat", "add", "--config", "/dev/null", "--compat-store", store, set)
	empty := r.TempDir()
	return medians(b.rounds, func() []float64 {
		ms := round(r, nil, searching(store), searching(empty))
		return []float64{ms[0] - ms[1]}
	})[0]
}

func (b *bench) search(image func(dirs int) *rig.Rig) {
	const dirs = 500
	set := b.RealRelease(rig.Newest)
	small, large := b.searchTime(image(dirs), set), b.searchTime(image(10*dirs), set)
	fmt.Printf("  %-44s %7.1f ms for %d directories, %.1f ms for ten times as many\n", "the wide search adds", small, dirs, large)
}

func (b *bench) realSearch() {
	r := onMachine(b.Owner, false)
	fmt.Printf("  %-44s %7.1f ms\n", "real image, the wide search adds", b.searchTime(r, r.GPUCompat(rig.NewerVariable, rig.Newest)))
}
