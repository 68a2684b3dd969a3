// Package apply carries out a plan in a container: all of it or none, since a mixed set crashes.
package apply

import (
	"errors"
	"fmt"
	"time"

	"cudafit/internal/plan"
	"cudafit/internal/rootfs"
)

// ErrWrite marks a failure to write to the container's files, which a plan without writes can avoid.
var ErrWrite = errors.New("write to the container's files")

// Options are what a plan does not hold.
type Options struct {
	// BeforeMounts is called once the writes are done. Until then, to give up leaves the loader finding
	// what it found before.
	BeforeMounts func()
	// Decision gives the text of the container's decision file, from what had to be left out or given up.
	Decision func(warnings []string) []byte
}

// Apply makes the changes, and returns what it had to leave out or give up. On a failure or a panic it
// takes the mounts back; the editor's LeftMounted says whether that worked.
func Apply(root *rootfs.Root, editor *rootfs.Editor, p plan.Plan, options Options) (warnings []string, err error) {
	done := false
	defer func() {
		if !done {
			deadline := root.SetDeadline(time.Time{}) // running out of time must not stop the undoing
			err = errors.Join(err, editor.Undo())
			root.SetDeadline(deadline)
		}
	}()

	dirs, err := makeMountPoints(editor, p)
	if err != nil {
		return nil, err
	}
	warnings, err = write(editor, p.Writes)
	if err != nil {
		return nil, err
	}
	options.BeforeMounts()
	if p.Tmpfs != "" {
		tmpfs, err := mount(editor, p, dirs)
		if err != nil {
			return nil, err
		}
		for _, volume := range editor.MadeSlaves() {
			warnings = append(warnings, "the shared mount "+volume+" had to be mounted on and is now a slave: "+
				"mounts made in it no longer reach the host")
		}
		if err := tmpfs.WriteFile(p.Decision, options.Decision(warnings)); err != nil {
			return nil, err
		}
		if err := tmpfs.Seal(); err != nil {
			return nil, err
		}
	}
	done = true
	return warnings, nil
}

func write(editor *rootfs.Editor, writes []plan.Write) (warnings []string, err error) {
	for _, w := range writes {
		switch {
		case w.Dir:
			_, err = editor.MountPoint(w.Path)
		case w.Data != nil:
			err = editor.WriteFile(w.Path, w.Data)
		case w.Was != "":
			err = editor.Relink(w.Was, w.Link, w.Path)
		default:
			err = editor.Symlink(w.Link, w.Path)
		}
		if err != nil && (!w.Optional || errors.Is(err, rootfs.ErrLimit)) {
			return nil, fmt.Errorf("%w: %w", ErrWrite, err)
		}
		if err != nil {
			warnings = append(warnings, "left out: "+err.Error())
		}
	}
	return warnings, nil
}

// makeMountPoints makes cudafit's own directories, and returns them by their paths.
func makeMountPoints(editor *rootfs.Editor, p plan.Plan) (map[string]rootfs.Node, error) {
	paths := []string{p.Tmpfs}
	for _, m := range p.Mounts {
		paths = append(paths, m.Dir)
	}
	dirs := map[string]rootfs.Node{}
	for _, unsafePath := range paths {
		if unsafePath == "" {
			continue
		}
		dir, err := editor.MountPoint(unsafePath)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrWrite, err)
		}
		dirs[unsafePath] = dir
	}
	return dirs, nil
}

// mount fills the tmpfs, and only then shows its parts where the loader will meet them.
func mount(editor *rootfs.Editor, p plan.Plan, dirs map[string]rootfs.Node) (*rootfs.Tmpfs, error) {
	tmpfs, err := editor.MountTmpfs(dirs[p.Tmpfs])
	if err != nil {
		return nil, err
	}
	for _, file := range p.Files {
		if file.Root != nil {
			err = tmpfs.Expose(file.Name, file.Root, file.Source)
		} else {
			err = tmpfs.WriteFile(file.Name, file.Data)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, link := range p.Links {
		if err := tmpfs.Symlink(link.Target, link.Name); err != nil {
			return nil, err
		}
	}
	for _, m := range p.Mounts {
		target := m.Target
		if m.Dir != "" {
			target = dirs[m.Dir]
		}
		if err := tmpfs.Cover(target, m.Name); err != nil {
			return nil, err
		}
	}
	return tmpfs, nil
}
