package image

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
)

// Limits on what an image can make us hold in memory.
const (
	maxEntries   = 4_000_000
	maxNameBytes = 512 << 20
)

// position is where a file's content lies: the number of its layer, and of its header in that.
type position struct{ layer, header int }

// inode is a file. Hard links share one.
type inode struct {
	number         uint64
	mode, uid, gid uint32
	size           int64
	target         string // of a link
	content        position
}

// entry is a name in a directory.
type entry struct {
	*inode
	layer    int // the last one that wrote it, or anything below it
	children map[string]*entry
	// cleared is the last layer whose whiteouts have removed all that earlier ones put below here.
	cleared int
}

// tree holds every name of an image, in memory. No name from a layer ever reaches the kernel, so
// no link or ".." can lead anywhere but to another entry.
type tree struct {
	top       *entry
	entries   uint64
	nameBytes int
}

func newTree() *tree {
	t := &tree{}
	t.top = t.newDir(0)
	return t
}

func (t *tree) newDir(layer int) *entry {
	t.entries++
	dir := &inode{number: t.entries, mode: unix.S_IFDIR | 0o755}
	return &entry{inode: dir, layer: layer, children: map[string]*entry{}}
}

func (t *tree) find(p string) *entry {
	at := t.top
	for name := range strings.FieldsFuncSeq(p, isSlash) {
		at = at.children[name]
		if at == nil {
			break
		}
	}
	return at
}

func isSlash(r rune) bool { return r == '/' }

// Entry is part of rootfs.Tree.
func (t *tree) Entry(p string) (rootfs.Node, error) {
	e := t.find(p)
	if e == nil {
		return rootfs.Node{}, &fs.PathError{Op: "open", Path: p, Err: unix.ENOENT}
	}
	return e.node(p), nil
}

// node describes the file under the name p. No file system has the device number 0, so the ID is
// never that of a file on disk.
func (n *inode) node(p string) rootfs.Node {
	return rootfs.Node{Path: p, ID: rootfs.ID{Ino: n.number}, Mode: n.mode, UID: n.uid, GID: n.gid, Size: n.size}
}

// Readlink is part of rootfs.Tree.
func (t *tree) Readlink(n rootfs.Node) (string, error) {
	if e := t.find(n.Path); e != nil && e.target != "" {
		return e.target, nil
	}
	return "", &fs.PathError{Op: "readlink", Path: n.Path, Err: unix.ENOENT}
}

// List is part of rootfs.Tree.
func (t *tree) List(dir rootfs.Node, keep func(name []byte) bool) (names []string, total int, err error) {
	children := t.find(dir.Path).children
	for name := range children {
		if keep([]byte(name)) {
			names = append(names, name)
		}
	}
	if len(names) > rootfs.MaxMatches {
		return nil, 0, fmt.Errorf("%w: more than %d names of interest in %s",
			rootfs.ErrLimit, rootfs.MaxMatches, dir.Path)
	}
	slices.Sort(names)
	return names, len(children), nil
}
