// Package gpucode describes the GPU code in a file, and says what a driver makes of it on a GPU.
package gpucode

import (
	"cmp"
	"slices"
	"strconv"

	"cudafit/internal/cuda/gpu"
)

// Kind is a form of GPU code.
type Kind int

// The kinds.
const (
	Cubin Kind = iota // machine code
	PTX               // assembly, which the driver compiles when it is loaded
	Other             // such as the input of link-time optimisation
)

// The suffixes of a target.
const (
	Specific = "a" // only that very capability runs it
	Family   = "f" // only that major version runs it, even as PTX
)

// Version is that of the PTX language, or of a cubin's file format.
type Version struct{ Major, Minor int }

func (v Version) String() string { return strconv.Itoa(v.Major) + "." + strconv.Itoa(v.Minor) }

// ZstdSince is the first CUDA version whose driver reads GPU code that is compressed with zstd.
const ZstdSince = 12040

// Target is what one entry of a fatbin was compiled for.
type Target struct {
	Kind       Kind
	Capability gpu.Capability
	Suffix     string
	Version    Version
	Zstd       bool // it is compressed in a way that only drivers from ZstdSince on can read
}

// String gives "sm_90a" for a cubin, and "compute_90 (PTX 9.2)" for PTX.
func (t Target) String() string {
	number := strconv.Itoa(int(t.Capability)) + t.Suffix
	switch t.Kind {
	case Cubin:
		return "sm_" + number
	case PTX:
		return "compute_" + number + " (PTX " + t.Version.String() + ")"
	default:
		return "other_" + number
	}
}

func compareTargets(a, b Target) int {
	return cmp.Or(
		cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Capability, b.Capability), cmp.Compare(a.Suffix, b.Suffix),
		cmp.Compare(a.Version.Major, b.Version.Major), cmp.Compare(a.Version.Minor, b.Version.Minor),
	)
}

// Group is those fatbins of a file that have the same targets. The driver loads each fatbin by
// itself, and takes one target from it.
type Group struct {
	Targets []Target // cubins first, each kind oldest first
	Fatbins int
}

// Code is the GPU code of one file.
type Code struct {
	Groups []Group
	// Empty are the fatbins without a kernel. nvcc adds one whenever it links, for its default target
	// if it is given none: libcufft so holds a lone sm_75 and runs on every GPU.
	Empty []Group
	// UsesRuntime says that the file hands its code to a CUDA runtime, as all do that nvcc linked.
	UsesRuntime bool
}

// WithFatbin counts one more fatbin in the group that it belongs to.
func WithFatbin(groups []Group, targets []Target) []Group {
	if len(targets) == 0 {
		return groups
	}
	slices.SortFunc(targets, compareTargets)
	for i, group := range groups {
		if slices.Equal(group.Targets, targets) {
			groups[i].Fatbins++
			return groups
		}
	}
	return append(groups, Group{targets, 1})
}

// Targets lists the targets of all the fatbins.
func (c Code) Targets() []Target {
	var all []Target
	for _, group := range c.Groups {
		all = append(all, group.Targets...)
	}
	slices.SortFunc(all, compareTargets)
	return slices.Compact(all)
}

// Role is how sure it is that a file will be loaded.
type Role int

// The roles, from the surest on.
const (
	Program     Role = iota // the container's program, or a library that it links to
	Framework               // the main library of the framework that the image is for
	Application             // any other that is not NVIDIA's
	Vendor                  // one of NVIDIA's libraries or tools, which images hold whether they use them or not
)

// File is a library or a program that holds GPU code.
type File struct {
	Path string
	Role Role
	Code Code
	Err  error // why Code could not be read
}

// Main reports whether the file is sure enough to be loaded that it decides a verdict.
func (f File) Main() bool { return f.Role <= Framework }
