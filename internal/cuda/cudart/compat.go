package cudart

import (
	"slices"

	"cudafit/internal/driver"
)

// Compat is one of NVIDIA's compat packages.
type Compat struct {
	Branch int
	Tag    string // of NVIDIA's smallest image that holds it
	RunsOn []int  // older branches, by the note in its libcuda or by that image's NVIDIA_REQUIRE_CUDA
}

// compats is in ascending order. It serves only for advice: once a release is at hand, its
// own note decides. Where sources differ, a row holds the branches on which they agree.
var compats = []Compat{
	{550, "12.4.1-base-ubuntu22.04", []int{470, 525, 535}},
	{570, "12.8.1-base-ubuntu24.04", []int{470, 535, 550, 560, 565}},
	{575, "12.9.1-base-ubuntu24.04", []int{535, 550, 560, 565, 570}},
	{580, "13.0.2-base-ubuntu24.04", []int{535, 550, 570, 575}},
	{590, "13.1.1-base-ubuntu24.04", []int{535, 550, 570, 575, 580}},
	{595, "13.2.1-base-ubuntu24.04", []int{535, 570, 580, 590}},
	{610, "13.3.1-base-ubuntu24.04", []int{535, 570, 580, 590, 595}},
	{615, "13.4.1-base-ubuntu24.04", []int{535, 580, 595}},
	{620, "13.5.0-base-ubuntu24.04", []int{580, 595}},
}

// Compats lists those that NVIDIA's images hold for an architecture, oldest first.
func Compats(goarch string) []Compat {
	if goarch == "arm64" {
		return compats[1:]
	}
	return compats
}

// Note is what the package's libcuda says of itself.
func (c Compat) Note() driver.Note {
	return driver.Note{CUDA: OfBranch(c.Branch), Branches: append(slices.Clone(c.RunsOn), c.Branch)}
}
