package predict_test

import (
	"strings"
	"testing"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

func TestRemedy(t *testing.T) {
	const h100, v100, geforce = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-32GB", "NVIDIA GeForce RTX 4090"
	on := func(release driver.Release, models ...string) predict.Host {
		host := predict.Host{Platform: driver.Linux, Release: release}
		for _, model := range models {
			host.GPUs = append(host.GPUs, driver.GPU{Model: model, Capability: gpu.OfModel(model)})
		}
		return host
	}
	for _, test := range []struct {
		runtime driver.CUDA
		host    predict.Host
		want    string
		text    string
	}{
		{13000, on("535.183.01", h100), "cuda-compat-13-0", "cudafit compat add 13.0"},
		{13020, on("580.95.05", h100), "cuda-compat-13-2", "(release 595) would fix it"},
		{13020, on("575.57.08", h100), "cuda-compat-13-1", "not with PTX newer than CUDA 13.1"},
		{12060, on("470.256.02", v100), "cuda-compat-12-8", "would fix it"},
		{12090, on("525.60.13", h100), "", "driver branch 525"}, // 12.4 would add nothing that it needs
		{13000, on("545.23.08", h100), "", "driver branch 545"},
		{14000, on("580.95.05", h100), "", "gives CUDA 14.0"},
		{13000, on("535.183.01", v100), "", "has dropped the " + v100 + " (Volta)"},
		{13000, on("570.86.15", h100, geforce), "", geforce + " does not support forward compatibility"},
		{13000, on("570.86.15", "Unknown"), "", "GPU 0 is unknown"},
		{13000, predict.Host{Platform: driver.WSL}, "", "in Windows"},
		{13000, predict.Host{Platform: driver.Jetson}, "", "JetPack"},
	} {
		got := test.host.Remedy(test.runtime)
		if got.Exists() != (test.want != "") || !strings.HasPrefix(got.Text, test.want) || !strings.Contains(got.Text, test.text) {
			t.Errorf("CUDA %s on %v: %+v, want %q and %q", test.runtime, test.host, got, test.want, test.text)
		}
	}
}

func hostOf(release driver.Release, model string) (predict.Host, predict.Set) {
	cuda := cudart.OfBranch(release.Branch())
	card := driver.GPU{Model: model, Capability: gpu.OfModel(model)}
	return predict.Host{Platform: driver.Linux, Release: release, HasSet: true, CUDA: cuda, GPUs: []driver.GPU{card}},
		predict.Set{Own: true, Release: release, CUDA: cuda}
}

func TestWhichRuntimeDecides(t *testing.T) {
	const works, fails, unsure = verdict.WillWork, verdict.WillNotWork, verdict.CouldNotTell
	at := func(cuda driver.CUDA, use cudart.Use) cudart.Runtime { return cudart.Runtime{CUDA: cuda, Use: use} }
	own := func(cuda driver.CUDA) cudart.Runtime { return cudart.Runtime{CUDA: cuda, Program: "/opt/app"} }
	type all = []cudart.Runtime
	for name, c := range map[string]struct {
		runtimes all
		required driver.CUDA
		want     verdict.Verdict
		doomed   bool
	}{
		"none":                             {nil, 0, works, false},
		"a requirement alone":              {nil, 13000, fails, false},
		"the only one":                     {all{at(13000, cudart.Elsewhere)}, 0, fails, true},
		"a newer one over a base image's":  {all{at(13000, cudart.Installed), at(12040, cudart.OnPath)}, 0, fails, true},
		"a newer one that nothing names":   {all{at(13000, cudart.Elsewhere), at(12040, cudart.OnPath)}, 0, fails, false},
		"an older wheel over a base image": {all{at(13000, cudart.OnPath), at(12040, cudart.Installed)}, 13000, unsure, false},
		"a requirement over a base image":  {all{at(12040, cudart.OnPath)}, 13000, unsure, false},
		"an inherited requirement":         {all{at(12040, cudart.Installed)}, 13000, works, false},
		"a program that picks":             {all{own(13000), own(12080)}, 0, works, false},
		"a program with no luck":           {all{own(14000), own(13000)}, 0, fails, true},
	} {
		h, set := hostOf("575.57.08", "Tesla T4")
		work := predict.Work{Runtimes: c.runtimes, Required: driver.Requirement{CUDA: c.required}}
		_, doomed := work.Doomed(h, set)
		if got := predict.Outcome(h, set, work); got.Answer() != c.want || doomed != c.doomed {
			t.Errorf("%s: got %+v and doomed %v", name, got, doomed)
		}
	}
}

func TestOutcomeOnGPUs(t *testing.T) {
	code := func(capability gpu.Capability, zstd bool) []gpucode.File {
		groups := gpucode.WithFatbin(nil, []gpucode.Target{{Capability: capability, Zstd: zstd}})
		return []gpucode.File{{Path: "/app", Code: gpucode.Code{Groups: groups}}}
	}
	picks := []cudart.Runtime{{CUDA: 13000, Program: "/app"}, {CUDA: 12080, Program: "/app"}}
	for name, c := range map[string]struct {
		release driver.Release
		model   string
		work    predict.Work
		text    string // empty if it works
	}{
		"zstd before CUDA 12.4":  {"535.183.01", "H100", predict.Work{Code: code(90, true)}, "compressed with zstd"},
		"zstd from CUDA 12.4":    {"550.54.15", "H100", predict.Work{Code: code(90, true)}, ""},
		"no code":                {"580.95.05", "Tesla T4", predict.Work{Code: code(90, false)}, "error 209"},
		"Rubin on an old driver": {"595.45.04", "VR200", predict.Work{}, "(sm_107), which needs branch 615"},
		"Rubin runs sm_100":      {"615.31", "VR200", predict.Work{Code: code(100, false)}, ""},
		"CUDA 13 on Volta":       {"580.95.05", "V100", predict.Work{Runtimes: picks[:1]}, "has dropped"},
		"a choice on Volta":      {"580.95.05", "V100", predict.Work{Runtimes: picks}, ""},
		"a search cut short":     {"580.95.05", "H100", predict.Work{RuntimeGap: "cut"}, "cut"},
	} {
		h, set := hostOf(c.release, c.model)
		if got := predict.Outcome(h, set, c.work); got.None() != (c.text == "") || !strings.Contains(got.Text, c.text) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func cubin(role gpucode.Role, capability gpu.Capability) gpucode.File {
	group := gpucode.Group{Targets: []gpucode.Target{{Capability: capability}}, Fatbins: 1}
	code := gpucode.Code{Groups: []gpucode.Group{group}}
	return gpucode.File{Path: "/lib" + capability.String(), Role: role, Code: code}
}

func TestWhichFilesDecide(t *testing.T) {
	type files = []gpucode.File
	const program, frame, own, vendor = gpucode.Program, gpucode.Framework, gpucode.Application, gpucode.Vendor
	const works, fails, doubtful = verdict.Verdict(""), verdict.WillNotWork, verdict.CouldNotTell
	both := []driver.CUDA{13000, 12060}
	for name, c := range map[string]struct {
		gpu      string
		runtimes []driver.CUDA
		files    files
		gap      bool
		want     verdict.Verdict
		code     int
	}{
		"nothing to judge":             {gpu: "h100", want: works},
		"one of a program's files":     {"h100", nil, files{cubin(program, 90), cubin(program, 80)}, false, fails, 209},
		"one copy of a framework":      {"h100", nil, files{cubin(frame, 80), cubin(frame, 90)}, false, works, 0},
		"every copy of a framework":    {"h100", nil, files{cubin(frame, 80), cubin(own, 90)}, false, fails, 209},
		"one library of the image's":   {"h100", nil, files{cubin(own, 80), cubin(own, 90)}, false, works, 0},
		"all libraries of the image's": {"h100", nil, files{cubin(own, 80), cubin(vendor, 90)}, false, doubtful, 0},
		"all of NVIDIA's":              {"h100", nil, files{cubin(vendor, 80)}, false, doubtful, 0},
		"a search that was cut off":    {"h100", nil, files{cubin(own, 90)}, true, doubtful, 0},
		"that after the main library":  {"h100", nil, files{cubin(frame, 90)}, true, works, 0},
		"35 comes before 209":          {"h100", []driver.CUDA{14000}, files{cubin(program, 80)}, false, fails, 35},
		"a dropped GPU":                {"v100", []driver.CUDA{13000}, nil, false, fails, 0},
		"that with an older runtime":   {"v100", both, nil, false, doubtful, 0},
		"and a framework that runs":    {"v100", both, files{cubin(frame, 70)}, false, works, 0},
		"a GPU that the driver lacks":  {"k80", nil, nil, false, fails, 0},
	} {
		h, set := hostOf("580.95.05", c.gpu)
		work := predict.Work{Code: c.files}
		if c.gap {
			work.CodeGap = "it was cut off"
		}
		for _, cuda := range c.runtimes {
			work.Runtimes = append(work.Runtimes, cudart.Runtime{CUDA: cuda})
		}
		if got := predict.Outcome(h, set, work); got.Verdict != c.want || got.Error != c.code {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
