package hook_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/plan"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

func wantSilence(t *testing.T, r *rig.Rig) {
	t.Helper()
	wantUntouched(t, r)
	if len(r.Log()) > 0 {
		t.Errorf("the hook logged %s", lines(r.Log()))
	}
}

func TestContainerWithoutGPUIsUntouched(t *testing.T) {
	r := withCompat(t, old)
	r.GPUs, r.Env["NVIDIA_VISIBLE_DEVICES"], r.Flags = nil, "all", []string{"--strict", "--method=nonsense"}
	wantSilence(t, r)
}

func TestImageCannotGiveItselfAGPU(t *testing.T) {
	r := withCompat(t, old)
	r.GPUs = nil
	r.Write("/dev/nvidia0", "")
	r.Edit = func(spec *specs.Spec) { spec.Mounts = spec.Mounts[:1] }
	r.NeedRoot()
	r.Run("true") // the runtime fills the image's /dev
	wantSilence(t, r)
}

func TestNodesThatAnEarlierHookMade(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	r.GPUs = nil
	r.Edit = func(spec *specs.Spec) {
		rig.AddHook(spec, rig.Prestart, specs.Hook{Path: "/bin/sh", Args: []string{"sh", "-c",
			`pid=$(sed 's/.*"pid":\([0-9]*\).*/\1/'); mknod /proc/$pid/root$0/dev/nvidia0 c 195 0`, r.Rootfs}, Env: os.Environ()})
	}
	wantLoaded(t, r, "loaded", newest)
}

func TestRenamedNodeCountsByItsNumber(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	r.GPU(3, rig.GeForce)
	r.Edit = func(spec *specs.Spec) { spec.Linux.Devices[0].Minor = 3 }
	wantLoaded(t, r, "loaded", mid)
}

func privileged(spec *specs.Spec) {
	spec.Linux.Resources = &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}}
}

// bindDev gives the container a directory of nodes that stands for the host's /dev.
func bindDev(r *rig.Rig) func(*specs.Spec) {
	r.DevNodes(0)
	r.Sh("mknod", "-m", "666", r.DriverRoot+"/dev/null", "c", "1", "3")
	return func(spec *specs.Spec) {
		spec.Mounts[1], spec.Linux.Devices = rig.Bind(r.DriverRoot+"/dev", "/dev"), nil
	}
}

func TestIncidentalNodes(t *testing.T) {
	for name, how := range map[string]func(*rig.Rig) func(*specs.Spec){
		"privileged":     func(*rig.Rig) func(*specs.Spec) { return privileged },
		"the host's dev": bindDev,
	} {
		t.Run(name+" without a driver library", func(t *testing.T) {
			r := withCompat(t, old)
			r.NeedRoot()
			r.Remove("/usr/local/cuda*")
			r.Injection, r.Edit = rig.InjectNothing, how(r)
			wantSilence(t, r)
		})
		t.Run(name+" with one", func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			r.Edit = how(r)
			wantLoaded(t, r, "loaded && ldconfig && loaded", newest)
			if _, err := os.Lstat(r.DriverRoot + "/dev/cudafit"); err == nil {
				t.Error("the hook wrote into the host's /dev")
			}
		})
	}
}

func TestSandboxedContainerIsLeftAlone(t *testing.T) {
	for _, annotation := range [][2]string{{"io.katacontainers.pkg.oci.container_type", "pod_container"}, {"io.containerd.cri.runtime-handler", "runsc"}} {
		t.Run(annotation[1], func(t *testing.T) {
			r := withCompat(t, old)
			r.Flags = []string{"--strict"}
			r.Edit = func(spec *specs.Spec) { spec.Annotations[annotation[0]] = annotation[1] }
			wantUntouched(t, r)
			wantRecord(t, r, report.Untouched, "Kata or gVisor")
		})
	}
}

// A sandbox's shim runs hooks on the host, with a pid of the host's and a rootfs that has no mounts.
func TestHookOutsideAnyContainerMountsNothing(t *testing.T) {
	r := withCompat(t, old)
	r.NeedRoot()
	r.Configure("true")
	before := snapshot(r, r.Rootfs)
	out := r.Sh(append([]string{"unshare", "-m", "sh", "-c",
		`echo "{\"id\":\"x\",\"pid\":$$,\"bundle\":\"$0\"}" | "$@"; grep -c "$0" /proc/self/mountinfo || true`, r.Bundle}, r.HookEntry().Args...)...)
	if out != "0\n" || snapshot(r, r.Rootfs) != before {
		t.Errorf("the hook made %s mounts, or changed the rootfs", out)
	}
	wantRecord(t, r, report.Untouched, "not to be seen from here")
}

func TestRootless(t *testing.T) {
	for _, runtime := range []string{"runc", "crun"} {
		for release, want := range map[string]string{old: mid, newest: newest} {
			t.Run(runtime+"/"+release, func(t *testing.T) {
				r := withCompat(t, release)
				rootless(r)
				if runtime == "crun" {
					r.Runtime = r.Tool(runtime)
				}
				wantLoaded(t, r, "loaded && ldconfig && loaded", want)
				if winner := r.Last().Winner; winner.Loaded != (release == newest) {
					t.Errorf("a compat must be loaded before it wins: %s", r.Last().Line())
				}
			})
		}
	}
}

func TestRootlessLogNeedsNoSetting(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	rootless(r)
	r.WriteFile(r.Work+"/passwd", fmt.Sprintf("user:x:%d:%[1]d::%s/home:/bin/sh\n", rig.RootlessID, r.Work))
	r.Before = []string{"mount --bind " + r.Work + "/passwd /etc/passwd"}
	r.Flags = []string{"--log-file="}
	wantLoaded(t, r, "loaded", newest)
	if records := r.ReadLog(r.Work + "/home/.local/state/cudafit/decisions.jsonl"); len(records) != 1 {
		t.Errorf("the user's log has %d records, want 1", len(records))
	}
}

func TestRootlessAtTheWrongStageSaysSo(t *testing.T) {
	r := withCompat(t, old)
	r.Rootless, r.Stage = true, rig.CreateRuntime
	wantUntouched(t, r)
	wantRecord(t, r, report.Untouched, "needs the stage createContainer")
}

func TestUserNamespaceOfARootContainer(t *testing.T) {
	for _, stage := range []string{rig.CreateRuntime, rig.CreateContainer} {
		t.Run(stage, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			r.Install(old, "/opt/x")
			r.Stage, r.Env["LD_LIBRARY_PATH"], r.GPUs = stage, "/opt/x", []int{0}
			r.Edit = func(spec *specs.Spec) {
				mapping := []specs.LinuxIDMapping{{HostID: 200000, Size: 65536}}
				spec.Linux.UIDMappings, spec.Linux.GIDMappings, spec.Linux.Devices = mapping, mapping, nil
				spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.UserNamespace})
				spec.Mounts = append(spec.Mounts, rig.Bind("/dev/null", "/dev/nvidia0"))
				r.Sh("find", r.Work, "-type", "d", "-exec", "chown", "200000:200000", "{}", "+")
			}
			wantLoaded(t, r, "loaded && ldconfig && loaded", newest)
			if record := r.Last(); !record.Winner.Loaded || len(record.Warnings) > 0 {
				t.Errorf("want a clean decision: %s", record.Line())
			}
		})
	}
}

func pidOf(t *testing.T, r *rig.Rig) int {
	t.Helper()
	out, err := r.Command(t.Context(), "state", r.ID).Output()
	r.Must(err)
	var state specs.State
	r.Must(json.Unmarshal(out, &state))
	return state.Pid
}

// In a pod's or the host's pid namespace, the state's pid does not give the stage away.
func TestPidNamespaceOfAnother(t *testing.T) {
	for _, stage := range []string{rig.CreateRuntime, rig.CreateContainer} {
		for _, whose := range []string{"host", "pod"} {
			t.Run(stage+"/"+whose, func(t *testing.T) {
				r := withCompat(t, newest)
				r.NeedRoot()
				r.Stage = stage
				r.Edit = func(spec *specs.Spec) { spec.Linux.Namespaces = spec.Linux.Namespaces[1:] }
				if whose == "pod" {
					pod := rig.New(t)
					pod.Stage, pod.GPUs = "", nil
					startShell(t, pod)
					r.Edit = func(spec *specs.Spec) { spec.Linux.Namespaces[0].Path = fmt.Sprint("/proc/", pidOf(t, pod), "/ns/pid") }
				}
				wantLoaded(t, r, "loaded", newest)
			})
		}
	}
}

func TestExecIntoARunningContainer(t *testing.T) {
	r := withCompat(t, old)
	r.NeedRoot()
	startShell(t, r)
	out, err := r.Command(t.Context(), "exec", "--env", "LD_LIBRARY_PATH="+compat, r.ID, "loaded").Output()
	if got := r.Loaded(string(out)); err != nil || got != mid {
		t.Errorf("exec loaded %q (%v), want %s", got, err, mid)
	}
}

func TestContainersThatShareARootfs(t *testing.T) {
	first := withCompat(t, newest)
	first.Injection = rig.InjectNothing
	second := *first
	second.ID, second.Env = first.ID+"-2", map[string]string{"CUDAFIT_POLICY": "host"}
	a, b := startShell(t, first), startShell(t, &second)
	for range 2 {
		if got := [2]string{a.ask("loaded"), b.ask("loaded")}; got != [2]string{newest, mid} {
			t.Fatalf("the two loaded %v", got)
		}
		b.ask("ldconfig; echo")
	}
}

func TestNestedContainer(t *testing.T) {
	outer := withCompat(t, newest)
	outer.NeedRoot()
	inner := rig.New(t)
	inner.Host(mid)
	inner.Compat(old)
	inner.Env["LD_LIBRARY_PATH"] = compat
	inner.Edit = func(spec *specs.Spec) { spec.Mounts[1] = rig.Bind("/dev", "/dev") } // with the outer's winner in it
	inner.Configure(fmt.Sprintf("read decision <%s/%s && case $decision in *%s*) loaded; esac",
		plan.RootInfoDir, plan.DecisionFile, inner.ID))
	outer.CopyProgram(outer.Runc(), outer.Rootfs, "/usr/bin/runc")
	outer.Mounts = []specs.Mount{
		rig.Bind(inner.Work, inner.Work), rig.Bind(inner.Hook[0], inner.Hook[0], "ro"), rig.Bind("/sys", "/sys"),
		{Source: "devpts", Destination: "/dev/pts", Type: "devpts"},
	}
	outer.Edit = func(spec *specs.Spec) {
		privileged(spec)
		all := strings.Fields("CAP_SYS_ADMIN CAP_SYS_CHROOT CAP_MKNOD CAP_SETUID CAP_SETGID CAP_SETPCAP CAP_DAC_OVERRIDE CAP_CHOWN CAP_FOWNER CAP_SYS_PTRACE CAP_KILL")
		spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: all, Effective: all, Permitted: all}
	}
	wantLoaded(t, outer, "runc --root /tmp/state run --no-new-keyring --bundle "+inner.Bundle+" "+inner.ID, mid)
	wantRecord(t, inner, report.Applied, "ahead of the libraries in")
}

func TestTightLimits(t *testing.T) {
	for stage, limits := range map[string]struct{ pids, memory int64 }{
		rig.CreateRuntime:   {8, 16 << 20}, // what the runtime itself needs
		rig.CreateContainer: {24, 24 << 20},
	} {
		t.Run(stage, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			r.Stage = stage
			r.Edit = func(spec *specs.Spec) {
				spec.Linux.Resources = &specs.LinuxResources{Pids: &specs.LinuxPids{Limit: &limits.pids}, Memory: &specs.LinuxMemory{Limit: &limits.memory}}
			}
			wantLoaded(t, r, "loaded", newest)
			if loaded := r.Last().Winner.Loaded; loaded != (stage == rig.CreateRuntime) {
				t.Errorf("the probe should run only where it is outside the limits: %s", r.Last().Line())
			}
		})
	}
}

// GPU containers are often given a stack of 64 MiB, and at createContainer the hook inherits that.
func TestLargeStackLimit(t *testing.T) {
	r := withCompat(t, newest)
	r.Hook = []string{"/bin/sh", "-c", `ulimit -s 262144 && exec "$0" "$@"`, r.Program("oci-hook")}
	wantLoaded(t, r, "loaded", newest)
	wantRecord(t, r, report.Applied, `"loaded":true},"losers"`)
}

func TestHookTwiceChangesNothing(t *testing.T) {
	r := withCompat(t, newest)
	const script = "cat /etc/ld.so.cache; " + listMounts
	once, err := r.Try(script)
	r.Must(err)
	r.Edit = func(spec *specs.Spec) { rig.AddHook(spec, rig.CreateContainer, r.HookEntry()) }
	if twice, err := r.Try(script); err != nil || twice != once || len(r.Log()) != 2 {
		t.Errorf("two hooks gave another container than one (%v): %s", err, lines(r.Log()))
	}
}

func TestRestartAfterADriverUpgrade(t *testing.T) {
	r := withCompat(t, mid)
	r.Host(old)
	wantLoaded(t, r, "loaded", mid)
	r.Host(newest)
	wantLoaded(t, r, "loaded", newest)
}

func TestCommittedImageCarriesNothingStale(t *testing.T) {
	r := withCompat(t, newest)
	before := snapshot(r, r.Path("/etc"))
	wantLoaded(t, r, "loaded", newest)
	if left := difference(before, snapshot(r, r.Path("/etc"))); slices.ContainsFunc(left, func(line string) bool {
		return strings.Contains(line, newest) || strings.Contains(line, "compat")
	}) {
		t.Errorf("the rootfs names the winner: %v", left)
	}
	r.Host(old)
	r.Stage = ""
	wantLoaded(t, r, "loaded && ldconfig 2>/dev/null && loaded", old)
}

// The image is this machine's own Debian, under an overlay.
func TestAptGetInTheContainer(t *testing.T) {
	r := withCompat(t, old)
	r.NeedRoot()
	r.Tool("apt-get")
	for version, release := range map[string]string{"1": "535.183.01", "2": old} {
		dir := r.Work + "/debs/" + version
		r.CopyAt(release, dir+realCompat)
		r.WriteFile(dir+"/DEBIAN/control", "Package: cuda-compat-test\nVersion: "+version+"\nArchitecture: all\nMaintainer: none\nDescription: test\n")
		r.WriteFile(dir+"/DEBIAN/triggers", "activate-noawait ldconfig\n")
		r.Sh(r.Tool("dpkg-deb"), "--build", dir, dir+".deb")
	}
	r.Overlay("/")
	r.Before = append(r.Before, "cp "+r.Compile(rig.LoadedSource, "-ldl")+" "+r.Path("/usr/bin/loaded"),
		"dpkg --root "+r.Rootfs+" -i "+r.Work+"/debs/1.deb >/dev/null")
	r.Injection, r.Mounts = rig.InjectNothing, []specs.Mount{rig.Bind(r.Work+"/debs", "/mnt")}
	r.Env = map[string]string{"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
	r.Edit = func(spec *specs.Spec) {
		all := strings.Fields("CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_SETUID CAP_SETGID")
		spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: all, Effective: all, Permitted: all}
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
	}
	wantLoaded(t, r, "apt-get -o Dir::State::Lists=/mnt/1 -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts=/none install -qy /mnt/2.deb && ldconfig && loaded", mid)
	wantRecord(t, r, report.Applied, "ahead of the libraries in "+realCompat)
}
