package rootfs

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs/mount"
)

// ErrNotOwned is the error for a write that would land in a volume.
var ErrNotOwned = errors.New("lies in a volume")

// Editor adds to a container's tree, and can take its mounts back. It must be used
// on a thread that is in the container's mount namespace.
type Editor struct {
	root  *Root
	table mount.Table
	label string

	dirs   map[string]Node // those that have been looked up or made
	pinned []pinnedDir     // those that were last written to, newest last
	held   []int           // descriptors that the undo steps need
	undo   []func() error

	diskAnswered bool

	made        []uint64 // ids of the tmpfs mounts that it made
	slaves      []string
	leftMounted error
}

type pinnedDir struct {
	dir Node
	fd  int
}

// Edit starts a series of changes. New file systems get the SELinux label, if there is one.
func (r *Root) Edit(label string) (*Editor, error) {
	table, err := mount.ReadTable()
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	return &Editor{root: r, table: table, label: label, dirs: map[string]Node{}}, nil
}

// Owns reports whether n belongs to this container alone: it lies on the rootfs's own mount, or on
// a tmpfs that was made for the container. Nothing else is ever written to.
func (e *Editor) Owns(n Node) bool {
	return n.Mount == e.root.top.Mount || e.table.OwnTmpfs(n.Mount, e.root.top.Mount)
}

// Owned is Owns for each mount that a lookup has met.
func (e *Editor) Owned() map[uint64]bool {
	owned := map[uint64]bool{}
	for id := range e.root.mounts {
		owned[id] = e.Owns(Node{Mount: id})
	}
	return owned
}

// MadeSlaves lists the shared mounts that were made slaves. That cannot be taken back.
func (e *Editor) MadeSlaves() []string { return e.slaves }

// Undo takes back every mount, newest first, as far as it can. What was written stays: without the mounts it
// has no effect, and another container on the same rootfs may have come to rely on it. The Editor can then be used again.
func (e *Editor) Undo() error {
	var errs []error
	for _, undo := range slices.Backward(e.undo) {
		errs = append(errs, undo())
	}
	e.Close()
	return errors.Join(errs...)
}

// LeftMounted returns the reason if undoing left a mount behind, which may leave a mix of two sets.
func (e *Editor) LeftMounted() error { return e.leftMounted }

// Close keeps the changes that were not undone.
func (e *Editor) Close() {
	for _, fd := range e.held {
		unix.Close(fd)
	}
	for _, p := range e.pinned {
		unix.Close(p.fd)
	}
	clear(e.dirs)
	e.pinned, e.held, e.undo, e.made = nil, nil, nil, nil
}

// hold pins n until Close.
func (e *Editor) hold(n Node) (int, error) {
	fd, err := e.root.pin(n)
	if err == nil {
		e.held = append(e.held, fd)
	}
	return fd, err
}

// pinDir pins a directory for as long as writes keep coming back to it.
func (e *Editor) pinDir(dir Node) (int, error) {
	const most = 4
	for _, p := range e.pinned {
		if p.dir.Same(dir) && p.dir.Mount == dir.Mount {
			return p.fd, nil
		}
	}
	fd, err := e.root.pin(dir)
	if err != nil {
		return -1, err
	}
	if len(e.pinned) == most {
		unix.Close(e.pinned[0].fd)
		e.pinned = e.pinned[1:]
	}
	e.pinned = append(e.pinned, pinnedDir{dir, fd})
	return fd, nil
}
