// Package target opens what explain is asked about, as the container would see it.
package target

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"cudafit/internal/bundle"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
	"cudafit/internal/source/image"
	"cudafit/internal/source/local"
)

// Kind is what a target turned out to be.
type Kind string

// The kinds. That of an image in an engine's store is the engine's name.
const (
	Rootfs   Kind = "rootfs"
	Bundle   Kind = "bundle"
	Process  Kind = "process"
	Archive  Kind = "archive"
	Layout   Kind = "layout"
	Registry Kind = "registry"
	// Container is the next start of one that exists.
	Container Kind = "container"
)

// Target is a container, or what one would be started from.
type Target struct {
	Kind    Kind
	Name    string
	Image   string // the name of its image, if that is known
	Root    *rootfs.Root
	Process loader.Process
	// Nodes are the GPUs that it has. Nil means all the host's.
	Nodes *bundle.Nodes
	// Supplied says that the host's libraries are not in Root yet, and that an engine will add them.
	Supplied bool
	// Doubtful marks a directory that does not look like a root file system, such as an empty mount point.
	Doubtful bool
	Warnings []string
	// Watch, if it is set before Unpack, sees an image's files as they stream by.
	Watch image.Watcher

	// These come from a bundle.
	Spec        *bundle.Spec // of a container that does not run, only what its engine tells
	MountPoints []string
	Policy      string   // the annotation
	Hooked      bool     // it has cudafit's entry
	HookArgs    []string // of cudafit's own entry
	Incidental  bool     // it has GPUs only by having every device
	Supplying   bool     // cudafit is the supplier of its driver
	Sandboxed   bool

	pid       int              // of a Process
	openImage local.Opener     // of a target that has to be unpacked
	kept      *local.Container // whose files openImage gives
	replaced  driver.Release   // see AsRestarted
	view      *view
	files     *image.Files
	closers   []func()
}

// Close releases the target.
func (t *Target) Close() {
	for _, release := range slices.Backward(t.closers) {
		release()
	}
}

// Err reports that a part of the target could not be read, so that what was seen is not to be trusted.
func (t *Target) Err() error {
	err := t.Root.Err()
	if t.files != nil {
		err = cmp.Or(err, t.files.Err())
	}
	if t.view != nil {
		err = cmp.Or(err, t.view.err())
	}
	return err
}

// Open works out what name stands for, and opens it. An image has no Root until Unpack.
func Open(ctx context.Context, name string) (*Target, error) {
	t := &Target{Name: name, Process: loader.Process{Cwd: "/"}}
	if err := t.open(ctx); err != nil {
		t.Close()
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return t, nil
}

func (t *Target) warn(text string) { t.Warnings = append(t.Warnings, text) }
