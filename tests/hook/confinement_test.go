package hook_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// constructor is C source that runs the given statements when the probe loads the library.
func constructor(statements string) string {
	var source strings.Builder
	const headers = "stdlib string unistd fcntl signal pthread sys/mman sys/stat sys/socket sys/un netinet/in"
	for header := range strings.FieldsSeq(headers) {
		fmt.Fprintf(&source, "#include <%s.h>\n", header)
	}
	fmt.Fprintf(&source, `static void *idle(void *p) { for (;;) sleep(9); }
		__attribute__((constructor)) static void start(void) {
			if (!access("/usr/bin/loaded", 0)) return; /* it behaves in the container */
			%s
		}`, statements)
	return source.String()
}

// onLoad makes the newest compat's libcuda run the given C statements when it is loaded, and
// returns its file. A test's own name in it keeps the file apart from every other test's.
func onLoad(t *testing.T, r *rig.Rig, statements string) string {
	t.Helper()
	libcuda := rig.StandIn(newest)
	libcuda.Code = "/* " + t.Name() + " */\n" + constructor(statements)
	r.CompatWith(libcuda)
	return r.Libcuda(libcuda)
}

// wantDenied has the library try something. It answers as the host does unless that worked, so the
// host wins by a tie exactly if the library ran and was stopped.
func wantDenied(t *testing.T, r *rig.Rig, attempt string) {
	t.Helper()
	onLoad(t, r, "int worked = 0; "+attempt+"; if (!worked) version = 13010;")
	got := r.Run("loaded")
	if got == newest && r.Last().Winner.Loaded {
		t.Fatalf("%s: %s", attemptWorked, attempt)
	}
	if got != mid {
		t.Fatalf("the container gave %q, want %s: %s", got, mid, r.Last().Line())
	}
	wantReason(t, r, reason.Tie)
}

func TestProbeSeesNoHostFile(t *testing.T) {
	r := withCompat(t, newest)
	r.Must(os.Chmod(r.Work, 0o1777))
	r.WriteFile(r.Work+"/secret", "text")
	wantDenied(t, r, fmt.Sprintf(`struct stat s; worked = open(%q, O_RDONLY) >= 0 || !stat(%[1]q, &s) || !stat("/../../.." %[1]q, &s) ||
		open(%q, O_CREAT | O_WRONLY, 0644) >= 0`, r.Work+"/secret", r.Work+"/made"))
}

func TestProbeCannotWrite(t *testing.T) {
	r := withCompat(t, newest)
	rootless(r) // where it keeps the id that owns the files
	wantDenied(t, r, `worked = open("/new", O_CREAT | O_WRONLY, 0644) >= 0 || open("/image/libcuda.so.1", O_WRONLY) >= 0`)
}

func TestProbeCannotConnect(t *testing.T) {
	r := withCompat(t, newest)
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	r.Must(err)
	t.Cleanup(func() { r.Must(listener.Close()) })
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	wantDenied(t, r, `struct sockaddr_in to = {AF_INET, htons(`+port+`), {htonl(INADDR_LOOPBACK)}};
		worked = !connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to) || socket(AF_UNIX, SOCK_STREAM, 0) >= 0`)
}

func TestProbeCannotFork(t *testing.T) {
	wantDenied(t, withCompat(t, newest), "int pid = fork(); if (!pid) _exit(0); worked = pid > 0")
}

func TestProbeSeesNoOtherProcess(t *testing.T) {
	wantDenied(t, withCompat(t, newest), fmt.Sprintf("worked = getpid() != 1 || !kill(%d, 0)", os.Getpid()))
}

func TestProbeHasLittleMemory(t *testing.T) {
	wantDenied(t, withCompat(t, newest), `char *volatile p = malloc(1 << 29);
		worked = p || mmap(0, 1 << 29, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED`)
}

func TestProbeHasFewThreads(t *testing.T) {
	r := withCompat(t, newest)
	r.NeedRoot()
	// The threads end again, since the probe's own runtime may still need one.
	wantDenied(t, r, `pthread_t t[64]; pthread_attr_t a; int n = 0; pthread_attr_init(&a); pthread_attr_setstacksize(&a, 1 << 17);
		static pthread_mutex_t gate; void *pass(void *p) { pthread_mutex_lock(&gate); pthread_mutex_unlock(&gate); return 0; }
		usleep(100000); pthread_mutex_lock(&gate); while (n < 64 && !pthread_create(&t[n], &a, pass, 0)) n++;
		worked = n == 64; pthread_mutex_unlock(&gate); while (n) pthread_join(t[--n], 0)`)
}

func TestProbeInheritsNothing(t *testing.T) {
	r := withCompat(t, newest)
	r.Hook = []string{"/bin/sh", "-c", `TOKEN=secret exec "$0" "$@" 9<"$0"`, r.Program("oci-hook")}
	wantDenied(t, r, `struct stat s; worked = *environ || !fstat(9, &s) || fstat(0, &s) || !S_ISCHR(s.st_mode) || fstat(2, &s) || !S_ISCHR(s.st_mode)`)
}

// probesOf lists the /proc directories of the probes that have been given the library.
func probesOf(library string) (found []string) {
	want, _ := os.Stat(library)
	roots, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range roots {
		command, _ := os.ReadFile(dir + "/cmdline")
		if !strings.Contains(string(command), "cuda-probe\x00confined") {
			continue
		}
		if got, err := os.Stat(dir + "/root/image/libcuda.so.1"); err == nil && os.SameFile(got, want) {
			found = append(found, dir)
		}
	}
	return found
}

func wantNoProbeLeft(t *testing.T, library string) {
	t.Helper()
	if left := probesOf(library); left != nil {
		t.Errorf("the probes %v are left", left)
	}
}

// duringProbe starts the container, and calls act with the probe's /proc directory once the library
// has been mapped. It returns what the container gave.
func duringProbe(t *testing.T, r *rig.Rig, library, script string, act func(probe string)) string {
	t.Helper()
	r.NeedRoot()
	r.Configure(script)
	cmd := r.RunCommand(t.Context())
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	r.Must(cmd.Start())
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		for _, probe := range probesOf(library) {
			if maps, _ := os.ReadFile(probe + "/maps"); strings.Contains(string(maps), "libcuda") {
				act(probe)
				r.Must(<-done)
				return r.Loaded(out.String())
			}
		}
		select {
		case err := <-done:
			t.Fatalf("no probe was seen (%v): %s%s", err, out.String(), lines(r.Log()))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func TestEveryThreadOfTheProbeIsUnprivileged(t *testing.T) {
	for name, user := range map[string]func(*rig.Rig){"root": func(*rig.Rig) {}, "rootless": rootless} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			user(r)
			library := onLoad(t, r, "idle(0);")
			got := duringProbe(t, r, library, "echo started", func(probe string) {
				threads, _ := filepath.Glob(probe + "/task/*/status")
				if len(threads) < 2 {
					t.Errorf("found the threads %v", threads)
				}
				for _, thread := range threads {
					status, _ := os.ReadFile(thread)
					const none = ":\t0000000000000000"
					for _, want := range []string{"CapInh" + none, "CapPrm" + none, "CapEff" + none, "CapBnd" + none, "CapAmb" + none, "NoNewPrivs:\t1", "Seccomp:\t2"} {
						if !strings.Contains(string(status), want) || strings.Contains(string(status), "Uid:\t0\t") {
							t.Errorf("want %q and another user than root in %s", want, status)
						}
					}
				}
			})
			if got != "started" {
				t.Errorf("the container gave %q", got)
			}
			wantNoProbeLeft(t, library)
		})
	}
}

func TestLibraryThatMisbehavesLoses(t *testing.T) {
	for name, statements := range map[string]string{
		"crashes":     "static int *volatile p; *p = getpid();",
		"exits":       "_exit(0);",
		"eats memory": "for (;;) { char *volatile p = malloc(1 << 20); memset(p, 1, 1 << 20); }",
		"floods":      `static char text[4096]; memset(text, '{', sizeof text); for (;;) write(1, text, sizeof text);`,
		"lies":        `char text[] = "{\"cuda\":2147483647}\n"; write(1, text, sizeof text - 1); idle(0);`,
		"pleads":      `char text[] = "{\"error\":\"the probe could not be confined\"}\n"; write(1, text, sizeof text - 1); idle(0);`,
	} {
		t.Run(name, func(t *testing.T) {
			r := withCompat(t, newest)
			r.Env["LD_LIBRARY_PATH"] = compat
			library := onLoad(t, r, statements)
			wantLoaded(t, r, "loaded", mid)
			wantReason(t, r, reason.LoadFailed)
			wantNoProbeLeft(t, library)
		})
	}
}

func TestRuledOutLibraryIsNotLoaded(t *testing.T) {
	r := withCompat(t, newest)
	r.Host(old)
	r.Install("535.183.01", "/opt/conda/cuda-compat")
	if probes := programsStarted(t, r, old); probes > 0 {
		t.Errorf("the hook ran %d probes, want none", probes)
	}
}

func TestUnconfinedLibraryIsNotLoaded(t *testing.T) {
	r := withCompat(t, newest)
	onLoad(t, r, "static int *volatile p; *p = getpid();") // it would lose if it were loaded
	denying(r, "seccomp", "EINVAL")
	wantLoaded(t, r, "echo started", "started")
	wantRecord(t, r, report.Applied, `"winner":{"source":"compat"`, "could not be confined: seccomp")
}

func TestHookIsStaticAndIgnoresItsEnvironment(t *testing.T) {
	r := withCompat(t, newest)
	r.Must(os.Chmod(r.Work, 0o1777))
	preload := r.Compile(fmt.Sprintf("#include <fcntl.h>\n__attribute__((constructor)) void f(void) { creat(%q, 0644); }", r.Work+"/ran"), "-shared", "-fPIC")
	r.Stage = rig.CreateContainer
	r.Hook = []string{r.Tool("env"), "LD_PRELOAD=" + preload, "CUDAFIT_POLICY=off", "PATH=.", "TMPDIR=/none", r.Program("oci-hook")}
	wantLoaded(t, r, "loaded", newest)
	if _, err := os.Stat(r.Work + "/ran"); err == nil {
		t.Error("the hook or its probe obeyed LD_PRELOAD")
	}
}
