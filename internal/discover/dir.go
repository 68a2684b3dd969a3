package discover

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

const (
	cudart = "libcudart.so"
	// stubsDir is where a toolkit keeps the libraries that are for linking only.
	stubsDir = "stubs"
)

// visit examines a directory once, however many paths lead to it. It gives nil if there is none.
func (s *Scanner) visit(unsafePath string) *Dir {
	dir, known := s.inv.byPath[unsafePath]
	if known || s.err != nil {
		return dir
	}
	node, err := s.root.Stat(unsafePath)
	if s.ok(err) && node.IsDir() && !node.Traits.Kernel && !s.isOwn(node) {
		dir = s.dirs[dirID{node.ID, node.Mount}]
		if dir == nil {
			dir = s.read(node)
		}
	}
	s.inv.byPath[unsafePath] = dir
	return dir
}

// isOwn reports whether a directory is one of cudafit's without its mount, so that it leads to no winner.
func (s *Scanner) isOwn(dir rootfs.Node) bool {
	return strings.HasPrefix(dir.Path, OwnDir+"/") && dir.Path != DriverDir && dir.Mount == s.root.Top().Mount
}

// wanted picks the entries of a listing that matter.
func (s *Scanner) wanted(name []byte) bool {
	end := bytes.Index(name, []byte(".so"))
	if end < 0 {
		return string(name) == loader.HWCapsDir || string(name) == stubsDir || loader.IsLegacyHWCaps(string(name))
	}
	stem := name[:end+len(".so")]
	return s.stems[string(stem)] || string(stem) == cudart
}

func (s *Scanner) add(node rootfs.Node) *Dir {
	dir := &Dir{Node: node}
	s.inv.Dirs = append(s.inv.Dirs, dir)
	s.dirs[dirID{node.ID, node.Mount}] = dir
	return dir
}

func (s *Scanner) read(node rootfs.Node) *Dir {
	if len(s.inv.Dirs) == MaxDirs {
		s.err = fmt.Errorf("%w: more than %d library directories", rootfs.ErrLimit, MaxDirs)
		return nil
	}
	dir := s.add(node)
	var entries, subdirs []string
	for _, name := range s.list(node) {
		switch stem, _ := driver.SplitName(name); {
		case stem == cudart:
			dir.Cudart = append(dir.Cudart, name)
		case s.stems[stem]:
			entries = append(entries, name)
		case name == loader.HWCapsDir || name == loader.TLSDir:
			entries = append(entries, name)
			subdirs = append(subdirs, name)
		case !strings.Contains(name, ".so"):
			subdirs = append(subdirs, name)
		}
	}
	s.examine(dir, entries)
	for _, name := range subdirs {
		s.subdir(dir, name)
	}
	for _, c := range dir.Copies { // the rest of a library's set lies beside it, and not beside the link
		if home := path.Dir(c.Target().Path); home != dir.Path {
			s.visit(home)
		}
	}
	return dir
}

func (s *Scanner) list(node rootfs.Node) []string {
	names, _, err := s.root.List(node, s.wanted)
	if !s.ok(err) {
		// A directory that can be entered but not listed still serves the loader.
		for _, member := range driver.Members {
			names = append(names, member.Stem, member.SONAME("1"))
		}
	}
	return names
}

func (s *Scanner) subdir(dir *Dir, name string) {
	at := path.Join(dir.Path, name)
	switch name {
	case stubsDir:
		s.visit(at)
	case loader.HWCapsDir:
		for _, level := range []string{"x86-64-v4", "x86-64-v3", "x86-64-v2"} {
			if sub := s.visit(path.Join(at, level)); sub != nil && sub != dir {
				sub.IsSubdir = true
				dir.HWCaps = append(dir.HWCaps, sub)
			}
		}
	default:
		if sub := s.visit(at); sub != nil && sub != dir {
			sub.IsSubdir = true
			dir.Legacy = append(dir.Legacy, sub)
		}
	}
}

// examine finds out what the given names in dir lead to.
func (s *Scanner) examine(dir *Dir, names []string) {
	for range names {
		if !s.count() {
			return
		}
	}
	entries, err := s.root.Entries(dir.Node, names)
	s.ok(err)
	for _, entry := range entries {
		stem, _ := driver.SplitName(entry.Name())
		if stem == "" {
			dir.Subdirs = append(dir.Subdirs, entry)
			continue
		}
		c, ok := s.copy(entry, stem, entries)
		if ok {
			dir.Copies = append(dir.Copies, c)
		} else if entry.IsLink() {
			dir.Dangling = append(dir.Dangling, entry)
		}
	}
	refine(dir)
}

// copy follows an entry to its file. A link to one of its siblings, as most are, costs no lookup.
func (s *Scanner) copy(entry rootfs.Entry, stem string, siblings []rootfs.Entry) (Copy, bool) {
	end := entry
	for range 2 { // libcuda.so, libcuda.so.1, libcuda.so.RELEASE
		i := slices.IndexFunc(siblings, func(e rootfs.Entry) bool { return e.Name() == end.Link })
		if i >= 0 {
			end = siblings[i]
		}
	}
	node := end.Node
	if node.IsLink() {
		var err error
		node, err = s.root.Stat(entry.Path)
		if !s.ok(err) {
			return Copy{}, false
		}
	}
	// What an engine's mount has left in DriverDir will be hidden there.
	if entry.IsDir() || (path.Dir(node.Path) == DriverDir && node.Mount == s.root.Top().Mount) {
		return Copy{}, false
	}
	return Copy{Entry: entry, Stem: stem, File: s.file(node, stem)}, true
}

// named examines a file that the cache or LD_PRELOAD names outright.
func (s *Scanner) named(unsafePath, stem string) (Copy, bool) {
	dir, err := s.root.Stat(parent(unsafePath))
	if !s.ok(err) || dir.Traits.Kernel || !s.count() {
		return Copy{}, false
	}
	entry, err := s.root.Entry(dir, path.Base(unsafePath))
	if !s.ok(err) {
		return Copy{}, false
	}
	return s.copy(entry, stem, nil)
}

// preloaded examines a preloaded file, which counts if its name or its SONAME is a driver library's.
func (s *Scanner) preloaded(unsafePath string) (Copy, bool) {
	node, err := s.root.Stat(unsafePath)
	if !s.ok(err) {
		return Copy{}, false
	}
	info, err := driver.Inspect(s.root, node)
	s.ok(err) // what is no library has no SONAME
	for _, name := range []string{path.Base(unsafePath), info.SONAME} {
		if stem, _ := driver.SplitName(name); s.stems[stem] {
			c, ok := s.named(unsafePath, stem)
			if ok {
				c.SONAME = info.SONAME // a file of the host's has not been opened before
			}
			return c, ok
		}
	}
	return Copy{}, false
}
