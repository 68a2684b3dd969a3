package plan

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// linkMountedFiles adds the SONAME links of the host's mounted libraries that win, exactly as NVIDIA's
// hooks will if they run after this one.
func (p *planner) linkMountedFiles() {
	if p.Method == config.Ldconfig || !p.Inventory.Search.Glibc {
		return
	}
	for _, lib := range p.libraries {
		at, mounted := p.mountedAt(lib)
		if !mounted || !lib.needed || p.compatWins() {
			continue
		}
		for _, unsafePath := range p.Inventory.Search.Defaults {
			dir := p.Inventory.Dir(unsafePath)
			_, taken := dir.Copy(lib.SONAME)
			if dir != nil && dir.Path == path.Dir(at) && !taken && p.writable(dir.Node) {
				p.link(dir.Path, dir, Write{Path: lib.SONAME, Link: path.Base(at)})
			}
		}
	}
}

// finds reports whether the loader finds anything by this name without the process's variables.
func (p *planner) finds(name string) bool {
	_, found := p.Inventory.Behind(name)
	return found || p.provided[name] != ""
}

func (p *planner) lacksNeeded() bool {
	return slices.ContainsFunc(p.libraries, func(lib library) bool { return lib.needed && !p.finds(lib.SONAME) })
}

// linkMissingNames puts the names that a loader lacks into its own directories, where linkers, globs and a loader
// without its cache find them too.
func (p *planner) linkMissingNames() error {
	search := p.Inventory.Search
	byCache := p.Method == config.Ldconfig
	if !p.Supplying && !p.lacksNeeded() && (!byCache || p.losing == nil) {
		return nil
	}
	// Beside glibc, another loader is a guest, and a failure to serve it is no reason to give up.
	if search.Nix {
		p.linkIn([]string{loader.NixDir}, search.Glibc)
	}
	mayLink := p.Supplying || !byCache
	if search.Musl != nil && (!mayLink || !p.linkIn(p.ownMuslDirs(), search.Glibc)) {
		if err := p.putFirstForMusl(); err != nil && !search.Glibc {
			return fmt.Errorf("register the winner with the loader: %w", err)
		}
	}
	if !search.Glibc {
		return nil
	}
	// A compat's compilers are not put beside the host's libcuda, which the loader takes if the cache is lost.
	besideHost := p.compatWins() && p.finds(driver.LibcudaSONAME) && p.Method == config.AutoMethod && p.cacheObstacle() == nil
	if mayLink && (p.Supplying || !besideHost) {
		p.linkIn(search.Defaults, false)
	}
	return nil
}

// linkIn links each name that none of a loader's directories holds, and reports whether it could.
func (p *planner) linkIn(dirs []string, optional bool) bool {
	home, dir := p.libraryDir(dirs)
	if home == "" || !p.writable(p.nodeOf(home, dir)) {
		return false
	}
	link := func(name, target string) {
		_, found := p.Inventory.In(dirs, name)
		if _, taken := dir.Copy(name); !found && !taken {
			p.link(home, dir, Write{Path: name, Link: target, Optional: optional})
		}
	}
	for _, lib := range p.libraries {
		if _, isCompanion := driver.CompanionOf(lib.Stem); isCompanion && !lib.needed {
			continue
		}
		link(lib.SONAME, p.stablePath(lib))
		if namedByRelease(lib.SONAME) {
			continue
		}
		// Led to the SONAME beside it, the linker's name also holds at a start without the hook.
		if own, has := dir.Copy(lib.SONAME); p.written[path.Join(home, lib.SONAME)] || p.provided[lib.SONAME] == home || (has && own.Same(lib.File)) {
			link(lib.Stem, lib.SONAME)
		} else {
			link(lib.Stem, path.Join(p.Tmpfs, lib.Stem))
		}
	}
	// Scripts and nested engines go by the release, whatever wins.
	for _, lib := range p.hostLibraries() {
		if name := fileName(lib.Library); p.Supplying && namedByRelease(name) {
			p.showHosts(lib)
			link(name, path.Join(p.Tmpfs, name))
		}
	}
	p.act("linked the winner in " + home)
	p.removeStaleLinks(dir)
	return true
}

// link makes a link in home, whose listing is dir. A link that leads nowhere is replaced only if it is cudafit's.
func (p *planner) link(home string, dir *discover.Dir, w Write) {
	name := w.Path
	w.Path = path.Join(home, name)
	w.Was = danglingLink(dir, name)
	relinked := name != stemOf(name) && isOwn(danglingLink(dir, w.Was)) // by ldconfig, to cudafit's link for a release
	if w.Was != "" && w.Was != w.Link && !isOwn(w.Was) && !relinked {
		return
	}
	if !w.Optional {
		p.provided[name] = home
	}
	if w.Was != w.Link {
		p.write(w)
	}
}

func danglingLink(dir *discover.Dir, name string) string {
	if dir == nil {
		return ""
	}
	i := slices.IndexFunc(dir.Dangling, func(entry rootfs.Entry) bool { return entry.Name() == name })
	if i < 0 {
		return ""
	}
	return dir.Dangling[i].Link
}

func (p *planner) putFirstForMusl() error {
	file := loader.MuslPath()
	switch site := p.Sites[file]; {
	case p.Inventory.Search.MuslUnread:
		return errors.New(file + " could not be read")
	case !p.canReplace(file) && (!site.Exists() || site.Entry.IsDir()):
		return errors.New("nothing can be written, and there is no " + file)
	}
	for _, lib := range p.libraries {
		p.show(lib)
	}
	p.replaceLoaderFile(file, []byte(strings.Join(slices.Concat(tmpfsDirs, p.ownMuslDirs()), "\n")+"\n"), false)
	return nil
}

// ownMuslDirs is musl's path without our directories, which an earlier start may have put into it.
func (p *planner) ownMuslDirs() []string {
	return slices.DeleteFunc(slices.Clone(p.Inventory.Search.Musl), func(dir string) bool {
		return slices.Contains(tmpfsDirs, dir)
	})
}

// libraryDir is the one of a loader's directories that gets new links. glibc's second is the one under /usr.
func (p *planner) libraryDir(dirs []string) (string, *discover.Dir) {
	if len(dirs) == 0 {
		return "", nil
	}
	if slices.Equal(dirs, p.Inventory.Search.Defaults) {
		dirs = slices.Concat(dirs[1:2], dirs)
	}
	for _, unsafePath := range dirs {
		if dir := p.Inventory.Dir(unsafePath); dir != nil {
			return dir.Path, dir
		}
	}
	return dirs[0], nil
}

// stablePath is what a link that stays in the rootfs leads to. It must not depend on the winner, which
// can be another at the next start, or in another container on the same rootfs. The two links that
// scripts read a release from name the kernel driver's, as those of NVIDIA's toolkit do.
func (p *planner) stablePath(lib library) string {
	name := lib.SONAME
	file := p.show(lib)
	readByScripts := lib.Stem == driver.Libcuda || lib.Stem == driver.NVML
	if readByScripts && p.HostSet != nil && p.HostSet.Release != "" {
		name = path.Join("chosen", lib.Stem+"."+string(p.HostSet.Release))
		p.addLink(name, file)
	}
	return path.Join(p.Tmpfs, name)
}

// removeStaleLinks takes away our links to a release that the host no longer has. Those to one of the
// image's may serve another container on the same rootfs.
func (p *planner) removeStaleLinks(dir *discover.Dir) {
	if dir == nil || p.HostSet == nil {
		return
	}
	for _, entry := range dir.Dangling {
		_, release := driver.SplitName(entry.Name())
		inImage := slices.ContainsFunc(p.copies, func(c discover.Copy) bool { return c.Release == release })
		current := release == "" || release == p.HostSet.Release || release == p.Winner.Release || inImage
		if isOwn(entry.Link) && !current {
			p.write(Write{Path: entry.Path, Was: entry.Link, Optional: true})
		}
	}
}
