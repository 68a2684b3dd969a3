package plan

import (
	"cmp"
	"hash/fnv"
	"path"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
)

// In each directory of LD_LIBRARY_PATH, an RPATH or its defaults, glibc first tries two subdirectories. A front
// is a link under each of those names:
//
//	/usr/local/cuda/compat/glibc-hwcaps -> /usr/lib/cudafit/front/9c1d2f40
//	/usr/local/cuda/compat/tls          -> /usr/lib/cudafit/front/9c1d2f40/.tls
//
// Both lead to empty directories. For one start, a mount on /usr/lib/cudafit/front/9c1d2f40 leads them to firstName.
//
// ldconfig ranks what it finds through a front above all else. That is why nothing lies there without the mount:
// a way back to the loser would put that first on every host that has no cudafit. And ldconfig takes each
// directory once, so with the drop-in, which names firstName, it writes only plain entries that any loader reads.
const (
	frontsDir = discover.OwnDir + "/front"
	// frontName, in the tmpfs, is what is mounted on each directory of frontsDir.
	frontName = ".front"
	// tlsName begins with a dot so that ldconfig does not take it for a processor's level.
	tlsName = ".tls"
)

// frontLosers gives a front to each directory that needs one and can have one.
func (p *planner) frontLosers(first bool) {
	search := p.Inventory.Search
	searched := (search.Glibc || search.Nix) && p.Inventory.Process.SearchesSubdirs()
	if p.Method != config.AutoMethod || !p.inOwnDir() || !searched || p.proxied(driver.Libcuda) {
		return
	}
	for i, dir := range p.losing {
		p.losing[i].fronted = p.needsFront(dir, first) && p.front(dir.Dir)
	}

	// The next ldconfig will turn the links that cudafit has made there to the host's files.
	_, home := p.libraryDir(search.Defaults)
	if p.Supplying && p.compatWins() && home != nil && p.among(p.ownPath(), home) {
		p.front(home)
	}
}

// needsFront reports whether an entrypoint or an RPATH must not be able to lead the loader to a directory's losers.
func (p *planner) needsFront(dir losingDir, first bool) bool {
	onlyHosts := !slices.ContainsFunc(dir.losers, func(c discover.Copy) bool { return !p.isHosts(c) })
	switch {
	case p.among(p.ownPath(), dir.Dir):
		return true
	case first && onlyHosts: // an entrypoint that takes CUDA out of ld.so.conf means to get these
		return false
	case slices.Contains(p.Spared, dir.Path): // an entrypoint may know of a need for it
		return false
	}
	return dir.System || !p.FallsShort // an entrypoint that tries this compat must see it fail
}

// front reports whether it could give dir one.
func (p *planner) front(dir *discover.Dir) bool {
	links := map[string]string{}
	for _, entry := range dir.Subdirs {
		if !isFront(entry.Name(), entry.Link) { // the image has that name itself
			return false
		}
		links[entry.Name()] = entry.Link
	}
	if len(links) < len(frontEndings) && !p.writable(dir.Node) {
		return false
	}
	for _, name := range []string{loader.HWCapsDir, loader.TLSDir} {
		// A directory that was copied or moved has taken its front along.
		own := strings.TrimSuffix(cmp.Or(links[name], frontOf(dir.Path)), "/"+tlsName)
		p.write(Write{Path: path.Join(own, tlsName), Dir: true})
		p.mountAt(own, frontName)
		if links[name] == "" {
			p.write(Write{Path: path.Join(dir.Path, name), Link: own + frontEndings[name]})
		}
	}
	p.addLink(path.Join(frontName, loader.LowestLevel), p.showFirst())
	p.addLink(path.Join(frontName, tlsName), p.showFirst())
	p.act("put the winner ahead of the libraries in " + dir.Path)
	return true
}

var frontEndings = map[string]string{loader.HWCapsDir: "", loader.TLSDir: "/" + tlsName}

func frontOf(dir string) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(dir)) // a hash takes all
	return path.Join(frontsDir, strconv.FormatUint(uint64(hash.Sum32()), 16))
}

// isFront reports whether a link is one of a front. An image can have written it, so it must be exactly of that form.
func isFront(name, link string) bool {
	key, begins := strings.CutPrefix(link, frontsDir+"/")
	key, ends := strings.CutSuffix(key, frontEndings[name])
	_, err := strconv.ParseUint(key, 16, 32)
	return begins && ends && err == nil
}
