package rootfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// MaxEntries bounds the directory entries read from one tree, all directories together.
	MaxEntries = 1_000_000
	// MaxMatches bounds the names that one listing or pattern keeps.
	MaxMatches    = 4096
	maxMatchBytes = 512 << 10
)

// List returns the sorted names in dir that keep accepts, and how many entries dir has in all.
// The bytes given to keep are reused, so a large directory costs no memory.
func (r *Root) List(dir Node, keep func(name []byte) bool) (names []string, total int, err error) {
	if !dir.IsDir() || dir.Traits.Kernel {
		return nil, 0, &fs.PathError{Op: "list", Path: dir.Path, Err: unix.ENOTDIR}
	}
	if r.tree != nil {
		return r.tree.List(dir, keep)
	}
	fd, err := r.openDir(dir)
	if err != nil {
		return nil, 0, err
	}
	defer unix.Close(fd)
	err = r.readDir(fd, dir.Path, func(name []byte, _ byte) bool {
		total++
		if keep(name) {
			names = append(names, string(name))
		}
		return len(names) <= MaxMatches && r.listed+total <= MaxEntries
	})
	r.listed += total
	switch {
	case err != nil:
		return nil, 0, err
	case r.listed > MaxEntries:
		return nil, 0, fmt.Errorf("%w: more than %d directory entries, at %s", ErrLimit, MaxEntries, dir.Path)
	case len(names) > MaxMatches:
		return nil, 0, fmt.Errorf("%w: more than %d names of interest in %s", ErrLimit, MaxMatches, dir.Path)
	}
	slices.Sort(names)
	return names, total, nil
}

// openDir opens the pinned directory itself, and not its name.
func (r *Root) openDir(dir Node) (int, error) {
	handle, err := r.pin(dir)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	fd, err := unix.Openat(handle, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, r.fail("open", dir.Path, err)
	}
	return fd, nil
}

// readDir gives each entry's name and type to visit, until that returns false.
func (r *Root) readDir(fd int, dir string, visit func(name []byte, kind byte) bool) error {
	const lengthAt, kindAt, nameAt = 16, 18, 19 // in struct linux_dirent64
	if r.buffer == nil {
		r.buffer = make([]byte, 16<<10)
	}
	for {
		size, err := unix.Getdents(fd, r.buffer)
		if err != nil {
			return r.fail("list", dir, err)
		}
		if size == 0 {
			return nil
		}
		for entries := r.buffer[:size]; len(entries) > 0; {
			length := binary.NativeEndian.Uint16(entries[lengthAt:])
			name, _, _ := bytes.Cut(entries[nameAt:length], []byte{0})
			if string(name) != "." && string(name) != ".." && !visit(name, entries[kindAt]) {
				return nil
			}
			entries = entries[length:]
		}
	}
}

// Glob expands an absolute shell pattern, in sorted order. As in glob(3), a wildcard does not match
// a leading dot. Parts without a wildcard are not checked, and only what is Fatal is an error.
func (r *Root) Glob(pattern string) ([]string, error) {
	return r.GlobFunc(pattern, func(string) bool { return true })
}

// GlobFunc is Glob without the names that keep rejects. keep is asked about each name that a wildcard matches.
func (r *Root) GlobFunc(pattern string, keep func(name string) bool) ([]string, error) {
	first := strings.IndexAny(pattern, "*?[")
	if first < 0 {
		return []string{pattern}, nil
	}
	start := strings.LastIndexByte(pattern[:first], '/') + 1
	matches := []string{strings.TrimSuffix(pattern[:start], "/")}
	for part := range strings.SplitSeq(pattern[start:], "/") {
		var next []string
		size := 0
		for _, dir := range matches {
			names, err := r.match(dir+"/", part, keep)
			if Fatal(err) {
				return nil, err
			}
			for _, name := range names {
				next = append(next, dir+"/"+name)
				if size += len(dir) + len(name); len(next) > MaxMatches || size > maxMatchBytes {
					return nil, fmt.Errorf("%w: more than %d matches, or %d KiB of them, for %.200s",
						ErrLimit, MaxMatches, maxMatchBytes>>10, pattern)
				}
			}
		}
		matches = next
	}
	return matches, nil
}

func (r *Root) match(unsafeDir, pattern string, keep func(string) bool) ([]string, error) {
	if !strings.ContainsAny(pattern, "*?[") {
		return []string{pattern}, nil
	}
	dir, err := r.Stat(unsafeDir)
	if err != nil {
		return nil, err
	}
	pattern = strings.ReplaceAll(pattern, "[!", "[^")
	names, _, err := r.List(dir, func(name []byte) bool {
		matched, _ := path.Match(pattern, string(name)) // a bad pattern matches nothing
		return matched && (name[0] != '.' || pattern[0] == '.') && keep(string(name))
	})
	return names, err
}

// Children gives visit each name in the directory at a path free of links, and whether it may be a directory, until
// that returns false. It is for walking many directories, and refuses one that lies on another mount than the top.
func (r *Root) Children(dirPath string, visit func(name []byte, mayBeDir bool) bool) error {
	if r.tree != nil {
		return r.treeChildren(dirPath, visit)
	}
	fd, err := r.openat2(dirPath, unix.O_RDONLY|unix.O_DIRECTORY, unix.RESOLVE_NO_SYMLINKS|unix.RESOLVE_NO_XDEV)
	if errors.Is(err, errUseLibrary) {
		var dir Node
		if dir, err = r.ownDir(dirPath); err != nil {
			return err
		}
		fd, err = r.openDir(dir)
	}
	if errors.Is(err, unix.EXDEV) {
		return errOtherMount
	}
	if err != nil {
		return r.fail("open", dirPath, err)
	}
	defer unix.Close(fd)
	return r.readDir(fd, dirPath, func(name []byte, kind byte) bool {
		return visit(name, kind == unix.DT_DIR || kind == unix.DT_UNKNOWN)
	})
}

var errOtherMount = fmt.Errorf("no directory of the top's mount: %w", unix.ENOTDIR)

func (r *Root) ownDir(dirPath string) (Node, error) {
	dir, err := r.Lstat(r.top, dirPath)
	if err == nil && (!dir.IsDir() || dir.Mount != r.top.Mount) {
		err = errOtherMount
	}
	return dir, err
}

func (r *Root) treeChildren(dirPath string, visit func(name []byte, mayBeDir bool) bool) error {
	dir, err := r.ownDir(dirPath)
	if err != nil {
		return err
	}
	var names []string
	_, _, err = r.tree.List(dir, func(name []byte) bool {
		names = append(names, string(name))
		return false
	})
	for _, name := range names {
		entry, _ := r.Lstat(dir, name) // what has gone is no directory
		if !visit([]byte(name), entry.IsDir()) {
			break
		}
	}
	return err
}
