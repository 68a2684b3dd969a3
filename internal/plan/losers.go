package plan

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
)

// counterpart is the library that should answer for a stem. None means that no copy of it should load.
func (p *planner) counterpart(stem string) (library, bool) {
	i := slices.IndexFunc(p.libraries, func(lib library) bool { return lib.Stem == stem })
	if i < 0 {
		return library{}, false
	}
	return p.libraries[i], true
}

func stemOf(name string) string {
	stem, _ := driver.SplitName(name)
	return stem
}

// loses reports whether loading c could put another release, or rubbish, into a process.
func (p *planner) loses(c discover.Copy) bool {
	member, isMember := driver.MemberOf(c.Stem)
	lib, paired := p.counterpart(c.Stem)
	mounted := !p.Owned[c.Mount]
	switch {
	case c.MayBeProxy() || c.Kind == discover.Foreign:
		return false
	case (isMember && member.ABI == "") || (paired && namedByRelease(lib.SONAME)):
		return false
	case p.isWindowsDriver(c):
		return false // WSL2's libcuda loads the rest from Windows's driver store
	case member.AnyRelease && c.Kind == discover.Driver:
		return false
	case paired:
		return !c.Same(lib.File) && !p.isCopyOf(c, lib)
	case p.HostSet != nil && c.Release == p.HostSet.Release && c.Release != "" && !member.Core(c.Release):
		return false // cuda-gdb works with the host's debugger
	case !isMember:
		return false // the host has nothing better
	case c.Kind != discover.Driver:
		return false // it would not load anyway
	case p.Platform != driver.Linux && mounted:
		return false // the platform's own, under a name that shows no release
	}
	return c.Release != p.Winner.Release || c.Release == ""
}

func (p *planner) isWindowsDriver(c discover.Copy) bool {
	return p.Platform == driver.WSL && !p.Owned[c.Mount] && strings.HasPrefix(c.Path, "/usr/lib/wsl/")
}

// isCopyOf reports whether c is a usable copy of lib, as in an image whose compat is of the host's release.
func (p *planner) isCopyOf(c discover.Copy, lib library) bool {
	_, release := driver.SplitName(path.Base(lib.File.Path))
	alike := c.Kind == discover.Driver && release != "" && c.Release == release && c.Size == lib.File.Size
	return alike && !c.Traits.NoExec && p.Inventory.Process.CanRead(c.Node)
}

// isAskedFor reports whether programs find a library by this name. A file that is named for its
// release is left to hold that release, since scripts and nested engines go by the name.
func (p *planner) isAskedFor(name string, c discover.Copy) bool {
	member, _ := driver.MemberOf(c.Stem)
	lib, _ := p.counterpart(c.Stem)
	return name == c.Stem || name == lib.SONAME || (member.ABI != "" && name == member.SONAME(""))
}

// losingDir is a directory from which the loader could take a loser, now or after an ldconfig.
type losingDir struct {
	*discover.Dir
	losers  []discover.Copy // with those of the subdirectories that glibc tries
	fronted bool
}

func (p *planner) findLosers() {
	for _, dir := range p.Inventory.Dirs {
		if dir.IsSubdir && !dir.OnPath {
			continue
		}
		losing := losingDir{Dir: dir}
		for _, part := range dir.WithSubdirs() {
			for _, c := range part.Copies {
				highest, versioned := part.Highest(c.Stem) // ldconfig links to no other
				linkable := (c.Kind == discover.Driver || c.Kind == discover.Stub) && (!versioned || p.loses(highest))
				if p.loses(c) && (linkable || p.isAskedFor(c.Name(), c)) {
					losing.losers = append(losing.losers, c)
				}
			}
		}
		if losing.losers != nil {
			p.losing = append(p.losing, losing)
		}
	}
}

// isHosts reports whether c leads to a file of the host's driver.
func (p *planner) isHosts(c discover.Copy) bool {
	if p.HostSet == nil {
		return false
	}
	lib, has := p.HostSet.Library(c.Stem)
	return (has && c.Same(lib.File)) || (!p.Owned[c.Mount] && c.Release != "" && c.Release == p.HostSet.Release)
}

// among reports whether one of the paths leads to dir.
func (p *planner) among(unsafePaths []string, dir *discover.Dir) bool {
	return slices.ContainsFunc(unsafePaths, func(unsafePath string) bool { return p.Inventory.Dir(unsafePath) == dir })
}

// ownPath lists the directories that a loader tries without asking the cache, and before it.
func (p *planner) ownPath() []string {
	search := p.Inventory.Search
	if search.Nix {
		return append(slices.Clone(search.LibraryPath), loader.NixDir)
	}
	return search.LibraryPath
}

// mayBeCached reports whether ldconfig could put a directory's losers into the cache. NVIDIA's hooks have it do
// so for a compat that is newer than the host, as does cudafit for another container on the same rootfs.
func (p *planner) mayBeCached(dir losingDir) bool {
	newer := func(c discover.Copy) bool { return c.Release.Compare(p.Winner.Release) > 0 }
	return dir.System || p.among(p.Inventory.Search.Conf.Dirs, dir.Dir) || slices.ContainsFunc(dir.losers, newer)
}

// proxied reports whether the loader could take somebody's proxy for a library. Nothing is put ahead of that.
func (p *planner) proxied(stem string) bool {
	return slices.ContainsFunc(p.Inventory.Dirs, func(dir *discover.Dir) bool {
		return dir.OnPath && slices.ContainsFunc(dir.Copies, func(c discover.Copy) bool {
			return c.Stem == stem && c.MayBeProxy() && p.isAskedFor(c.Name(), c)
		})
	})
}

// loserAhead finds a loser that the loader would take before anything that is registered.
func (p *planner) loserAhead() (discover.Copy, bool) {
	for _, lib := range p.Winner.Libraries {
		c, ok := p.Inventory.Ahead(lib.SONAME)
		if !ok || !p.loses(c) {
			continue
		}
		sameRelease := c.Kind == discover.Driver && c.Release != "" && c.Release == p.Winner.Release
		if !sameRelease {
			return c, true
		}
	}
	return discover.Copy{}, false
}
