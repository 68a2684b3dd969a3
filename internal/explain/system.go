package explain

import (
	"runtime"

	"cudafit/internal/loader"
	"cudafit/internal/predict"
)

// loaders tell a root file system's architecture, since a directory has no manifest that would.
var loaders = []struct{ path, architecture string }{
	{"/lib64/ld-linux-x86-64.so.2", "amd64"},
	{"/lib/ld-musl-x86_64.so.1", "amd64"},
	{"/lib/ld-linux-aarch64.so.1", "arm64"},
	{"/lib/ld-musl-aarch64.so.1", "arm64"},
	{"/lib64/ld64.so.2", "ppc64le"},
	{"/lib/ld64.so.1", "s390x"},
	{"/lib/ld-linux-riscv64-lp64d.so.1", "riscv64"},
	{"/lib/ld-linux-armhf.so.3", "arm"},
	{"/lib/ld-linux.so.2", "386"},
}

// judgeSystem asks whether the container's files make a system in which NVIDIA's libraries load at all.
func (in *inquiry) judgeSystem() predict.Finding {
	root, search := in.Target.Root, in.survey.Inventory.Search
	switch {
	case in.Target.Doubtful:
		return predict.Doubt("the directory has no usr, lib or etc, so it may not be a root file system")
	case root.Exists(loader.GlibcLoader()) || search.Nix:
		return predict.Finding{}
	case search.Musl != nil:
		// A lazy dlopen passes over the missing symbols, and a program may bring its own glibc.
		return predict.Doubt("the image has musl and no glibc, which NVIDIA's libcuda needs; use a base image with glibc")
	}
	for _, other := range loaders {
		if root.Exists(other.path) {
			return predict.Doubt("the image is for " + other.architecture + ", by its loader " + other.path +
				"; cudafit here can judge only " + runtime.GOARCH)
		}
	}
	return predict.Finding{}
}
