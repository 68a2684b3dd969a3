package answers_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cudafit/tests/gpucode"
	"cudafit/tests/rig"
)

const libtorch = sitePackages + "/torch/lib/libtorch_cuda.so"

// code puts a library with one fatbin for each list of targets into the image.
func (u *user) code(path string, fatbins ...string) {
	u.Put(gpucode.Library(u.Owner, fatbins...), path)
}

// program puts a program with GPU code into the image, and makes it the container's.
func (u *user) program(source string, flags ...string) {
	u.Put(u.Compile(source+"int main() {}", flags...), "/app/serve")
}

// image packs the rig's root file system.
func (u *user) image(entrypoint string) string {
	config := v1.Config{Entrypoint: []string{entrypoint}, Env: []string{"PATH=/app:/usr/bin"}}
	return u.dockerArchive(imageOf(u, config, u.rootfsLayer()))
}

func TestTheGPUCodeOfTheMainLibrary(t *testing.T) {
	for name, test := range map[string]struct {
		targets, gpu string
		error        int
		says         []string
	}{
		"its own cubin":        {"sm_80 sm_90", "h100", 0, []string{"runs sm_90"}},
		"a lower minor":        {"sm_80", "l40s", 0, []string{"runs sm_80"}},
		"PTX":                  {"sm_80 compute_80@9.0", "h100", 0, []string{"compiles compute_80 (PTX 9.0)"}},
		"a family":             {"sm_100f", "B300", 0, nil},
		"one GPU of a family":  {"sm_100a", "B300", 209, []string{"sm_100a"}},
		"PTX for a later GPU":  {"sm_80 sm_89 compute_100@8.8", "h100", 209, []string{"sm_80, sm_89", "for sm_90"}},
		"a GPU that is newer":  {"sm_80 sm_90", "rtx-5090", 209, []string{libtorch, "build for sm_120", "CUDA 12.8"}},
		"PTX that is too new":  {"compute_80@9.2", "h100", 222, []string{libtorch, "PTX 9.2", "cudafit compat add"}},
		"that on a GeForce":    {"compute_80@9.2", "rtx-4090", 222, []string{"branch 595", "no cuda-compat release"}},
		"a cubin besides that": {"sm_90 compute_90@9.2", "h100", 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.code(libtorch, test.targets)
			u.cudart("/usr/lib/libcudart.so.13.2.51")
			exit, host := min(test.error, 1), []string{"--driver", "580.95.05", "--gpu", test.gpu}
			unpacked := u.explain(exit, append(host, u.Rootfs)...)
			equal(t, "the error", unpacked.Error, test.error)
			equal(t, "the error without cudafit", unpacked.Without.Error, test.error)
			streamed := u.explain(exit, append(host, u.image("sh"))...)
			if len(unpacked.GPUCode) != 1 || !reflect.DeepEqual(streamed.GPUCode, unpacked.GPUCode) {
				t.Errorf("the layers hold %+v, and the files %+v", streamed.GPUCode, unpacked.GPUCode)
			}
			u.cudafit("explain", append(host, u.Rootfs)...).prints(test.says...)
		})
	}
}

func TestACompatMendsPTXThatIsTooNew(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.code(libtorch, "compute_80@9.2")
	u.cudart("/usr/lib/libcudart.so.13.0.96")
	// The hook sees no runtime that needs the store, so adding to that would not help.
	u.cudafit("explain", u.Rootfs).exits(1).prints("error 222", "cudafit compat add 13.2")
	u.Compat(rig.Newest)
	equal(t, "the error without cudafit", u.explain(0, u.Rootfs).Without.Error, 222)
}

func TestWhichShortfallDecides(t *testing.T) {
	const fits, lacks = "sm_90", "sm_80"
	const other = "/opt/old/lib/python3.10/site-packages/torch/lib/libtorch_cuda.so"
	for name, test := range map[string]struct {
		build func(*user)
		exit  int
		says  string
	}{
		"a library that may never be loaded": {func(u *user) {
			u.code(libtorch, fits)
			u.code(sitePackages+"/flash_attn_2_cuda.so", lacks)
		}, 0, "Warning " + sitePackages + "/flash_attn_2_cuda.so"},
		"the main library, beside one that fits": {func(u *user) {
			u.code(libtorch, lacks)
			u.code("/usr/lib/libcublas.so.13", fits)
		}, 1, "Will not work"},
		"one of two environments": {func(u *user) {
			u.code(libtorch, fits)
			u.code(other, lacks)
		}, 0, "Warning " + other},
		"a few kernels that fit": {func(u *user) {
			u.code(libtorch, "sm_75 sm_80", "sm_75 sm_80", "sm_90a")
		}, 1, "error 209"},
		"half of the kernels": {func(u *user) { u.code(libtorch, fits, lacks) }, 0, "1 of its 2 fatbins"},
		"the only library":    {func(u *user) { u.code("/app/libkernels.so", lacks) }, 2, "/app/libkernels.so"},
		"the program": {func(u *user) {
			u.program(gpucode.Embed(u.Owner, lacks))
		}, 1, "/app/serve holds sm_80"},
		"a library that it links to": {func(u *user) {
			library := u.Compile(gpucode.Embed(u.Owner, lacks), "-shared", "-Wl,-soname,libkernels.so")
			u.Put(library, "/app/libkernels.so")
			u.program("", "-Wl,--no-as-needed", library)
		}, 1, "/app/libkernels.so holds sm_80"},
		"corrupt code": {func(u *user) {
			data, err := os.ReadFile(gpucode.Library(u.Owner, fits))
			u.Must(err)
			u.Write(libtorch, strings.Replace(string(data), "\x50\xed\x55\xba", "junk", 1))
		}, 2, "corrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			test.build(u)
			u.cudafit("explain", u.image("serve")).exits(test.exit).prints(test.says)
		})
	}
}

func TestAFilesNameStaysText(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.code("/\x1b[2J\nWill work/libtorch_cuda.so", "sm_80")
	for _, format := range []string{"--json=false", "--json"} {
		said := u.cudafit("explain", u.Rootfs, format).exits(1).stdout
		if strings.Contains(said, "\x1b") || strings.Contains(said, "\nWill work") {
			t.Errorf("it printed %q", said)
		}
	}
}

func TestAnUnreadableDirectoryIsNoProofOfNoCode(t *testing.T) {
	u := newUser(t)
	u.NeedRoot()
	u.Host(rig.Mid)
	u.code(libtorch, "sm_80")
	u.Must(os.Chmod(u.Path("/app"), 0o700))
	u.becomeOrdinary()
	u.cudafit("explain", u.Rootfs).exits(2).prints("denied some files, such as /app")
}

func TestALibraryThatALaterLayerRemovesDoesNotCount(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.code("/app/libtorch_cuda.so", "sm_80")
	u.explain(1, u.image("sh"))
	img := imageOf(u, v1.Config{}, u.rootfsLayer(), layerOf(u, "app/.wh.libtorch_cuda.so="))
	equal(t, "the files with GPU code", len(u.explain(0, u.dockerArchive(img)).GPUCode), 0)
}

func TestGPUCodeCannotBeJudgedWithoutAGPU(t *testing.T) {
	u := newUser(t)
	u.code(libtorch, "sm_80")
	u.cudafit("explain", u.Rootfs, "--driver", "580").exits(2).prints("--gpu")
	u.Host(rig.Mid)
	u.GPU(0, "NVIDIA Graphics Device")
	u.cudafit("explain", u.Rootfs).exits(2).prints("NVIDIA Graphics Device")
}

func TestEachGPUOfAHostCounts(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.GPU(1, "Tesla T4")
	u.code(libtorch, "sm_90")
	u.cudafit("explain", u.Rootfs).exits(1).prints("Tesla T4 (sm_75)")
	u.Configure("true")
	u.explain(0, u.Bundle)
}

// nvcc's link step adds such a fatbin for its default target, as in libcufft and libnppc.
func TestAFatbinWithoutKernelsIsNoShortfall(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.program(gpucode.Embed(u.Owner, gpucode.LinkStub) + gpucode.ForRuntime)
	u.code("/usr/lib/libcufft.so.12", gpucode.LinkStub)
	said := u.explain(0, u.image("serve"))
	equal(t, "the number of files with GPU code, and of warnings", len(said.GPUCode)+len(said.Warnings), 0)
}

func TestARuntimeThatIsLinkedIntoTheProgram(t *testing.T) {
	u := newUser(t)
	u.program(gpucode.Embed(u.Owner, "sm_90") + gpucode.ForRuntime)
	image := u.image("serve")
	said := u.explain(1, image, "--driver", "570", "--gpu", "h100")
	equal(t, "the error", said.Error, 35)
	equal(t, "where the runtime is", said.Runtime.Source, "/app/serve")
	u.explain(0, image, "--driver", "580", "--gpu", "h100")
}
