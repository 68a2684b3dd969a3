package runtimes

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"cudafit/internal/rootfs"
)

// The walk is bounded by what it reads, in a fixed order, so that a cold start and a warm one agree.
const (
	// MaxEntries is what it may spend. A name costs 1, and a directory that is to be read costs dirCost more.
	MaxEntries = 400_000
	dirCost    = 24
	maxDepth   = 16
	// cacheDepth is how far below a cache an environment may lie, as poetry's does in pypoetry/virtualenvs/NAME.
	cacheDepth = 3
)

// barren are directories from which no runtime is loaded. pkgs is conda's cache of packages.
var barren = []string{
	"include", "__pycache__", "node_modules", ".git", "pkgs", "conda-meta", "doc", "docs", "man", "locale", "cmake",
	"perl", "perl5", "perl-base", "terminfo", "zoneinfo",
}

// barrenPaths likewise.
var barrenPaths = []string{"/proc", "/sys", "/dev", "/etc", "/run", "/var/cache", "/var/lib/dpkg", "/usr/lib/cudafit"}

// place is a directory that is yet to be read.
type place struct {
	path    string
	depth   int
	inCache int // how far below a cache it lies, unless it is in an environment there
}

// listing is what matters of a directory.
type listing struct {
	subdirs, runtimes        []string
	isEnvironment, isPackage bool
}

// walk searches the image's own files, upper levels first. It reports whether it came to the end.
func (s *scanner) walk() bool {
	left := MaxEntries
	for queue := []place{{path: "/"}}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		l, err := s.read(at.path, &left)
		if left < 0 || rootfs.Fatal(err) {
			return false
		}
		if l.isEnvironment {
			at.inCache = 0
		}
		for _, name := range l.runtimes {
			if at.inCache == 0 { // an unpacked wheel in a cache is not installed
				s.add(path.Join(at.path, name))
			}
		}
		for _, name := range l.subdirs {
			next := place{path.Join(at.path, name), at.depth + 1, at.inCache}
			if at.inCache > 0 || path.Base(at.path) == ".cache" {
				next.inCache++
			}
			if next.depth <= maxDepth && next.inCache <= cacheDepth && l.mayLeadToRuntime(at.path, name) {
				left -= dirCost + len(next.path)/16
				queue = append(queue, next)
			}
		}
	}
	return true
}

func (s *scanner) read(dir string, left *int) (l listing, err error) {
	const mostSubdirs = MaxEntries / dirCost
	err = s.root.Children(dir, func(name []byte, mayBeDir bool) bool {
		*left--
		switch {
		case isRuntime(name):
			l.runtimes = append(l.runtimes, string(name))
			*left -= dirCost
		case string(name) == "pyvenv.cfg" || string(name) == "conda-meta":
			l.isEnvironment = true
		case string(name) == "__init__.py":
			l.isPackage = true
		case mayBeDir && !bytes.HasSuffix(name, []byte("-info")):
			l.subdirs = append(l.subdirs, string(name))
		}
		if len(l.subdirs) > mostSubdirs {
			*left = -1
		}
		return *left >= 0
	})
	slices.Sort(l.subdirs)
	slices.Sort(l.runtimes)
	return l, err
}

// mayLeadToRuntime keeps the walk out of Python's sources, which are most of an image. Whatever tool has
// made an environment, its wheels keep their libraries in the same few places.
func (l listing) mayLeadToRuntime(dir, name string) bool {
	base := path.Base(dir)
	switch {
	case slices.Contains(barren, name) || slices.Contains(barrenPaths, path.Join(dir, name)):
		return false
	case name == "share":
		return base == ".local"
	case strings.HasPrefix(base, "python") && strings.HasPrefix(path.Base(path.Dir(dir)), "lib"):
		return strings.HasSuffix(name, "-packages")
	case strings.HasSuffix(base, "-packages"):
		return name == "nvidia" || name == "torch" || strings.HasSuffix(name, ".libs")
	case l.isPackage && dir != "/":
		return base == "nvidia" || strings.HasPrefix(name, "lib") || strings.HasPrefix(name, ".") || strings.HasSuffix(name, "env")
	}
	return true
}
