package answers_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/tests/rig"
)

func TestAMissingNvidiaUVM(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.DevNodes(0)
	u.explain(0, u.Rootfs)

	give := func(names ...string) {
		u.Mounts = nil
		for _, name := range names {
			u.Mounts = append(u.Mounts, rig.Bind(u.DriverRoot+"/dev/"+name, "/dev/"+name))
		}
		u.Configure("true")
	}
	give("nvidiactl", "nvidia-uvm")
	u.explain(0, u.Bundle)
	give("nvidiactl")
	u.cudafit("explain", u.Bundle).exits(1).prints("the container has no /dev/nvidia-uvm")
	u.cudafit("explain", u.start()).exits(1).prints("the container has no /dev/nvidia-uvm")

	u.Must(os.Remove(u.DriverRoot + "/dev/nvidia-uvm"))
	u.cudafit("explain", u.Rootfs).exits(1).prints("nvidia-modprobe")
	u.explain(0, u.Rootfs, "--driver", "580", "--gpu", "h100")
}

func TestALibcudaThatAProgramBundles(t *testing.T) {
	const wheel, frozen = sitePackages + "/fast.libs/libcuda-1a2b3c4d.so.", "/app/dist/serve/_internal/libcuda.so.1"
	libcuda := func(release, path string) func(*user) {
		return func(u *user) { u.Put(u.Libcuda(rig.StandIn(release)), path) }
	}
	for name, test := range map[string]struct {
		build       func(*user)
		exit, error int
		says        string
	}{
		"an older one in a wheel":    {libcuda(rig.Old, wheel+rig.Old), 1, 803, "auditwheel repair --exclude"},
		"the host's own release":     {libcuda(rig.Mid, wheel+rig.Mid), 0, 0, "Warning a wheel bundles"},
		"a stub in a wheel":          {func(u *user) { u.Put(u.RealStub(), wheel+"1") }, 1, 34, "stub"},
		"an older one, frozen":       {libcuda(rig.Old, frozen), 1, 803, "PyInstaller bundles " + frozen},
		"one of the host's CUDA":     {libcuda(rig.Mid, frozen), 2, 0, "release"},
		"a newer one, all by itself": {libcuda(rig.Newest, frozen), 2, 0, "PTX compiler"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			test.build(u)
			equal(t, "the error", u.explain(test.exit, u.image("sh")).Error, test.error)
			u.cudafit("explain", u.Rootfs).exits(test.exit).prints(test.says)
		})
	}
}

func (u *user) addNVIDIAHook(stage string, args ...string) {
	u.Edit = func(spec *specs.Spec) { rig.AddHook(spec, stage, specs.Hook{Path: args[0], Args: args}) }
}

func TestNVIDIAsLegacyHookMayRefuseTheStart(t *testing.T) {
	const hook = "/usr/bin/nvidia-container-runtime-hook"
	const requirement = "cuda>=13.1 brand=nvidia,driver>=535,driver<536"
	u := newUser(t)
	u.Host(rig.Old)
	u.Compat(rig.Mid)
	u.Env["NVIDIA_REQUIRE_CUDA"] = requirement
	u.Configure("true")
	u.explain(0, u.Bundle)

	u.addNVIDIAHook(rig.Prestart, hook, "prestart")
	u.Configure("true")
	u.cudafit("explain", u.Bundle).exits(1).prints("refuses the start", "cuda>=13.1", "NVIDIA_DISABLE_REQUIRE=1")
	u.explain(0, u.Bundle, "--env", "NVIDIA_DISABLE_REQUIRE=true")
	u.explain(0, u.Bundle, "--driver", "535", "--gpu", "h100")
	u.explain(1, u.Bundle, "--driver", "535", "--gpu", "rtx-4090")

	// An image does not say how it will be started.
	image := []string{u.Rootfs, "--env", "NVIDIA_REQUIRE_CUDA=" + requirement}
	u.cudafit("explain", image...).exits(0).prints("Warning NVIDIA's legacy hook")
	u.explain(1, append(image, "--legacy-hook")...)
	u.WriteFile(u.DriverRoot+hook, "")
	u.cudafit("explain", image...).exits(2).prints("--legacy-hook")
	u.explain(0, append(image, "--legacy-hook=false")...)

	u.WriteFile(u.DriverRoot+"/etc/nvidia-container-runtime/config.toml", "disable-require = true\n")
	u.explain(0, u.Bundle)
}

func TestWhatNVIDIAsToolkitAloneWouldGive(t *testing.T) {
	for name, test := range map[string]struct {
		build            func(*user)
		without, toolkit int // CUDA's errors
		says             string
	}{
		"a newer compat": {func(u *user) { u.Compat(rig.Mid) }, 35, 0, "the loader takes /usr/local/cuda-13/compat"},
		"one for other branches": {func(u *user) {
			u.Compat(rig.Newest)
			u.Install(rig.Mid, "/opt/conda/cuda-compat")
		}, 35, 35, "the same"},
		"another on LD_LIBRARY_PATH": {func(u *user) {
			u.Compat(rig.Mid)
			u.Install(rig.Newest, "/opt/x")
			u.Env["LD_LIBRARY_PATH"] = "/opt/x"
		}, 803, 803, "the same"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Old)
			u.cudart("/usr/lib/libcudart.so.13.0.96")
			test.build(u)
			u.Configure("true")
			said := u.explain(0, u.Bundle)
			equal(t, "the error without cudafit", said.Without.Error, test.without)
			equal(t, "the error with the toolkit", said.Toolkit.Error, test.toolkit)
			u.cudafit("explain", u.Bundle).prints("NVIDIA's toolkit alone " + test.says)
		})
	}
}

func TestTheToolkitEnablesACompatThatAGeForceCannotRun(t *testing.T) {
	u := newUser(t)
	u.Compat(rig.Newest)
	said := u.explain(0, u.Rootfs, "--driver", "580", "--gpu", "rtx-4090")
	equal(t, "the error without cudafit", said.Without.Error, 0)
	equal(t, "the error with the toolkit", said.Toolkit.Error, 804)
}

func TestWhereCudafitStandsAsideTheBundlesOwnHooksDecide(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Old)
	u.Compat(rig.Mid)
	u.cudart("/usr/lib/libcudart.so.13.0.96")
	u.Configure("true")
	u.explain(1, u.Bundle, "--policy", "off")
	u.addNVIDIAHook(rig.CreateContainer, "/usr/bin/nvidia-cdi-hook", "enable-cuda-compat")
	u.Configure("true")
	equal(t, "what it loads", winnerOf(u.explain(0, u.Bundle, "--policy", "off")), "compat "+rig.Mid)
}

func TestUnderThePolicyOffNothingWins(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Compat(rig.Old)
	args := []string{u.Rootfs, "--policy", "off", "--env", "LD_LIBRARY_PATH=" + rig.CompatDir}
	said := u.cudafit("explain", args...).exits(1).prints("loaded compat " + rig.Old)
	equal(t, "whether a library is said to win", slices.Contains(strings.Fields(said.stdout), "used"), false)
}

func TestANoteIsPrintedOnceAndWithoutLineBreaks(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Must(os.RemoveAll(u.HostLibs))
	for _, policy := range []string{"newest", "hots"} {
		said := u.cudafit("explain", u.Rootfs, "--env", "CUDAFIT_POLICY="+policy).exits(1).stdout
		equal(t, "the number of notes on the host's libraries", strings.Count(said, "no usable libcuda"), 1)
		equal(t, "whether a line break shows as an escape", strings.Contains(said, `\n`), false)
	}
}

func TestSeveralTroublesShareOneLine(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	for _, name := range []string{"/etc/ld.so.conf", "/etc/ld.so.cache"} {
		u.Write(name, "")
		u.Must(os.Truncate(u.Path(name), 1<<30))
	}
	said := u.cudafit("explain", u.Rootfs).exits(2).prints("ld.so.conf is larger", "ld.so.cache is larger").stdout
	equal(t, "whether a line break shows as an escape", strings.Contains(said, `\n`), false)
}
