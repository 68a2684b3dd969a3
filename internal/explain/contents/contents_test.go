package contents

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/explain/fatbin"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
	made "cudafit/tests/gpucode"
	"cudafit/tests/rig"
)

// find searches a tree in which each path is a copy of the file that it maps to.
func find(t *testing.T, files map[string]string, p loader.Process) Contents {
	t.Helper()
	o, dir := rig.For(t), t.TempDir()
	for path, source := range files {
		o.Must(os.MkdirAll(filepath.Dir(dir+path), 0o755))
		o.Sh("cp", source, dir+path)
	}
	root, err := rootfs.Open(dir)
	o.Must(err)
	defer root.Close()
	p.Cwd = "/"
	found, err := new(Finder).Find(Container{Root: root, Process: p, Streamed: func(rootfs.Node) bool { return false }})
	o.Must(err)
	return found
}

func TestRoles(t *testing.T) {
	o := rig.For(t)
	library := made.Library(o, "sm_80")
	named := o.Compile(made.Embed(o, "sm_80"), "-shared", "-fPIC", "-Wl,-soname,libkernels.so.1")
	program := o.Compile("int main() {}", "-Wl,--no-as-needed", named)
	const torch = "/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so"
	for name, c := range map[string]struct {
		env   string
		roles map[string]gpucode.Role
	}{
		"a framework among others": {"", map[string]gpucode.Role{
			"/usr" + torch: gpucode.Framework, "/usr/lib/libonnxruntime_providers_cuda.so": gpucode.Application,
			"/usr/lib/libcudnn_ops.so.9": gpucode.Vendor, "/usr/local/cuda-13.0/extras/demo_suite/nbody": gpucode.Vendor,
		}},
		"two environments": {"", map[string]gpucode.Role{"/a" + torch: gpucode.Framework, "/b" + torch: gpucode.Framework}},
		"one of them on PATH": {"PATH=/b/bin:/a/bin", map[string]gpucode.Role{
			"/a" + torch: gpucode.Application, "/b" + torch: gpucode.Framework, "/b/envs/old" + torch: gpucode.Application,
		}},
		"a library that the program links to": {"", map[string]gpucode.Role{
			"/app/libkernels.so.1.2": gpucode.Program, "/app/libkernels.so.12": gpucode.Application,
		}},
	} {
		files := map[string]string{"/b/bin/serve": program, "/usr/bin/serve": program, "/a/pkgs/x" + torch: library}
		for path := range c.roles {
			files[path] = library
		}
		found := find(t, files, loader.Process{Program: "serve", Env: []string{c.env}})
		got := map[string]gpucode.Role{}
		for _, file := range found.Code {
			got[file.Path] = file.Role
		}
		inOrder := slices.IsSortedFunc(found.Code, func(a, b gpucode.File) int { return int(a.Role - b.Role) })
		if fmt.Sprint(got) != fmt.Sprint(c.roles) || !inOrder {
			t.Errorf("%s: got %v", name, found.Code)
		}
	}
}

func TestBundled(t *testing.T) {
	file := rig.For(t).Compile("", "-shared")
	for path, want := range map[string]string{
		"/site-packages/x.libs/libcuda-1a2b3c4d.so.535.54.03": "a wheel 535.54.03",
		"/site-packages/x/libcuda-1a2b3c4d-00ff00ff.so":       "a wheel",
		"/site-packages/x.libs/libcuda.so.1":                  "a wheel",
		"/site-packages/x/libcuda.1a2b3c4d.so.1":              "a wheel",
		"/app/_internal/libcuda.so.1":                         "PyInstaller",
		"/old/libcuda.so.1":                                   "PyInstaller",
		"/app/_internal/libcuda.so":                           "",
		"/site-packages/x.libs/libcudart-1a2b3c4d.so.12":      "",
		"/usr/lib/libcuda.so.1":                               "",
	} {
		got := ""
		files := map[string]string{path: file, "/old/base_library.zip": file}
		for _, b := range find(t, files, loader.Process{}).Bundled {
			got += strings.TrimSpace(b.By + " " + string(b.Release))
		}
		if got != want {
			t.Errorf("%s is bundled by %q, want %q", path, got, want)
		}
	}
}

func TestWatchTellsABadLayerFromABadLibrary(t *testing.T) {
	o := rig.For(t)
	data, err := os.ReadFile(made.Library(o, "sm_80"))
	o.Must(err)
	file := rootfs.Node{Path: "/libx.so", Mode: 0o100644, Size: int64(len(data))}
	var finder Finder
	if err := finder.Watch(file, bytes.NewReader(data[:1000])); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a layer that is cut short gives %v", err)
	}
	corrupt := bytes.Replace(data, []byte("\x50\xed\x55\xba"), []byte("junk"), 1)
	o.Must(finder.Watch(file, bytes.NewReader(corrupt)))
	if err := finder.streamed[file.ID].err; !errors.Is(err, fatbin.ErrCorrupt) {
		t.Errorf("corrupt GPU code is kept as %v", err)
	}
}
