package plan

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
)

// infoSubdir is the part of the tmpfs that is shown at InfoDir, if the tmpfs itself lies elsewhere.
const infoSubdir = ".info"

// tmpfsDirs are where the tmpfs can be.
var tmpfsDirs = []string{DriverDir, spareDir, InfoDir, RootInfoDir}

// isOwn reports whether a path leads to something that only cudafit's mounts provide.
func isOwn(p string) bool {
	within := func(dir string) bool { return strings.HasPrefix(p, dir+"/") }
	return within(FirstDir) || slices.ContainsFunc(tmpfsDirs, within)
}

// tmpfsDir is where the tmpfs goes.
func (p *planner) tmpfsDir() string {
	dir := DriverDir
	if slices.ContainsFunc(p.copies, func(c discover.Copy) bool { return path.Dir(c.Path) == DriverDir }) {
		dir = spareDir
	}
	site := p.Sites[dir]
	usable := p.writable(site.Dir) && (!site.Exists() || site.Entry.IsDir())
	mayWrite := p.Method != config.Mount || p.Supplying
	// A container that needs no change does not even get a mount point in its rootfs.
	needed := p.Supplying || p.losing != nil || p.lacksNeeded() || p.compatWins() || p.cacheMisleads() ||
		slices.ContainsFunc(p.Inventory.Preloaded, p.loses)
	switch {
	case needed && usable && mayWrite:
		return dir
	case needed || p.infoDir() == InfoDir:
		return p.infoDir()
	}
	return ""
}

// inOwnDir reports whether the tmpfs lies in the rootfs, where links can rely on it.
func (p *planner) inOwnDir() bool { return path.Dir(p.Tmpfs) == discover.OwnDir }

func (p *planner) infoDir() string {
	dev := p.Sites[InfoDir].Dir
	if p.writable(dev) && dev.Path != "/" {
		return InfoDir
	}
	return RootInfoDir
}

// fillInfoDir gives the container one place at which to see the decision and the winner.
func (p *planner) fillInfoDir() {
	if p.Tmpfs == "" {
		return
	}
	separate := p.Tmpfs != p.infoDir()
	for _, lib := range p.libraries {
		_, mounted := p.mountedAt(lib)
		// An optional library that nothing else calls for is not worth a mount.
		if !lib.needed && !mounted && !p.inTmpfs[lib.SONAME] {
			continue
		}
		file := p.show(lib)
		if separate {
			for _, name := range namesOf(lib) {
				p.addLink(path.Join(infoSubdir, name), file)
			}
		}
	}
	p.Decision = DecisionFile
	if separate {
		p.Decision = path.Join(infoSubdir, DecisionFile)
		if len(p.Supply.Files) > 0 {
			p.addLink(path.Join(infoSubdir, filesDir), path.Join(p.Tmpfs, filesDir))
		}
		p.mountAt(p.infoDir(), infoSubdir)
	}
	p.Actions = slices.Insert(p.Actions, 0, "exposed the winner at "+p.Tmpfs)
}

// hostLibraries lists the host's set and what is supplied with it, whatever wins.
func (p *planner) hostLibraries() []library {
	var all []library
	if p.HostSet != nil {
		for _, lib := range p.HostSet.Libraries {
			all = append(all, library{Library: lib, root: p.HostSet.Root})
		}
	}
	for _, lib := range p.Supply.Libraries {
		all = append(all, library{Library: lib, root: p.Supply.Root})
	}
	return all
}

// showHosts puts a library of the host's into the tmpfs under its file's name, and returns that. Beside a foreign
// winner the name gives the winner's library, for the reason that coverHostFiles has.
func (p *planner) showHosts(lib library) string {
	name := fileName(lib.Library)
	winners, paired := p.counterpart(lib.Stem)
	if paired && !namedByRelease(lib.SONAME) && (p.Foreign || (winners.isShim && p.OpenCLNamed)) {
		lib = winners
	}
	p.addFile(p.fileOf(name, lib))
	return name
}

func (p *planner) fileOf(name string, lib library) File {
	if lib.isShim {
		return p.shimFile(name)
	}
	return File{Name: name, Root: lib.root, Source: lib.File}
}

// namedByRelease reports whether a SONAME carries the release, so that nothing can be mixed up.
func namedByRelease(soname string) bool {
	_, release := driver.SplitName(soname)
	return release != ""
}

// namesOf lists the names by which programs and linkers ask for a library.
func namesOf(lib library) []string {
	if namedByRelease(lib.SONAME) {
		return []string{lib.SONAME}
	}
	return slices.Compact([]string{lib.SONAME, lib.Stem})
}

// fileName is what a library's file is called in the tmpfs. It is put together here, so that no text
// of an image's gets into the loader's cache.
func fileName(lib driver.Library) string {
	stem, release := driver.SplitName(path.Base(lib.File.Path))
	if stem == lib.Stem && release != "" {
		return stem + "." + string(release)
	}
	return lib.SONAME
}

// mountedAt finds a library of the host's that another tool has mounted into the container. Nothing
// can remove that, so a link to it is as good as a mount of our own, and much quicker.
func (p *planner) mountedAt(lib library) (string, bool) {
	if p.Supplying || lib.isShim {
		return "", false
	}
	at, ok := p.Inventory.Mounted(lib.File)
	inVolume := lib.root == p.Inventory.Root && p.compatWins() // the container could remove it
	return at, ok && !inVolume
}

// show puts a library into the tmpfs under all its names, and returns the path of its file there.
func (p *planner) show(lib library) string {
	name := fileName(lib.Library)
	if at, ok := p.mountedAt(lib); ok {
		p.addLink(name, at)
	} else {
		p.addFile(p.fileOf(name, lib))
	}
	for _, alias := range namesOf(lib) {
		p.addLink(alias, name)
	}
	return path.Join(p.Tmpfs, name)
}

// bindable returns a name in the tmpfs that is the library's file itself, and no link.
func (p *planner) bindable(lib library) string {
	p.show(lib)
	name := fileName(lib.Library)
	if _, isLink := p.mountedAt(lib); isLink {
		name = path.Join(".files", name)
		p.addFile(p.fileOf(name, lib))
	}
	return name
}

func (p *planner) addFile(file File) {
	if !p.inTmpfs[file.Name] {
		p.inTmpfs[file.Name] = true
		p.Files = append(p.Files, file)
	}
}

func (p *planner) addLink(name, target string) {
	if !p.inTmpfs[name] {
		p.inTmpfs[name] = true
		p.Links = append(p.Links, Link{name, target})
	}
}

// write plans one write, unless there is one for that path already.
func (p *planner) write(w Write) {
	if !p.written[w.Path] {
		p.written[w.Path] = true
		p.Writes = append(p.Writes, w)
	}
}

// act describes a change for the log.
func (p *planner) act(text string) {
	if !slices.Contains(p.Actions, text) {
		p.Actions = append(p.Actions, text)
	}
}
