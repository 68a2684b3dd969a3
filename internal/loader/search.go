// Package loader works out where a container's dynamic loader looks for libraries.
package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"cudafit/internal/loader/ldcache"
	"cudafit/internal/rootfs"
)

// Files that the loaders read.
const (
	CachePath = "/etc/ld.so.cache"
	ConfPath  = "/etc/ld.so.conf"
	// NixDir is in the RUNPATH of Nix-built programs, whose loader ignores /etc/ld.so.cache.
	NixDir = "/run/opengl-driver/lib"
)

// Limits on what an image can make us read.
const (
	MaxPaths    = 4096    // in one variable or in all of ld.so.conf
	MaxTextSize = 1 << 20 // of one configuration file
)

// Search is every route by which a library can be found. Paths are absolute but otherwise spelled
// as the image spells them.
type Search struct {
	Preload     []string // files
	LibraryPath []string
	Cache       *ldcache.Cache // empty if the image has none that the loader would use
	CacheErr    error          // why Cache is empty, unless the file is simply missing
	Conf        Conf           // what ldconfig would read
	Defaults    []string       // the directories that this image's glibc is built to try last

	Glibc bool     // the image has, or may have, a loader that reads CachePath
	Musl  []string // the directories that its musl loader tries last; nil without one
	// MuslUnread says that musl's path file is there and was not read, so it must not be replaced.
	MuslUnread bool
	Nix        bool
}

// Read examines an image's loader set-up. It fails only past a limit or on an I/O error, and the
// Search then still holds all that could be read.
func Read(root *rootfs.Root, p Process) (*Search, error) {
	s, systemErr := readSystem(root)
	conf, confErr := readConf(root)
	s.Conf = conf
	return s, errors.Join(systemErr, confErr, s.readVariables(root, p))
}

// ReadSystem is the part of Read that does not depend on ld.so.conf or the environment. What it could
// not read is marked in the Search, so that it is not replaced.
func ReadSystem(root *rootfs.Root) *Search {
	var s *Search
	root.Tolerate(func() { s, _ = readSystem(root) })
	s.Conf.Unread = true
	return s
}

func readSystem(root *rootfs.Root) (*Search, error) {
	s := &Search{Cache: &ldcache.Cache{}, Defaults: defaults(root), Nix: root.Exists("/nix/store")}
	err := errors.Join(s.readCache(root), s.readMusl(root))
	s.Glibc = (s.Musl == nil && !s.Nix) || root.Exists(CachePath) || root.Exists(GlibcLoader())
	return s, err
}

func (s *Search) readCache(root *rootfs.Root) error {
	data, err := root.ReadFile(CachePath, ldcache.MaxSize)
	if err == nil {
		var cache *ldcache.Cache
		cache, err = ldcache.Parse(data)
		if err == nil {
			s.Cache = cache
		}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		s.CacheErr = err
	}
	return onlyFatal(err)
}

func (s *Search) readMusl(root *rootfs.Root) error {
	if !root.Exists(MuslLoader()) {
		return nil
	}
	text, err := root.ReadFile(MuslPath(), MaxTextSize)
	if err != nil {
		s.Musl = []string{"/lib", "/usr/local/lib", "/usr/lib"}
		s.MuslUnread = !errors.Is(err, fs.ErrNotExist)
		return onlyFatal(err)
	}
	s.Musl = []string{}
	for dir := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ':' || r == '\n' }) {
		if len(s.Musl) == MaxPaths {
			return fmt.Errorf("%w: more than %d directories in %s", rootfs.ErrLimit, MaxPaths, MuslPath())
		}
		s.Musl = append(s.Musl, dir)
	}
	return nil
}

func (s *Search) readVariables(root *rootfs.Root, p Process) error {
	listed, err := root.ReadFile("/etc/ld.so.preload", MaxTextSize)
	err = onlyFatal(err)
	if err != nil {
		return err
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(" :\t\n", r) }
	var files []string
	for line := range strings.Lines(p.Getenv("LD_PRELOAD") + "\n" + string(listed)) {
		line, _, _ = strings.Cut(line, "#")
		for file := range strings.FieldsFuncSeq(line, isSeparator) {
			if files = append(files, file); len(files) > MaxPaths {
				return fmt.Errorf("%w: more than %d paths in LD_PRELOAD", rootfs.ErrLimit, MaxPaths)
			}
		}
	}
	// A name without a slash is searched for like any other library.
	files = slices.DeleteFunc(files, func(file string) bool { return !strings.Contains(file, "/") })

	separators := strings.NewReplacer(";", ":")
	if s.Musl != nil {
		separators = strings.NewReplacer(";", ":", "\n", ":")
	}
	var dirs []string
	if value := p.Getenv("LD_LIBRARY_PATH"); value != "" {
		dirs = strings.SplitN(separators.Replace(value), ":", MaxPaths+1) // an empty item is the working directory
	}
	s.Preload, err = expand(root, p, "LD_PRELOAD", files)
	if err != nil {
		return err
	}
	s.LibraryPath, err = expand(root, p, "LD_LIBRARY_PATH", dirs)
	return err
}

// expand replaces the loader's tokens with every value that they can have.
func expand(root *rootfs.Root, p Process, variable string, items []string) ([]string, error) {
	var paths []string
	var size int
	var tokens map[string][]string
	for _, item := range items {
		forms := []string{item}
		if strings.Contains(item, "$") {
			if tokens == nil {
				tokens = map[string][]string{"ORIGIN": p.origin(root), "LIB": libTokens(), "PLATFORM": platforms()}
			}
			for _, token := range []string{"ORIGIN", "LIB", "PLATFORM"} {
				forms = substitute(forms, token, tokens[token])
			}
		}
		for _, form := range forms {
			paths = append(paths, p.Abs(form))
			size += len(paths[len(paths)-1])
		}
		if size > MaxTextSize {
			return nil, fmt.Errorf("%w: the paths in %s are longer than %d KiB", rootfs.ErrLimit, variable, MaxTextSize>>10)
		}
		if len(paths) > MaxPaths {
			return nil, fmt.Errorf("%w: more than %d paths in %s", rootfs.ErrLimit, MaxPaths, variable)
		}
	}
	return paths, nil
}

func substitute(forms []string, token string, values []string) []string {
	const maxPath = 4096
	var out []string
	for _, form := range forms {
		if len(form) > maxPath {
			continue
		}
		if !strings.Contains(form, "$"+token) && !strings.Contains(form, "${"+token+"}") {
			out = append(out, form)
			continue
		}
		for _, value := range values {
			out = append(out, strings.ReplaceAll(strings.ReplaceAll(form, "${"+token+"}", value), "$"+token, value))
		}
	}
	return out
}

// onlyFatal drops the errors that the loader would pass over too.
func onlyFatal(err error) error {
	if rootfs.Fatal(err) {
		return err
	}
	return nil
}

func machine() string {
	if runtime.GOARCH == "arm64" {
		return "aarch64"
	}
	return "x86_64"
}
