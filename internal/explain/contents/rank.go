package contents

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/elfinfo"
	"cudafit/internal/rootfs"
	"cudafit/internal/runtimes"
)

// frameworks begin the names of main libraries. Where an image has several, the first is taken to be
// the one that it is for, since images for PyTorch often hold others that they never load.
var frameworks = []string{
	"libtorch_cuda.so", "libtorch_cuda_cu.so", "libtensorflow_cc.so", "_pywrap_tensorflow_internal.so",
	"libphi_gpu.so", "libpaddle.so", "libmxnet.so", "libggml-cuda.so", "libctranslate2",
	"libonnxruntime_providers_cuda.so",
}

var (
	vendorDir = regexp.MustCompile(
		`^/usr/local/cuda[^/]*/(lib|targets|bin|extras|compute-sanitizer)|^/opt/nvidia/(nsight|hpc_sdk)|` +
			`^/opt/hpcx/|/nsight[^/]*/|-packages/nvidia/[^/]+/lib/`)
	vendorLibrary = regexp.MustCompile(
		`^lib(cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cutensor|cupti|nccl|npp|nvjpeg|nvshmem|nvinfer|` +
			`nvidia-|nvperf|nvcuvid|nvoptix|cuda[.-])`)
)

// rank gives each file its role, and puts the surest first.
func (s *search) rank(program rootfs.Node, active []rootfs.Node) error {
	if len(s.Code) == 0 {
		return nil
	}
	linked, err := s.linkedTo(program)
	if err != nil {
		return err
	}
	for i, file := range s.Code {
		name := path.Base(file.Path)
		// libfoo.so.1 is a link to libfoo.so.1.2.
		isLinked := slices.ContainsFunc(linked, func(soname string) bool {
			return strings.HasPrefix(name+".", soname+".")
		})
		switch {
		case file.Path == program.Path || isLinked:
			s.Code[i].Role = gpucode.Program
		case vendorDir.MatchString(file.Path) || vendorLibrary.MatchString(name):
			s.Code[i].Role = gpucode.Vendor
		default:
			s.Code[i].Role = gpucode.Application
		}
	}
	s.markFramework(active)
	slices.SortStableFunc(s.Code, func(a, b gpucode.File) int { return cmp.Compare(a.Role, b.Role) })
	return nil
}

// markFramework marks the copy that the environment leads to, and else every copy.
func (s *search) markFramework(active []rootfs.Node) {
	for _, name := range frameworks {
		var copies []*gpucode.File
		for i, file := range s.Code {
			if file.Role == gpucode.Application && strings.HasPrefix(path.Base(file.Path), name) {
				copies = append(copies, &s.Code[i])
			}
		}
		for _, file := range firstWithin(active, copies) {
			file.Role = gpucode.Framework
		}
		if len(copies) > 0 {
			return
		}
	}
}

// firstWithin gives the files that lie in the first of dirs that has any, or else all.
func firstWithin(dirs []rootfs.Node, files []*gpucode.File) []*gpucode.File {
	for _, dir := range dirs {
		within := slices.DeleteFunc(slices.Clone(files), func(file *gpucode.File) bool {
			below, found := strings.CutPrefix(file.Path, dir.Path+"/")
			return !found || strings.HasPrefix(below, "envs/") // conda's base holds the other environments
		})
		if len(within) > 0 {
			return within
		}
	}
	return files
}

// linkedTo lists the libraries that a program names itself. To open a file of an image takes another
// pass over its layer, so it is not done for a program that is known to link to none of interest.
func (s *search) linkedTo(program rootfs.Node) ([]string, error) {
	if name := program.Name(); !program.IsRegular() || runtimes.IsLauncher(name) || runtimes.IsPython(name) {
		return nil, nil
	}
	f, err := s.Root.Open(program)
	if err != nil {
		return nil, s.passOver(program.Path, err)
	}
	defer f.Close()
	return elfinfo.Needed(f, program.Size)
}
