package gpucode_test

import (
	"testing"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/driver"
	made "cudafit/tests/gpucode"
)

func TestFit(t *testing.T) {
	const usual = "sm_80 sm_90"
	for name, c := range map[string]struct {
		code    gpucode.Code
		gpu     gpu.Capability
		cuda    driver.CUDA
		want    gpucode.Outcome
		failing int
	}{
		"its own cubin":                {made.CodeOf("sm_90"), 90, 13000, gpucode.Native, 0},
		"a cubin of a lower minor":     {made.CodeOf("sm_80"), 89, 13000, gpucode.Native, 0},
		"a cubin of a higher minor":    {made.CodeOf("sm_89"), 86, 13000, gpucode.NoCode, 1},
		"cubins of a lower major":      {made.CodeOf("sm_80 sm_89"), 90, 13000, gpucode.NoCode, 1},
		"a specific cubin":             {made.CodeOf("sm_90a"), 90, 13000, gpucode.Native, 0},
		"a specific cubin on its kin":  {made.CodeOf("sm_100a"), 103, 13000, gpucode.NoCode, 1},
		"a family's cubin":             {made.CodeOf("sm_100f"), 103, 13000, gpucode.Native, 0},
		"a family's PTX elsewhere":     {made.CodeOf("compute_100f@8.8"), 120, 13000, gpucode.NoCode, 1},
		"specific PTX on a later GPU":  {made.CodeOf("compute_90a@8.0"), 100, 13000, gpucode.NoCode, 1},
		"older PTX":                    {made.CodeOf("compute_80@9.0"), 90, 13000, gpucode.Compiled, 0},
		"PTX for a later GPU":          {made.CodeOf("compute_100@8.8"), 90, 13000, gpucode.NoCode, 1},
		"PTX of a later toolkit":       {made.CodeOf("sm_80 compute_80@9.1"), 90, 13000, gpucode.TooNew, 1},
		"the nearest PTX is too new":   {made.CodeOf("compute_75@7.0 compute_80@9.2"), 90, 13000, gpucode.TooNew, 1},
		"only a farther PTX is":        {made.CodeOf("compute_75@9.2 compute_80@7.0"), 90, 13000, gpucode.Compiled, 0},
		"a cubin beside such PTX":      {made.CodeOf("sm_90 compute_90@9.1"), 90, 13000, gpucode.Native, 0},
		"PTX and no known CUDA":        {made.CodeOf("compute_80@7.0"), 90, 0, gpucode.Unknown, 0},
		"only input for the linker":    {made.CodeOf("lto_80"), 90, 13000, gpucode.Unknown, 0},
		"a few kernels for a new GPU":  {made.CodeOf(usual, usual, usual+" sm_120a"), 120, 13000, gpucode.NoCode, 2},
		"a few kernels for one GPU":    {made.CodeOf(usual, usual, "sm_90a"), 80, 13000, gpucode.Native, 1},
		"other kernels for each GPU":   {made.CodeOf("sm_90a", "sm_90a", "sm_90a", "sm_80"), 86, 13000, gpucode.Native, 3},
		"and none of them for this":    {made.CodeOf("sm_90a", "sm_80"), 75, 13000, gpucode.NoCode, 2},
		"no list that most have alike": {made.CodeOf("sm_90a sm_120f", "sm_75 sm_80", "sm_100"), 75, 13000, gpucode.Native, 2},
	} {
		if fit := c.code.Fit(c.gpu, c.cuda); fit.Outcome != c.want || fit.Failing != c.failing {
			t.Errorf("%s: got %+v, want %s with %d failing", name, fit, c.want, c.failing)
		}
	}
}

func TestTheToolkitShowsInTheCode(t *testing.T) {
	for targets, want := range map[string]string{
		"compute_70@6.0": "9.0", "compute_70@6.3": "10.0", "compute_75@6.5": "10.2", "compute_80@7.8": "11.8",
		"compute_80@8.0": "12.0", "compute_80@8.5": "12.5", "compute_80@8.7": "12.8", "compute_80@8.8": "12.9",
		"compute_80@9.2": "13.2", "sm_90@1.7": "11.8", "sm_90@1.7 sm_120@1.8": "12.8", "sm_75@1.8": "13.0", "": "",
	} {
		if got := made.CodeOf(targets).BuiltWith().String(); got != want {
			t.Errorf("%q needs CUDA %s, want %s", targets, got, want)
		}
	}
}
