package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"cudafit/internal/rootfs"
)

// maxIndexBytes bounds the memory for the names of an archive, where each costs indexEntry more than its length.
const maxIndexBytes, indexEntry = 16 << 20, 64

var errNoTar = errors.New("it is empty or no tar archive")

// archive is a tar file whose members can be read in any order.
type archive struct {
	file    *os.File
	size    int64
	members map[string]member
}

type member struct {
	offset, size int64
	link         string
}

// OpenArchive reads what `docker save`, `podman save` or `docker export` wrote, compressed or not,
// from a file or a pipe, and a file of Apptainer or enroot. name picks one of several images.
func OpenArchive(file *os.File, name string) (*Image, error) {
	if IsSquashed(file) {
		return openSquashed(file)
	}
	a, err := indexArchive(file)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the archive is cut short")
	}
	if err != nil {
		return nil, err
	}
	img, err := fromStore(a.open, name)
	if errors.Is(err, errNoImage) && a.isRootfs() {
		whole := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(a.file, 0, a.size)), nil }
		return &Image{layers: []layer{{open: whole, size: a.size}}, closer: a.file}, nil
	}
	if err != nil {
		a.file.Close()
		return nil, err
	}
	img.closer = a.file
	return img, nil
}

// FromSaved reads an archive as an engine sends it. The list of its layers comes last, so it is copied
// whole: to /var/tmp unless TMPDIR is set, since /tmp is often in memory and an image may have 20 GB.
func FromSaved(saved io.Reader, engine string, progress *Progress) (*Image, error) {
	defer progress.Clear()
	counted := progress.Count(saved, "copying the image from "+engine, 0)
	file, err := spool(counted, cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		file.Close()
		return nil, err
	}
	return OpenArchive(file, "")
}

func indexArchive(file *os.File) (*archive, error) {
	file, err := seekable(file)
	if err != nil {
		return nil, err
	}
	a := &archive{file: file, members: map[string]member{}}
	a.size, err = file.Seek(0, io.SeekEnd)
	if err == nil {
		err = a.index()
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return a, nil
}

// seekable trades a pipe or a compressed file for a plain copy.
func seekable(file *os.File) (*os.File, error) {
	plain, compressed, err := decompress(file)
	if err != nil {
		file.Close()
		return nil, err
	}
	defer plain.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && !compressed {
		return file, nil
	}
	defer file.Close()
	const magicAt, magic = 257, "ustar"
	stream := bufio.NewReader(plain)
	head, err := stream.Peek(magicAt + len(magic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err != nil || string(head[magicAt:]) != magic { // or /dev/zero would fill the disk
		return nil, errNoTar
	}
	return spool(stream, "")
}

func (a *archive) index() error {
	content := io.NewSectionReader(a.file, 0, a.size)
	reader := tar.NewReader(content)
	for names := 0; names < maxIndexBytes; {
		header, err := reader.Next()
		switch {
		case err != nil && len(a.members) == 0:
			return errNoTar
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, tar.ErrHeader):
			return errors.New("the archive is corrupt: it has a bad tar header")
		case err != nil:
			return err
		}
		offset, err := content.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		names += len(header.Name) + len(header.Linkname) + indexEntry
		name := path.Clean("/" + header.Name)
		m := member{offset: offset, size: header.Size}
		switch header.Typeflag {
		case tar.TypeSymlink: // docker save stores a repeated layer so
			m.link = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			m.link = path.Clean("/" + header.Linkname)
		}
		a.members[name] = m
	}
	return nil // so many members make a rootfs, which is read as a stream
}

func (a *archive) open(name string) (io.ReadCloser, int64, error) {
	m, found := a.members[path.Clean("/"+name)]
	for hops := 0; m.link != "" && hops < 8; hops++ {
		m, found = a.members[m.link]
	}
	if !found || m.link != "" {
		return nil, 0, fs.ErrNotExist
	}
	return io.NopCloser(io.NewSectionReader(a.file, m.offset, m.size)), m.size, nil
}

func (a *archive) isRootfs() bool {
	for name := range a.members {
		top, _, _ := strings.Cut(name[1:], "/")
		if top == "usr" || top == "etc" || top == "lib" {
			return true
		}
	}
	return false
}

// OpenLayout reads an OCI layout, or an archive that has been extracted.
func OpenLayout(dir, name string) (*Image, error) {
	root, err := rootfs.Open(dir)
	if err != nil {
		return nil, err
	}
	img, err := fromStore(func(name string) (io.ReadCloser, int64, error) {
		node, err := root.Stat("/" + name)
		if err != nil {
			return nil, 0, err
		}
		file, err := root.Open(node)
		return file, node.Size, err
	}, name)
	if err != nil {
		root.Close()
		return nil, err
	}
	img.closer = rootCloser{root}
	return img, nil
}

type rootCloser struct{ root *rootfs.Root }

func (c rootCloser) Close() error {
	c.root.Close()
	return nil
}
