package plan

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
)

const (
	// firstName, in the tmpfs, holds each name under which the loader must find the winner before all else.
	firstName = "first"
	// FirstDir is what the cache calls it. Without this start's mount, each of its names leads to what the
	// cache named before, since glibc does not try the next entry of a name.
	FirstDir = discover.OwnDir + "/" + firstName

	// The drop-in stays in the rootfs, and names a directory only while a start has mounted one.
	dropInText = "# Written by cudafit. It has no effect unless cudafit serves the container.\n" +
		"include " + FirstDir + "/*.conf\n" +
		"include " + InfoDir + "/" + firstName + "/*.conf\n" +
		"include " + RootInfoDir + "/" + firstName + "/*.conf\n"
)

// showFirst fills firstName, and returns its path.
func (p *planner) showFirst() string {
	for _, name := range p.firstNames() {
		if lib, paired := p.counterpart(stemOf(name)); paired {
			p.addLink(path.Join(firstName, name), p.show(lib))
		} else {
			p.addLink(path.Join(firstName, name), path.Join(p.Tmpfs, p.showBlocker()))
		}
	}
	return path.Join(p.Tmpfs, firstName)
}

// firstNames lists the names of the winner's set, and those of each other library of which some copy loses.
func (p *planner) firstNames() []string {
	if p.first != nil {
		return p.first
	}
	losing := map[string]bool{}
	for _, c := range p.copies {
		losing[c.Stem] = losing[c.Stem] || p.loses(c)
	}
	for _, lib := range p.libraries {
		_, inSet := driver.MemberOf(lib.Stem)
		wanted := (inSet && lib.needed) || lib.isShim || losing[lib.Stem] || (lib.needed && !p.finds(lib.SONAME))
		if wanted && !p.proxied(lib.Stem) {
			p.first = append(p.first, namesOf(lib)...)
		}
		delete(losing, lib.Stem)
	}
	for _, member := range driver.Members {
		if losing[member.Stem] {
			p.first = append(p.first, member.SONAME(""))
		}
	}
	return p.first
}

// canComeFirst reports whether the winner can be put first in glibc's cache. It fails if nothing else would do.
func (p *planner) canComeFirst() (bool, error) {
	if !p.Inventory.Search.Glibc {
		return false, nil
	}
	obstacle := p.cacheObstacle()
	required := p.lacksNeeded() || (p.Method == config.Ldconfig && p.mustLeadLdconfig())
	if obstacle != nil && required {
		return false, fmt.Errorf("register the winner with the loader: %w", obstacle)
	}
	return obstacle == nil && (p.Method != config.Mount || required), nil
}

func (p *planner) cacheObstacle() error {
	site := p.Sites[loader.CachePath]
	switch err := p.Inventory.Search.CacheErr; {
	case err != nil && !errors.Is(err, ldcache.ErrCorrupt):
		return fmt.Errorf("its cache could not be read: %w", err)
	case p.proxied(driver.Libcuda):
		return errors.New("coming first would bypass a proxy")
	case p.canReplace(loader.CachePath):
		return nil
	case p.CacheMadeLater:
		return errors.New("nothing can be written, and NVIDIA's hook would fail on a mounted cache")
	case !site.Exists() || site.Entry.IsDir():
		return errors.New("nothing can be written, and there is no " + loader.CachePath)
	}
	return nil
}

// mustLeadLdconfig reports whether ldconfig, left to itself, could give the loader anything but the winner. If not,
// it is left to itself, so that a compat which the container installs later can come first.
func (p *planner) mustLeadLdconfig() bool {
	return p.compatWins() || p.lacksNeeded() || slices.ContainsFunc(p.losing, p.mayBeCached)
}

// cacheMisleads reports whether the cache's first entry for a name of the winner's gives anything else.
func (p *planner) cacheMisleads() bool {
	return slices.ContainsFunc(p.firstNames(), func(name string) bool {
		i := slices.IndexFunc(p.Inventory.Cached, func(c discover.Cached) bool { return c.Name == name })
		if i < 0 {
			return false
		}
		cached := p.Inventory.Cached[i]
		if cached.Copy.File != nil {
			return p.loses(cached.Copy)
		}
		dir := p.Inventory.Dir(path.Dir(cached.Path))
		return dir == nil || dir.Path != p.provided[name]
	})
}

// register sees to it that `ldconfig -p` lists the winner, and that the loader takes it from the cache.
func (p *planner) register(canBeFirst bool) {
	leads := canBeFirst && p.mustLeadLdconfig()
	// The drop-in of release 0.1 lists InfoDir itself.
	if leads || slices.Contains(p.Inventory.Search.Conf.Dirs, InfoDir) {
		p.writeDropIn()
	}
	var first []ldcache.Entry
	if leads || (canBeFirst && p.cacheMisleads()) {
		dir := p.comeFirst()
		for _, name := range p.firstNames() {
			first = append(first, ldcache.Entry{Name: name, Path: path.Join(dir, name)})
		}
		if leads {
			p.addFile(File{Name: firstName + "/first.conf", Data: []byte(dir + "\n")})
		}
	}
	canList := p.Inventory.Search.Glibc && (p.Method != config.Mount || p.Supplying) &&
		p.cacheObstacle() == nil && p.canReplace(loader.CachePath)
	if (first == nil && !canList) || (p.CacheMadeLater && (leads || first == nil)) {
		return
	}
	old := p.Inventory.Search.Cache
	if edited := old.Add(first, p.unlisted()); edited != old {
		p.replaceLoaderFile(loader.CachePath, edited.Bytes(), first == nil)
	}
}

// comeFirst returns the directory that the cache is to name.
func (p *planner) comeFirst() string {
	dir := p.showFirst()
	p.act("put the winner first in the loader's cache")
	if !p.inOwnDir() {
		return dir
	}
	p.mountAt(FirstDir, firstName)
	ways := map[string]string{}
	wanted := func(name []byte) bool { return slices.Contains(p.firstNames(), string(name)) }
	for entry := range p.Inventory.Search.Cache.Entries(wanted) {
		if ways[entry.Name] == "" && !p.isOwnEntry(entry) {
			ways[entry.Name] = p.Inventory.Process.Abs(entry.Path)
		}
	}
	for _, name := range p.firstNames() {
		at := path.Join(FirstDir, name)
		if was := p.Sites[at].Entry.Link; was != ways[name] {
			p.write(Write{Path: at, Link: ways[name], Was: was})
		}
	}
	return FirstDir
}

// isOwnEntry reports whether an entry of the cache leads anywhere only under cudafit's mounts.
func (p *planner) isOwnEntry(entry ldcache.Entry) bool {
	inFront := strings.Contains(entry.Path, "/"+loader.HWCapsDir+"/") || strings.Contains(entry.Path, "/"+loader.TLSDir+"/")
	return isOwn(entry.Path) || (inFront && p.Inventory.Dir(path.Dir(entry.Path)) == nil)
}

// unlisted gives the entries that ldconfig would add for the host's libraries. Triton asks `ldconfig -p` where
// libcuda is, and a nested engine walks the cache for the host's release.
func (p *planner) unlisted() []ldcache.Entry {
	var entries []ldcache.Entry
	for _, lib := range p.hostLibraries() {
		for _, name := range namesOf(lib) {
			at := p.inDefaults(name)
			if p.Supplying && p.compatWins() && name == lib.SONAME {
				at = cmp.Or(p.inDefaults(fileName(lib.Library)), at)
			}
			listed := slices.ContainsFunc(p.Inventory.Cached, func(c discover.Cached) bool {
				return c.Name == name && c.Copy.File != nil && c.Copy.Same(lib.File)
			})
			if at != "" && !listed {
				entries = append(entries, ldcache.Entry{Name: name, Path: at})
			}
		}
	}
	return entries
}

// inDefaults is where glibc will find a name without its cache, if anywhere.
func (p *planner) inDefaults(name string) string {
	if dir := p.provided[name]; dir != "" {
		return path.Join(dir, name)
	}
	c, _ := p.Inventory.In(p.Inventory.Search.Defaults, name)
	return c.Entry.Path
}

func (p *planner) writeDropIn() {
	if !p.canReplace(loader.CachePath) || !p.canReplace(loader.DropIn) {
		return
	}
	if p.Sites[loader.DropIn].Entry.Size != int64(len(dropInText)) {
		p.write(Write{Path: loader.DropIn, Data: []byte(dropInText)})
	}
	conf := p.Inventory.Search.Conf
	include := loader.DropIn
	if conf.Text == nil { // NVIDIA's hooks write this where there is no file, and rely on it
		include = path.Dir(loader.DropIn) + "/*.conf"
	}
	if !conf.DropInFirst && !conf.Unread && p.canReplace(loader.ConfPath) {
		p.write(Write{Path: loader.ConfPath, Data: append([]byte("include "+include+"\n"), conf.Text...)})
	}
}

// replaceLoaderFile mounts only if it cannot write: ldconfig, and so apt-get, cannot replace a mounted cache.
func (p *planner) replaceLoaderFile(file string, data []byte, optional bool) {
	if p.canReplace(file) {
		p.write(Write{Path: file, Data: data, Optional: optional})
		p.act("added to " + file)
		return
	}
	name := path.Join(".loader", path.Base(file))
	p.addFile(File{Name: name, Data: data})
	p.mountOn(p.Sites[file].Entry.Node, name)
}

func (p *planner) canReplace(file string) bool {
	site := p.Sites[file]
	return p.writable(site.Dir) && (!site.Exists() || (site.Entry.Mount == site.Dir.Mount && !site.Entry.IsDir()))
}
