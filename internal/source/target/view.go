package target

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// view is a rootfs with a bundle's mounts, as a rootfs.Tree. Nothing is mounted or created, so it
// needs no privilege and leaves the bundle as it is.
type view struct {
	host     *rootfs.Root   // in which the mounts' sources lie
	hostView string         // its path, or "" for this process's own root
	replaced driver.Release // the release whose libraries are left out of the mounts; see AsRestarted

	mounts []graft // in the order in which they are made
	made   uint64  // mounts so far, the hidden ones included
	roots  []*rootfs.Root
}

// graft is one mount. Without a root it is an empty directory.
type graft struct {
	point  string
	root   *rootfs.Root
	base   string // the path in root that appears at point
	noExec bool
	number uint64
}

func (v *view) close() {
	for _, root := range v.roots {
		root.Close()
	}
}

// bind shows a file or directory of the host at unsafePoint.
func (v *view) bind(unsafePoint, source string, noExec bool) error {
	found, err := v.host.Stat(source)
	if err != nil {
		return err
	}
	dir, base := found.Path, "/"
	if !found.IsDir() {
		dir, base = path.Dir(found.Path), "/"+path.Base(found.Path)
	}
	root, err := v.open(dir)
	if err != nil {
		return err
	}
	v.add(graft{point: unsafePoint, root: root, base: base, noExec: noExec})
	return nil
}

// open makes a directory of the host a root of its own, so that no link below it can lead to the rest.
func (v *view) open(dir string) (*rootfs.Root, error) {
	root, err := rootfs.Open(v.hostView + dir)
	if err == nil {
		v.roots = append(v.roots, root)
	}
	return root, err
}

// err gives the first failure to read any of the mounts.
func (v *view) err() error {
	for _, root := range v.roots {
		if err := root.Err(); err != nil {
			return err
		}
	}
	return nil
}

// isReplaced reports whether p is a library of the host's present driver. The image's own files stay,
// whatever their release.
func (v *view) isReplaced(p string) bool {
	g, inner := v.behind(p)
	return v.replaced != "" && g.point != "/" && strings.HasSuffix(inner, ".so."+string(v.replaced))
}

// cover hides what is at unsafePoint, as a tmpfs or a file system of the kernel's does.
func (v *view) cover(unsafePoint string) { v.add(graft{point: unsafePoint}) }

func (v *view) add(g graft) {
	if len(v.mounts) > 0 {
		at, _ := rootfs.Resolve(v, g.point) // a runtime creates what is missing
		if at.Path == "" {
			return
		}
		g.point = at.Path
	}
	v.made++
	g.number = v.made
	v.mounts = slices.DeleteFunc(v.mounts, func(old graft) bool { return within(old.point, g.point) })
	v.mounts = append(v.mounts, g)
}

func within(p, dir string) bool { return dir == "/" || p == dir || strings.HasPrefix(p, dir+"/") }

// behind finds the mount that p lies on, and p's name in that.
func (v *view) behind(p string) (graft, string) {
	for _, g := range slices.Backward(v.mounts) {
		if within(p, g.point) {
			return g, path.Join("/", g.base, strings.TrimPrefix(p, g.point))
		}
	}
	return graft{}, p
}

// shown finds the file that the view shows at p.
func (v *view) shown(p string) (graft, rootfs.Node, error) {
	g, inner := v.behind(p)
	if g.root == nil {
		return g, rootfs.Node{}, &fs.PathError{Op: "open", Path: p, Err: unix.ENOENT}
	}
	node, err := g.root.Lstat(g.root.Top(), inner)
	return g, node, err
}

// Entry is part of rootfs.Tree.
func (v *view) Entry(p string) (rootfs.Node, error) {
	if v.isReplaced(p) {
		return rootfs.Node{}, &fs.PathError{Op: "open", Path: p, Err: unix.ENOENT}
	}
	g, node, err := v.shown(p)
	if err != nil { // it may be a mount point, or lead to one
		i := slices.IndexFunc(v.mounts, func(other graft) bool { return within(other.point, p) })
		if i < 0 {
			return rootfs.Node{}, err
		}
		node = rootfs.Node{Mode: unix.S_IFDIR | 0o755, ID: rootfs.ID{Ino: v.mounts[i].number<<16 | uint64(len(p))}}
	}
	node.Path = p
	node.Mount |= g.number << 48 // two binds of one file system are two mounts
	if g.root != nil && err != nil {
		node.Mount |= g.root.Top().Mount
	}
	node.Traits.NoExec = node.Traits.NoExec || g.noExec
	return node, nil
}

// Readlink is part of rootfs.Tree.
func (v *view) Readlink(n rootfs.Node) (string, error) {
	g, node, err := v.shown(n.Path)
	if err != nil {
		return "", err
	}
	return g.root.Readlink(node)
}

// Open is part of rootfs.Tree.
func (v *view) Open(n rootfs.Node) (*os.File, error) {
	g, node, err := v.shown(n.Path)
	if err != nil {
		return nil, err
	}
	return g.root.Open(node)
}

// List is part of rootfs.Tree.
func (v *view) List(dir rootfs.Node, keep func(name []byte) bool) (names []string, total int, err error) {
	below, node, missing := v.shown(dir.Path)
	if missing == nil {
		names, total, err = below.root.List(node, keep)
		if err != nil {
			return nil, 0, err
		}
	}
	var added []string
	for _, g := range v.mounts {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(g.point, dir.Path), "/"), "/")
		if name == "" || !within(g.point, dir.Path) || slices.Contains(added, name) {
			continue
		}
		if missing == nil {
			if _, err := below.root.Lstat(node, name); err == nil {
				continue
			}
		}
		added = append(added, name)
	}
	total += len(added)
	names = append(names, slices.DeleteFunc(added, func(name string) bool { return !keep([]byte(name)) })...)
	names = slices.DeleteFunc(names, func(name string) bool { return v.isReplaced(path.Join(dir.Path, name)) })
	slices.Sort(names)
	return names, total, nil
}

// Listener is part of rootfs.Sockets.
func (v *view) Listener(socket rootfs.Node) (pid int, listening bool) {
	g, node, err := v.shown(socket.Path)
	if err != nil {
		return 0, false
	}
	return g.root.Listener(node)
}
