package discover

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// Limits on what is looked at in one image.
const (
	MaxDirs   = 2048
	MaxCopies = 1024
)

// Options fit a scan to a container and its host.
type Options struct {
	Supplied    []driver.Library // libraries to look for besides a set's members and its companions
	MountPoints []string         // destinations of the container's mounts
	HostRelease driver.Release   // mounted files of this release are the host's, and need not be opened
	Checked     bool             // each file is known to be what its name says, so that only libcuda need be opened
	OnHost      bool             // the tree is this machine's, and no image
	Orin        bool             // the host is a Jetson Orin, which has compat directories of its own
}

// dirID tells directories apart, and also two mounts of one directory, since a mount on a file shows in only one.
type dirID struct {
	file  rootfs.ID
	mount uint64
}

// Scanner builds an Inventory in two stages, between which its caller can load the files that are Unknown.
type Scanner struct {
	inv      *Inventory
	root     *rootfs.Root
	options  Options
	stems    map[string]bool
	dirs     map[dirID]*Dir
	files    map[string]*File // by resolved path
	prefixes map[string]bool  // toolkits and environments that have been searched
	deriving bool             // see Guess
	copies   int
	err      error // the first fatal error
}

func newScanner(root *rootfs.Root, p loader.Process, options Options) *Scanner {
	s := &Scanner{
		inv:      &Inventory{Root: root, Process: p, onHost: options.OnHost, byPath: map[string]*Dir{}},
		root:     root,
		options:  options,
		stems:    make(map[string]bool, len(driver.Members)+len(driver.Companions)+len(options.Supplied)),
		dirs:     map[dirID]*Dir{},
		files:    map[string]*File{},
		prefixes: map[string]bool{},
	}
	for _, member := range slices.Concat(driver.Members, driver.Companions) {
		s.stems[member.Stem] = true
	}
	for _, lib := range options.Supplied {
		s.stems[lib.Stem] = true
	}
	return s
}

// Scan searches a container's tree. It fails only past a limit or on an I/O error, and then returns
// what it had found.
func Scan(root *rootfs.Root, p loader.Process, options Options) (*Inventory, error) {
	s := Begin(root, p, options)
	return s.Finish(nil)
}

// Begin searches the usual places of a compat package, and every directory from which the loader would take a library.
func Begin(root *rootfs.Root, p loader.Process, options Options) *Scanner {
	s := newScanner(root, p, options)
	s.searchInstallations()
	search, err := loader.Read(root, p)
	s.inv.Search = search
	s.ok(err)
	s.searchRoutes()
	for _, library := range s.inv.Cudart {
		s.toolkit(toolkitOf(library))
	}
	return s
}

// Unknown lists a name of each file that must be loaded to learn what it is.
func (s *Scanner) Unknown() []Copy {
	var unknown []Copy
	for _, c := range s.inv.Copies() {
		if c.Kind == Unknown && !slices.ContainsFunc(unknown, func(other Copy) bool { return other.File == c.File }) {
			unknown = append(unknown, c)
		}
	}
	return unknown
}

// Err is the error that has stopped the scan, if any.
func (s *Scanner) Err() error {
	s.ok(s.root.Err())
	return s.err
}

// Finish hands out the inventory. kinds says, by their paths, what Unknown files turned out to be.
func (s *Scanner) Finish(kinds map[string]Kind) (*Inventory, error) {
	for file, kind := range kinds {
		s.files[file].Kind = kind
	}
	return s.inv, s.Err()
}

// ScanCompatDir examines one directory of a tree as a compat directory, and no other.
func ScanCompatDir(root *rootfs.Root, p loader.Process, dir string, options Options) (*Inventory, error) {
	s := newScanner(root, p, options)
	s.name(dir)
	return s.Finish(nil)
}

// ScanSystemNames asks the system's library directories for the names of the given libraries, and
// lists nothing. It is all that supplying a driver needs, so no limit or slow volume can prevent that.
func ScanSystemNames(root *rootfs.Root, p loader.Process, libraries []driver.Library) (*Inventory, error) {
	s := newScanner(root, p, Options{Supplied: libraries})
	s.inv.Search = loader.ReadSystem(root)
	names := []string{loader.HWCapsDir, loader.TLSDir}
	for _, lib := range libraries {
		names = append(names, lib.Stem, lib.SONAME, path.Base(lib.File.Path))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	for _, unsafePath := range loader.SystemDirs() {
		node, err := root.Stat(unsafePath)
		if !s.ok(err) || !node.IsDir() || node.Traits.Kernel {
			continue
		}
		dir, known := s.dirs[dirID{node.ID, node.Mount}]
		if !known {
			dir = s.add(node)
			dir.System = true
			s.examine(dir, names)
		}
		s.inv.byPath[unsafePath] = dir
	}
	return s.Finish(nil)
}

// injected are the directories where platforms mount the host's driver whole.
var injected = []string{"/usr/local/nvidia/lib", "/usr/local/nvidia/lib64", "/usr/lib/wsl/lib", loader.NixDir}

func (s *Scanner) searchRoutes() {
	search := s.inv.Search
	for _, unsafePath := range injected {
		s.visit(unsafePath)
	}
	// They are listed, and not only asked for the usual names: a driver's file that no link leads to would
	// become libcuda.so.1 at the next ldconfig.
	for _, unsafePath := range loader.SystemDirs() {
		if dir := s.onPath(unsafePath); dir != nil {
			for _, d := range slices.Concat([]*Dir{dir}, dir.HWCaps, dir.Legacy) {
				d.System = true
			}
		}
	}
	for _, unsafePath := range slices.Concat(search.LibraryPath, search.Conf.Dirs, search.Musl) {
		s.onPath(unsafePath)
	}
	s.searchCache()
	for _, file := range search.Preload {
		if c, ok := s.preloaded(file); ok {
			s.inv.Preloaded = append(s.inv.Preloaded, c)
			s.onPath(parent(file))
		}
	}
	for _, point := range s.options.MountPoints {
		if stem, _ := driver.SplitName(path.Base(point)); s.stems[stem] {
			s.visit(parent(point))
		}
	}
}

func (s *Scanner) searchCache() {
	for entry := range s.inv.Search.Cache.Entries(s.wanted) {
		if !s.count() {
			return
		}
		file := s.inv.Process.Abs(entry.Path)
		dir := s.onPath(parent(file))
		stem, _ := driver.SplitName(entry.Name)
		if !s.stems[stem] {
			continue
		}
		c, listed := dir.Copy(path.Base(file))
		if !listed || c.Stem != stem {
			c, _ = s.named(file, stem)
		}
		s.inv.Cached = append(s.inv.Cached, Cached{entry, c})
	}
}

// parent is path.Dir without cleaning, which would misread ".." after a link.
func parent(unsafePath string) string {
	return unsafePath[:max(strings.LastIndexByte(unsafePath, '/'), 1)]
}

// onPath visits a directory of the loader's path.
func (s *Scanner) onPath(unsafePath string) *Dir {
	dir := s.visit(unsafePath)
	if dir != nil && !dir.OnPath {
		dir.OnPath = true
		for _, name := range dir.Cudart {
			s.inv.Cudart = append(s.inv.Cudart, path.Join(dir.Path, name))
		}
	}
	return dir
}

// ok reports whether a lookup succeeded. A path that leads nowhere is one that the loader would
// pass over too, so only what is rootfs.Fatal stops the scan.
func (s *Scanner) ok(err error) bool {
	if s.err == nil && rootfs.Fatal(err) {
		s.err = err
	}
	return err == nil
}

// count counts one more name, and reports whether the scan may go on.
func (s *Scanner) count() bool {
	s.copies++
	if s.copies > MaxCopies && s.err == nil {
		s.err = fmt.Errorf("%w: more than %d names of driver libraries", rootfs.ErrLimit, MaxCopies)
	}
	return s.err == nil
}
