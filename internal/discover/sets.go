package discover

import (
	"cmp"
	"path"
	"slices"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// Found is a libcuda with the set around it. Flaw says what its files and place have against it.
type Found struct {
	driver.Set
	Flaw    reason.Reason
	BuildID string // of its libcuda
	// Misplaced says that the set is whole and on the loader's path, and that its Flaw is only its place.
	Misplaced bool
	// Dormant says that it lies in an environment which the container does not use.
	Dormant bool
}

// Sets lists each distinct libcuda once, by its most promising directory, apart from proxies.
func (inv *Inventory) Sets() []Found {
	var all []Found
	add := func(found Found) {
		i := slices.IndexFunc(all, func(f Found) bool { return f.Libcuda().Path == found.Libcuda().Path })
		if i < 0 {
			all = append(all, found)
		} else if better(found, all[i]) {
			all[i] = found
		}
	}
	for _, dir := range inv.Dirs {
		if c, ok := dir.Copy(driver.LibcudaSONAME); ok && !c.MayBeProxy() {
			add(inv.set(dir, c))
		}
		if found := inv.setAfterLdconfig(dir); found.Misplaced {
			add(found)
		}
	}
	for _, c := range inv.Copies() {
		if c.Stem == driver.Libcuda && !c.MayBeProxy() {
			found := inv.lone(path.Dir(c.Entry.Path), c)
			if found.Flaw.None() {
				found.Flaw = leftover(c)
			}
			add(found)
		}
	}
	return all
}

func leftover(libcuda Copy) reason.Reason {
	return reason.Leftover.Because("no link " + driver.LibcudaSONAME + " leads to " + libcuda.Path +
		"; remove it, or run ldconfig -n on its directory")
}

// better prefers the view of a libcuda that comes closest to winning, and then its own directory.
func better(a, b Found) bool {
	if a.closeness() != b.closeness() {
		return a.closeness() > b.closeness()
	}
	if a.Dormant != b.Dormant {
		return b.Dormant
	}
	return a.Dir == path.Dir(a.Libcuda().Path)
}

// closeness is the higher, the less the set has against it.
func (f Found) closeness() int {
	worstFirst := []reason.Code{reason.Leftover, reason.NotCompat, reason.Incomplete}
	switch i := slices.Index(worstFirst, f.Flaw.Code); {
	case f.Flaw.None():
		return len(worstFirst) + 2
	case f.Misplaced:
		return len(worstFirst) + 1
	case i < 0:
		return len(worstFirst)
	default:
		return i
	}
}

// lone describes a libcuda by itself.
func (inv *Inventory) lone(dir string, libcuda Copy) Found {
	return Found{Flaw: flawOf(libcuda), BuildID: libcuda.BuildID, Set: driver.Set{
		Root: inv.Root, Dir: dir, Release: libcuda.Release, Note: libcuda.Note,
		Libraries: []driver.Library{{Stem: driver.Libcuda, SONAME: driver.LibcudaSONAME, File: libcuda.Node}},
	}}
}

// set gathers what dir's SONAME links lead to.
func (inv *Inventory) set(dir *Dir, libcuda Copy) Found {
	found := inv.lone(dir.Path, libcuda)
	inFiles := inv.accessFlaw(libcuda.Node)
	for _, member := range driver.Members[1:] {
		c, flaw := inv.soundMember(dir, member, found.Release)
		switch {
		case flaw.None():
			found.Libraries = append(found.Libraries, driver.Library{Stem: member.Stem, SONAME: c.Name(), File: c.Node})
			found.Release = cmp.Or(found.Release, c.Release)
		case member.Core(found.Release):
			inFiles = cmp.Or(inFiles, flaw)
		}
	}
	found.Dormant = !dir.Active && !dir.OnPath
	inPlace := placeFlaw(dir)
	found.Misplaced = dir.OnPath && inPlace.Code == reason.NotCompat && found.Flaw.None() && inFiles.None()
	found.Flaw = cmp.Or(inv.guessFlaw(dir), found.Flaw, inPlace, inFiles)
	return found
}

// setAfterLdconfig is the set that the container's own ldconfig would link to, where an engine has turned
// a directory's links to the host's files. It is zero if the links would stay as they are.
func (inv *Inventory) setAfterLdconfig(dir *Dir) Found {
	libcuda, found := dir.Highest(driver.Libcuda)
	linked, _ := dir.Copy(driver.LibcudaSONAME)
	if !found || linked.File == nil || linked.Mount == dir.Mount || libcuda.Mount != dir.Mount {
		return Found{}
	}
	relinked := *dir
	for _, member := range driver.Members {
		if c, ok := dir.Highest(member.Stem); ok && member.ABI != "" {
			c.Entry.Path = path.Join(dir.Path, member.SONAME(""))
			relinked.Copies = append([]Copy{c}, relinked.Copies...)
		}
	}
	set := inv.set(&relinked, libcuda)
	set.Flaw = leftover(libcuda)
	return set
}

// soundMember finds a member of a release in dir, or says why there is none to use.
func (inv *Inventory) soundMember(dir *Dir, member driver.Member, release driver.Release) (Copy, reason.Reason) {
	c, ok := dir.member(member, release)
	switch {
	case !ok:
		return c, reason.Incomplete.Because(member.SONAME(release) + " is missing; install the whole cuda-compat package")
	case c.Kind != Driver:
		return c, flawOf(c)
	case c.SONAME != "" && c.SONAME != c.Name() && member.ABI != "":
		return c, reason.Broken.Because(c.Name() + " leads to another library, " + c.SONAME)
	case c.Release != "" && release != "" && c.Release != release:
		return c, reason.Mixed.Because(c.Name() + " is of release " + string(c.Release) + " and not " +
			string(release) + "; a mix crashes, so reinstall the package")
	}
	return c, inv.accessFlaw(c.Node)
}

// member finds a member by its SONAME. While the release is unknown, any release's will do.
func (d *Dir) member(member driver.Member, release driver.Release) (Copy, bool) {
	if member.ABI == "" && release == "" {
		i := slices.IndexFunc(d.Copies, func(c Copy) bool { return c.Stem == member.Stem && c.Release != "" })
		if i >= 0 {
			release = d.Copies[i].Release
		}
	}
	return d.Copy(member.SONAME(release))
}

// guessFlaw keeps a process from running code that another user or tenant has put where cudafit only guessed.
func (inv *Inventory) guessFlaw(dir *Dir) reason.Reason {
	if !dir.Compat || dir.Named || dir.OnPath {
		return reason.Reason{}
	}
	const fix = "; name it in CUDAFIT_COMPAT_DIRS if you trust it"
	top := inv.Root.Top()
	ofImage := func(n rootfs.Node) bool { return n.Mount == top.Mount && (!inv.onHost || top.Traits.ReadOnly) }
	paths := []string{dir.Guess.Path}
	inVolume := !ofImage(dir.Node)
	for _, c := range dir.Copies {
		if !ofImage(c.Node) {
			inVolume = true
			paths = append(paths, c.Entry.Path)
		}
	}
	switch {
	case !inVolume:
		return reason.Reason{}
	case dir.Guess.Derived && !inv.onHost: // tenants are often all root, so the owner shows nothing
		return reason.Untrusted.Because("it lies in a volume, which others may share, and nothing names it" + fix)
	}
	for _, p := range paths {
		if part := inv.Root.Exposed(p, inv.Process.UID, ofImage); part != "" {
			return reason.Untrusted.Because("other users can write or replace " + part + fix)
		}
	}
	return reason.Reason{}
}

func placeFlaw(dir *Dir) reason.Reason {
	switch {
	case dir.OtherBoard:
		return reason.Platform.Because("it is built for another Jetson board")
	case dir.System:
		return reason.NotCompat.Because("it is a driver installed into a system directory; remove it from the image")
	case dir.Compat || (dir.OnPath && !dir.hasNVML()):
		return reason.Reason{}
	case dir.hasNVML():
		return reason.NotCompat.Because("it is a whole driver, with NVML, and no compat package; remove it from the image")
	}
	return reason.NotCompat.Because(
		"it is in no compat directory; name its directory in CUDAFIT_COMPAT_DIRS if it is one")
}

func flawOf(c Copy) reason.Reason {
	switch c.Kind {
	case Empty:
		return reason.Empty.Because(c.Path + " is an empty file, as docker commit leaves of a mount; remove it")
	case Broken:
		return reason.Broken.Because(c.Path + " cannot be used (" + c.Flaw + "); reinstall it")
	case Foreign:
		return reason.Architecture.Because(c.Path + " is built for another architecture")
	case Stub:
		return reason.Stub.Because("it is the toolkit's stub, which answers every call with error 34; it is for linking only")
	case Driver, Unknown, Proxy:
	}
	return reason.Reason{}
}

func (inv *Inventory) accessFlaw(file rootfs.Node) reason.Reason {
	switch {
	case file.Traits.NoExec:
		return reason.Unreadable.Because(file.Path + " lies on a noexec mount")
	case !inv.Process.CanRead(file):
		return reason.Unreadable.Because("the container's user may not read " + file.Path + "; make it readable for all")
	}
	return reason.Reason{}
}

// LoadFlaw is why the container's dlopen of a copy would fail, or give a stub.
func (inv *Inventory) LoadFlaw(c Copy) reason.Reason {
	return cmp.Or(flawOf(c), inv.accessFlaw(c.Node))
}
