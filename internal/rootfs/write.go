package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// dir finds a directory to write to. One that has been examined is not looked up again, so that a write
// which was planned for it cannot land in another that has taken its place.
func (e *Editor) dir(unsafePath string) (Node, error) {
	if dir, known := e.root.examined[unsafePath]; known {
		return dir, nil
	}
	return e.root.Stat(unsafePath)
}

// mkdirAll returns the directory at unsafePath, making what is missing of it.
func (e *Editor) mkdirAll(unsafePath string) (Node, error) {
	if dir, known := e.dirs[unsafePath]; known {
		return dir, nil
	}
	dir, err := e.dir(unsafePath)
	if errors.Is(err, fs.ErrNotExist) {
		dir, err = e.mkdir(unsafePath)
	}
	if err == nil {
		e.dirs[unsafePath] = dir
	}
	return dir, err
}

// mkdir makes the last part of a path a directory, if it is none yet. A link there is an error.
func (e *Editor) mkdir(unsafePath string) (Node, error) {
	parent, err := e.mkdirAll(path.Dir(unsafePath))
	if err != nil {
		return Node{}, err
	}
	name := path.Base(unsafePath)
	err = e.within(parent, name, "make directory", func(fd int) error { return unix.Mkdirat(fd, name, 0o755) })
	if err != nil && !errors.Is(err, fs.ErrExist) { // an earlier start has made it, or a container that shares the rootfs
		return Node{}, err
	}
	dir, err := e.entry(parent, name)
	if err == nil && !dir.IsDir() {
		return Node{}, &fs.PathError{Op: "make directory", Path: dir.Path, Err: unix.ENOTDIR}
	}
	return dir.Node, err
}

// MountPoint returns a directory of cudafit's own, made if need be. It is never a link's target, nor
// in a volume, so a mount on it hides nothing of anybody else's.
func (e *Editor) MountPoint(unsafePath string) (Node, error) {
	parent, err := e.mkdirAll(path.Dir(unsafePath))
	if err != nil {
		return Node{}, err
	}
	dir, err := e.root.Lstat(parent, path.Base(unsafePath))
	if err != nil || !dir.IsDir() {
		dir, err = e.mkdir(unsafePath)
	}
	if err == nil && !e.Owns(dir) {
		return Node{}, &fs.PathError{Op: "mount on", Path: dir.Path, Err: ErrNotOwned}
	}
	return dir, err
}

// content is what a directory entry holds: a link, or else a regular file.
type content struct {
	link string
	data []byte
	mode uint32
	// lasting has the data reach the disk before the name does, or a power cut could leave an empty file.
	lasting bool
}

// WriteFile replaces the file at unsafePath in one step, or makes it. A link there is replaced and not followed.
func (e *Editor) WriteFile(unsafePath string, data []byte) error {
	dir, err := e.mkdirAll(path.Dir(unsafePath))
	if err != nil {
		return err
	}
	name := path.Base(unsafePath)
	_, missing := e.entry(dir, name) // a new file that a power cut leaves empty has lost nothing
	return e.put(dir, name, content{data: data, mode: 0o644, lasting: missing == nil})
}

// Symlink makes unsafePath a link to target. Whatever is there already stays, and that is no error.
func (e *Editor) Symlink(target, unsafePath string) error {
	dir, err := e.mkdirAll(path.Dir(unsafePath))
	if err != nil {
		return err
	}
	name := path.Base(unsafePath)
	err = e.within(dir, name, "write", func(fd int) error { return unix.Symlinkat(target, fd, name) })
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Relink gives a link the text target, or removes it if that is empty. It does nothing unless the link
// still has the text old.
func (e *Editor) Relink(old, target, unsafePath string) error {
	dir, err := e.dir(path.Dir(unsafePath))
	if err != nil {
		return err
	}
	name := path.Base(unsafePath)
	now, err := e.entry(dir, name)
	switch {
	case Fatal(err):
		return err
	case now.Link != old:
		return nil
	case target != "":
		return e.put(dir, name, content{link: target})
	}
	return e.within(dir, name, "remove", func(fd int) error { return unix.Unlinkat(fd, name, 0) })
}

// entry is Root.Entry in a directory that is likely to be pinned already.
func (e *Editor) entry(dir Node, name string) (Entry, error) {
	fd, err := e.pinDir(dir)
	if err != nil {
		return Entry{}, err
	}
	if entry, known := e.root.entryAt(fd, dir, name); known {
		return entry, nil
	}
	return e.root.Entry(dir, name)
}

// put makes an entry under a new name and renames it, so that a reader or a crash never
// meets half a file.
func (e *Editor) put(dir Node, name string, c content) error {
	return e.within(dir, name, "write", func(fd int) error {
		temp := ".cudafit-" + strconv.FormatUint(rand.Uint64(), 36)
		err := create(fd, temp, c)
		if err == nil {
			err = unix.Renameat(fd, temp, fd, name)
		}
		if err != nil {
			_ = unix.Unlinkat(fd, temp, 0) // it may never have been made
		}
		return err
	})
}

// within runs change on the pinned directory, provided that it is the container's own.
func (e *Editor) within(dir Node, name, op string, change func(dir int) error) error {
	if !e.Owns(dir) {
		return &fs.PathError{Op: op, Path: path.Join(dir.Path, name), Err: ErrNotOwned}
	}
	e.awaitDisk(dir)
	if err := e.root.checkDeadline(); err != nil {
		return err
	}
	fd, err := e.pinDir(dir)
	if err != nil {
		return err
	}
	if err := change(fd); err != nil {
		return fmt.Errorf("%s %s: %w", op, path.Join(dir.Path, name), err)
	}
	return nil
}

// awaitDisk comes before the first write to an overlay. That write would wait for a stalled upper disk with
// its directory locked, and the container could look nothing up there. A file without a name takes no lock.
func (e *Editor) awaitDisk(dir Node) {
	if e.diskAnswered || e.table[dir.Mount].Type != "overlay" {
		return
	}
	e.diskAnswered = true
	fd, err := unix.Openat(e.root.fd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil { // an overlay makes none before Linux 6.10, and any other failure is the write's to report
		unix.Close(fd)
	}
}

// create makes a new entry. O_EXCL refuses anything planted there, links included.
func create(dir int, name string, c content) error {
	if c.link != "" {
		return unix.Symlinkat(c.link, dir, name)
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, c.mode)
	if err != nil {
		return err
	}
	for data := c.data; len(data) > 0 && err == nil; {
		var n int
		n, err = unix.Write(fd, data)
		data = data[max(n, 0):]
	}
	if err == nil && c.lasting {
		err = unix.Fdatasync(fd)
	}
	return errors.Join(err, unix.Close(fd))
}
