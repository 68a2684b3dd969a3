// Package harm_test holds cudafit to its promise that what works without it works with it.
package harm_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cuda/reason"
	"cudafit/tests/rig"
)

const (
	old, mid, newest = rig.Old, rig.Mid, rig.Newest
	compat           = rig.CompatDir
	stubs            = "/usr/local/cuda/lib64/stubs"
	nvml             = "libnvidia-ml.so.1"
	nvcuvid          = "libnvcuvid.so.1"
	openCL           = "libnvidia-opencl.so.1"
	gkeDir           = "/usr/local/nvidia/lib64"
)

// start is one way to start a container.
type start struct {
	name    string
	runtime string
	stage   string
	toolkit toolkit
}

var starts = []start{
	{"runc", "runc", rig.CreateRuntime, noToolkit},
	{"crun", "crun", rig.CreateContainer, noToolkit},
	{"runc before NVIDIA's hooks", "runc", rig.CreateRuntime, linkingToolkit},
	{"crun after NVIDIA's hooks", "crun", rig.CreateContainer, linkingToolkit},
	{"runc before NVIDIA's older hooks", "runc", rig.CreateRuntime, ldconfigToolkit},
}

// world is a rig whose container has a shell's usual tools, and $SYSTEM for its library directory.
type world struct {
	*rig.Rig
	t            *testing.T
	how          start
	supplied     bool // the container asks for cudafit/gpu
	capabilities []string
}

func newWorld(t *testing.T, how start) *world {
	t.Helper()
	w := &world{Rig: rig.New(t), t: t, how: how}
	w.NeedRoot()
	w.Runtime = w.Runc()
	if how.runtime != "runc" {
		w.Runtime = w.Tool(how.runtime)
	}
	w.Stage = how.stage
	w.Unlinked = how.toolkit != noToolkit
	w.Env["SYSTEM"] = w.LibDir
	w.Edit = w.edit
	w.Write("/etc/debian_version", "12\n")
	w.addTools("cp", "cut", "grep", "head", "readlink", "rmdir", "stat")
	w.Host(mid)
	return w
}

// each runs a case in every way to start a container, on a host with the release mid.
func each(t *testing.T, name string, test func(*world)) {
	t.Helper()
	eachOf(t, starts, name, test)
}

// alone is each for a case on which NVIDIA's hooks have no bearing.
func alone(t *testing.T, name string, test func(*world)) {
	t.Helper()
	eachOf(t, starts[:2], name, test)
}

// supplied is alone for a container that has the device cudafit/gpu.
func supplied(t *testing.T, name string, test func(*world)) {
	t.Helper()
	alone(t, name, func(w *world) {
		w.HostLibrary(nvml)
		w.supply(true)
		test(w)
	})
}

func eachOf(t *testing.T, ways []start, name string, test func(*world)) {
	t.Helper()
	for _, how := range ways {
		t.Run(name+"/"+how.name, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, how))
		})
	}
}

// supply switches between cudafit/gpu and NVIDIA's way, which mounts each file.
func (w *world) supply(on bool) {
	w.supplied = on
	w.Flags = slices.DeleteFunc(w.Flags, func(flag string) bool { return flag == "--supply-driver" })
	w.Injection = rig.InjectFiles
	if on {
		w.Flags = append(w.Flags, "--supply-driver")
		w.Injection = rig.InjectNothing
	}
}

func (w *world) edit(spec *specs.Spec) {
	granted := append([]string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SYS_CHROOT"}, w.capabilities...)
	spec.Process.Capabilities = &specs.LinuxCapabilities{Bounding: granted, Effective: granted, Permitted: granted}
	if w.how.toolkit != noToolkit && w.Injection != rig.InjectNothing && len(w.GPUs) > 0 {
		spec.Hooks.CreateContainer = append(w.toolkitHooks(), spec.Hooks.CreateContainer...)
	}
}

// addTools puts programs of this machine's into the image.
func (w *world) addTools(names ...string) {
	tools := w.Once("tools-"+strings.Join(names, "-"), func(dir string) {
		for _, top := range []string{"lib", "lib64"} {
			w.Must(os.MkdirAll(dir+"/usr/"+top, 0o755))
			w.Symlink("usr/"+top, dir+"/"+top)
		}
		for _, name := range names {
			w.CopyProgram(w.Tool(name), dir, "/usr/bin/"+name)
		}
	})
	w.Sh("cp", "-alf", tools+"/usr", w.Rootfs)
}

// inConf lists dir first in ld.so.conf, and brings the cache up to date.
func (w *world) inConf(dir string) {
	w.Write("/etc/ld.so.conf.d/00-"+path.Base(dir)+".conf", dir+"\n")
	w.Ldconfig()
}

// copyResolved installs a release as `cp -L` does, with a file in the place of each link.
func (w *world) copyResolved(release, dir string) {
	w.Must(os.MkdirAll(w.Path(dir), 0o755))
	w.Sh("cp", "-rLT", w.ReleaseDir(release), w.Path(dir))
}

// bake installs one of the driver's other libraries, with its link.
func (w *world) bake(soname, release, dir string) {
	file := soname[:strings.LastIndexByte(soname, '.')+1] + release
	w.Put(w.Library(soname, release), dir+"/"+file)
	w.Link(file, dir+"/"+soname)
}

func (w *world) stub(at string) { w.Put(w.Libcuda(rig.Libcuda{Release: "stub", Status: 34}), at) }

// gke mounts the host's whole directory, and puts it on the path as NVIDIA's images do.
func (w *world) gke() {
	w.Injection = rig.InjectDirectory
	w.Env["LD_LIBRARY_PATH"] = gkeDir
}

// pipRuntime installs a CUDA runtime as pip does below a prefix.
func (w *world) pipRuntime(prefix, version string) {
	site := prefix + "/lib/python3.12/site-packages"
	major, _, _ := strings.Cut(version, ".")
	w.Put(w.Library("libcudart.so."+major, version), site+"/nvidia/cu"+major+"/lib/libcudart.so."+major)
	w.Write(site+"/nvidia_cuda_runtime-"+version+".dist-info/METADATA", "Name: nvidia-cuda-runtime\n")
	w.Write(prefix+"/bin/python", "")
}

// want starts the container with a script, every command of which must succeed.
func (w *world) want(script, want string) {
	w.t.Helper()
	if got := w.Run("set -e; " + script); got != want {
		w.t.Errorf("%q gave %q, want %q\n%s", script, got, want, w.lastLine())
	}
}

// wantWithoutHook is want on a host that has no cudafit.
func (w *world) wantWithoutHook(script, want string) {
	w.t.Helper()
	w.Stage = ""
	w.want(script, want)
	w.Stage = w.how.stage
}

func (w *world) wantReason(code reason.Code) {
	w.t.Helper()
	for _, loser := range w.Last().Losers {
		if loser.Reason == code {
			return
		}
	}
	w.t.Errorf("nothing lost for the reason %q in %s", code, w.lastLine())
}

func (w *world) lastLine() string {
	if records := w.Log(); len(records) > 0 {
		return string(records[len(records)-1].Line())
	}
	return ""
}

// toolkitFiles are those that NVIDIA's hooks write at each start.
var toolkitFiles = regexp.MustCompile(`nvcr-|00-compat-|ld\.so\.cache`)

// files describes each entry of the rootfs in a line, apart from ldconfig's notes to itself in /var.
func (w *world) files() []string {
	var lines []string
	w.Must(filepath.WalkDir(w.Rootfs, func(at string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(at, w.Rootfs)
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case name == "/var":
			return fs.SkipDir
		case entry.Type() == fs.ModeSymlink:
			target, err := os.Readlink(at)
			lines = append(lines, name+" -> "+target)
			return err
		case entry.IsDir():
			lines = append(lines, name+"/")
		case toolkitFiles.MatchString(name):
		default:
			lines = append(lines, fmt.Sprintf("%s (%d bytes)", name, info.Size()))
		}
		return nil
	}))
	return lines
}
