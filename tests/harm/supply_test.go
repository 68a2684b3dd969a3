package harm_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// landlock runs a command that may read and run nothing but what lies below /usr.
const landlock = `#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
	__u64 access = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE;
	struct landlock_ruleset_attr handled = {.handled_access_fs = access};
	struct landlock_path_beneath_attr usr = {.allowed_access = access, .parent_fd = open("/usr", O_PATH)};
	int rules = syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (rules >= 0 && syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &usr, 0) == 0 &&
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_landlock_restrict_self, rules, 0) == 0)
		execvp(argv[1], argv + 1);
	perror("landlock");
	return 1;
}`

// sandboxes are ways to run $PROGRAM with less than the whole container in view.
var sandboxes = map[string]func(*world) string{
	"bubblewrap": func(w *world) string {
		w.addTools("bwrap")
		w.capabilities = []string{"CAP_SYS_ADMIN"}
		return "bwrap --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 --dev /dev"
	},
	"Landlock": func(w *world) string {
		program := w.Compile(landlock)
		if exec.Command(program, "true").Run() != nil {
			w.Missing("Landlock in the kernel")
		}
		w.Put(program, "/usr/bin/landlock")
		w.want("landlock cat /etc/ld.so.conf 2>/dev/null || echo denied", "denied")
		return "landlock"
	},
}

// images hold nothing of a driver, or a compat, by the release that then wins on the host mid.
var images = map[string]struct {
	build  func(*world)
	winner string
}{
	"no compat":             {func(*world) {}, mid},
	"an older compat":       compats["older on the path"],
	"a newer compat":        compats["newer"],
	"an older baked driver": {func(w *world) { w.Install(old, w.LibDir); w.bake(nvml, old, w.LibDir) }, mid},
}

func TestASandboxInTheContainerGetsTheDriver(t *testing.T) {
	for sandbox, prepare := range sandboxes {
		for image, c := range images {
			test := func(w *world) {
				c := c
				c.build(w)
				enter := prepare(w)
				if !w.supplied { // only the cache puts a compat ahead of the host's files, and the sandbox has no /etc
					c.winner = mid
				}
				w.want(enter+" loaded "+nvml+" | grep -q 'loaded: "+mid+"'; "+enter+" loaded", c.winner)
			}
			supplied(t, sandbox+" under cudafit/gpu with "+image, test)
			eachOf(t, starts[2:4], sandbox+" with "+image, func(w *world) {
				w.HostLibrary(nvml)
				test(w)
			})
		}
	}
}

func TestUnderCudafitGPUTheDriverIsWhereProgramsExpectIt(t *testing.T) {
	// nvmlAs is what `loaded` prints for the host's NVML beside a winner.
	nvmlAs := func(winner string) string {
		if winner == mid {
			return mid
		}
		return mid + "+" + winner + "+" + winner
	}
	for image, c := range images {
		supplied(t, "gcc -lcuda with "+image, func(w *world) {
			c.build(w)
			w.addTools("gcc", "ld")
			w.Put(w.Compile("int cuDriverGetVersion(int *); int use(int *v) { return cuDriverGetVersion(v); }",
				"-c", "-fPIC"), "/tmp/use.o")
			w.want("gcc -shared -nostdlib -fno-use-linker-plugin -Wl,--no-undefined /tmp/use.o -lcuda -lnvidia-ml "+
				"-o /tmp/use.so; loaded /tmp/use.so", c.winner)
		})
		supplied(t, "globs with "+image, func(w *world) {
			c.build(w)
			if image != "an older baked driver" { // whose paths stay its own
				w.want("set -- $SYSTEM/libcuda.so*; loaded $1", c.winner)
				w.want("set -- $SYSTEM/libnvidia-ml.so*; loaded $1", nvmlAs(c.winner))
			}
			w.want("ls -L $SYSTEM/libcuda.so* $SYSTEM/libnvidia-ml.so* >/dev/null; loaded", c.winner)
		})
		supplied(t, "ldconfig -p with "+image, func(w *world) {
			c.build(w)
			const ask = "set -- $(ldconfig -p | grep 'libcuda.so.1 ' | head -1); loaded $4"
			w.want(ask, c.winner)
			w.want("ldconfig; "+ask, c.winner)
		})
		supplied(t, "no loader files with "+image, func(w *world) {
			c.build(w)
			w.want("rm /etc/ld.so.cache; loaded", c.winner)
			w.want("rm -r /etc/ld.so.c*; loaded "+nvml, nvmlAs(c.winner))
			w.want("rm -f /etc/ld.so.conf.d/*cuda*.conf; ldconfig; loaded", mid)
		})
	}
}

func TestOpenCLFindsItsVendorFile(t *testing.T) {
	const vendorFile = "/etc/OpenCL/vendors/nvidia.icd"
	for name, build := range map[string]func(*world){
		"the host has none":     func(*world) {},
		"the host's has a path": func(w *world) { w.WriteFile(w.DriverRoot+vendorFile, "/run/driver/"+openCL+"\n") },
		"the image has its own": func(w *world) { w.Write(vendorFile, openCL+"\n") },
		"the image's is empty":  func(w *world) { w.Write(vendorFile, "") },
	} {
		supplied(t, name, func(w *world) {
			w.HostLibrary(openCL)
			build(w)
			w.want("loaded $(cat /etc/OpenCL/vendors/*)", mid)
			w.want("echo "+openCL+" >"+vendorFile+"; loaded $(cat "+vendorFile+")", mid)
		})
	}
	supplied(t, "the image's names another host's path", func(w *world) {
		w.HostLibrary(openCL)
		w.Write(vendorFile, "/usr/lib/nvidia-340/"+openCL+"\n")
		w.want("loaded $(cat "+vendorFile+")", mid)
	})
	supplied(t, "the host has no OpenCL", func(w *world) {
		w.want("loaded", mid)
		if _, err := os.Lstat(w.Path(vendorFile)); err == nil {
			w.t.Error("there is a vendor file for a library that is not there")
		}
	})
}

// withOpenCL gives the host an OpenCL library that opens its compiler by SONAME, and the image a program
// `compiler` which loads it as a vendor file says, and prints that compiler's release.
func (w *world) withOpenCL() {
	w.HostLibrary(openCL)
	w.Place(w.standIn(openCL, mid, `const char *compiler(void) {
		return dlsym(dlopen("libnvidia-nvvm.so.4", RTLD_NOW), "standin_release");
	}`), w.HostLibs+"/libnvidia-opencl.so."+mid)
	w.Put(w.Compile(`#include <dlfcn.h>
		#include <stdio.h>
		int main(int argc, char **argv) {
			const char *(*compiler)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "compiler");
			return puts(compiler ? compiler() : dlerror()) < 0;
		}`, "-ldl"), "/usr/bin/compiler")
}

func TestOpenCLGetsTheHostsCompilerBesideACompat(t *testing.T) {
	const vendorFile = "/etc/OpenCL/vendors/nvidia.icd"
	for name, build := range map[string]func(*world){
		"by its SONAME":    func(*world) {},
		"on the path":      func(w *world) { w.Env["LD_LIBRARY_PATH"] = compat + ":" + w.LibDir },
		"by its path":      func(w *world) { w.Write(vendorFile, w.LibDir+"/"+openCL+"\n") },
		"by its release":   func(w *world) { w.Write(vendorFile, "libnvidia-opencl.so."+mid+"\n") },
		"the method mount": func(w *world) { w.Flags = append(w.Flags, "--method=mount") },
		"a dormant set": func(w *world) {
			w.Remove("/usr/local/cuda*")
			w.Install(newest, "/opt/conda/envs/other/cuda-compat")
			w.pipRuntime("/usr/local", "13.2.51")
		},
	} {
		test := func(w *world) {
			w.withOpenCL()
			w.Compat(newest)
			w.Write(vendorFile, openCL+"\n")
			build(w)
			const ask = "compiler $(cat " + vendorFile + ")"
			w.want(ask, mid)
			w.want("ldconfig; "+ask, mid)
			w.want("loaded", newest)
			if strings.Contains(fmt.Sprint(w.Last().Warnings), "OpenCL") {
				w.t.Errorf("it warns: %s", w.lastLine())
			}
		}
		eachOf(t, starts[1:4], name, test)
		supplied(t, "under cudafit/gpu "+name, test)
	}
}

func TestTheHostsDebuggerStaysWhereTheWinnerHasNone(t *testing.T) {
	const debugger = "libcudadebugger.so.1"
	test := func(w *world) {
		w.HostLibrary(debugger)
		w.Compat(newest)
		w.bake(debugger, old, "/opt/old")
		w.Env["LD_LIBRARY_PATH"] = "/opt/old"
		w.wantFirst("loaded "+debugger, mid)
	}
	each(t, "", test)
	supplied(t, "under cudafit/gpu", test)
}
