// Package rootfs is the only code that touches a container's files.
//
// An image is hostile, and another container may be changing it. So every path is resolved by the
// kernel inside the root, where no link or ".." can lead out; what a lookup finds is handed on as
// a Node, which is plain data; and every use of a Node first pins it with a descriptor and checks
// that it is still the same file. Nothing is opened for reading before it is known to be a regular
// file or a directory. A driver root is read through the same code, for its absolute links.
//
// A Root keeps few descriptors open: in a threaded process, growing the descriptor table past 64
// waits for an RCU grace period, which takes longer than the whole hook.
package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs/mount"
)

// Root is a directory tree that lookups cannot leave. It is not safe for concurrent use.
type Root struct {
	dir      *os.File
	fd       int
	prefix   string // what the kernel calls the tree's top; "" for "/"
	top      Node
	mounts   map[uint64]Traits
	examined map[string]Node // the directories whose Entries were asked for
	deadline time.Time
	listed   int    // directory entries read so far
	buffer   []byte // for getdents
	failure  error
	tolerant bool
	tree     Tree // if set, it stands in for the kernel
}

// Open opens the tree at hostPath, which is trusted.
func Open(hostPath string) (*Root, error) {
	fd, err := unix.Open(hostPath, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: hostPath, Err: err}
	}
	r := &Root{dir: os.NewFile(uintptr(fd), hostPath), fd: fd, mounts: map[uint64]Traits{}, examined: map[string]Node{}}
	name, err := os.Readlink(mount.Path(fd))
	if err == nil {
		r.prefix = strings.TrimSuffix(name, "/")
		r.top, err = r.describe(fd, "/")
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("open %s: %w", hostPath, err)
	}
	return r, nil
}

// Close releases the tree.
func (r *Root) Close() { _ = r.dir.Close() }

// Top is the tree's own top directory.
func (r *Root) Top() Node { return r.top }

// HostPath is what a path in the tree is called outside it. It is for messages and trusted trees.
func (r *Root) HostPath(p string) string { return r.prefix + p }

// SetDeadline makes every lookup after t fail with ErrLimit, and returns the deadline that it replaces.
func (r *Root) SetDeadline(t time.Time) (old time.Time) {
	old = r.deadline
	r.deadline = t
	return old
}

func (r *Root) checkDeadline() error {
	if !r.deadline.IsZero() && time.Until(r.deadline) < 0 {
		return fmt.Errorf("%w: out of time", ErrLimit)
	}
	return nil
}

// Stat finds what unsafePath leads to, following links as a process in the container would.
func (r *Root) Stat(unsafePath string) (Node, error) {
	if r.tree != nil {
		return Resolve(r.tree, unsafePath)
	}
	if node, direct, err := r.statDirect(unsafePath); direct {
		return node, err
	}
	fd, err := r.lookup(unsafePath)
	if err != nil {
		return Node{}, err
	}
	defer unix.Close(fd)
	name, err := os.Readlink(mount.Path(fd))
	if err != nil {
		return Node{}, r.fail("stat", unsafePath, err)
	}
	name, inside := strings.CutPrefix(strings.TrimSuffix(name, " (deleted)"), r.prefix)
	if !inside {
		return Node{}, &fs.PathError{Op: "stat", Path: unsafePath, Err: ErrChanged}
	}
	return r.describe(fd, path.Join("/", name))
}

// statDirect serves a path that passes through no link, as most do. That is its own name, so the kernel
// need not be asked for one through /proc, which costs more than the lookup.
func (r *Root) statDirect(unsafePath string) (n Node, direct bool, err error) {
	if strings.Contains(unsafePath, "..") {
		return Node{}, false, nil
	}
	fd, err := r.openat2(unsafePath, unix.O_PATH, unix.RESOLVE_NO_SYMLINKS)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, errUseLibrary) {
		return Node{}, false, nil
	}
	if err != nil {
		return Node{}, true, r.fail("open", unsafePath, err)
	}
	defer unix.Close(fd)
	n, err = r.describe(fd, path.Join("/", unsafePath))
	return n, true, err
}

// Lstat describes the entry name of dir, and not what it may link to.
func (r *Root) Lstat(dir Node, name string) (Node, error) {
	p := path.Join(dir.Path, name)
	if r.tree != nil {
		return r.tree.Entry(p)
	}
	fd, err := r.lookupEntry(p)
	if err != nil {
		return Node{}, err
	}
	defer unix.Close(fd)
	return r.describe(fd, p)
}

// Exists reports whether unsafePath leads to anything.
func (r *Root) Exists(unsafePath string) bool {
	if r.tree != nil {
		_, err := Resolve(r.tree, unsafePath)
		return err == nil
	}
	fd, err := r.lookup(unsafePath)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// lookup returns an O_PATH descriptor, which has no effect on a FIFO or a device. It asks openat2
// directly, since pathrs-lite also mounts a private /proc to name each result, and leaves kernels
// without that call to pathrs-lite's careful walk.
func (r *Root) lookup(unsafePath string) (int, error) {
	fd, err := r.openat2(unsafePath, unix.O_PATH, 0)
	if errors.Is(err, errUseLibrary) {
		var handle *os.File
		handle, err = pathrs.OpenatInRoot(r.dir, unsafePath)
		if err != nil {
			return -1, r.fail("open", unsafePath, err)
		}
		defer handle.Close()
		fd, err = unix.FcntlInt(handle.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		return -1, r.fail("open", unsafePath, err)
	}
	return fd, nil
}

var errUseLibrary = errors.New("openat2 cannot serve")

func (r *Root) openat2(unsafePath string, flags, resolve uint64) (int, error) {
	if err := r.checkDeadline(); err != nil {
		return -1, err
	}
	fd, err := unix.Openat2(r.fd, unsafePath, &unix.OpenHow{
		Flags:   unix.O_CLOEXEC | flags,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS | resolve,
	})
	// EAGAIN: some mount or rename on the host raced with a "..". pathrs-lite tries again.
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EAGAIN) {
		return -1, errUseLibrary
	}
	return fd, err
}

// lookupEntry is lookup without following a link at the end of the clean path p.
func (r *Root) lookupEntry(p string) (int, error) {
	fd, err := r.openat2(p, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if errors.Is(err, errUseLibrary) {
		var parent int
		parent, err = r.lookup(path.Dir(p))
		if err != nil || p == "/" {
			return parent, err
		}
		defer unix.Close(parent)
		fd, err = openEntry(parent, path.Base(p))
	}
	if err != nil {
		return -1, r.fail("open", p, err)
	}
	return fd, nil
}

func openEntry(dir int, name string) (int, error) {
	return unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// pin returns a descriptor for the very file that n describes. It closes the gap between checking
// a path and using it: whatever was swapped in meanwhile is refused.
func (r *Root) pin(n Node) (int, error) {
	fd, err := r.lookupEntry(n.Path)
	if err != nil {
		return -1, err
	}
	now, err := r.describe(fd, n.Path)
	if err == nil && (!now.Same(n) || now.Mount != n.Mount || now.kind() != n.kind()) {
		err = &fs.PathError{Op: "open", Path: n.Path, Err: ErrChanged}
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
