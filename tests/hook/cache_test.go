package hook_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// NVML's numbers for two brands. Only the second takes a compat.
const brandGeForce, brandNVIDIA = 5, 14

func cacheFile(r *rig.Rig) string { return r.Work + "/cache/host.json" }

// rememberedLoads lists the keys in the host's cache.
func rememberedLoads(r *rig.Rig) []string {
	text, err := os.ReadFile(cacheFile(r))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	r.Must(err)
	var cache struct{ Loads []string }
	r.Must(json.Unmarshal(text, &cache))
	return cache.Loads
}

// nvml is a stand-in that gives every card one brand, and counts its calls in a file. While the rig has
// a file that is named for one of its functions, that one fails.
func nvml(r *rig.Rig, brand int) {
	source := fmt.Sprintf(`#include <stdio.h>
		#include <unistd.h>
		#define FAULT(name) (access(WORK "/" name, F_OK) ? 0 : 999)
		int nvmlInit_v2(void) {
			FILE *calls = fopen(WORK "/calls", "a");
			fputc('x', calls);
			fclose(calls);
			if (FAULT("crash")) _exit(1);
			return FAULT("nvmlInit");
		}
		int nvmlDeviceGetCount_v2(int *n) { *n = 1; return FAULT("nvmlDeviceGetCount"); }
		int nvmlDeviceGetHandleByIndex_v2(int i, long *h) { *h = 1; return FAULT("nvmlDeviceGetHandleByIndex"); }
		int nvmlDeviceGetMinorNumber(long h, int *n) { *n = 0; return 0; }
		int nvmlDeviceGetBrand(long h, int *b) {
			if (!FAULT("nvmlDeviceGetBrand")) *b = %d;
			return FAULT("nvmlDeviceGetBrand");
		}`, brand)
	library := r.Compile(source, "-shared", "-fPIC", fmt.Sprintf("-DWORK=%q", r.Work))
	r.Place(library, r.HostLibs+"/libnvidia-ml.so."+r.Release)
}

func wantNVMLCalls(t *testing.T, r *rig.Rig, want int) {
	t.Helper()
	if calls, err := os.ReadFile(r.Work + "/calls"); len(calls) != want {
		t.Errorf("NVML was asked %d times (%v), want %d", len(calls), err, want)
	}
}

func TestBrandComesFromNVMLAndIsCached(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	nvml(r, brandGeForce)
	// At createContainer the cache is never written.
	for _, stage := range []string{rig.CreateContainer, rig.CreateRuntime, rig.CreateRuntime, rig.CreateContainer} {
		r.Stage = stage
		wantLoaded(t, r, "loaded", mid)
	}
	wantReason(t, r, reason.GPU)
	wantNVMLCalls(t, r, 2)
	for _, text := range []string{`{"format":1,"key":`, "\x00\x00"} {
		r.WriteFile(cacheFile(r), text)
		wantLoaded(t, r, "loaded", mid)
	}
	wantNVMLCalls(t, r, 4)
	r.Stage = rig.CreateRuntime
	wantLoaded(t, r, "loaded", mid)
	nvml(r, brandNVIDIA) // another file, so the cache no longer holds
	r.GPU(0, "Unknown")
	wantLoaded(t, r, "loaded", newest)
}

func TestFailureOfNVMLIsNotCached(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"crash", "nvmlInit", "nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex", "nvmlDeviceGetBrand"} {
		t.Run(fault, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			r.GPU(0, "Unknown") // so that only NVML can tell that it takes a compat
			nvml(r, brandNVIDIA)
			r.WriteFile(r.Work+"/"+fault, "")
			wantLoaded(t, r, "loaded", mid)
			r.Must(os.Remove(r.Work + "/" + fault))
			for range 2 {
				wantLoaded(t, r, "loaded", newest)
			}
			wantNVMLCalls(t, r, 2)
		})
	}
}

// programsStarted starts the container, and counts the programs that the hook has started.
func programsStarted(t *testing.T, r *rig.Rig, want string) int {
	t.Helper()
	plain := r.Hook
	trace := underStrace(r, "-e", "trace=execve")
	wantLoaded(t, r, "loaded", want)
	r.Hook = plain
	text, err := os.ReadFile(trace)
	r.Must(err)
	return strings.Count(string(text), "execve(") - strings.Count(string(text), `execve("`+plain[0])
}

func wantRemembered(t *testing.T, r *rig.Rig, want bool) {
	t.Helper()
	line := string(r.Last().Line())
	if got := strings.Contains(line, `"remembered":true`); got != want {
		t.Errorf("want remembered to be %v: %s", want, line)
	}
}

func TestLoadIsRemembered(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	if programsStarted(t, r, newest) == 0 {
		t.Error("the first start ran no probe")
	}
	wantRemembered(t, r, false)

	// Another image's copy is the same library.
	r.Sh("cp", "--remove-destination", r.Libcuda(rig.StandIn(newest)), r.Path(compat+"/libcuda.so."+newest))
	for _, stage := range []string{rig.CreateContainer, rig.CreateRuntime} {
		r.Stage = stage
		if probes := programsStarted(t, r, newest); probes > 0 {
			t.Errorf("at %s the hook ran %d probes for a library that it has loaded before", stage, probes)
		}
		wantRecord(t, r, report.Applied, `"loaded":true,"remembered":true`)
	}

	r.Flags = []string{"--verify"} // cuInit depends on the container's GPUs
	r.Run("true")
	wantRemembered(t, r, false)

	r.Flags = nil
	r.Host("580.95.05")
	wantLoaded(t, r, "loaded", newest)
	wantRemembered(t, r, false)
}

// impostor is a libcuda with the build id, the size and the note of every other impostor.
func impostor(r *rig.Rig, l rig.Libcuda) {
	const size = 1 << 16
	file := r.Path(compat + "/libcuda.so." + newest)
	built := r.Compile(l.Source(), "-shared", "-fPIC", "-w", "-Wl,-soname,libcuda.so.1", "-Wl,--build-id=0x0123456789abcdef")
	r.Sh("cp", "--remove-destination", built, file)
	r.Must(os.Truncate(file, size))
}

// newestWith is the newest stand-in with one thing changed.
func newestWith(change func(*rig.Libcuda)) rig.Libcuda {
	l := rig.StandIn(newest)
	change(&l)
	return l
}

func crashesInTheProbe(l *rig.Libcuda) { l.Code = constructor("_exit(0);") }

func TestNoFailureOrDisagreementIsRemembered(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*rig.Libcuda)
		want   string
	}{
		"a crash":             {crashesInTheProbe, mid},
		"a stub's answer":     {func(l *rig.Libcuda) { l.Status = 34 }, mid},
		"another error":       {func(l *rig.Libcuda) { l.Status = 3 }, mid},
		"below its note":      {func(l *rig.Libcuda) { l.CUDA = 13010 }, mid},
		"newer than its note": {func(l *rig.Libcuda) { l.CUDA = 13030 }, newest},
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			impostor(r, newestWith(c.change))
			for range 2 {
				r.Run("true")
				if record := r.Last(); record.Winner.DriverVersion != c.want || len(rememberedLoads(r)) > 0 {
					t.Errorf("a load that proved nothing is remembered as %q: %s", rememberedLoads(r), record.Line())
				}
				wantRemembered(t, r, false)
			}
			// So a hostile image cannot spoil the key of a sound library.
			impostor(r, rig.StandIn(newest))
			wantLoaded(t, r, "loaded", newest)
			wantRemembered(t, r, false)
		})
	}
}

func TestForgedKeyGainsOnlyWhatTheNoteWould(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	impostor(r, rig.StandIn(newest))
	wantLoaded(t, r, "loaded", newest)
	keys := fmt.Sprint(rememberedLoads(r))

	// Its code is not run, and the version that it would claim does not count.
	impostor(r, newestWith(func(l *rig.Libcuda) { l.Release, l.CUDA = "forged", 14000 }))
	const forged = "forged+" + newest + "+" + newest
	if probes := programsStarted(t, r, forged); probes > 0 {
		t.Errorf("the key was not forged: %d probes ran", probes)
	}
	byKey := *r.Last().Winner
	if now := fmt.Sprint(rememberedLoads(r)); !byKey.Remembered || now != keys {
		t.Errorf("the cache went from %s to %s: %s", keys, now, r.Last().Line())
	}

	// Every rule that goes by the note still applies.
	r.Env["CUDAFIT_POLICY"] = "host"
	wantLoaded(t, r, "loaded", mid)
	delete(r.Env, "CUDAFIT_POLICY")

	// A note that claims more is another key, so the library is loaded and found out.
	impostor(r, newestWith(func(l *rig.Libcuda) {
		l.Note = strings.Replace(l.Note, "13.2", "13.9", 1)
		crashesInTheProbe(l)
	}))
	if got := r.Run("loaded"); got != mid {
		t.Errorf("a key stood for another note: the container gave %q", got)
	}
	wantReason(t, r, reason.LoadFailed)

	// Where there is neither a cache nor a probe, the note alone wins the forgery the same.
	impostor(r, newestWith(func(l *rig.Libcuda) { l.Release, l.CUDA = "forged", 14000 }))
	r.Must(os.Remove(cacheFile(r)))
	denying(r, "seccomp", "EINVAL")
	wantLoaded(t, r, "loaded", forged)
	byKey.Loaded = false
	byKey.Remembered = false
	if byNote := *r.Last().Winner; byNote != byKey {
		t.Errorf("by its key the winner is %+v, and by its note %+v", byKey, byNote)
	}
}

// The hook reads its cache from within the container's mount namespace, where the image has the same path.
func TestImageHasNoSayInTheHostsCache(t *testing.T) {
	t.Parallel()
	for name, plant := range map[string]func(r *rig.Rig, forged string){
		"a cache of its own": func(r *rig.Rig, forged string) { r.Write(cacheFile(r), forged) },
		"a volume in its place": func(r *rig.Rig, forged string) {
			r.WriteFile(volume(r, path.Dir(cacheFile(r)))+"/"+path.Base(cacheFile(r)), forged)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			wantLoaded(t, r, "loaded", newest)
			genuine, err := os.ReadFile(cacheFile(r))
			r.Must(errors.Join(err, os.Remove(cacheFile(r))))
			plant(r, string(genuine))
			for _, stage := range []string{rig.CreateContainer, rig.CreateRuntime} {
				r.Stage = stage
				wantLoaded(t, r, "loaded", newest)
				wantRemembered(t, r, false)
			}
			if loads := rememberedLoads(r); len(loads) != 1 {
				t.Errorf("the host's cache holds the loads %q, want one", loads)
			}
		})
	}
}

// firstReleaseKey is the key under which the first release stored its host.json.
func firstReleaseKey(r *rig.Rig) string {
	identity := func(name string) string {
		var st syscall.Stat_t
		r.Must(syscall.Stat(r.HostLibs+"/"+name+"."+r.Release, &st))
		return fmt.Sprintf("{%d %d} %d %d", st.Dev, st.Ino, st.Size, st.Mtim.Nano())
	}
	return fmt.Sprintf("%s[{0 %s 0000:10:00.0 %s 0}]%s%s",
		r.Release, rig.UUID(0), "Unknown", identity("libcuda.so"), identity("libnvidia-ml.so"))
}

// That release stored a failure of NVML as an empty list of brands.
func TestCacheOfTheFirstReleaseDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, brands := range map[string]string{"unasked": "null", "failed": "{}", "answered": `{"0":14}`} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.NeedRoot()
			r.GPU(0, "Unknown")
			nvml(r, brandNVIDIA)
			r.WriteFile(cacheFile(r), fmt.Sprintf(`{"format":1,"key":%q,"cuda":13010,"brands":%s}`, firstReleaseKey(r), brands))
			wantLoaded(t, r, "loaded", newest)
			if record := r.Last(); len(record.Warnings) > 0 || record.Host.CUDAVersion != "13.1" {
				t.Errorf("want a clean decision: %s", record.Line())
			}
			wantLoaded(t, r, "loaded", newest)
			wantRemembered(t, r, true)
		})
	}
}
