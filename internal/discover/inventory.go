// Package discover finds every driver library that a container's loader could reach.
package discover

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
	"cudafit/internal/rootfs"
)

const (
	// OwnDir is cudafit's directory in a container. What lies there is reached through the links that
	// lead to it, and is never searched by itself.
	OwnDir = "/usr/lib/cudafit"
	// DriverDir is where a tmpfs shows the winner for the length of one start. It lies under /usr, which
	// sandboxes inside containers let through, while they replace /dev. It is the one part of OwnDir that is
	// searched: an engine follows the links of an image that was committed under cudafit/gpu, and mounts there.
	DriverDir = OwnDir + "/driver"
	// InfoDir shows DecisionFile and links to the winner. It also stands in for DriverDir where the
	// rootfs cannot be written.
	InfoDir = "/dev/cudafit"
	// RootInfoDir is InfoDir where /dev is not the container's own.
	RootInfoDir = "/.cudafit"
	// DecisionFile tells the container what was decided.
	DecisionFile = "decision.json"
)

// Kind is what a file with a driver library's name turned out to be.
type Kind int

// The kinds. A file that its name and headers do not give away is Unknown until it is loaded.
const (
	Driver Kind = iota
	Empty
	Broken
	Foreign // of another architecture, which the loader passes over
	Unknown
	Stub
	Proxy // somebody's GPU-sharing or tracing layer
)

// File is a driver library, or whatever stands where one is looked for. All its names share it.
type File struct {
	rootfs.Node
	Kind     Kind
	Flaw     string         // why it is Broken
	Release  driver.Release // by its name
	Note     driver.Note
	SONAME   string
	BuildID  string
	Forwards bool // it has the means to pass calls on to another library
}

// MayBeProxy reports whether the file is a proxy, or has not been shown to be anything else.
func (f *File) MayBeProxy() bool { return f.Kind == Proxy || f.Kind == Unknown }

// Copy is one name under which a File can be opened.
type Copy struct {
	Entry rootfs.Entry
	Stem  string
	*File
}

// Name is the entry's name in its directory.
func (c Copy) Name() string { return c.Entry.Name() }

// Target is the file that a mount may cover so that this name gives another. A link is followed only
// to a library of its own kind, so no image can steer a mount onto anything else.
func (c Copy) Target() rootfs.Node {
	stem, _ := driver.SplitName(path.Base(c.Path))
	if stem == c.Stem && c.IsRegular() {
		return c.Node
	}
	return c.Entry.Node
}

// Dir is a directory that was searched.
type Dir struct {
	rootfs.Node
	Copies   []Copy
	Dangling []rootfs.Entry // links with a driver library's name that lead nowhere
	Cudart   []string       // names of CUDA runtime libraries
	Subdirs  []rootfs.Entry // what it has under the names loader.HWCapsDir and loader.TLSDir
	HWCaps   []*Dir         // its glibc-hwcaps directories, best first
	Legacy   []*Dir         // the subdirectories that glibc before 2.37 tries, on some processors

	Compat     bool // it is where a compat package goes, or was named as such
	Active     bool // it is a compat directory that the image uses or names, and no dormant environment's
	Named      bool // a setting names it as a compat directory
	Guess      Guess
	IsSubdir   bool // it is among another's HWCaps or Legacy
	OnPath     bool // it is on the loader's path
	System     bool
	OtherBoard bool // it is a Jetson compat directory for a board that this host is not
}

// Guess is how a compat directory was come upon that nothing names itself.
type Guess struct {
	Path string // as it was spelled
	// Derived says that not even its toolkit or environment was named, but only something near that.
	Derived bool
}

// Copy finds the library of the given name.
func (d *Dir) Copy(name string) (Copy, bool) {
	if d == nil {
		return Copy{}, false
	}
	i := slices.IndexFunc(d.Copies, func(c Copy) bool { return c.Name() == name })
	if i < 0 {
		return Copy{}, false
	}
	return d.Copies[i], true
}

// WithSubdirs lists the directory, and all below it that some glibc tries. A link can make those a loop.
func (d *Dir) WithSubdirs() []*Dir {
	all := []*Dir{d}
	for i := 0; i < len(all); i++ {
		for _, sub := range slices.Concat(all[i].HWCaps, all[i].Legacy) {
			if !slices.Contains(all, sub) {
				all = append(all, sub)
			}
		}
	}
	return all
}

// Highest is the library with a stem that ldconfig would link to.
func (d *Dir) Highest(stem string) (highest Copy, found bool) {
	for _, c := range d.Copies {
		versioned := strings.Count(strings.TrimPrefix(c.Name(), stem), ".") > 1
		loadable := c.Kind == Driver || c.Kind == Stub
		if c.Stem != stem || !loadable || !versioned {
			continue
		}
		if !found || c.Release.Compare(highest.Release) > 0 {
			highest = c
			found = true
		}
	}
	return highest, found
}

// hasNVML tells a whole driver from a compat package, which has none.
func (d *Dir) hasNVML() bool {
	return slices.ContainsFunc(d.Copies, func(c Copy) bool { return c.Stem == driver.NVML })
}

// Inventory is all that was found in one tree. Nothing changes it once a Scanner has handed it out.
type Inventory struct {
	Root      *rootfs.Root
	Process   loader.Process
	Search    *loader.Search
	Dirs      []*Dir
	Preloaded []Copy
	Cached    []Cached
	Cudart    []string // paths of the CUDA runtime libraries that the loader could reach

	onHost bool            // see Options
	byPath map[string]*Dir // by the paths that led there, as the image writes them
}

// Cached is an entry of the loader's cache. Its File is nil if the path leads nowhere.
type Cached struct {
	ldcache.Entry
	Copy Copy
}

// Dir returns what a path from Search led to, or nil.
func (inv *Inventory) Dir(unsafePath string) *Dir { return inv.byPath[unsafePath] }

// Copies lists every name that was found. A name may be listed more than once.
func (inv *Inventory) Copies() []Copy {
	var copies []Copy
	for _, dir := range inv.Dirs {
		copies = append(copies, dir.Copies...)
	}
	for _, cached := range inv.Cached {
		if cached.Copy.File != nil {
			copies = append(copies, cached.Copy)
		}
	}
	return append(copies, inv.Preloaded...)
}

// Has reports whether any file has a name with the given stem.
func (inv *Inventory) Has(stem string) bool {
	return slices.ContainsFunc(inv.Copies(), func(c Copy) bool { return c.Stem == stem })
}

// Mounted finds the path at which another tool has mounted a file of the host's into the container.
func (inv *Inventory) Mounted(file rootfs.Node) (string, bool) {
	for _, dir := range inv.Dirs {
		for _, c := range dir.Copies {
			if c.Entry.Same(file) && c.Entry.Mount != inv.Root.Top().Mount && !c.Traits.NoExec {
				return c.Entry.Path, true
			}
		}
	}
	return "", false
}
