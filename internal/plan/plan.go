// Package plan works out the smallest change that makes one set the only one that a container can
// load. It does no I/O: a plan is data, which can be printed and need not be applied.
//
// A plan only adds. It changes what the loader's search finds, and not what a path of the image names. What it
// writes is the same for every winner, and has no effect without this start's mounts:
//
//   - Names that the loader lacks are linked in the system's library directory (system.go).
//   - The winner comes first in the loader's cache, and in the next one that ldconfig makes (cache.go).
//   - A directory that holds a loser gets the subdirectories which glibc tries before it (front.go).
//
// Only where the loader would take a loser even so is the winner mounted on it (cover.go). A mount point cannot
// be removed or replaced, which can break an entrypoint or a package manager.
package plan

import (
	"fmt"
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/rootfs"
)

// cudafit's paths in a container.
const (
	// DriverDir is where a tmpfs shows the winner.
	DriverDir = discover.DriverDir
	// spareDir stands in for DriverDir where an engine has mounted the host's files in that.
	spareDir = discover.OwnDir + "/spare"
	// InfoDir shows DecisionFile.
	InfoDir = discover.InfoDir
	// RootInfoDir stands in for InfoDir.
	RootInfoDir = discover.RootInfoDir
	// DecisionFile tells the container what was decided.
	DecisionFile = discover.DecisionFile
)

// Input is a container and the set that is to win in it.
type Input struct {
	Inventory *discover.Inventory
	Sites     discover.Sites  // of what Paths lists
	Owned     map[uint64]bool // the mounts that are the container's own, and no volume's

	Winner   *driver.Set
	HostSet  *driver.Set // nil if the host has none
	Platform driver.Platform
	// Companions are the host's counterparts of the other driver libraries that the image has.
	Companions host.Supply
	// Supply is what the container must be given besides the winner.
	Supply    host.Supply
	Supplying bool // no other tool gives the container a driver

	// Foreign says that the winner is a stored or dormant set, which no process would have loaded without cudafit.
	Foreign bool
	// FallsShort says that the winner cannot run the image's CUDA runtime.
	FallsShort bool
	// Spared are the directories of sets that would work, in an image that may have a runtime which was not found.
	Spared []string

	// OpenCL is the host's library, if a compat wins and the container has it. OpenCLNamed says that the
	// image's vendor file opens it by a path or by its release, and so without a search that could be won.
	OpenCL      *driver.Library
	OpenCLNamed bool

	Method config.Method
	// LinksMadeLater says that NVIDIA's create-symlinks is among the container's hooks. It fails the
	// start if a link that it must replace is a mount point.
	LinksMadeLater bool
	// CacheMadeLater says the same of update-ldcache and the loader's cache.
	CacheMadeLater bool
	// NoWrites keeps off the rootfs, whose disk is full or does not answer.
	NoWrites bool
}

// library is one that the container is to get.
type library struct {
	driver.Library
	root   *rootfs.Root
	isShim bool // it has no File; see opencl.go
	needed bool // its absence is a reason to give the container links
}

type planner struct {
	Input
	Plan
	libraries []library
	copies    []discover.Copy // all of the inventory's
	losing    []losingDir
	first     []string          // the result of firstNames
	provided  map[string]string // the directory in which a name has been linked for glibc, by the name
	inTmpfs   map[string]bool   // the names of Files and Links
	covered   map[string]bool   // the paths of the Mounts' targets
	written   map[string]bool   // the paths of Writes
}

// Make plans. It fails if the method cannot give one whole set.
func Make(in Input) (Plan, error) {
	p := &planner{
		Input: in, copies: in.Inventory.Copies(), provided: map[string]string{},
		inTmpfs: map[string]bool{}, covered: map[string]bool{}, written: map[string]bool{},
	}
	p.collectLibraries()
	p.findLosers()
	if c, ahead := p.loserAhead(); ahead && p.Method == config.Ldconfig {
		return Plan{}, fmt.Errorf(`method "ldconfig" cannot beat %s, which LD_LIBRARY_PATH or LD_PRELOAD puts first; `+
			`use method "auto"`, c.Entry.Path)
	}
	p.linkMountedFiles()
	p.Tmpfs = p.tmpfsDir()
	if err := p.linkMissingNames(); err != nil {
		return Plan{}, err
	}
	p.supplyFiles()
	first, err := p.canComeFirst()
	if err != nil {
		return Plan{}, err
	}
	p.frontLosers(first)
	p.coverLosers(first)
	p.register(first)
	p.fillInfoDir()
	return p.Plan, nil
}

// collectLibraries lists the winner's libraries, and then the host's other ones.
func (p *planner) collectLibraries() {
	add := func(root *rootfs.Root, lib driver.Library, needed bool) {
		if !slices.ContainsFunc(p.libraries, func(other library) bool { return other.SONAME == lib.SONAME }) {
			p.libraries = append(p.libraries, library{Library: lib, root: root, needed: needed})
		}
	}
	for _, lib := range p.Winner.Libraries {
		// Whoever mounts the host's libraries decides which of the optional ones the container gets.
		member, _ := driver.MemberOf(lib.Stem)
		add(p.Winner.Root, lib, member.CoreSince > 0 || (p.compatWins() && lib.Stem != driver.Debugger))
	}
	if p.HostSet != nil {
		for _, lib := range p.HostSet.Libraries { // these serve a compat that has none
			if member, _ := driver.MemberOf(lib.Stem); member.AnyRelease || lib.Stem == driver.Debugger {
				add(p.HostSet.Root, lib, p.Supplying)
			}
		}
	}
	for _, c := range p.copies { // WSL2 keeps the compilers apart from libcuda
		member, isMember := driver.MemberOf(c.Stem)
		if isMember && p.isWindowsDriver(c) && c.Name() == member.SONAME("") {
			add(p.Inventory.Root, driver.Library{Stem: c.Stem, SONAME: c.Name(), File: c.Node}, false)
		}
	}
	p.addOpenCL()
	for _, lib := range p.Supply.Libraries {
		add(p.Supply.Root, lib, true)
	}
	for _, lib := range p.Companions.Libraries {
		add(p.Companions.Root, lib, false)
	}
}

func (p *planner) compatWins() bool { return p.Winner != p.HostSet }

// writable reports whether an entry can be made in dir.
func (p *planner) writable(dir rootfs.Node) bool {
	onRootfs := dir.Mount == p.Inventory.Root.Top().Mount
	return p.Owned[dir.Mount] && dir.IsDir() && !dir.Traits.ReadOnly && (!onRootfs || !p.NoWrites)
}
