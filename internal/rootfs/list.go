package rootfs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// MaxEntries bounds the directory entries read from one tree, all directories together.
	MaxEntries = 1_000_000
	// MaxMatches bounds the names that one listing or pattern keeps.
	MaxMatches = 4096
)

// List returns the sorted names in dir that keep accepts, and how many entries dir has in all.
// The bytes given to keep are reused, so a large directory costs no memory.
func (r *Root) List(dir Node, keep func(name []byte) bool) (names []string, total int, err error) {
	return r.prepare(dir, keep)()
}

// Listing waits for the result of a List.
type Listing func() (names []string, total int, err error)

// BeginList is List on another thread, for a large directory. keep must be safe to call from there.
func (r *Root) BeginList(dir Node, keep func(name []byte) bool) Listing {
	if r.tree != nil {
		return r.prepare(dir, keep)
	}
	var names []string
	var total int
	var err error
	var done sync.WaitGroup
	list := r.prepare(dir, keep)
	done.Go(func() { names, total, err = list() })
	return func() ([]string, int, error) {
		done.Wait()
		return names, total, err
	}
}

// prepare opens the directory. What it returns reads and closes it, and needs no namespace.
func (r *Root) prepare(dir Node, keep func(name []byte) bool) Listing {
	if r.tree != nil && dir.IsDir() && !dir.Traits.Kernel {
		return func() ([]string, int, error) { return r.tree.List(dir, keep) }
	}
	fd, err := -1, error(&fs.PathError{Op: "list", Path: dir.Path, Err: unix.ENOTDIR})
	if dir.IsDir() && !dir.Traits.Kernel {
		fd, err = r.openDir(dir)
	}
	return func() ([]string, int, error) {
		if err != nil {
			return nil, 0, err
		}
		defer unix.Close(fd)
		return r.entries(fd, dir, keep)
	}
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

// buffers holds spare buffers for getdents. Memory that is touched for the first time is slow.
var buffers = make(chan []byte, 2)

func (r *Root) entries(fd int, dir Node, keep func(name []byte) bool) (names []string, total int, err error) {
	const lengthAt, nameAt = 16, 19 // in struct linux_dirent64
	var buffer []byte
	select {
	case buffer = <-buffers:
	default:
		buffer = make([]byte, 16<<10)
	}
	defer func() {
		select {
		case buffers <- buffer:
		default:
		}
	}()
	for {
		size, err := unix.Getdents(fd, buffer)
		if err != nil {
			return nil, 0, r.fail("list", dir.Path, err)
		}
		if size == 0 {
			slices.Sort(names)
			return names, total, nil
		}
		before := total
		for entries := buffer[:size]; len(entries) > 0; {
			length := binary.NativeEndian.Uint16(entries[lengthAt:])
			name := entries[nameAt:length]
			name, entries = name[:bytes.IndexByte(name, 0)], entries[length:]
			if string(name) == "." || string(name) == ".." {
				continue
			}
			total++
			if keep(name) {
				names = append(names, string(name))
			}
		}
		if r.listed.Add(int64(total-before)) > MaxEntries {
			return nil, 0, fmt.Errorf("%w: more than %d directory entries, at %s", ErrLimit, MaxEntries, dir.Path)
		}
		if len(names) > MaxMatches {
			return nil, 0, fmt.Errorf("%w: more than %d names of interest in %s", ErrLimit, MaxMatches, dir.Path)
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
		for _, dir := range matches {
			names, err := r.match(dir+"/", part, keep)
			if Fatal(err) {
				return nil, err
			}
			for _, name := range names {
				next = append(next, dir+"/"+name)
			}
			if len(next) > MaxMatches {
				return nil, fmt.Errorf("%w: more than %d matches for %s", ErrLimit, MaxMatches, pattern)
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
