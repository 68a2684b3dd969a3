package plan

import (
	"path"
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/rootfs"
)

// coverLosers mounts the winner on the losers that the loader would take in spite of the fronts and the cache.
// It covers all of a directory or none, so that no other order of the path gives a mix.
func (p *planner) coverLosers(first bool) {
	if p.Method == config.Ldconfig {
		return
	}
	p.coverHostFiles()
	for _, dir := range p.losing {
		// A front does not reach the cache's entries. Those that could be read are covered below.
		uncached := !first && (!dir.fronted || p.Inventory.Search.CacheErr != nil) && (dir.OnPath || p.mayBeCached(dir))
		// Where nothing can be written, a mount point is in nobody's way.
		frozen := (dir.Traits.ReadOnly || !p.inOwnDir()) && !dir.fronted && p.needsFront(dir, first)
		namesTaken := !dir.fronted && dir.Subdirs != nil && p.among(p.ownPath(), dir.Dir)
		if p.Method == config.Mount || uncached || frozen || namesTaken || p.isTakenFromPath(dir) {
			p.coverDir(dir)
		}
		if p.mayBeCached(dir) {
			p.coverSubdirs(dir)
		}
	}
	named := slices.Clone(p.Inventory.Preloaded)
	for _, cached := range p.Inventory.Cached {
		if !first && cached.Copy.File != nil && p.isAskedFor(cached.Name, cached.Copy) {
			named = append(named, cached.Copy)
		}
	}
	for _, c := range named {
		if p.loses(c) {
			p.coverName(p.Inventory.Dir(path.Dir(c.Entry.Path)), c)
		}
	}
	p.fillPlaceholders()
}

// isTakenFromPath reports whether the search of LD_LIBRARY_PATH for some library ends at one of dir's losers.
func (p *planner) isTakenFromPath(dir losingDir) bool {
	return slices.ContainsFunc(dir.losers, func(loser discover.Copy) bool {
		for _, unsafePath := range p.ownPath() {
			tried := p.Inventory.Dir(unsafePath)
			fronted := slices.ContainsFunc(p.losing, func(d losingDir) bool { return d.Dir == tried && d.fronted })
			if fronted && !p.proxied(loser.Stem) {
				return false
			}
			if tried == dir.Dir {
				return true
			}
			if _, found := p.Inventory.In([]string{unsafePath}, loser.Name()); found {
				return false
			}
		}
		return false
	})
}

// coverSubdirs is for the losers that ldconfig ranks above any drop-in, and lists by the names of their files.
func (p *planner) coverSubdirs(dir losingDir) {
	for _, c := range dir.losers {
		if path.Dir(c.Entry.Path) != dir.Path {
			p.cover(c.Stem, c.Target())
		}
	}
}

func (p *planner) coverDir(dir losingDir) {
	for _, c := range dir.losers {
		next, linksOn := dir.Copy(c.Entry.Link)
		switch {
		case c.Kind == discover.Stub && c.Name() == c.Stem: // the linker's
		case linksOn && next.Stem == c.Stem && next.Name() != c.Stem && p.isAskedFor(next.Name(), next):
			// libcuda.so follows libcuda.so.1.
		case p.isAskedFor(c.Name(), c) || p.relinkedLater(dir.Dir):
			p.coverName(dir.Dir, c)
		}
	}
}

// relinkedLater reports whether NVIDIA's hook will replace a directory's links, so that none may be a mount point.
func (p *planner) relinkedLater(dir *discover.Dir) bool {
	return p.LinksMadeLater && dir != nil && dir.System
}

func (p *planner) coverName(dir *discover.Dir, c discover.Copy) {
	switch file := c.Target(); {
	case p.covered[file.Path]:
	case !p.relinkedLater(dir):
		p.cover(c.Stem, c.Entry.Node)
	case !p.isAskedFor(file.Name(), c):
		p.cover(c.Stem, file) // what their link will lead to
	}
}

// coverHostFiles keeps a program that opens the host's libcuda by its path from getting a foreign winner's
// compilers with it, and likewise for OpenCL. Those files are the engine's mount points, and not the image's.
func (p *planner) coverHostFiles() {
	for _, c := range p.copies {
		lib, paired := p.counterpart(c.Stem)
		if paired && (p.Foreign || (lib.isShim && p.OpenCLNamed)) && p.loses(c) && p.isHosts(c) {
			p.cover(c.Stem, c.Target())
		}
	}
}

// fillPlaceholders is for the empty files that a commit of a container leaves where an engine had mounted a driver.
// Under cudafit/gpu it mounts on those that NVIDIA's toolkit would mount again or turn a link away from. Any other
// stays an ordinary file, which an entrypoint may remove.
func (p *planner) fillPlaceholders() {
	for _, dir := range p.Inventory.Dirs {
		for _, c := range dir.Copies {
			lib, paired := p.counterpart(c.Stem)
			if c.Kind != discover.Empty || !paired {
				continue
			}
			supplied := p.Supplying && dir.System
			hosts := p.hostLibraries()
			own := slices.IndexFunc(hosts, func(lib library) bool { return fileName(lib.Library) == c.Target().Name() })
			switch {
			case supplied && own >= 0:
				p.mountOn(c.Target(), p.showHosts(hosts[own]))
			case c.Name() == lib.SONAME && (supplied || namedByRelease(lib.SONAME)):
				p.cover(c.Stem, c.Target())
			}
		}
	}
}

// showBlocker returns the name in the tmpfs of what answers for a loser that the winner has no counterpart for.
// It is no library, which ends the loader's search, and ldconfig passes over a linker's script without a word.
func (p *planner) showBlocker() string {
	const name = ".blocker"
	p.addFile(File{Name: name, Data: []byte("/* GNU ld script: the driver in use has no such library. */\n")})
	return name
}

// cover mounts the winner's library of a stem on target.
func (p *planner) cover(stem string, target rootfs.Node) {
	lib, paired := p.counterpart(stem)
	switch {
	case !paired:
		p.mountOn(target, p.showBlocker())
	case target.IsLink() && p.inOwnDir():
		// A link is covered by a link, so that readlink still names a release. One into /dev would break
		// in a sandbox, where the file itself does not.
		name := path.Join(".links", lib.SONAME)
		p.addLink(name, p.show(lib))
		p.mountOn(target, name)
	default:
		p.mountOn(target, p.bindable(lib))
	}
}

func (p *planner) mountOn(target rootfs.Node, name string) {
	if !p.covered[target.Path] {
		p.covered[target.Path] = true
		p.Mounts = append(p.Mounts, Mount{Name: name, Target: target})
		p.act("mounted on " + target.Path)
	}
}

// mountAt shows a directory of the tmpfs at a directory of cudafit's own.
func (p *planner) mountAt(dir, name string) {
	if !p.covered[dir] {
		p.covered[dir] = true
		p.Mounts = append(p.Mounts, Mount{Name: name, Dir: dir})
	}
}
