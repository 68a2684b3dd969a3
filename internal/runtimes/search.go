// Package runtimes finds the CUDA runtimes of an image, for the hook and for explain alike.
package runtimes

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// Limits on a search.
const (
	maxOnPath   = 64  // libraries on the loader's path
	maxLists    = 256 // directories that Near reads; an image with PyTorch needs about 20
	maxNames    = 128 // of interest in one directory
	maxRuntimes = 64
)

// Found is the result of a search.
type Found struct {
	Runtimes []cudart.Runtime // newest first
	Wide     bool             // the whole image was searched
	Cut      bool             // but a limit ended that early
}

// Gap says why the search was not complete, if it was not.
func (f Found) Gap() string {
	if f.Cut {
		return "the search for a CUDA runtime was cut short, since the image has too many files"
	}
	return ""
}

// Near finds the runtimes on the loader's path, and those that pip or conda installed where the process's
// environment leads. It is quick enough for every start.
//
// A directory that could not be read adds nothing, so whoever acts on the result asks root.Err.
func Near(root *rootfs.Root, p loader.Process, onPath []string) Found {
	s := newScanner(root, maxLists)
	s.use = cudart.OnPath
	for _, library := range onPath[:min(len(onPath), maxOnPath)] {
		s.add(library)
	}
	s.environment(p)
	return Found{Runtimes: s.found}
}

// Widen adds the runtimes that lie anywhere else in the image, and one that is linked into its program.
func (f Found) Widen(root *rootfs.Root, p loader.Process) Found {
	if f.Wide {
		return f
	}
	s := newScanner(root, maxLists)
	s.found = slices.Clone(f.Runtimes)
	words := commandWords(p)
	if linked, ok := linkedIn(root, p, words); ok {
		s.keep(linked)
	}
	whole := s.walk()
	for i, runtime := range s.found {
		names := func(word string) bool {
			isPrefix := strings.Count(word, "/") > 1 && strings.HasPrefix(runtime.Source, word+"/lib/")
			return isPrefix || strings.Contains(runtime.Source, "/envs/"+word+"/")
		}
		if slices.ContainsFunc(words, names) {
			s.found[i].Use = cudart.Named
		}
	}
	return Found{Runtimes: s.found, Wide: true, Cut: !whole}
}

// HasInstaller reports whether the process can install a runtime after its start, as notebooks and job runners do.
func HasInstaller(root *rootfs.Root, p loader.Process) bool {
	return slices.ContainsFunc([]string{"pip", "pip3", "uv", "conda", "mamba", "micromamba", "pixi"}, func(name string) bool {
		return slices.ContainsFunc(p.List("PATH"), func(dir string) bool { return root.Exists(p.Abs(dir) + "/" + name) })
	})
}

// environment looks wherever the process's settings lead.
func (s *scanner) environment(p loader.Process) {
	for _, prefix := range s.prefixesOf(p) {
		s.prefix(prefix)
	}
	for _, dir := range p.List("PYTHONPATH") {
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
	for _, dir := range p.List("PATH") {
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
	for _, name := range names {
		if home, err := s.root.Lstat(homes, name); err == nil && home.UID == p.UID {
			return home.Path + "/.local"
		}
	}
	return ""
}
