package discover

import (
	"path"
	"slices"

	"cudafit/internal/loader"
)

// Resolve says which file dlopen(name) would give in the container as it is.
func (inv *Inventory) Resolve(name string) (Copy, bool) {
	if c, ok := inv.Ahead(name); ok {
		return c, true
	}
	return inv.Behind(name)
}

// Ahead is the part of Resolve that no registration can beat: LD_PRELOAD and LD_LIBRARY_PATH.
func (inv *Inventory) Ahead(name string) (Copy, bool) {
	if i := slices.IndexFunc(inv.Preloaded, func(c Copy) bool { return c.SONAME == name }); i >= 0 {
		return inv.Preloaded[i], true
	}
	return inv.In(inv.Search.LibraryPath, name)
}

// Behind is the rest of Resolve: the cache and the loader's own directories.
func (inv *Inventory) Behind(name string) (Copy, bool) {
	switch {
	case inv.Search.Glibc:
		return inv.ForGlibc(name)
	case inv.Search.Nix:
		return inv.In([]string{loader.NixDir}, name)
	}
	return inv.In(inv.Search.Musl, name)
}

// ForGlibc is Behind for glibc, which tries one cache entry and then its default directories.
func (inv *Inventory) ForGlibc(name string) (Copy, bool) {
	i := slices.IndexFunc(inv.Cached, func(c Cached) bool { return c.Name == name })
	if i >= 0 && inv.Cached[i].Copy.File != nil && inv.Cached[i].Copy.Kind != Foreign {
		return inv.Cached[i].Copy, true
	}
	return inv.In(inv.Search.Defaults, name)
}

// In looks for name in dirs as the loader does, on a processor of level x86-64-v3.
func (inv *Inventory) In(dirs []string, name string) (Copy, bool) {
	for _, unsafePath := range dirs {
		dir := inv.Dir(unsafePath)
		if dir == nil {
			continue
		}
		for _, d := range append(slices.Clone(dir.HWCaps), dir) {
			if d != dir && path.Base(d.Path) == "x86-64-v4" {
				continue
			}
			if c, ok := d.Copy(name); ok && c.Kind != Foreign {
				return c, true
			}
		}
	}
	return Copy{}, false
}
