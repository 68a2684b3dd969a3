package predict

import (
	"runtime"
	"strconv"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
)

// Remedy is the compat release that would let a runtime run on a host, or why there is none.
type Remedy struct {
	Compat cudart.Compat // zero if none can help
	Text   string        // says all of it in one clause
}

// Exists reports whether a release can help.
func (r Remedy) Exists() bool { return r.Compat.Branch != 0 }

// Remedy names the oldest release that serves a runtime in full, and else the newest that lets it start.
func (h Host) Remedy(needed driver.CUDA) Remedy {
	if obstacle := h.obstacle(needed); obstacle != "" {
		return Remedy{Text: obstacle}
	}
	var partial Remedy
	for _, compat := range cudart.Compats(runtime.GOARCH) {
		set := Set{Release: driver.Release(strconv.Itoa(compat.Branch)), Note: compat.Note(), CUDA: compat.Note().CUDA}
		if compat.Branch <= h.Release.Branch() || Outcome(h, set, Work{}).Fails() {
			continue
		}
		if set.CUDA >= needed {
			return remedy(compat, "would fix it")
		}
		startsAlready := cudart.MinorCompatible(needed, cudart.OfBranch(h.Release.Branch()))
		if cudart.MinorCompatible(needed, set.CUDA) && !startsAlready {
			partial = remedy(compat, "would let it start, though not with PTX newer than CUDA "+set.CUDA.String()+",")
		}
	}
	if partial.Exists() {
		return partial
	}
	return Remedy{Text: "no cuda-compat release that cudafit knows gives CUDA " + needed.String() +
		" on driver branch " + strconv.Itoa(h.Release.Branch()) + " and these GPUs; upgrade the host's driver"}
}

// obstacle is what rules out every release that cudafit knows, or "".
func (h Host) obstacle(needed driver.CUDA) string {
	const none = "no cuda-compat release can fix it: "
	switch h.Platform {
	case driver.Jetson: // its compat packages are built for each board and JetPack
		return "only a cuda-compat package from this Jetson's own JetPack repository can fix it; " +
			"install it in the image, or on the host with its directory in compat_dirs"
	case driver.WSL:
		return none + "WSL2 has no forward compatibility; upgrade the driver in Windows"
	case driver.Linux:
	}
	for _, card := range h.GPUs {
		switch {
		case drops(needed, card):
			return none + "CUDA " + needed.String() + " has dropped the " + card.Model + " (" + card.Capability.Architecture() +
				"); use an image with CUDA " + driver.CUDA(card.Capability.Toolkits().Last).String() + " or older"
		case !card.Identified():
			return none + "the model of GPU " + strconv.Itoa(card.Minor) + " is unknown, so cudafit would not use one"
		case !card.RunsCompat(driver.Note{}):
			return none + "the " + card.Model + " does not support forward compatibility; upgrade the host's driver"
		}
	}
	return ""
}

func remedy(compat cudart.Compat, effect string) Remedy {
	cuda := compat.Note().CUDA
	return Remedy{compat, cudart.Package(cuda) + " (release " + strconv.Itoa(compat.Branch) + ") " + effect +
		" on this host: cudafit compat add " + cuda.String()}
}
