package hook_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/report"
	"cudafit/tests/rig"
)

func TestAGuessDoesNotReachIntoAVolume(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(mid)
	shared := volume(r, "/scratch")
	r.Must(os.MkdirAll(shared+"/bin", 0o755))
	r.InstallAt(newest, shared+"/compat")
	r.Env["LD_LIBRARY_PATH"] = "/scratch/lib64"
	r.Edit = func(spec *specs.Spec) { spec.Process.Env[0] += ":/scratch/bin" }
	wantLoaded(t, r, "loaded", mid)
	r.Env["CUDAFIT_COMPAT_DIRS"] = "/scratch/compat"
	wantLoaded(t, r, "loaded", newest)
}

func TestADirectoryOfTheHostThatOthersCanWriteIsRefused(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(mid)
	r.InstallAt(newest, r.Work+"/open/set")
	r.Flags = []string{"--compat-dir", r.Work + "/open/set"}
	wantLoaded(t, r, "loaded", newest)
	r.Must(os.Chmod(r.Work+"/open", 0o777))
	wantLoaded(t, r, "loaded", mid)
	wantRecord(t, r, report.Applied, r.Work+"/open", "chmod")
}

func TestALeaseOnALibraryThatIsNotNeededCostsNoDriver(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(mid)
	supplying(r)
	r.Flags = append(r.Flags, "--strict")
	r.HostLibrary("libnvidia-encode.so.1")
	leased := r.HostLibs + "/libnvidia-encode.so." + mid
	r.Sh("sh", "-c", `cp "$0" "$0.own" && mv "$0.own" "$0"`, leased) // other tests share the first file
	holder := exec.CommandContext(t.Context(), r.Compile(`#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>
int main(int n, char **a) {
	signal(SIGIO, SIG_IGN);
	if (fcntl(open(a[1], O_RDONLY), F_SETLEASE, F_WRLCK) == 0 && write(1, "x", 1) == 1) pause();
}`), leased)
	held, err := holder.StdoutPipe()
	r.Must(err)
	r.Must(holder.Start())
	t.Cleanup(func() { _ = holder.Wait() }) // it is killed
	_, err = held.Read(make([]byte, 1))
	r.Must(err)
	wantLoaded(t, r, "loaded", mid)
}

func TestARecordIsSmall(t *testing.T) {
	r := withCompat(t, newest)
	var dirs []string
	for i := range 64 {
		dirs = append(dirs, fmt.Sprint("/l", i, strings.Repeat("/"+strings.Repeat("\x01", 100), 3)))
		r.Write(dirs[i]+"/libcuda.so.1", "not a library")
	}
	r.Env["LD_LIBRARY_PATH"] = strings.Join(dirs, ":")
	r.Run("true")
	log, err := os.ReadFile(r.LogFile())
	r.Must(err)
	if len(log) > 16<<10 || r.Last().Winner.DriverVersion != newest {
		t.Errorf("the record has %d bytes: %.300s", len(log), log)
	}
}

// peakOf follows the hook's processes until the start is over, and gives their highest resident size in KiB.
func peakOf(r *rig.Rig) (peak int) {
	done := make(chan error)
	go func() { _, err := r.Try("true"); done <- err }()
	for {
		select {
		case err := <-done:
			r.Must(err)
			return peak
		case <-time.After(time.Millisecond):
		}
		entries, err := os.ReadDir("/proc")
		r.Must(err)
		for _, entry := range entries {
			command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline") // most are no process, or end meanwhile
			if !bytes.Contains(command, []byte(r.LogFile())) {
				continue
			}
			status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
			if _, rest, ok := strings.Cut(string(status), "VmHWM:"); ok {
				size, _ := strconv.Atoi(strings.Fields(rest)[0])
				peak = max(peak, size)
			}
		}
	}
}

func TestNoImageCostsMuchMemory(t *testing.T) {
	for name, shape := range map[string]func(r *rig.Rig){
		"relative paths below a long working directory": func(r *rig.Rig) {
			for i := range 4000 {
				r.Env["LD_LIBRARY_PATH"] += fmt.Sprint(i, ":")
			}
			r.Edit = func(spec *specs.Spec) { spec.Process.Cwd = strings.Repeat("/"+strings.Repeat("w", 200), 19) }
		},
		"a long pattern with many matches": func(r *rig.Rig) {
			for i := range 4000 {
				r.Write(fmt.Sprint("/d/", i), "")
			}
			r.Write("/etc/ld.so.conf", "include /d/*/"+strings.Repeat("a", 60000)+"/b/c/d\n")
		},
		"many empty lines": func(r *rig.Rig) { r.Write("/etc/ld.so.preload", strings.Repeat("\n", 1<<20-1)) },
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			shape(r)
			if peak := peakOf(r); peak > 64<<10 || len(r.Log()) != 1 {
				t.Errorf("the hook took %d MiB, and logged %.300s", peak>>10, lines(r.Log()))
			}
		})
	}
}

// waitingHook starts a hook whose input never ends, and gives it with a descriptor of the child that does its work.
func waitingHook(r *rig.Rig) (hook *exec.Cmd, child int) {
	hook = exec.Command(r.Program("oci-hook"), "--config", os.DevNull, "--log-file", r.LogFile())
	_, err := hook.StdinPipe()
	r.Must(err)
	r.Must(hook.Start())
	pid := 0
	for began := time.Now(); pid == 0 && time.Since(began) < patience; time.Sleep(time.Millisecond) {
		children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", hook.Process.Pid))
		r.Must(err)
		pid, _ = strconv.Atoi(strings.TrimSpace(string(children)))
	}
	child, err = unix.PidfdOpen(pid, 0)
	r.Must(err)
	r.Cleanup(func() { unix.Close(child) })
	return hook, child
}

func hasEnded(pidfd int, within time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, int(within.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n == 1
		}
	}
}

// A stopped child would never end by its own time limit.
func TestTheHooksChildEndsWithIt(t *testing.T) {
	for name, killed := range map[string]bool{"the hook is killed": true, "the hook gives up": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			hook, child := waitingHook(r)
			time.Sleep(200 * time.Millisecond) // for it to ask for its parent's death
			r.Must(unix.PidfdSendSignal(child, syscall.SIGSTOP, nil, 0))
			if killed {
				r.Must(hook.Process.Kill())
			}
			if err := hook.Wait(); (err != nil) != killed {
				t.Errorf("the hook ended with %v", err)
			}
			if !hasEnded(child, patience) {
				t.Error("the child lives on")
				r.Must(unix.PidfdSendSignal(child, syscall.SIGKILL, nil, 0))
			}
		})
	}
}

func TestAContainersLimitsAreNotTheHooks(t *testing.T) {
	for kind, mib := range map[string]uint64{"RLIMIT_AS": 256, "RLIMIT_DATA": 16} {
		t.Run(kind, func(t *testing.T) {
			r := withCompat(t, old)
			r.NeedRoot()
			r.Runtime, r.GPUs = r.Tool("crun"), nil
			r.Edit = func(spec *specs.Spec) {
				spec.Process.Rlimits = []specs.POSIXRlimit{{Type: kind, Soft: mib << 20, Hard: mib << 20}}
			}
			wantLoaded(t, r, "echo started", "started")
		})
	}
}

func TestTheLoadersFilesReachTheDiskBeforeTheirNames(t *testing.T) {
	r := withCompat(t, newest)
	r.Write("/etc/ld.so.conf", r.LibDir+"\n")
	r.Ldconfig()
	trace := underStrace(r, "-y", "-e", "trace=fdatasync,fsync,rename,renameat,renameat2")
	wantLoaded(t, r, "loaded", newest)
	text, err := os.ReadFile(trace)
	r.Must(err)
	var previous string
	var replaced []string
	for line := range strings.Lines(string(text)) {
		for _, name := range []string{"ld.so.conf", "ld.so.cache"} {
			if strings.Contains(line, "rename") && strings.Contains(line, `"`+name+`"`) && strings.Contains(previous, "sync") {
				replaced = append(replaced, name)
			}
		}
		if !strings.Contains(line, "--- SIG") {
			previous = line
		}
	}
	if len(replaced) != 2 {
		t.Errorf("only %q were synced and then replaced:\n%s", replaced, text)
	}
}
