package cudart

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// Limits on a search.
const (
	maxListItems    = 64  // of PATH, PYTHONPATH and the libraries on the loader's path
	maxListsAtStart = 256 // directories that Installed reads; an image with PyTorch needs about 20
	maxLists        = 20000
	maxNames        = 128 // of interest in one directory
	maxPrefixDepth  = 5   // /home/user/miniconda3/envs/name
	maxLookups      = 20000
	maxRuntimes     = 64
)

// Installed finds the runtimes that the container's program is likely to load, newest first.
func Installed(root *rootfs.Root, p loader.Process, onPath []string) []Runtime {
	s := newScanner(root, maxListsAtStart)
	s.environment(p)
	s.putFirst(onPath)
	return s.newestFirst()
}

// Search finds what Installed does, and the runtimes of every other toolkit, conda environment and
// venv in the image. It is too thorough for a container's start.
func Search(root *rootfs.Root, p loader.Process, onPath []string) []Runtime {
	s := newScanner(root, maxLists)
	s.thorough = true
	s.putFirst(onPath)
	s.environment(p)
	for _, variable := range []string{"CUDA_HOME", "CUDA_PATH"} {
		if dir := p.Getenv(variable); dir != "" {
			s.prefix(p.Abs(dir))
		}
	}
	s.walk()
	return s.newestFirst()
}

// putFirst adds libraries, ahead of any of the same version that have been found.
func (s *scanner) putFirst(libraries []string) {
	others := s.found
	s.found = nil
	for _, library := range first(libraries) {
		s.add(library)
	}
	for _, runtime := range others {
		if !slices.Contains(s.found, runtime) {
			s.found = append(s.found, runtime)
		}
	}
}

// environment looks wherever the process's settings lead.
func (s *scanner) environment(p loader.Process) {
	for _, prefix := range s.prefixesOf(p) {
		s.prefix(prefix)
	}
	for _, dir := range items(p.Getenv("PYTHONPATH")) {
		s.sitePackages(p.Abs(dir))
	}
}

// prefixesOf lists the installation prefixes that a process uses, each once.
func (s *scanner) prefixesOf(p loader.Process) []string {
	var prefixes []string
	add := func(dir string) {
		if dir != "" && !slices.Contains(prefixes, p.Abs(dir)) {
			prefixes = append(prefixes, p.Abs(dir))
		}
	}
	add(p.Getenv("VIRTUAL_ENV"))
	add(p.Getenv("CONDA_PREFIX"))
	if strings.Contains(p.Program, "/") { // /opt/venv/bin/python needs no activation
		add(path.Dir(path.Dir(p.Abs(p.Program))))
	}
	for _, dir := range items(p.Getenv("PATH")) {
		add(path.Dir(path.Clean(p.Abs(dir))))
	}
	add("/usr/local") // where the system's pip installs, whatever PATH is
	add(s.userBase(p))
	add(".venv") // `uv run` and `poetry run` find it by the working directory
	return prefixes
}

// userBase is the prefix of `pip install --user`.
func (s *scanner) userBase(p loader.Process) string {
	if base := p.Getenv("PYTHONUSERBASE"); base != "" {
		return base
	}
	if home := p.Getenv("HOME"); home != "" {
		return home + "/.local"
	}
	// Without HOME in the spec, the runtime sets it after the hooks have run.
	if p.UID == 0 {
		return "/root/.local"
	}
	homes, names := s.list("/home", func([]byte) bool { return true })
	for _, name := range first(names) {
		if home, err := s.root.Lstat(homes, name); err == nil && home.UID == p.UID {
			return home.Path + "/.local"
		}
	}
	return ""
}

func items(list string) []string {
	return first(strings.FieldsFunc(list, func(r rune) bool { return r == ':' }))
}

func first(all []string) []string { return all[:min(len(all), maxListItems)] }

// holdsNoPrefix names directories that walk stays out of. conda's pkgs is a cache, which nothing
// loads from.
var holdsNoPrefix = []string{
	"lib", "lib64", "lib32", "libexec", "bin", "sbin", "share", "include", "targets",
	"proc", "sys", "dev", "etc", "tmp", "run", "pkgs", "node_modules", ".git", ".cache",
}

// walk tries the image's upper directories as prefixes, and stays out of its volumes.
func (s *scanner) walk() {
	lookups := 0
	level := []rootfs.Node{s.root.Top()}
	for depth := 0; depth <= maxPrefixDepth; depth++ {
		var next []rootfs.Node
		for _, dir := range level {
			isPrefix := false
			names, _, err := s.root.List(dir, func(name []byte) bool {
				isPrefix = isPrefix || string(name) == "lib" || string(name) == "lib64" || string(name) == "targets"
				return depth < maxPrefixDepth && !slices.Contains(holdsNoPrefix, string(name))
			})
			if isPrefix {
				s.prefix(dir.Path)
			}
			if err != nil { // too large, or root.Err has it
				continue
			}
			for _, name := range names[:min(len(names), maxLookups-lookups)] {
				lookups++
				if sub, err := s.root.Lstat(dir, name); err == nil && sub.IsDir() && sub.Mount == dir.Mount {
					next = append(next, sub)
				}
			}
		}
		level = next
	}
}
