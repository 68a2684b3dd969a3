package driver

import (
	"fmt"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/elfinfo"
	"cudafit/internal/rootfs"
)

// MaxLibrarySize is ten times the largest real driver library.
const MaxLibrarySize = 1 << 30

// Inspect reads a library's ELF headers without loading it.
func Inspect(root *rootfs.Root, file rootfs.Node) (elfinfo.Info, error) {
	if file.Size > MaxLibrarySize {
		return elfinfo.Info{}, fmt.Errorf("larger than %d MiB", MaxLibrarySize>>20)
	}
	f, err := root.Open(file)
	if err != nil {
		return elfinfo.Info{}, err
	}
	defer f.Close()
	return elfinfo.Read(f, file.Size)
}

// OldestGPU is the oldest compute capability that a libcuda holds code for, or 0 if it does not show that.
func OldestGPU(root *rootfs.Root, libcuda rootfs.Node) (gpu.Capability, error) {
	f, err := root.Open(libcuda)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return gpu.OldestInLibrary(f, libcuda.Size)
}
