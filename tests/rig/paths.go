package rig

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Paths says what each path of an image names: a link's text, or else which file it is.
type Paths map[string]string

// Paths describes the rootfs, apart from the loader's own cache and configuration.
func (r *Rig) Paths() Paths {
	paths := Paths{}
	r.Must(filepath.Walk(r.Rootfs, func(at string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(at, r.Rootfs)
		switch {
		case err != nil:
			return err
		case name == "/etc/ld.so.cache" || name == "/etc/ld.so.conf" || strings.HasPrefix(name, "/var/cache/ldconfig"):
		case info.IsDir():
			paths[name] = "a directory"
		case info.Mode()&fs.ModeSymlink != 0:
			paths[name], err = os.Readlink(at)
		default:
			paths[name] = fmt.Sprint(info.Sys().(*syscall.Stat_t).Ino, info.Mode(), info.Size(), info.ModTime())
		}
		return err
	}))
	return paths
}

// Changed lists the paths that no longer name what they did. Added ones do not count.
func (r *Rig) Changed(before Paths) []string {
	now := r.Paths()
	var changed []string
	for name, was := range before {
		if now[name] != was {
			changed = append(changed, fmt.Sprintf("%s was %q and is %q", name, was, now[name]))
		}
	}
	slices.Sort(changed)
	return changed
}
