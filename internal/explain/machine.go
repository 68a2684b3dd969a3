package explain

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
	"cudafit/internal/source/target"
)

// judgeProcessor is for a GPU that is built onto another kind of processor than that of the images which can be read here.
func (in *inquiry) judgeProcessor() predict.Finding {
	for _, card := range in.host.GPUs {
		if model, _ := gpu.Find(card.Model); in.WhatIf && model.OnArm() && runtime.GOARCH != "arm64" {
			return predict.Doubt("the " + card.Model + " has an arm64 processor, and cudafit here can judge only images for " +
				runtime.GOARCH)
		}
	}
	return predict.Finding{}
}

// The device nodes that CUDA needs besides the GPU's own. nvidia-smi does without the second, whose
// module is loaded only on demand, so its lack often goes unnoticed.
const (
	controlNode = "/dev/nvidiactl"
	uvmNode     = "/dev/nvidia-uvm"
	nodeError   = 999
)

// judgeNodes looks for nvidia-uvm on the host and in the container.
func (in *inquiry) judgeNodes() predict.Finding {
	if in.host.Platform != driver.Linux || in.hasLegacyHook() { // that loads the module and makes the nodes
		return predict.Finding{}
	}
	devDir := cmp.Or(in.host.DevDir, "/dev")
	onHost := func(node string) bool {
		_, err := os.Stat(devDir + "/" + path.Base(node))
		return !errors.Is(err, fs.ErrNotExist)
	}
	const fails = ", so cuInit fails with error 999; "
	lacking := in.containerHas(controlNode) && !in.containerHas(uvmNode)
	const lack = "the container has no " + uvmNode + fails + "give it that device too"
	switch {
	case !onHost(controlNode): // the driver's files are at hand and its devices are not
		if lacking {
			in.warn(lack)
		}
	case !onHost(uvmNode) && !in.WhatIf && !in.containerHas(uvmNode):
		return predict.Failure(nodeError, "the host has no "+uvmNode+fails+"as root, run: nvidia-modprobe -u -c 0")
	case lacking:
		return predict.Failure(nodeError, lack)
	}
	return in.judgeUVMNumber(devDir)
}

// judgeUVMNumber is for a spec from before a reboot. The kernel gives nvidia-uvm whichever major number is free.
func (in *inquiry) judgeUVMNumber(devDir string) predict.Finding {
	var now unix.Stat_t
	if in.WhatIf || unix.Stat(devDir+"/"+path.Base(uvmNode), &now) != nil || now.Mode&unix.S_IFMT != unix.S_IFCHR {
		return predict.Finding{}
	}
	var major int64
	if node, err := in.Target.Root.Stat(uvmNode); err == nil && node.IsCharDevice() && in.started() {
		major = int64(unix.Major(node.Device))
	}
	if spec := in.Target.Spec; spec != nil {
		if i := slices.IndexFunc(spec.Linux.Devices, func(d specs.LinuxDevice) bool { return path.Clean(d.Path) == uvmNode }); i >= 0 {
			major = spec.Linux.Devices[i].Major
		}
	}
	if major == 0 || major == int64(unix.Major(now.Rdev)) {
		return predict.Finding{}
	}
	return predict.Failure(nodeError, fmt.Sprintf("its %s has the major number %d and the host's now has %d, so cuInit fails "+
		"with error 999; write the CDI spec again, and make the container anew", uvmNode, major, unix.Major(now.Rdev)))
}

// containerHas looks into a running container, and else into the spec. An image has no devices yet.
func (in *inquiry) containerHas(node string) bool {
	t := in.Target
	if t.Kind == target.Process {
		return t.Root.Exists(node)
	}
	if t.Spec == nil {
		return false
	}
	isDevice := func(d specs.LinuxDevice) bool { return path.Clean(d.Path) == node }
	isMount := func(m specs.Mount) bool { return path.Clean(m.Destination) == node }
	return slices.ContainsFunc(t.Spec.Linux.Devices, isDevice) || slices.ContainsFunc(t.Spec.Mounts, isMount)
}
