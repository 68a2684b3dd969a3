package harm_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"syscall"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// store gives the host a compat store with the given releases.
func (w *world) store(releases ...string) string {
	dir := w.Work + "/store"
	for _, release := range releases {
		w.Sh(w.Program("cudafit"), "compat", "add", "--compat-store", dir, "--driver-root", w.DriverRoot, w.ReleaseDir(release))
	}
	w.Flags = append(w.Flags, "--compat-store", dir)
	return dir
}

// ask runs cudafit on this host, and gives its exit code and its output.
func (w *world) ask(args ...string) (int, []byte) {
	cmd := exec.Command(w.Program("cudafit"), append(args, "--config", os.DevNull, "--driver-root", w.DriverRoot)...)
	cmd.Env = []string{"HOME=" + w.Work, "CUDAFIT_ENGINE=none"}
	cmd.Stderr = w.t.Output()
	out, _ := cmd.Output() // its exit code is the verdict
	return cmd.ProcessState.ExitCode(), out
}

// wantFoundByBoth is for an image with a CUDA 13 runtime that nothing leads to.
func (w *world) wantFoundByBoth() {
	w.t.Helper()
	w.Host(old)
	w.Configure("loaded")
	if code, out := w.ask("explain", "--compat-store", "/none", w.Bundle); code != 1 || !bytes.Contains(out, []byte("error 35")) {
		w.t.Errorf("without a store explain gave %d: %s", code, out)
	}
	w.store(mid)
	w.want("loaded", mid)
	if effect := w.Last().Effect; effect != report.Mended {
		w.t.Errorf("the log calls that %q", effect)
	}
}

// runtimeWheel packs NVIDIA's libcudart as NVIDIA's own wheel has it, for machines that reach no index of wheels.
func (w *world) runtimeWheel() string {
	const name = "nvidia_cuda_runtime-13.0.96"
	library := w.Conda("cuda-cudart_linux-64=13.0.96") + "/targets/x86_64-linux/lib/libcudart.so.13.0.96"
	return w.Once("wheel", func(dir string) {
		w.Place(library, dir+"/tree/nvidia/cu13/lib/libcudart.so.13")
		info := dir + "/tree/" + name + ".dist-info"
		w.WriteFile(info+"/METADATA", "Metadata-Version: 2.1\nName: nvidia-cuda-runtime\nVersion: 13.0.96\n")
		w.WriteFile(info+"/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
		w.Sh(w.Tool("environments/bin/python"), "-m", "wheel", "pack", "-d", dir, dir+"/tree")
	}) + "/" + name + "-py3-none-any.whl"
}

func TestADormantCompatStaysInReachWhereNoRuntimeIsKnown(t *testing.T) {
	each(t, "", func(w *world) {
		const dormant = "/opt/conda/envs/ml/cuda-compat"
		w.Install(newest, dormant)
		w.want("loaded", mid)
		w.want("LD_LIBRARY_PATH="+dormant+" loaded", newest)
	})
}

// Each environment is made by the real tool, in its default place.
func TestRealEnvironmentsAreFound(t *testing.T) {
	const wheel, conda = "$0", "cuda-cudart=13.0"
	for tool, script := range map[string]string{
		"conda":  "conda create -qy --override-channels -c conda-forge -p $PWD/opt/conda/envs/train " + conda,
		"pixi":   "pixi init -q -c conda-forge app && cd app && pixi add -q '" + conda + "'",
		"uv":     "uv init -q --bare app && cd app && uv add -q --offline " + wheel,
		"poetry": "mkdir app && cd app && poetry init -qn && poetry add -q " + wheel,
		"pip":    "python -m pip install -q --no-index --target app/lib " + wheel,
	} {
		eachOf(t, starts[:1], tool, func(w *world) {
			tools := path.Dir(w.Tool("environments/bin/" + strings.Replace(tool, "pip", "python", 1)))
			made := w.Once("environment-"+tool, func(dir string) {
				w.Must(os.MkdirAll(dir+"/root", 0o755))
				w.Sh("env", "-C", dir, "PATH="+tools+":"+os.Getenv("PATH"), "XDG_CACHE_HOME="+dir+"/root/.cache", "sh", "-ec", script, w.runtimeWheel())
			})
			w.Sh("cp", "-alT", made, w.Rootfs)
			w.wantFoundByBoth()
		})
	}
}

func TestARuntimeThatIsLinkedIntoTheProgramIsFound(t *testing.T) {
	eachOf(t, starts[:1], "", func(w *world) {
		static := w.Conda("cuda-cudart-static_linux-64=13.0") + "/targets/x86_64-linux/lib/libcudart_static.a"
		w.Put(w.Compile(rig.LoadedSource, "-Wl,-u,cudaMalloc", static, "-ldl", "-lrt", "-lpthread"), "/usr/bin/loaded")
		w.wantFoundByBoth()
	})
}

func TestTheOperatorsRuleForAnImageOutranksItsVariable(t *testing.T) {
	alone(t, "", func(w *world) {
		w.Compat(newest)
		w.Env["CUDAFIT_POLICY"] = "newest"
		w.WriteFile(w.Work+"/config.toml", "[image_policy]\n\"team/legacy-*\" = \"host\"\n")
		w.Flags = []string{"--config", w.Work + "/config.toml"}
		for image, want := range map[string]string{"docker.io/team/legacy-app:1": mid, "docker.io/team/app:1": newest} {
			w.Edit = func(spec *specs.Spec) { spec.Annotations["io.kubernetes.cri.image-name"] = image }
			w.want("loaded", want)
		}
	})
}

// stderrOf starts the container with a kind of standard error, and gives what was written there.
func (w *world) stderrOf(kind string) string {
	w.Configure("echo own >&2")
	cmd := w.RunCommand(w.t.Context())
	var reader, writer *os.File
	var err error
	switch kind {
	case "pipe":
		reader, writer, err = os.Pipe()
	case "file":
		writer, err = os.Create(w.Work + "/stderr")
		w.Must(err)
		reader, err = os.Open(w.Work + "/stderr")
	default:
		var pair [2]int
		pair, err = syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		reader, writer = os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
	}
	w.Must(err)
	defer reader.Close()
	cmd.Stderr = writer
	w.Must(errors.Join(cmd.Run(), writer.Close()))
	text, err := io.ReadAll(reader)
	w.Must(err)
	return string(text)
}

func TestAContainerThatCannotWorkIsToldWhy(t *testing.T) {
	told := regexp.MustCompile(`^cudafit: CUDA will not work with .*error 35.*cudafit compat add 13.0\nown\n$`)
	for _, kind := range []string{"pipe", "file", "socket"} {
		eachOf(t, starts[:4], kind, func(w *world) {
			w.Host(old)
			w.pipRuntime("/usr/local", "13.0.96")
			if got := w.stderrOf(kind); !told.MatchString(got) {
				w.t.Errorf("got %q", got)
			}
		})
	}
	flag := func(name string) func(*world) { return func(w *world) { w.Flags = []string{name} } }
	for name, build := range map[string]func(*world){
		"audit": flag("--audit"), "off": flag("--policy=off"), "switched off": flag("--warn-container=false"),
		"a compat helps": func(w *world) { w.Compat(mid) },
		"another may be used": func(w *world) {
			w.Remove("/usr/local/lib")
			w.bake("libcudart.so.13", "13.0.96", "/usr/local/lib")
			w.pipRuntime("/opt/conda/envs/ml", "12.8.90")
		},
	} {
		alone(t, name, func(w *world) {
			w.Host(old)
			w.pipRuntime("/usr/local", "13.0.96")
			build(w)
			if got := w.stderrOf("pipe"); got != "own\n" {
				w.t.Errorf("got %q", got)
			}
		})
	}
}
