package runtimes

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

const (
	// linkedMark comes before the version in a program that nvcc has built, which links libcudart in by default.
	linkedMark = "Cuda compilation tools, release "
	// runtimeMark is a message of libcudart's own. It shows one in a program that another compiler has linked.
	runtimeMark = "CUDA driver version is insufficient for CUDA runtime version"
	maxProgram  = 256 << 20 // how much of a program is read
	maxWords    = 16
)

// firstAsks holds, for each major version, a function of the driver that no earlier runtime asks for.
var firstAsks = [...]struct {
	name string
	cuda driver.CUDA
}{{"cuGraphInstantiateWithParams", 12000}, {"cuMemGetDefaultMemPool", 13000}}

// commandWords splits the command, and a shell's -c in it.
func commandWords(p loader.Process) []string {
	words := []string{p.Program}
	for _, arg := range p.Args {
		for word := range strings.FieldsSeq(arg) {
			if len(words) == maxWords {
				return words
			}
			words = append(words, word)
		}
	}
	return words
}

// IsLauncher reports whether a program only runs what its arguments name.
func IsLauncher(name string) bool {
	launchers := []string{"sh", "bash", "dash", "zsh", "env", "tini", "tini-static", "docker-init", "dumb-init", "busybox"}
	return slices.Contains(launchers, name) || strings.HasSuffix(name, ".sh")
}

// IsPython reports whether a program is Python, or a script of its.
func IsPython(name string) bool {
	return strings.HasPrefix(name, "python") || strings.HasSuffix(name, ".py")
}

// linkedIn reads the first program of the command that is no launcher, and no other.
func linkedIn(root *rootfs.Root, p loader.Process, words []string) (cudart.Runtime, bool) {
	for _, word := range words {
		program, found := p.LookPath(root, word)
		switch name := path.Base(program.Path); {
		case !found || IsLauncher(name):
			continue
		case IsPython(name):
			return cudart.Runtime{}, false
		}
		version, isProgram := linkedVersion(root, program)
		if isProgram {
			return cudart.Runtime{CUDA: version, Source: program.Path, Use: cudart.Named}, version != 0
		}
	}
	return cudart.Runtime{}, false
}

func linkedVersion(root *rootfs.Root, program rootfs.Node) (version driver.CUDA, isProgram bool) {
	const overlap = len(runtimeMark)
	file, err := root.Open(program) // the root's Err keeps an I/O error
	if err != nil {
		return 0, false
	}
	defer file.Close()
	var hasRuntime bool
	var byNames driver.CUDA
	buffer := make([]byte, 128<<10)
	for at := 0; at < maxProgram && version == 0 && err == nil; at += len(buffer) - overlap {
		var size int
		size, err = file.ReadAt(buffer, int64(at))
		part := buffer[:size]
		if at == 0 && !bytes.HasPrefix(part, []byte("\x7fELF")) {
			return 0, false
		}
		_, rest, _ := bytes.Cut(part, []byte(linkedMark))
		if end := bytes.IndexAny(rest, ", \x00\n"); end > 0 {
			version, _ = driver.ParseCUDA(string(rest[:end])) // what is no version is no runtime
		}
		hasRuntime = hasRuntime || bytes.Contains(part, []byte(runtimeMark))
		for _, ask := range firstAsks {
			if ask.cuda > byNames && bytes.Contains(part, []byte(ask.name)) {
				byNames = ask.cuda
			}
		}
	}
	if version == 0 && hasRuntime {
		return byNames, true
	}
	return version, true
}
