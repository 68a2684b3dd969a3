// Package contents looks through a whole container for what its loader's path does not show: files
// that hold GPU code, and copies of libcuda that programs bring for themselves. That is too slow for
// a container's start, so only explain does it.
package contents

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/explain/fatbin"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// Contents is what was found.
type Contents struct {
	Code    []gpucode.File // the most important first
	Bundled []Bundled
	// Gaps says what could not be looked at, for people.
	Gaps []string
}

// Finder reads the files of one container.
type Finder struct {
	streamed map[rootfs.ID]reading
}

type reading struct {
	code gpucode.Code
	err  error
}

func (r reading) empty() bool { return r.err == nil && len(r.code.Groups) == 0 }

// maxFiles bounds the files with GPU code. An image of NVIDIA's with PyTorch has about a hundred.
const maxFiles = 4096

// Watch reads a file of an image while its layer streams by. It is an image.Watcher.
func (f *Finder) Watch(file rootfs.Node, content io.Reader) error {
	if !mayHoldCode(file) {
		return nil
	}
	code, err := fatbin.Scan(content, file.Size)
	if err != nil && !errors.Is(err, fatbin.ErrCorrupt) {
		return err
	}
	result := reading{code, err}
	if result.empty() {
		return nil
	}
	if len(f.streamed) == maxFiles {
		return fmt.Errorf("%w: more than %d files hold GPU code", rootfs.ErrLimit, maxFiles)
	}
	if f.streamed == nil {
		f.streamed = map[rootfs.ID]reading{}
	}
	f.streamed[file.ID] = result
	return nil
}

// mayHoldCode picks libraries by their names and programs by their mode.
func mayHoldCode(file rootfs.Node) bool {
	return file.IsRegular() && (file.Mode&0o111 != 0 || strings.Contains(path.Base(file.Path), ".so"))
}

// Container is what is searched.
type Container struct {
	Root    *rootfs.Root
	Process loader.Process
	// Streamed tells the files that Watch has seen from those that must be opened.
	Streamed func(rootfs.Node) bool
}

type search struct {
	Container
	Contents
	streamed map[rootfs.ID]reading
	seen     map[rootfs.ID]bool
	lookups  int
	listed   int
	denied   bool
}

// Find searches a container. An error means that its files could not be read.
func (f *Finder) Find(c Container) (Contents, error) {
	s := &search{Container: c, streamed: f.streamed, seen: map[rootfs.ID]bool{}}
	program, _ := c.Process.LookPath(c.Root, c.Process.Program)
	active := s.activeDirs()
	err := s.file(program)
	// What the environment names comes first: it may lie in a volume, and a limit may cut the rest off.
	for _, dir := range append(slices.Clone(active), c.Root.Top()) {
		if err == nil {
			err = s.walk(dir)
		}
	}
	if errors.Is(err, rootfs.ErrLimit) {
		s.Gaps = append(s.Gaps, "the search for GPU code was cut off: "+err.Error())
	} else if err != nil {
		return Contents{}, err
	}
	return s.Contents, s.rank(program, active)
}

// activeDirs are the installations that the container's environment puts to use.
func (s *search) activeDirs() []rootfs.Node {
	p := s.Process
	var unsafePaths []string
	for _, variable := range []string{"LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"} {
		unsafePaths = append(unsafePaths, p.List(variable)...)
	}
	for _, dir := range append(p.List("PATH"), path.Dir(p.Program)) {
		if path.Base(dir) == "bin" {
			unsafePaths = append(unsafePaths, path.Join(dir, "../lib"), path.Join(dir, "../lib64"))
		}
	}
	var dirs []rootfs.Node
	for _, unsafePath := range unsafePaths {
		dir, err := s.Root.Stat(p.Abs(unsafePath)) // Root.Err keeps an I/O error
		if err == nil && dir.IsDir() {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Limits on the names that are looked up, and on all that are listed. The survey lists the same tree,
// and needs its share of what a tree allows.
const (
	maxLookups = 300_000
	maxListed  = rootfs.MaxEntries * 3 / 4
)

// barrenDirs hold nothing that is loaded. pkgs is conda's cache.
var barrenDirs = []string{"include", "__pycache__", "pkgs", ".git", ".cache"}

// barrenPaths likewise.
var barrenPaths = []string{"/proc", "/sys", "/dev", "/etc", "/usr/share/doc", "/usr/share/man", "/usr/share/locale"}

// dataSuffixes end the names of most files of an image, which so need not be looked up.
var dataSuffixes = []string{
	".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".c", ".cpp", ".cu", ".js", ".ts", ".json", ".yaml", ".txt", ".md",
	".rst", ".html", ".xml", ".csv", ".gz", ".png", ".jpg", ".jpeg", ".JPEG", ".svg", ".wav", ".npy", ".mo", ".pm",
	".cmake", ".a", ".o",
}

func isWorthALook(name []byte) bool {
	return !slices.Contains(barrenDirs, string(name)) && !slices.Contains(dataSuffixes, path.Ext(string(name)))
}

// walk searches a directory and all below it, upper levels first. It follows no link, and enters
// no volume: one may hold a data set of millions of files.
func (s *search) walk(top rootfs.Node) error {
	for queue := []rootfs.Node{top}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if s.seen[dir.ID] || dir.Traits.Kernel || slices.Contains(barrenPaths, dir.Path) {
			continue
		}
		s.seen[dir.ID] = true
		entries, err := s.entries(dir)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if entry.IsDir() && entry.Mount == dir.Mount {
				queue = append(queue, entry)
			}
			if err := s.file(entry); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *search) entries(dir rootfs.Node) ([]rootfs.Node, error) {
	// The names are gathered here, since List keeps fewer than a system's library directory may have.
	var names []string
	_, total, err := s.Root.List(dir, func(name []byte) bool {
		if isWorthALook(name) && len(names) <= maxLookups {
			names = append(names, string(name))
		}
		return false
	})
	if err != nil {
		return nil, s.passOver(dir.Path, err)
	}
	s.lookups += len(names)
	s.listed += total
	if s.lookups > maxLookups || s.listed > maxListed {
		return nil, fmt.Errorf("%w: too many files, at %s", rootfs.ErrLimit, dir.Path)
	}
	slices.Sort(names)
	var entries []rootfs.Node
	for _, name := range names {
		entry, err := s.Root.Lstat(dir, name)
		if err == nil {
			entries = append(entries, entry)
		} else if err := s.passOver(dir.Path, err); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// passOver gives back only an error that must end the search. Files come and go in a running container.
func (s *search) passOver(unreadable string, err error) error {
	if errors.Is(err, fs.ErrPermission) && !s.denied {
		s.denied = true
		s.Gaps = append(s.Gaps, "the search for GPU code was denied some files, such as "+unreadable+"; run cudafit as root")
	}
	if rootfs.Fatal(err) && !errors.Is(err, rootfs.ErrChanged) {
		return err
	}
	return nil
}

func (s *search) file(file rootfs.Node) error {
	if !mayHoldCode(file) || s.seen[file.ID] {
		return nil
	}
	s.seen[file.ID] = true
	if strings.HasPrefix(path.Base(file.Path), "libcuda") {
		s.noteBundled(file)
	}
	result := s.streamed[file.ID]
	if !s.Streamed(file) {
		result = s.read(file)
	}
	switch {
	case result.empty():
	case result.err != nil && !errors.Is(result.err, fatbin.ErrCorrupt):
		return s.passOver(file.Path, result.err)
	case len(s.Code) == maxFiles:
		return fmt.Errorf("%w: more than %d files hold GPU code", rootfs.ErrLimit, maxFiles)
	default:
		s.Code = append(s.Code, gpucode.File{Path: file.Path, Code: result.code, Err: result.err})
	}
	return nil
}

func (s *search) read(file rootfs.Node) reading {
	f, err := s.Root.Open(file)
	if err != nil {
		return reading{err: err}
	}
	defer f.Close()
	code, err := fatbin.Read(f, file.Size)
	if err != nil && !errors.Is(err, fatbin.ErrCorrupt) {
		err = fmt.Errorf("read %s: %w", file.Path, err)
	}
	return reading{code, err}
}
