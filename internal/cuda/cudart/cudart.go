// Package cudart judges an image's CUDA runtime against the driver that it will run on.
package cudart

import (
	"strings"

	"cudafit/internal/driver"
)

// Runtime is a CUDA runtime that an image holds or asks for.
type Runtime struct {
	CUDA   driver.CUDA
	Source string // the path of a libcudart or of a program that has one linked in, or RequireVariable
	Use    Use
	// Program is the directory of a program that brings runtimes of its own, and picks one that works.
	Program string
}

// Use is how sure it is that a runtime will be loaded.
type Use int

// The uses, from the least sure on.
const (
	Elsewhere Use = iota // it lies in the image, and nothing is known to lead to it
	OnPath               // the loader's path or PATH leads to it, as to a base image's
	Installed            // it is in the active Python or conda environment
	Named                // the command names it
)

// RequireVariable is how NVIDIA's images state the CUDA version that they need.
const RequireVariable = "NVIDIA_REQUIRE_CUDA"

// Verdict is how well a runtime is served.
type Verdict string

// The verdicts.
const (
	Supported Verdict = "supported"
	MinorOnly Verdict = "minor-version" // it runs, but PTX newer than the driver fails with 222
	CannotRun Verdict = "cannot-run"    // error 35
)

// firstMinorCompatible is the first driver release for each major version's minor-version compatibility.
var firstMinorCompatible = [...]driver.Release{11: "450.80.02", 12: "525.60.13", 13: "580.0"}

// Judge compares a runtime with the winning libcuda, and says which driver it needs if that falls short.
func Judge(runtime, libcuda driver.CUDA, release driver.Release) (Verdict, string) {
	if libcuda >= runtime {
		return Supported, ""
	}
	var minimum driver.Release
	if major := runtime.Major(); major < len(firstMinorCompatible) {
		minimum = firstMinorCompatible[major]
	}
	// A what-if's release may be only a branch, which stands for its latest release.
	tooEarly := strings.Contains(string(release), ".") && release.Compare(minimum) < 0
	need := DriverFor(runtime)
	if MinorCompatible(runtime, libcuda) && !tooEarly {
		return MinorOnly, "the CUDA " + runtime.String() + " runtime runs on this CUDA " + libcuda.String() +
			" driver, but newer PTX fails with error 222, and needs " + need
	}
	if minimum != "" && OfBranch(minimum.Branch()) < runtime {
		need = "driver " + strings.TrimSuffix(string(minimum), ".0") + " or later (for newer PTX too, " + need + ")"
	}
	return CannotRun, "the CUDA " + runtime.String() + " runtime fails with error 35 on this CUDA " + libcuda.String() +
		" driver; it needs " + need
}

// MinorCompatible reports whether a runtime runs on an older libcuda, as it does within a major
// version from CUDA 11 on.
func MinorCompatible(runtime, libcuda driver.CUDA) bool {
	return libcuda.Major() == runtime.Major() && runtime.Major() >= 11
}

// Package is the name of NVIDIA's compat package for a CUDA version.
func Package(cuda driver.CUDA) string {
	return "cuda-compat-" + strings.ReplaceAll(cuda.String(), ".", "-")
}
