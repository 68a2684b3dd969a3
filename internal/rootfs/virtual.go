package rootfs

import (
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is a file tree that no mount shows, such as an image's layers or a bundle that has not been
// started. It is only ever asked about clean, absolute paths that pass through no link.
type Tree interface {
	// Entry describes p itself, and not what it may link to.
	Entry(p string) (Node, error)
	Readlink(n Node) (string, error)
	List(dir Node, keep func(name []byte) bool) (names []string, total int, err error)
	Open(n Node) (*os.File, error)
}

// Virtual makes a Root that reads tree. It needs no privilege, and it cannot be edited.
func Virtual(tree Tree) (*Root, error) {
	top, err := tree.Entry("/")
	return &Root{fd: -1, tree: tree, top: top}, err
}

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// Resolve follows unsafePath through tree as the kernel would. If the path leads nowhere, the error
// comes with the path at which a runtime would create it.
func Resolve(tree Tree, unsafePath string) (Node, error) {
	at, err := tree.Entry("/")
	for rest, links := unsafePath, 0; err == nil && rest != ""; {
		var name, target string
		var next Node
		name, rest, _ = strings.Cut(rest, "/")
		if name == "" {
			continue
		}
		if !at.IsDir() {
			return Node{}, &fs.PathError{Op: "open", Path: unsafePath, Err: unix.ENOTDIR}
		}
		next, err = tree.Entry(path.Join(at.Path, name))
		if err != nil {
			return Node{Path: path.Join(at.Path, name, rest)}, err
		}
		if !next.IsLink() {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return Node{}, &fs.PathError{Op: "open", Path: unsafePath, Err: unix.ELOOP}
		}
		target, err = tree.Readlink(next)
		if err == nil && path.IsAbs(target) {
			at, err = tree.Entry("/")
		}
		rest = target + "/" + rest
	}
	return at, err
}
