package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"cudafit/internal/rootfs"
)

// Limits on ld.so.conf's includes.
const (
	MaxIncludeDepth = 16
	MaxConfFiles    = 1024
	MaxConfSize     = 4 * MaxTextSize // of all of them
)

// DropIn is cudafit's part of ld.so.conf. It sorts before those of NVIDIA's tools and images, which begin with "00".
const DropIn = "/etc/ld.so.conf.d/0-cudafit.conf"

// Conf is ld.so.conf with its includes.
type Conf struct {
	Dirs        []string // each once
	DropInFirst bool     // ldconfig would read DropIn, were it there, before it meets any directory
	Text        []byte   // of ld.so.conf itself; nil if there is none
	Unread      bool     // ld.so.conf is there and was not read, so it must not be replaced
}

type confReader struct {
	Conf
	root     *rootfs.Root
	seen     map[rootfs.ID]bool
	listed   map[string]bool
	includes int
	size     int
}

func readConf(root *rootfs.Root) (Conf, error) {
	r := confReader{root: root, seen: map[rootfs.ID]bool{}, listed: map[string]bool{}}
	err := r.read(ConfPath, 0)
	return r.Conf, err
}

// read takes each file once, which ends a loop of includes.
func (r *confReader) read(unsafePath string, depth int) error {
	file, text, err := r.root.StatAndRead(unsafePath, MaxTextSize)
	if err != nil && depth == 0 {
		r.Unread = !errors.Is(err, fs.ErrNotExist)
	}
	if err != nil || r.seen[file.ID] {
		return onlyFatal(err)
	}
	r.seen[file.ID] = true
	if depth > MaxIncludeDepth {
		return fmt.Errorf("%w: includes nest deeper than %d at %s", rootfs.ErrLimit, MaxIncludeDepth, unsafePath)
	}
	if len(r.seen) > MaxConfFiles {
		return fmt.Errorf("%w: %s includes more than %d files", rootfs.ErrLimit, ConfPath, MaxConfFiles)
	}
	if r.size += len(text); r.size > MaxConfSize {
		return fmt.Errorf("%w: %s and its includes are larger than %d MiB", rootfs.ErrLimit, ConfPath, MaxConfSize>>20)
	}
	if depth == 0 {
		r.Text = text
	}
	for line := range strings.Lines(string(text)) {
		dir, patterns := ParseConfLine(line)
		if dir != "" && !r.listed[dir] {
			r.listed[dir] = true
			r.Dirs = append(r.Dirs, strings.Clone(dir))
		}
		r.includes += len(patterns)
		if len(r.Dirs)+r.includes > MaxPaths {
			return fmt.Errorf("%w: more than %d paths in %s and its includes", rootfs.ErrLimit, MaxPaths, ConfPath)
		}
		for _, pattern := range patterns {
			if !path.IsAbs(pattern) {
				pattern = path.Dir(unsafePath) + "/" + pattern
			}
			if err := r.include(strings.Clone(pattern), depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *confReader) include(pattern string, depth int) error {
	files, err := r.root.GlobFunc(pattern, fewOfEachPile())
	if matched, _ := path.Match(path.Clean(pattern), DropIn); matched && len(r.Dirs) == 0 {
		r.DropInFirst = r.DropInFirst || len(files) == 0 || path.Clean(files[0]) >= DropIn
	}
	for i := 0; i < len(files) && err == nil; i++ {
		err = r.read(files[i], depth)
	}
	return err
}

// fewOfEachPile passes all file names but those that NVIDIA's hooks pile up. They write new drop-ins at each start
// of a container and remove none, and all of one kind say the same.
func fewOfEachPile() func(name string) bool {
	const few = 8
	piles := map[string]int{"00-compat-": 0, "00-nvcr-": 0, "zz-nvcr-": 0}
	return func(name string) bool {
		pile := strings.TrimRight(strings.TrimSuffix(name, ".conf"), "0123456789")
		if _, piled := piles[pile]; piled {
			piles[pile]++
		}
		return piles[pile] <= few
	}
}

// ParseConfLine reads one line as ldconfig does: a directory, include patterns, or neither.
func ParseConfLine(line string) (dir string, includes []string) {
	const maxLine = 64 << 10
	line, _, _ = strings.Cut(line, "#")
	line = strings.TrimSpace(line)
	keyword := line[:max(strings.IndexAny(line, " \t"), 0)]
	switch {
	case line == "" || len(line) > maxLine || strings.EqualFold(keyword, "hwcap"):
		return "", nil
	case keyword == "include":
		return "", strings.Fields(line)[1:]
	}
	dir, _, _ = strings.Cut(line, "=") // libc5's "dir=type"
	return "/" + strings.TrimLeft(strings.TrimSpace(dir), "/"), nil
}
