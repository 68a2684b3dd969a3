package driver

import (
	"strings"

	"cudafit/internal/rootfs"
)

// Stems are library names up to and including ".so".
const (
	Libcuda  = "libcuda.so"
	PTXJIT   = "libnvidia-ptxjitcompiler.so"
	NVVM     = "libnvidia-nvvm.so"
	Debugger = "libcudadebugger.so"
	NVML     = "libnvidia-ml.so"
	OpenCL   = "libnvidia-opencl.so"
)

// LibcudaSONAME is the name by which programs open the driver.
const LibcudaSONAME = Libcuda + ".1"

// Member is one kind of library that a set can hold.
type Member struct {
	Stem string
	// ABI ends the SONAME. Without one the release does, so releases cannot be confused.
	ABI string
	// CoreSince is the first branch whose sets must hold this library, or 0 if none must.
	CoreSince int
	// AnyRelease says that one release's file serves the libcuda of another, so that it is better than none.
	AnyRelease bool
}

// Members lists what libcuda opens late, by SONAME, and libcuda itself first. NVML talks to the
// kernel module directly and is never part of a set.
var Members = []Member{
	{Stem: Libcuda, ABI: "1", CoreSince: 1},
	{Stem: PTXJIT, ABI: "1", CoreSince: 1},
	{Stem: NVVM, ABI: "4", CoreSince: 510},
	{Stem: Debugger, ABI: "1"},
	// CUDA 12.8's compiler, frozen, for CUDA 11's link-time optimization. Without it that fails with error 221.
	{Stem: "libnvidia-nvvm70.so", ABI: "4", AnyRelease: true},
	{Stem: "libnvidia-gpucomp.so"},
	{Stem: "libnvidia-tileiras.so"},
	{Stem: "libnvidia-pkcs11.so"},
	{Stem: "libnvidia-pkcs11-openssl3.so"},
}

// MemberOf finds the member with the given stem.
func MemberOf(stem string) (Member, bool) {
	for _, m := range Members {
		if m.Stem == stem {
			return m, true
		}
	}
	return Member{}, false
}

// SONAME is the name by which the given release's libcuda opens this member.
func (m Member) SONAME(release Release) string {
	if m.ABI == "" {
		return m.Stem + "." + string(release)
	}
	return m.Stem + "." + m.ABI
}

// Core reports whether a set of the given release is incomplete without this member.
func (m Member) Core(release Release) bool {
	return m.CoreSince > 0 && (release == "" || release.Branch() >= m.CoreSince)
}

// SplitName cuts "libcuda.so.580.95.05" into its stem and its release. The release is empty for
// "libcuda.so.1", and the stem is empty for a name that is no shared library's.
func SplitName(name string) (stem string, release Release) {
	base, rest, found := strings.Cut(name, ".so")
	if !found || (rest != "" && rest[0] != '.') {
		return "", ""
	}
	if len(rest) > len(".100.0")-1 {
		release, _ = ParseRelease(rest[1:]) // any other ending simply names no release
	}
	return name[:len(base)+len(".so")], release
}

// Library is one file of a set.
type Library struct {
	Stem   string
	SONAME string
	File   rootfs.Node
}

// Set is the libraries of one release that must be loaded together.
type Set struct {
	Root      *rootfs.Root // the tree that Dir and every file lie in
	Dir       string
	Release   Release
	Note      Note
	Libraries []Library
}

// Library finds the set's library with the given stem.
func (s *Set) Library(stem string) (Library, bool) {
	for _, lib := range s.Libraries {
		if lib.Stem == stem {
			return lib, true
		}
	}
	return Library{}, false
}

// Libcuda is the set's libcuda, which every set has.
func (s *Set) Libcuda() rootfs.Node {
	lib, _ := s.Library(Libcuda)
	return lib.File
}

// Lacks lists the members without which a set of its release is incomplete, and that it does not have.
func (s *Set) Lacks() []Member {
	var lacking []Member
	for _, member := range Members {
		if _, has := s.Library(member.Stem); !has && member.Core(s.Release) {
			lacking = append(lacking, member)
		}
	}
	return lacking
}

// HasFiles is false for a set that has been made up, of which only the release and the note are known.
func (s *Set) HasFiles() bool { return s.Libcuda().Size != 0 }
