package source

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/xi2/xz"

	"cudafit/internal/source/image"
	"cudafit/internal/store/stage"
)

// Limits on an archive, with all that it holds beside the set.
const (
	MaxUnpacked = 8 << 30
	MaxEntries  = 1_000_000
	// maxTrailer is far more than the padding that any tar puts after the end.
	maxTrailer = 16 << 20
)

var (
	errImageArchive = errors.New("it is an image inside a package")
	errUnknown      = errors.New("it is no deb, rpm, conda package, tar archive or image")
)

// tar offers the files of a tar archive, compressed or not.
func (r reader) tar(packed io.Reader, size int64) error {
	plain, err := decompress(r.counted(packed, size))
	if err != nil {
		return damaged(err)
	}
	defer plain.Close()
	stream := &unpacked{Reader: plain}
	archive := tar.NewReader(stream)
	var limit budget
	for {
		header, err := archive.Next()
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // admit judges paths
			return stream.finish(err, limit.entries)
		}
		if belongsToImage(header.Name) {
			return errImageArchive
		}
		if err := limit.admit(header.Name, header.Size); err != nil {
			return err
		}
		var content io.Reader
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse:
			content = archive
		case tar.TypeSymlink:
			err = checkLink(header.Name, header.Linkname)
		}
		if err == nil {
			err = r.area.Offer(r.ctx, path.Clean(header.Name), header.Size, content)
		}
		if err != nil {
			return err
		}
	}
}

func decompress(packed io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(packed, 256<<10)
	magic, err := buffered.Peek(6)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ")):
		plain, err := xz.NewReader(buffered, xz.DefaultDictMax)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	}
	return image.Decompress(buffered)
}

// unpacked is a decompressor's output. It remembers why that ended, since archive/tar does not say.
type unpacked struct {
	io.Reader
	ranOut bool
	err    error
}

func (u *unpacked) Read(buffer []byte) (int, error) {
	n, err := u.Reader.Read(buffer)
	if errors.Is(err, io.EOF) {
		u.ranOut = n == 0
	} else if err != nil {
		u.err = damaged(err)
		return n, u.err
	}
	return n, err
}

// finish interprets the error that ended an archive.
func (u *unpacked) finish(err error, entries int) error {
	ranOut := u.ranOut
	if u.err == nil { // a compressed stream's checksum comes after the data that it is for
		_, u.err = io.Copy(io.Discard, io.LimitReader(u, maxTrailer))
	}
	switch {
	case u.err != nil:
		return u.err
	case entries == 0:
		return errUnknown
	case !errors.Is(err, io.EOF):
		return damaged(err)
	case ranOut: // archive/tar does not miss the two empty blocks at the end
		return errCutShort
	}
	return nil
}

// belongsToImage knows the top of an OCI layout and of what `docker save` writes.
func belongsToImage(name string) bool {
	const digestLength = 64
	top, _, _ := strings.Cut(path.Clean(name), "/")
	stem, _, _ := strings.Cut(strings.TrimPrefix(top, "sha256:"), ".")
	isDigest := len(stem) == digestLength && strings.Trim(stem, "0123456789abcdef") == ""
	return isDigest || top == "oci-layout" || top == "blobs"
}

// budget holds an archive to the limits by its headers, before their content is unpacked.
type budget struct {
	entries int
	size    int64
}

func (b *budget) admit(name string, size int64) error {
	b.entries++
	b.size += min(size, MaxUnpacked+1)
	switch {
	case !filepath.IsLocal(name):
		return fmt.Errorf("its path %.200q leaves the archive", name)
	case size < 0 || b.size > MaxUnpacked || b.entries > MaxEntries:
		return fmt.Errorf("unpacked, it is past the limit of %d GiB or %d files", MaxUnpacked>>30, MaxEntries)
	}
	return nil
}

// checkLink refuses a library's link that climbs out of the archive. No link is ever followed, but a
// package with such a one is not NVIDIA's. An absolute link is usual, and means the archive's top.
func checkLink(name, target string) error {
	member, _, _ := stage.Identify(path.Base(name))
	if member.Stem != "" && !path.IsAbs(target) && !filepath.IsLocal(path.Join(path.Dir(name), target)) {
		return fmt.Errorf("its link %.200q leaves the archive", name)
	}
	return nil
}
