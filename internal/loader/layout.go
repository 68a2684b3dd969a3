package loader

import (
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"

	"cudafit/internal/rootfs"
)

// Multiarch is Debian's name for this architecture's library directories.
func Multiarch() string { return machine() + "-linux-gnu" }

// MuslLoader is the file of musl's loader.
func MuslLoader() string { return "/lib/ld-musl-" + machine() + ".so.1" }

// MuslPath is the file that lists musl's directories.
func MuslPath() string { return "/etc/ld-musl-" + machine() + ".path" }

// SystemDirs are the directories where some distribution keeps its own libraries.
func SystemDirs() []string {
	return []string{"/usr/lib/" + Multiarch(), "/lib/" + Multiarch(), "/usr/lib64", "/lib64", "/usr/lib", "/lib"}
}

// CUDATargets are the library directories that a CUDA toolkit has for this architecture.
func CUDATargets() []string {
	if runtime.GOARCH == "arm64" {
		return []string{"targets/sbsa-linux/lib", "targets/aarch64-linux/lib"}
	}
	return []string{"targets/x86_64-linux/lib"}
}

// defaults tells the layouts apart by where libc is, since each loader searches only its own.
func defaults(root *rootfs.Root) []string {
	for _, dirs := range [][]string{
		{"/lib/" + Multiarch(), "/usr/lib/" + Multiarch(), "/lib", "/usr/lib"},
		{"/lib64", "/usr/lib64"},
	} {
		if root.Exists(dirs[0]+"/libc.so.6") || root.Exists(dirs[1]+"/libc.so.6") {
			return dirs
		}
	}
	return []string{"/lib", "/usr/lib"}
}

// GlibcLoader is the file of glibc's loader.
func GlibcLoader() string {
	if runtime.GOARCH == "arm64" {
		return "/lib/ld-linux-aarch64.so.1"
	}
	return "/lib64/ld-linux-x86-64.so.2"
}

func libTokens() []string { return []string{"lib/" + Multiarch(), "lib64", "lib"} }

func platforms() []string {
	if runtime.GOARCH == "arm64" {
		return []string{"aarch64"}
	}
	return []string{"x86_64", "haswell", "xeon_phi"}
}

// The subdirectories that glibc tries before each directory of its search.
const (
	// HWCapsDir holds one directory for each processor level, from glibc 2.33.
	HWCapsDir = "glibc-hwcaps"
	// LowestLevel is the one of those that nearly every x86-64 processor has.
	LowestLevel = "x86-64-v2"
	// TLSDir is tried on every processor, up to glibc 2.36.
	TLSDir = "tls"
)

// SearchesSubdirs reports whether every glibc would try HWCapsDir/LowestLevel or TLSDir for this process.
func (p Process) SearchesSubdirs() bool {
	x86 := cpu.X86
	hasLevel := x86.HasSSE3 && x86.HasSSSE3 && x86.HasSSE41 && x86.HasSSE42 && x86.HasPOPCNT && x86.HasCX16
	return hasLevel && !strings.Contains(p.Getenv("GLIBC_TUNABLES"), "glibc.cpu.hwcaps=")
}

var legacyHWCaps = []string{TLSDir, "x86_64", "haswell", "xeon_phi", "avx512_1", "aarch64", "atomics"}

// IsLegacyHWCaps reports whether glibc before 2.37 tries a subdirectory of this name.
func IsLegacyHWCaps(name string) bool { return slices.Contains(legacyHWCaps, name) }
