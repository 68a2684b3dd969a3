package manage

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
	"cudafit/internal/store"
	"cudafit/internal/store/stage"
)

// Staging is the directory through which a container of one of the chart's images hands its sets to the plugin.
// That container runs in an image that nobody trusts, so it gets this directory and not the node's store.
type Staging string

// The names in it.
const (
	stagedStore = "store"
	readyMark   = "ready" // the container has filled stagedStore
	takenMark   = "taken" // the plugin has put its sets into the node's
)

func (d Staging) path(name string) string { return filepath.Join(string(d), name) }

func (d Staging) has(mark string) bool {
	_, err := os.Lstat(d.path(mark))
	return err == nil
}

// mark follows no link, which the other side could have put there.
func (d Staging) mark(name string) error {
	file, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

// Taken reports whether the plugin has put the sets into the node's store.
func (d Staging) Taken() bool { return d.has(takenMark) }

// Offer is the container's part. It returns once the sets are taken and their copies here are gone.
func (d Staging) Offer(ctx context.Context, fill func(Store) error) error {
	if !d.has(readyMark) {
		if err := fill(Store{Dir: d.path(stagedStore), Staging: true}); err != nil {
			return err
		}
		if err := d.mark(readyMark); err != nil {
			return err
		}
	}
	for !d.Taken() {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(200 * time.Millisecond):
		}
	}
	return os.RemoveAll(d.path(stagedStore))
}

// Take is the plugin's part. It checks the files like any other source's, and does nothing unless they are waiting.
func (s Store) Take(ctx context.Context, d Staging, image string) ([]Result, error) {
	if !d.has(readyMark) || d.Taken() {
		return nil, nil
	}
	results, err := s.Add(ctx, Addition{Name: image, Read: FromImage(image, string(d), "/"+stagedStore+"/*/"+store.LibDir)})
	if err != nil {
		return nil, err
	}
	return results, d.mark(takenMark)
}

// FromImage reads the sets of one of the chart's images from the tree at dir: in the usual places, or else in
// those that match the patterns.
func FromImage(image, dir string, patterns ...string) Reader {
	return func(ctx context.Context, area *stage.Area) (Source, error) {
		source := Source{Kind: Chart, Name: image}
		root, err := rootfs.Open(dir)
		if err != nil {
			return source, err
		}
		defer root.Close()
		if patterns == nil {
			return source, area.OfferTree(ctx, root)
		}
		return source, area.OfferDirs(ctx, root, patterns...)
	}
}

// Label lets confined containers load the store's files on a host with SELinux. New files inherit the label.
func (s Store) Label() error {
	const attribute, label = "security.selinux", "system_u:object_r:container_ro_file_t:s0"
	now := make([]byte, 256)
	size, err := unix.Getxattr(s.Dir, attribute, now)
	if err != nil || bytes.Contains(now[:size], []byte(":container_ro_file_t:")) { // most hosts have no labels
		return nil
	}
	var paths []string
	err = filepath.WalkDir(s.Dir, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	for _, path := range slices.Backward(paths) { // the top last, since it says that all is done
		if err == nil {
			err = os.NewSyscallError("label "+path, unix.Lsetxattr(path, attribute, []byte(label), 0))
		}
	}
	return err
}
