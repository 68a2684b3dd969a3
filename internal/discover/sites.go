package discover

import (
	"errors"
	"io/fs"
	"path"

	"cudafit/internal/rootfs"
)

// Site is what a container has at a path where something may have to go.
type Site struct {
	Dir      rootfs.Node  // the directory that holds it, or else the nearest above that exists
	Entry    rootfs.Entry // zero if there is nothing
	Resolves bool         // the entry is no link, or a link that leads somewhere
	File     rootfs.Node  // what it resolves to
}

// Exists reports whether the path has an entry, be it a dangling link.
func (s Site) Exists() bool { return s.Entry.Path != "" }

// Sites holds sites by the paths that were asked about.
type Sites map[string]Site

// LookAt examines the given paths.
func LookAt(root *rootfs.Root, unsafePaths []string) (Sites, error) {
	sites := make(Sites, len(unsafePaths))
	for _, unsafePath := range unsafePaths {
		site, err := lookAt(root, unsafePath)
		if rootfs.Fatal(err) {
			return nil, err
		}
		sites[unsafePath] = site
	}
	return sites, nil
}

func lookAt(root *rootfs.Root, unsafePath string) (Site, error) {
	above := path.Dir(unsafePath)
	dir, err := root.Stat(above)
	if errors.Is(err, fs.ErrNotExist) && above != "/" {
		higher, err := lookAt(root, above)
		return Site{Dir: higher.Dir}, err
	}
	if err != nil {
		return Site{}, err
	}
	entry, err := root.Entry(dir, path.Base(unsafePath))
	if err != nil {
		return Site{Dir: dir}, err
	}
	file := entry.Node
	if entry.IsLink() {
		file, err = root.Stat(entry.Path)
	}
	if err != nil {
		return Site{Dir: dir, Entry: entry}, err
	}
	return Site{Dir: dir, Entry: entry, Resolves: true, File: file}, nil
}
