package answers_test

import (
	"fmt"
	"strings"
	"testing"

	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

func TestGPUsGoByTheirUsualNames(t *testing.T) {
	u := newUser(t)
	u.Compat(rig.Newest)
	u.cudart("/usr/local/cuda/lib64/libcudart.so.13.2.51")
	for name, test := range map[string]struct {
		model string
		exit  int // only a data-center GPU can use the compat that the runtime needs
	}{
		"NVIDIA-GeForce-RTX-4090": {"GeForce RTX 4090", 1},
		"rtx-4090":                {"GeForce RTX 4090", 1},
		"l40s":                    {"L40S", 0},
		"nvidia-tesla-t4":         {"Tesla T4", 0},
		"NVIDIA A100-SXM4-80GB":   {"NVIDIA A100-SXM4-80GB", 0},
		"sm_90":                   {"sm_90", 0},
		"8.0":                     {"sm_80", 0},
		"sm_89":                   {"sm_89", 2},
	} {
		said := u.explain(test.exit, u.Rootfs, "--driver", "535", "--gpu", name)
		equal(t, "the GPU called "+name, fmt.Sprint(said.Host.GPUs), "["+test.model+"]")
	}
	for name, advice := range map[string]string{
		"banana": "such as", "rtx-4095": "GeForce RTX 4090", "h1000": "H100",
		"rtx 6000": "RTX 6000 Ada", "sm_91": "sm_90",
	} {
		u.cudafit("explain", u.Rootfs, "--driver", "535", "--gpu", name).fails(2, advice)
	}
}

func TestADriverMayBeABranch(t *testing.T) {
	u := newUser(t)
	u.cudart("/usr/local/cuda/lib64/libcudart.so.12.4.127")
	for _, branch := range []string{"525", "R535"} {
		said := u.explain(0, u.Rootfs, "--driver", branch, "--gpu", "t4")
		equal(t, "the host's driver", said.Host.DriverVersion, strings.TrimPrefix(branch, "R"))
	}
	u.explain(1, u.Rootfs, "--driver", "470", "--gpu", "t4")
	u.cudafit("explain", u.Rootfs, "--driver", "536").fails(2, "535")
	u.cudafit("explain", u.Rootfs, "--driver", "12.4").fails(2, "535")

	u.Compat(rig.Old)
	said := u.explain(0, u.Rootfs, "--driver", "575", "--gpu", "t4", "--env", "LD_LIBRARY_PATH="+rig.CompatDir)
	equal(t, "the exit code that a compat of the same branch would get", said.Without.Verdict.ExitCode(), 2)
}

func TestADriverOrARuntimeThatLacksTheGPU(t *testing.T) {
	for name, test := range map[string]struct {
		driver, gpu string
		runtimes    []string
		exit        int
		says        string
	}{
		"CUDA 13 on a V100":          {"580", "v100", []string{"13.0.96"}, 1, "CUDA 12.9"},
		"CUDA 12 on a V100":          {"580", "v100", []string{"12.9.79"}, 0, "Will work"},
		"both on a V100":             {"580", "v100", []string{"12.9.79", "13.0.96"}, 2, "CUDA 12.9"},
		"branch 595 on a P100":       {"595.45.04", "p100", nil, 1, "branch 580"},
		"branch 535 on a K80":        {"535", "k80", nil, 1, "branch 470"},
		"branch 535 on a B200":       {"535", "b200", nil, 1, "branch 570"},
		"CUDA 12.4 on a B200":        {"580", "b200", []string{"12.4.127"}, 2, "PTX"},
		"CUDA 11.4 on its GPU's kin": {"580", "l4", []string{"11.4.148"}, 0, "Will work"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			for _, version := range test.runtimes {
				u.cudart("/usr/lib/libcudart.so." + version)
			}
			args := []string{u.Rootfs, "--driver", test.driver, "--gpu", test.gpu}
			u.cudafit("explain", args...).exits(test.exit).prints(test.says)
			without := u.explain(test.exit, args...).Without
			equal(t, "the exit code without cudafit", without.Verdict.ExitCode(), test.exit)
		})
	}
}

func TestTheMainLibrarySettlesWhatTheRuntimesLeaveOpen(t *testing.T) {
	u := newUser(t)
	u.cudart("/usr/lib/libcudart.so.12.4.127")
	u.code(libtorch, "compute_80@7.0")
	u.explain(0, u.Rootfs, "--driver", "580", "--gpu", "b200")
}

func TestTheStoreOfThisHostAndOfAnother(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Old)
	u.cudart("/usr/local/lib/python3.12/dist-packages/nvidia/cu13/lib/libcudart.so.13")
	store := "--compat-store=" + u.Work + "/store"
	u.cudafit("explain", u.Rootfs, store).exits(1).prints("cuda-compat-13-0", "cudafit compat add 13.0")
	u.cudafit("explain", u.Rootfs, store, "--policy", "host").exits(1).prints("the policy host rules out")
	other := []string{u.Rootfs, store, "--driver", "535", "--gpu", "a100"}
	u.explain(1, other...)
	for _, release := range []string{"580", "580.95.05", "13.0", "cuda-compat-13-0"} {
		winner := u.explain(0, append(other, "--stored", release)...).Winner
		equal(t, "the CUDA of "+release, fmt.Sprint(winner.CUDAVersion, winner.Stored), "13.0true")
	}
	u.cudafit("explain", u.Rootfs, "--driver", "550", "--gpu", "a100", "--stored", "595").exits(1).prints("host's 550")
	u.cudafit("explain", u.Rootfs, "--driver", "535", "--gpu", "rtx 4090").exits(1).prints("no cuda-compat release")
	u.cudafit("explain", append(other, "--stored", "banana")...).fails(2, "--stored")
	u.cudafit("explain", u.Rootfs, "--stored", "580").fails(2, "--driver")

	u.exec(u.Program("cudafit"), "compat", "add", "--config=/dev/null", store, u.StandInRelease(rig.Mid)).exits(0)
	equal(t, "the winner", winnerOf(u.explain(0, u.Rootfs, store)), "compat "+rig.Mid)
	equal(t, "the winner after a change of driver", winnerOf(u.explain(0, other...)), "compat "+rig.Mid)
	u.explain(1, append(other, "--stored", "none")...)
}

func TestARuntimeThatNothingLeadsToGetsAStoredSet(t *testing.T) {
	u := newUser(t)
	u.cudart(sitePackages + "/nvidia/cu13/lib/libcudart.so.13")
	equal(t, "the winner", winnerOf(u.explain(0, u.Rootfs, "--driver", "535", "--gpu", "a100", "--stored", "580")), "compat 580")
}

func TestWithoutARuntimeExplainSaysWhichWouldRun(t *testing.T) {
	u := newUser(t)
	u.cudafit("explain", u.Rootfs, "--driver", "535", "--gpu", "a100").exits(0).
		prints("no CUDA runtime was found, and one up to CUDA 12.2 would run")
}

func TestAnImageForThisProcessorGetsNoPromiseOnAGraceHopper(t *testing.T) {
	u := newUser(t)
	u.WriteFile(u.Work+"/nodes.csv", "name, driver_version\nNVIDIA GH200 480GB, 580.95.05\n")
	u.cudafit("explain", u.Rootfs, "--fleet", "nodes.csv").exits(2).prints("has an arm64 processor")
}

func TestADirectoryThatIsNoImageGetsNoPromise(t *testing.T) {
	u := newUser(t)
	u.cudafit("explain", u.TempDir(), "--driver", "580", "--gpu", "h100").exits(2).prints("may not be a root file system")
}

func TestAnImageWithOnlyMuslGetsNoPromise(t *testing.T) {
	u := newUser(t)
	u.Write(loader.MuslLoader(), "")
	args := []string{u.Rootfs, "--driver", "580", "--gpu", "h100"}
	u.explain(0, args...)
	u.Remove("/usr/lib*/ld-linux*") // a cache that is left behind is no glibc
	u.cudafit("explain", args...).exits(2).prints("musl and no glibc")
	u.Remove(loader.CachePath)
	u.cudafit("explain", args...).exits(2).prints("musl and no glibc")
}

func TestARootfsOfAnotherArchitectureGetsNoPromise(t *testing.T) {
	u := newUser(t)
	u.Write("/lib64/ld64.so.2", "")
	args := []string{u.Rootfs, "--driver", "580", "--gpu", "h100"}
	u.explain(0, args...) // beside its own loader, as in an image that cross-compiles
	u.Remove("/usr/lib*/ld-linux*")
	u.cudafit("explain", args...).exits(2).prints("the image is for ppc64le")
}

func TestAMatrixSaysEachThingOnce(t *testing.T) {
	u := newUser(t)
	u.Compat(rig.Newest)
	u.cudart("/usr/local/cuda/lib64/libcudart.so.13.2.51")
	said := u.cudafit("explain", u.Rootfs, "--driver", "550", "--gpu", "t4,a100,h100").exits(1).stdout
	equal(t, "the number of notes on the compat", strings.Count(said, "not on the host's 550"), 1)
}
