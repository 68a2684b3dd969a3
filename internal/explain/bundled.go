package explain

import (
	"cmp"
	"fmt"
	"slices"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/explain/contents"
	"cudafit/internal/predict"
	"cudafit/internal/rootfs"
)

// bundledCopy is a libcuda that a program loads in place of the winner, with what its headers say.
type bundledCopy struct {
	contents.Bundled
	note driver.Note
	stub bool
}

// inspectBundled leaves out the copies that the hook finds, and so replaces if they lose.
func inspectBundled(inventory *discover.Inventory, all []contents.Bundled) ([]bundledCopy, error) {
	var copies []bundledCopy
	for _, b := range all {
		if slices.ContainsFunc(inventory.Copies(), func(c discover.Copy) bool { return c.Same(b.File) }) {
			continue
		}
		info, err := driver.Inspect(inventory.Root, b.File)
		if rootfs.Fatal(err) {
			return nil, fmt.Errorf("read %s: %w", b.File.Path, err)
		}
		stub := err == nil && info.Note == "" && b.Release == "" && !info.Forwards
		copies = append(copies, bundledCopy{b, driver.ParseNote(info.Note), stub})
	}
	return copies, nil
}

var unbundle = map[string]string{
	contents.ByWheel:       "build the wheel with auditwheel repair --exclude libcuda.so.1",
	contents.ByPyInstaller: "delete that file",
}

// judgeBundled foresees what becomes of the programs that bring their own libcuda.
func (in *inquiry) judgeBundled() predict.Finding {
	var findings []predict.Finding
	for _, b := range in.bundled {
		bundles := b.By + " bundles " + b.File.Path + " out of cudafit's reach"
		f := in.tryBundled(b)
		if f.None() {
			in.warn(bundles + ", which works only while the host runs that very release; " + unbundle[b.By])
			continue
		}
		f.Text = f.After(bundles) + "; " + unbundle[b.By]
		f.Relative = false
		f.Cause = predict.Other
		findings = append(findings, f)
	}
	return predict.Worst(findings...)
}

func (in *inquiry) tryBundled(b bundledCopy) predict.Finding {
	set := predict.Set{Release: b.Release, Note: b.note, CUDA: cmp.Or(b.note.CUDA, cudart.OfBranch(b.Release.Branch()))}
	doubt := predict.Doubt("which crashes if it gets the PTX compiler of another release").OfLibcuda()
	switch {
	case b.stub:
		set.Flaw = reason.Stub.Because("")
	case b.Release == in.host.Release && b.Release != "":
		set.Own = true
		doubt = predict.Finding{}
	case b.Release == "" && (set.CUDA == 0 || set.CUDA == in.facts.Host.CUDA):
		set.Own = true
		doubt = predict.Doubt("which works only if it is of the host's very release").OfLibcuda()
	}
	work := predict.Work{Runtimes: in.facts.Work.Runtimes}
	if outcome := predict.Outcome(in.facts.Host, set, work); outcome.Fails() {
		return outcome
	}
	return doubt
}
