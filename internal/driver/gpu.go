package driver

import (
	"slices"
	"strings"

	"cudafit/internal/cuda/gpu"
)

// Brand is NVML's nvmlBrandType_t. Zero means that NVML was not asked or did not know.
type Brand int

// forwardBrands is the "device" list of every release read so far: NVML's brands without NVS,
// GRID, GeForce and Titan. That the list holds brand numbers is inferred, not documented.
var forwardBrands = []Brand{1, 2, 7, 8, 9, 10, 11, 12, 13, 14}

// GPU is one card.
type GPU struct {
	Minor int // of its node /dev/nvidiaN
	UUID  string
	Bus   string // PCI address, such as 0000:00:06.0
	Model string
	Brand Brand
	// Capability is unknown until it has been asked for.
	Capability gpu.Capability
}

// Identified reports whether anything is known about what kind of card this is.
func (g GPU) Identified() bool {
	return g.Brand != 0 || (g.Model != "" && !strings.EqualFold(g.Model, "unknown"))
}

// RunsCompat reports whether a compat library with the given note runs on this card. NVML's brand
// decides where it is known, and the model name elsewhere.
func (g GPU) RunsCompat(note Note) bool {
	if g.Brand != 0 {
		if note.Brands != nil {
			return slices.Contains(note.Brands, g.Brand)
		}
		return slices.Contains(forwardBrands, g.Brand)
	}
	words := strings.Fields(strings.ToLower(g.Model))
	for _, brand := range []string{"geforce", "titan", "nvs"} {
		if slices.Contains(words, brand) {
			return false
		}
	}
	return g.Identified()
}

// Platform is the kind of host, where that changes the rules.
type Platform string

// The platforms. Every host but WSL2 and Jetson is Linux.
const (
	Linux  Platform = "linux"
	WSL    Platform = "wsl2"
	Jetson Platform = "jetson"
)
