//go:build gpu

package gpu_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/explain/fatbin"
	"cudafit/internal/host"
	"cudafit/tests/gpucode"
	"cudafit/tests/gpucode/cuobjdump"
	"cudafit/tests/rig"
)

// launcher starts the CUDA runtime if the image has one, runs the kernel in gpu_code, and prints
// CUDA's first error, or 0.
const launcher = `
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
#define CALL(library, name, types, ...) \
	if ((status = ((int(*) types)dlsym(library, name))(__VA_ARGS__))) return printf("%d\n", status), 0
int main() {
	int status, result = 0;
	void *context, *module, *function, *memory, *arguments[] = {&memory};
	void *runtime = dlopen("/usr/lib/libcudart.so.13", RTLD_NOW);
	if (!runtime && !access("/usr/lib/libcudart.so.13", F_OK)) return puts(dlerror()), 0;
	if (runtime) CALL(runtime, "cudaGetDeviceCount", (int *), &result);
	void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
	if (!cuda) return puts(dlerror()), 0;
	CALL(cuda, "cuInit", (int), 0);
	CALL(cuda, "cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
	CALL(cuda, "cuCtxSetCurrent", (void *), context);
	CALL(cuda, "cuModuleLoadData", (void **, const void *), &module, gpu_code);
	CALL(cuda, "cuModuleGetFunction", (void **, void *, char *), &function, module, "answer");
	CALL(cuda, "cuMemAlloc_v2", (void **, size_t), &memory, sizeof result);
	CALL(cuda, "cuLaunchKernel", (void *, int, int, int, int, int, int, int, void *, void **, void **),
		function, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL);
	CALL(cuda, "cuMemcpyDtoH_v2", (void *, void *, size_t), &result, memory, sizeof result);
	puts(result == 42 ? "0" : "wrong result");
}`

func putLauncher(r *rig.Rig, targets string) {
	r.Put(r.Compile(gpucode.Embed(r.Owner, targets)+launcher, "-ldl"), "/usr/bin/launch")
}

const runtimeVersion = "13.2.75"

// realRuntime is NVIDIA's libcudart of that version.
func realRuntime(r *rig.Rig) string {
	return r.Conda("cuda-cudart_linux-64="+runtimeVersion) + "/targets/x86_64-linux/lib/libcudart.so." + runtimeVersion
}

func putRuntime(r *rig.Rig) {
	const name = "libcudart.so." + runtimeVersion
	r.CopyProgram(realRuntime(r), r.Rootfs, "/usr/lib/"+name)
	r.Link(name, "/usr/lib/libcudart.so.13")
}

// explainBundle asks the built command about the rig's bundle.
func explainBundle(t *testing.T, r *rig.Rig) explain.Report {
	t.Helper()
	out, err := exec.Command(r.Program("cudafit"), "explain", "--config", os.DevNull, "--json", r.Bundle).Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		r.Must(err)
	}
	var report explain.Report
	if parseErr := json.Unmarshal(out, &report); parseErr != nil {
		t.Fatalf("%v: %+v", parseErr, err)
	}
	return report
}

// compare holds explain's answers against two starts of /usr/bin/launch, with cudafit and without.
// It returns the two errors.
func compare(t *testing.T, r *rig.Rig) (with, without int) {
	t.Helper()
	r.Edit = func(spec *specs.Spec) { spec.Process.Args = []string{"/usr/bin/launch"} }
	r.Configure("")
	said := explainBundle(t, r)
	t.Logf("with cudafit %s: %s", said.Verdict.Words(), said.Summary)
	if said.Verdict == verdict.WillWork && strings.Contains(fmt.Sprint(said.Warnings), "fatbins") {
		t.Errorf("it warns of code that runs: %v", said.Warnings)
	}
	t.Logf("without it %s: %s", said.Without.Verdict.Words(), said.Without.Detail)
	happens := func(foreseen verdict.Verdict, code int) int {
		t.Helper()
		got := r.Run("")
		t.Logf("at the stage %q the program gives %s", r.Stage, got)
		if got != strconv.Itoa(code) || (foreseen == verdict.WillWork) != (got == "0") {
			t.Errorf("at the stage %q explain says %s with error %d, and the program %s", r.Stage, foreseen, code, got)
		}
		return code
	}
	r.Stage = ""
	without = happens(said.Without.Verdict, said.Without.Error)
	r.Stage = rig.CreateRuntime
	return happens(said.Verdict, said.Error), without
}

func TestVerdictsOnGPUCodeComeTrue(t *testing.T) {
	seen := map[int]bool{}
	for _, targets := range []string{
		"sm_75", "sm_80 sm_89", "sm_90", "sm_90a", "sm_100f sm_120", "compute_75@7.0", "compute_80@9.0",
		"compute_90a@8.0", "compute_100@8.8", "compute_75@9.1", "sm_80 compute_80@9.2", "sm_90 compute_90@9.2",
		"compute_75@7.0 compute_80@9.2", "compute_75@9.2 compute_80@7.0",
	} {
		t.Run(targets, func(t *testing.T) {
			r, _ := start(t)
			putLauncher(r, targets)
			code, _ := compare(t, r)
			seen[code] = true
		})
	}
	if len(seen) > 0 && (!seen[0] || !seen[209]) {
		t.Errorf("the errors were only %v", seen)
	}
}

func TestVerdictsOnLibrariesComeTrue(t *testing.T) {
	const runsAnywhere, newest = "compute_75@7.0", "compute_75@9.2"
	install := func(r *rig.Rig, c compat, dir string) {
		r.Must(os.MkdirAll(filepath.Dir(r.Path(dir)), 0o755))
		r.Sh("cp", "-a", c.dir, r.Path(dir))
	}
	onPath := func(r *rig.Rig) { r.Env["LD_LIBRARY_PATH"] = rig.CompatDir + ":" + r.Env["LD_LIBRARY_PATH"] }
	check := func(name, targets string, with, without int, build func(*rig.Rig, *host.Host)) {
		t.Run(name, func(t *testing.T) {
			r, h := start(t)
			putLauncher(r, targets)
			build(r, h)
			if gotWith, gotWithout := compare(t, r); gotWith != with || gotWithout != without {
				t.Errorf("the errors are %d and %d, want %d and %d", gotWith, gotWithout, with, without)
			}
		})
	}
	check("PTX that is too new", newest, 222, 222, func(r *rig.Rig, h *host.Host) {
		newer(r, h) // there is one, so the host's compiler is older
		putRuntime(r)
	})
	check("a compat that compiles it", newest, 0, 222, func(r *rig.Rig, h *host.Host) {
		install(r, newer(r, h), rig.CompatDir)
	})
	check("an older compat", runsAnywhere, 0, 803, func(r *rig.Rig, h *host.Host) {
		install(r, older(r, h), rig.CompatDir)
		onPath(r)
	})
	check("a compat that is too old for the runtime", runsAnywhere, 0, 35, func(r *rig.Rig, h *host.Host) {
		install(r, older(r, h), rig.CompatDir)
		onPath(r)
		putRuntime(r)
	})
	check("an empty libcuda", runsAnywhere, 0, 35, func(r *rig.Rig, _ *host.Host) {
		r.Write(rig.CompatDir+"/libcuda.so.1", "")
		onPath(r)
		putRuntime(r)
	})
	check("no nvidia-uvm", runsAnywhere, 999, 999, func(r *rig.Rig, _ *host.Host) {
		r.Nodes = []string{"/dev/nvidiactl"}
	})
}

func TestVerdictsOnWhatNVCCBuildsComeTrue(t *testing.T) {
	const source = `#include <cstdio>
		__global__ void kernel() {}
		int main() { kernel<<<1, 1>>>(); int e = cudaGetLastError(); printf("%d\n", e ? e : cudaDeviceSynchronize()); }`
	for _, target := range []string{"-gencode=arch=compute_75,code=sm_75", "-arch=sm_75", "-arch=native"} {
		t.Run(target, func(t *testing.T) {
			r, _ := start(t)
			r.WriteFile(r.Work+"/launch.cu", source)
			// Linked by itself, the program also gets an empty fatbin for nvcc's default target.
			r.Sh(r.Tool("nvcc"), target, "-c", r.Work+"/launch.cu", "-o", r.Work+"/launch.o")
			r.Sh(r.Tool("nvcc"), r.Work+"/launch.o", "-o", r.Work+"/launch")
			r.CopyProgram(r.Work+"/launch", r.Rootfs, "/usr/bin/launch")
			compare(t, r)
		})
	}
}

func TestPyTorchsLibraryHoldsWhatPyTorchSays(t *testing.T) {
	needPyTorch(t)
	o := rig.For(t)
	facts := strings.Fields(o.Sh("python3", "-c", "import torch; print(*torch.__path__, *torch.cuda.get_arch_list())"))
	file, err := os.Open(facts[0] + "/lib/libtorch_cuda.so")
	o.Must(err)
	defer file.Close()
	info, err := file.Stat()
	o.Must(err)
	began := time.Now()
	code, err := fatbin.Read(file, info.Size())
	o.Must(err)
	t.Logf("read the headers of %d MB in %v", info.Size()/1e6, time.Since(began))

	var targets []string
	for _, target := range code.Fit(0, 0).Targets {
		name, _, _ := strings.Cut(target.String(), " ")
		targets = append(targets, name)
	}
	if got, want := strings.Join(targets, " "), strings.Join(facts[1:], " "); got != want {
		t.Errorf("it holds %s, and PyTorch says %s", got, want)
	}

	began = time.Now()
	cuobjdump.Check(o, o.Tool("cuobjdump"), file.Name())
	t.Logf("cuobjdump lists the same entries in %v", time.Since(began))
}
