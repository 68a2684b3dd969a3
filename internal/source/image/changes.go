package image

import (
	"archive/tar"
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
)

// The names by which a layer removes what earlier ones hold: one entry, or all of a directory's.
const (
	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// apply makes the change that one header of a layer stands for. It returns the file that the header
// brings, and nil for one that brings none, such as a whiteout or a hard link.
func (f *Files) apply(header *tar.Header, at position) (*inode, error) {
	f.nameBytes += len(header.Name) + len(header.Linkname)
	if f.entries > maxEntries || f.nameBytes > maxNameBytes {
		return nil, fmt.Errorf("%w: more than %d files, or %d MiB of names",
			rootfs.ErrLimit, maxEntries, maxNameBytes>>20)
	}
	if max(len(header.Name), len(header.Linkname)) > unix.PathMax {
		return nil, unix.ENAMETOOLONG
	}
	parent, name := path.Split(path.Clean("/" + header.Name))
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil, nil
	}
	dir, err := f.makeDirs(parent, at.layer)
	if err != nil {
		return nil, err
	}
	if name == opaque {
		dir.clear(at.layer)
		return nil, nil
	}
	if hidden, isWhiteout := strings.CutPrefix(name, whiteout); isWhiteout {
		dir.hide(hidden, at.layer)
		return nil, nil
	}

	f.entries++
	name = strings.Clone(name) // or the map would keep the whole path alive
	if header.Typeflag == tar.TypeLink {
		file, err := f.linked(header.Linkname)
		if err == nil {
			dir.children[name] = &entry{inode: file, layer: at.layer}
		}
		return nil, err
	}
	made := &entry{inode: inodeOf(header, f.entries, at), layer: at.layer}
	if header.Typeflag == tar.TypeDir {
		made.children = map[string]*entry{}
		if old := dir.children[name]; old != nil && old.children != nil {
			made.children, made.cleared = old.children, old.cleared
		}
	}
	dir.children[name] = made
	return made.inode, nil
}

func inodeOf(header *tar.Header, number uint64, at position) *inode {
	n := &inode{number: number, mode: uint32(header.Mode & 0o7777), uid: uint32(header.Uid), gid: uint32(header.Gid)}
	switch header.Typeflag {
	case tar.TypeDir:
		n.mode |= unix.S_IFDIR
	case tar.TypeSymlink:
		n.mode = unix.S_IFLNK | 0o777
		n.target = header.Linkname
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		n.mode |= unix.S_IFREG
		n.size = header.Size
		n.content = at
	default: // a device or a FIFO: something that nobody may read
		n.mode |= unix.S_IFIFO
	}
	return n
}

// hide removes what earlier layers put at name. A whiteout has no effect on its own layer.
func (e *entry) hide(name string, layer int) {
	child := e.children[name]
	if child == nil || child.layer < layer {
		delete(e.children, name)
		return
	}
	child.clear(layer)
}

// clear removes what earlier layers put anywhere below e. Nothing of theirs can come back, so each
// directory is walked once for a layer, however many whiteouts that has.
func (e *entry) clear(layer int) {
	if e.children == nil || e.cleared == layer {
		return
	}
	// A new map, since walking one costs as much as the most that it ever held.
	kept := map[string]*entry{}
	for name, child := range e.children {
		if child.layer == layer {
			child.clear(layer)
			kept[name] = child
		}
	}
	e.children, e.cleared = kept, layer
}

// makeDirs finds a directory through the image's links, and makes what is missing of it.
func (f *Files) makeDirs(unsafePath string, layer int) (*entry, error) {
	resolved := unsafePath
	if plain := f.find(unsafePath); plain == nil || plain.children == nil {
		found, err := rootfs.Resolve(f, unsafePath)
		if found.Path == "" {
			return nil, err
		}
		resolved = found.Path
	}
	if len(resolved) > unix.PathMax {
		return nil, unix.ENAMETOOLONG
	}
	at := f.top
	for name := range strings.FieldsFuncSeq(resolved, isSlash) {
		if at.children[name] == nil {
			at.children[strings.Clone(name)] = f.newDir(layer)
		}
		at = at.children[name]
		if at.children == nil {
			return nil, fmt.Errorf("%s is not a directory", unsafePath)
		}
		at.layer = layer
	}
	return at, nil
}

// linked finds the file that a hard link names, which may be of an earlier layer.
func (f *Files) linked(unsafePath string) (*inode, error) {
	parent, name := path.Split(path.Clean("/" + unsafePath))
	if dir, err := rootfs.Resolve(f, parent); err == nil {
		if e := f.find(path.Join(dir.Path, name)); e != nil && e.children == nil {
			return e.inode, nil
		}
	}
	return nil, fmt.Errorf("it is a hard link to %s, which is no file of the image", unsafePath)
}
