package image

import (
	"archive/tar"
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// Limits on the contents that are kept, and on going back to a layer for one that was not.
const (
	maxKept      = 2048
	maxKeptBytes = 8 << 30
	maxRereads   = 16
)

// Files is an image's file system, as a rootfs.Tree. It has every name, and the content of only
// those files that look as if they matter. Any other is fetched from its layer when it is opened.
type Files struct {
	*tree
	image     *Image
	progress  *Progress
	watch     Watcher
	preloaded string // LD_PRELOAD
	kept      map[position]*os.File
	keptBytes int64
	rereads   int
	err       error
}

// Watcher is shown each regular file that is not empty, as its layer streams by, and may read as much
// of it as it likes. A later layer may remove or rename the file, so what was learnt is to be kept by
// file.ID, which the finished tree gives for every name of it. An error ends the unpacking.
type Watcher func(file rootfs.Node, content io.Reader) error

// Unpack reads the image's layers. progress and watch may be nil.
func (img *Image) Unpack(progress *Progress, watch Watcher) (*Files, error) {
	f := &Files{tree: newTree(), image: img, progress: progress, watch: watch, kept: map[position]*os.File{}}
	for _, setting := range img.Config.Env {
		if value, ok := strings.CutPrefix(setting, "LD_PRELOAD="); ok {
			f.preloaded = value
		}
	}
	for layer := range img.layers {
		if err := f.read(layer, f.add); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

// add takes in one entry of a layer.
func (f *Files) add(header *tar.Header, at position, content io.Reader) error {
	added, err := f.apply(header, at)
	if err != nil || added == nil || added.size == 0 {
		return err
	}
	sparse := header.Typeflag == tar.TypeGNUSparse || header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.size"] != ""
	if sparse && added.size > freeOfRatio { // no library is, and its holes cost the archive nothing
		return nil
	}
	file := added.node(path.Clean("/" + header.Name))
	if f.matters(file) {
		if err := f.keep(at, file.Size, content); err != nil {
			return err
		}
		content = io.NewSectionReader(f.kept[at], 0, file.Size)
	}
	if f.watch == nil {
		return nil
	}
	return f.watch(file, content)
}

// Close releases the kept contents.
func (f *Files) Close() {
	for _, file := range f.kept {
		file.Close()
	}
}

// Err reports a failure to fetch a file. Whoever opened it may have taken it for a broken one.
func (f *Files) Err() error { return f.err }

// Open is part of rootfs.Tree.
func (f *Files) Open(n rootfs.Node) (*os.File, error) {
	if n.Size == 0 {
		return os.Open(os.DevNull)
	}
	want := f.find(n.Path).content
	if f.kept[want] == nil && f.err == nil {
		f.err = f.fetch(want)
	}
	if f.kept[want] == nil {
		return nil, cmp.Or(f.err, rootfs.ErrChanged)
	}
	// Opened afresh, so that each reader has its own offset.
	return os.Open(fmt.Sprint("/proc/self/fd/", f.kept[want].Fd()))
}

func (f *Files) fetch(want position) error {
	f.rereads++
	if f.rereads > maxRereads {
		return fmt.Errorf("%w: more than %d of the loader's files have unusual names", rootfs.ErrLimit, maxRereads)
	}
	return f.read(want.layer, func(header *tar.Header, at position, content io.Reader) error {
		if at != want {
			return nil
		}
		return f.keep(at, header.Size, content)
	})
}

// matters guesses from its name whether a file will be opened.
func (f *Files) matters(file rootfs.Node) bool {
	stem, _ := driver.SplitName(path.Base(file.Path))
	_, ofDriver := driver.MemberOf(stem)
	ofLoader := strings.HasPrefix(file.Path, "/etc/ld")
	ofUsers := file.Path == "/etc/passwd" || file.Path == "/etc/group"
	preloaded := stem != "" && strings.Contains(f.preloaded, "/"+stem)
	return (ofDriver || ofLoader || ofUsers || preloaded) && file.Size <= driver.MaxLibrarySize
}

func (f *Files) keep(at position, size int64, content io.Reader) error {
	f.keptBytes += size
	if len(f.kept) == maxKept || f.keptBytes > maxKeptBytes {
		return fmt.Errorf("%w: more than %d driver and loader files, or %d GiB of them",
			rootfs.ErrLimit, maxKept, maxKeptBytes>>30)
	}
	file, err := spool(content, "")
	if err == nil {
		f.kept[at] = file
	}
	return err
}

// spool copies to a temporary file without a name, which no crash or signal can leave behind. An
// empty dir means TMPDIR.
func spool(content io.Reader, dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "cudafit-")
	if err != nil {
		return nil, fmt.Errorf("%w; name a writable directory in TMPDIR", err)
	}
	err = os.Remove(file.Name())
	if err == nil {
		_, err = io.Copy(file, content)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
