package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// Three releases that exist both as NVIDIA's libraries and as stand-ins. Newest does not run on a host
// with Old; Mid does.
const (
	Old    = "575.57.08"
	Mid    = "590.48.01"
	Newest = "595.45.04"
)

// Core maps the stem of each core library to its SONAME.
var Core = [][2]string{
	{"libcuda.so", "libcuda.so.1"},
	{"libnvidia-ptxjitcompiler.so", "libnvidia-ptxjitcompiler.so.1"},
	{"libnvidia-nvvm.so", "libnvidia-nvvm.so.4"},
}

// branches gives what each branch's libcuda says of itself. Those of 575, 590 and 595 are the real ones.
var branches = map[string]struct {
	cuda   int
	runsOn string
}{
	"535": {12020, "470,525,535"},
	"575": {12090, "535,550,560,565,570,575"},
	"580": {13000, "535,550,570,575,580"},
	"590": {13010, "535,550,570,575,580,590"},
	"595": {13020, "535,570,580,590,595"},
	"600": {13030, "580,590,595,600"},
}

// Libcuda describes a stand-in for libcuda.
type Libcuda struct {
	Release string // what the loaded program prints for it
	CUDA    int    // its answer to cuDriverGetVersion
	Status  int    // the status of that call
	Note    string // none if empty
	Code    string // more C source, such as a constructor; it may change the int `version`
}

// StandIn is the libcuda of a release, with the version and the note of its branch.
func StandIn(release string) Libcuda {
	branch := branches[release[:3]]
	return Libcuda{Release: release, CUDA: branch.cuda, Note: fmt.Sprintf(
		`{"format":1,"CUDA version":"%d.%d","driver":[%s],"device":[1,2,7,8,9,10,11,12,13,14]}`,
		branch.cuda/1000, branch.cuda%1000/10, branch.runsOn)}
}

// RunsOn reports whether a release's note lists the branch of a host's.
func RunsOn(release, host string) bool {
	return strings.Contains(branches[release[:3]].runsOn, host[:3])
}

// Source is the stand-in's C source.
func (l Libcuda) Source() string {
	source := fmt.Sprintf("#define _GNU_SOURCE\nconst char standin_release[] = %q;\nstatic int version = %d;\n%s\n"+
		"int cuDriverGetVersion(int *out) { *out = version; return %d; }\n", l.Release, l.CUDA, l.Code, l.Status)
	if l.Note != "" {
		source += fmt.Sprintf(`__attribute__((section(".note.cuda.fwd_compatibility"), aligned(4), used))
static const struct { int sizes[2], type; char owner[20], text[%d]; } note = {{19, %d}, 0, "NVIDIA Corporation", %q};
`, (len(l.Note)+4)/4*4, len(l.Note)+1, l.Note)
	}
	return source
}

// Libcuda compiles a stand-in.
func (o Owner) Libcuda(l Libcuda) string {
	return o.Compile(l.Source(), "-shared", "-fPIC", "-w", "-Wl,-soname,libcuda.so.1")
}

// Library compiles a stand-in for any other library of a release.
func (o Owner) Library(soname, release string) string {
	return o.Compile(fmt.Sprintf("const char standin_release[] = %q;\n", release), "-shared", "-fPIC", "-Wl,-soname,"+soname)
}

// StandInRelease is a directory laid out as a cuda-compat package, of stand-ins.
func (o Owner) StandInRelease(release string) string {
	libcuda := o.Libcuda(StandIn(release))
	return o.Once("standin-"+digest(libcuda), func(dir string) {
		for _, lib := range Core {
			file := libcuda
			if lib != Core[0] {
				file = o.Library(lib[1], release)
			}
			o.Place(file, filepath.Join(dir, lib[0]+"."+release))
			o.Symlink(lib[0]+"."+release, filepath.Join(dir, lib[1]))
		}
		o.Symlink("libcuda.so.1", filepath.Join(dir, "libcuda.so"))
	})
}

// RealRelease is a directory with NVIDIA's own cuda-compat package, fetched on first use.
func (o Owner) RealRelease(release string) string {
	return o.Conda("cuda-compat-impl="+release) + "/cuda-compat"
}

// RealStub is the toolkit's own stub.
func (o Owner) RealStub() string {
	return o.Conda("cuda-driver-dev_linux-64") + "/targets/x86_64-linux/lib/stubs/libcuda.so"
}

// Conda installs one of NVIDIA's packages from conda-forge, once, and returns its prefix.
func (o Owner) Conda(spec string) string {
	if runtime.GOARCH != "amd64" {
		o.Missing("NVIDIA's libraries for " + runtime.GOARCH)
	}
	if os.Getenv(UnitVariable) != "" {
		o.Missing("the network, which make unit does without")
	}
	return o.Once("nvidia/"+strings.ReplaceAll(spec, "=", "-"), func(dir string) {
		o.Sh(o.Tool("micromamba"), "create", "-qy", "--no-deps", "-c", "conda-forge", "-p", dir, spec)
	})
}

// ReleaseDir is a release's package, real or stand-in as the rig is.
func (r *Rig) ReleaseDir(release string) string {
	if r.Real {
		return r.RealRelease(release)
	}
	return r.StandInRelease(release)
}

// InstallAt puts a release's files and links into any directory.
func (r *Rig) InstallAt(release, dir string) {
	from := r.ReleaseDir(release)
	entries, err := os.ReadDir(from)
	r.Must(err)
	for _, entry := range entries {
		if target, err := os.Readlink(filepath.Join(from, entry.Name())); err == nil {
			r.Symlink(target, filepath.Join(dir, entry.Name()))
		} else {
			r.Place(filepath.Join(from, entry.Name()), filepath.Join(dir, entry.Name()))
		}
	}
}

// CopyAt is InstallAt with files of their own. tar(1) fails on a shared one that another rig links to meanwhile.
func (r *Rig) CopyAt(release, dir string) {
	r.Must(os.MkdirAll(dir, 0o755))
	r.Sh("cp", "-R", r.ReleaseDir(release)+"/.", dir)
}

// Loaded turns the last line of the program "loaded" into a release, into "none", or into a mix
// such as "575.57.08+590.48.01+590.48.01". Any other output comes back as it is.
func (r *Rig) Loaded(output string) string {
	at := strings.LastIndex(output, "loaded:")
	if at < 0 {
		return strings.TrimSpace(output)
	}
	line, _, _ := strings.Cut(output[at:], "\n")
	names := strings.Fields(line)[1:]
	for i := range min(len(names), len(Core)) {
		for _, release := range []string{Old, Mid, Newest} {
			if !r.Real || !strings.HasPrefix(names[i], "size=") {
				break
			}
			file, err := os.Stat(filepath.Join(r.RealRelease(release), Core[i][1]))
			if r.Must(err); names[i] == fmt.Sprint("size=", file.Size()) {
				names[i] = release
			}
		}
	}
	if len(names) == len(Core) && names[0] == names[1] && names[1] == names[2] {
		return names[0]
	}
	return strings.Join(names, "+")
}
