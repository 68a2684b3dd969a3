package answers_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/verdict"
	"cudafit/tests/rig"
)

const sitePackages = "/app/.venv/lib/python3.12/site-packages"

func (u *user) cudart(path string) { u.Put(u.Library("libcudart.so", "runtime"), path) }

func TestTheErrorWithoutCudafit(t *testing.T) {
	for name, test := range map[string]struct {
		build func(*user)
		code  int
	}{
		"older compat": {func(u *user) { u.Compat(rig.Old) }, 803},
		"branch gap":   {func(u *user) { u.Host(rig.Old); u.Compat(rig.Newest) }, 803},
		"GeForce":      {func(u *user) { u.Compat(rig.Newest); u.GPU(1, rig.GeForce) }, 804},
		"stub":         {func(u *user) { u.Put(u.RealStub(), rig.CompatDir+"/libcuda.so.1") }, 34},
		"empty file":   {func(u *user) { u.Write(rig.CompatDir+"/libcuda.so.1", "") }, 35},
		"right compat": {func(u *user) { u.Compat(rig.Newest) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Real = true
			u.Host(rig.Mid)
			test.build(u)
			onPath := u.explain(0, u.Rootfs, "--env", "LD_LIBRARY_PATH="+rig.CompatDir)
			equal(t, "the error", onPath.Without.Error, test.code)
			equal(t, "the error off the path", u.explain(0, u.Rootfs).Without.Error, 0)
		})
	}
}

func TestTheRuntimeAgainstTheWinner(t *testing.T) {
	wheel := func(version string) func(*user) {
		return func(u *user) {
			u.cudart(sitePackages + "/nvidia/cuda_runtime/lib/libcudart.so." + version[:2])
			u.Write(sitePackages+"/nvidia_cuda_runtime_cu12-"+version+".dist-info/RECORD", "")
		}
	}
	file := func(path string) func(*user) { return func(u *user) { u.cudart(path) } }
	for name, test := range map[string]struct {
		build   func(*user)
		verdict cudart.Verdict
		advice  string
	}{
		"toolkit": {
			file("/usr/local/cuda-12.1/targets/x86_64-linux/lib/libcudart.so.12.1.105"), cudart.Supported, "",
		},
		"newer toolkit": {
			file("/usr/local/cuda-13.0/lib64/libcudart.so.13.0.96"), cudart.CannotRun,
			"it needs driver branch 580 or later; cuda-compat-13-0 (release 580) would fix it",
		},
		"wheel":       {wheel("12.2.140"), cudart.Supported, ""},
		"newer wheel": {wheel("12.8.90"), cudart.MinorOnly, "branch 570"},
		"wheel of CUDA 13": {
			file("/usr/local/lib/python3.12/dist-packages/nvidia/cu13/lib/libcudart.so.13"), cudart.CannotRun, "35",
		},
		"inside PyTorch": {file(sitePackages + "/torch/lib/libcudart-d0da41ae.so.11.0"), cudart.Supported, ""},
		"conda": {
			file("/home/me/miniconda3/envs/train/lib/libcudart.so.12.4.127"), cudart.MinorOnly, "cuda-compat-12-4",
		},
		"NVIDIA's own": {func(u *user) {
			prefix := u.Conda("cuda-cudart_linux-64=13.2.75")
			u.Sh("sh", "-ec", `mkdir -p "$1" && cp -a "$0/targets" "$1"`, prefix, u.Path("/opt/conda"))
		}, cudart.CannotRun, "branch 595"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			test.build(u)
			code := map[cudart.Verdict]int{cudart.CannotRun: 1}[test.verdict]
			got := u.explain(code, "--driver", "535.183.01", u.Rootfs, "--gpu", "Tesla T4").Runtime
			if got == nil || got.Verdict != test.verdict || !strings.Contains(got.Shortfall(), test.advice) {
				t.Errorf("the runtime is %+v, want %s and %q", got, test.verdict, test.advice)
			}
		})
	}
}

func TestARequirementCountsWhereNoRuntimeIsSureToBeUsed(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Old)
	require := "--env=NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=535,driver<536"
	equal(t, "the runtime's verdict", u.explain(1, u.Rootfs, require).Runtime.Verdict, cudart.CannotRun)
	u.explain(1, u.Rootfs, require, "--strict")
	u.cudart("/usr/lib/libcudart.so.12.4.127")
	said := u.explain(2, u.Rootfs, require, "--strict")
	equal(t, "the verdict with a file to go by", said.Runtime.Verdict, cudart.Supported)
}

func TestAFleet(t *testing.T) {
	u := newUser(t)
	u.Real = true
	u.Compat(rig.Newest)
	u.cudart("/usr/local/cuda/lib64/libcudart.so.13.2.51")
	fleet := []string{
		u.Rootfs, "--driver", "535.183.01,550.54.15", "--driver", "580.95.05", "--gpu", "Tesla T4", "--gpu", "RTX 4090",
	}
	var rows []string
	for _, a := range u.explain(1, fleet...).Matrix {
		rows = append(rows, fmt.Sprint(a.Winner.DriverVersion, " ", a.Runtime.Verdict, " ", a.Verdict.ExitCode()))
	}
	equal(t, "the matrix", strings.Join(rows, "; "), "595.45.04 supported 0; 535.183.01 cannot-run 1; "+
		"550.54.15 cannot-run 1; 550.54.15 cannot-run 1; 595.45.04 supported 0; 580.95.05 minor-version 0")
	u.cudafit("explain", fleet...).exits(1).prints(
		"535.183.01 Tesla T4 compat 595.45.04 13.2 fully supported error 35 will work will work", "not on the host's 550")
	u.explain(0, u.Rootfs, "--driver", "535.183.01", "--driver", "570.86.15")
	u.cudart("/usr/local/cuda/lib64/libcudart.so.14.0.1")
	future := u.explain(2, u.Rootfs, "--driver", "700.31")
	equal(t, "the verdict on a branch of the future", future.Verdict, verdict.CouldNotTell)
}

func initAnswers(release string, status int) rig.Libcuda {
	libcuda := rig.StandIn(release)
	libcuda.Code = fmt.Sprintf("int cuInit(unsigned flags) { return %d; }", status)
	return libcuda
}

func TestVerifyCatchesACardWhoseBrandPasses(t *testing.T) {
	u := newUser(t)
	u.NeedUserNamespaces()
	u.Host(rig.Mid)
	u.Place(u.Libcuda(initAnswers(rig.Mid, 0)), u.HostLibs+"/libcuda.so."+rig.Mid)
	u.CompatWith(initAnswers(rig.Newest, 804))
	equal(t, "the winner by brand", winnerOf(u.explain(0, u.Rootfs)), "compat "+rig.Newest)
	u.cudafit("explain", "--verify", u.Rootfs).exits(0).prints(
		"used host 590.48.01 13.1 ok", "not used: init failed compat 595.45.04 13.2 804", "set verify = true")
	u.Place(u.Libcuda(initAnswers(rig.Mid, 100)), u.HostLibs+"/libcuda.so."+rig.Mid)
	equal(t, "the host's cuInit", *u.explain(1, "--verify", u.Rootfs).Winner.Init, 100)
}

func TestBundlesThatCudafitLeavesAlone(t *testing.T) {
	for name, test := range map[string]struct {
		build  func(*user)
		loaded string
		says   string
	}{
		"policy off":      {func(u *user) { u.Env["CUDAFIT_POLICY"] = "off" }, rig.Old, "policy is off"},
		"mistyped policy": {func(u *user) { u.Env["CUDAFIT_POLICY"] = "hots" }, rig.Old, "hots"},
		"method ldconfig": {func(u *user) { u.Flags = []string{"--method", "ldconfig"} }, rig.Old, "cannot beat"},
		"no GPU":          {func(u *user) { u.GPUs = nil }, rig.Old, "has no GPU"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			u.Compat(rig.Old)
			u.Env["LD_LIBRARY_PATH"] = rig.CompatDir
			test.build(u)
			equal(t, "what the container loaded", u.Run("loaded"), test.loaded)
			said := u.explain(1, u.Bundle)
			saysWhy := strings.Contains(string(said.Summary), test.says)
			if said.Applied || said.Without.DriverVersion != test.loaded || !saysWhy {
				t.Errorf("got %+v and %+v", said.Answer, said.Without)
			}
		})
	}
}

func TestAnOrdinaryUserCanAskAboutABundle(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.InstallAt(rig.Newest, u.Work+"/volume")
	u.Compat(rig.Old)
	u.Mounts = []specs.Mount{
		{Destination: "/usr/local/cuda/compat", Type: "tmpfs", Source: "tmpfs"},
		rig.Bind("../volume", "/usr/local/cuda-14/compat"),
	}
	u.Configure("true")
	u.becomeOrdinary()
	u.forbidNamespaces()
	said := u.explain(0, "bundle/config.json")
	equal(t, "the winner", winnerOf(said), "compat "+rig.Newest)
	equal(t, "whether it was loaded", said.Winner.Loaded, false)
	equal(t, "the number of losers", len(said.Losers), 1)
	said = u.explain(2, "bundle", "--verify")
	equal(t, "the winner where cuInit cannot be tried", said.Winner.DriverVersion, rig.Mid)
}

// start runs the container until the test ends, and returns its pid.
func (u *user) start() string {
	u.Configure("echo up; exec cat")
	ctx, cancel := context.WithCancel(context.Background())
	cmd := u.RunCommand(ctx)
	stdin, err := cmd.StdinPipe()
	u.Must(err)
	stdout, err := cmd.StdoutPipe()
	u.Must(err)
	u.Must(cmd.Start())
	u.Cleanup(func() {
		stdin.Close()
		_ = cmd.Wait() // the test has seen all that it wanted
		cancel()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	u.Must(err)
	state, err := u.Command(ctx, "state", u.ID).Output()
	u.Must(err)
	return fmt.Sprint(decode[specs.State](result{t: u.t, stdout: string(state)}).Pid)
}

func TestARunningContainer(t *testing.T) {
	t.Run("that cudafit served", func(t *testing.T) {
		u := newUser(t)
		u.Real = true
		u.Host(rig.Mid)
		u.Compat(rig.Newest)
		u.Install(rig.Old, "/opt/x")
		u.Env["LD_LIBRARY_PATH"] = "/opt/x"
		pid := u.start()
		said := u.explain(0, pid, "--symbol", "cuInit")
		equal(t, "the winner", winnerOf(said), "compat "+rig.Newest)
		equal(t, "whether it offers cuInit", said.Winner.Symbols["cuInit"], true)
		u.cudafit("explain", pid).exits(0).prints("not used: older than the host (803) compat " + rig.Old)
	})
	t.Run("that it did not", func(t *testing.T) {
		u := newUser(t)
		u.Host(rig.Mid)
		u.Compat(rig.Old)
		u.Stage, u.Env["LD_LIBRARY_PATH"] = "", rig.CompatDir
		said := u.explain(1, u.start())
		equal(t, "the error", said.Without.Error, 803)
		equal(t, "the winner that it would get", winnerOf(said), "host "+rig.Mid)
	})
}

func TestAHostWithoutLibrariesOrDriver(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Must(os.RemoveAll(u.HostLibs))
	equal(t, "the winner", winnerOf(u.explain(1, u.Rootfs)), "none")
	u.Must(os.Remove(u.DriverRoot + "/proc/driver/nvidia/version"))
	u.cudafit("explain", u.Rootfs).fails(2, "--driver VERSION")
}

func TestColourIsForTerminalsThatWantIt(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	onTerminal := func() bool {
		line := strings.Join(u.line("explain", u.Rootfs), " ")
		return strings.Contains(u.exec(u.Tool("script"), "-qec", line, os.DevNull).prints("used").stdout, "\x1b[")
	}
	equal(t, "colour in a pipe", strings.Contains(u.cudafit("explain", u.Rootfs).stdout, "\x1b"), false)
	equal(t, "colour on a terminal", onTerminal(), true)
	u.env = append(u.env, "NO_COLOR=1")
	equal(t, "colour under NO_COLOR", onTerminal(), false)
}
