// Package image reads a container image from a registry, an archive, a layout or a store of blobs,
// without unpacking it to disk.
package image

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"

	"cudafit/internal/rootfs"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// Image is an image whose layers have not been read yet.
type Image struct {
	Config v1.Config
	layers []layer
	closer io.Closer
}

type layer struct {
	open   func() (io.ReadCloser, error)
	size   int64   // as stored
	diffID v1.Hash // of the uncompressed content; zero if there is none to check
}

// platform is the only one whose libraries the probe can load.
var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

func newImage(config *v1.ConfigFile, layers []layer) (*Image, error) {
	otherOS := config.OS != "" && config.OS != platform.OS
	otherProcessor := config.Architecture != "" && config.Architecture != platform.Architecture
	if otherOS || otherProcessor {
		return nil, fmt.Errorf("the image is for %s/%s, and cudafit here can judge only %s",
			config.OS, config.Architecture, platform)
	}
	if len(config.RootFS.DiffIDs) != len(layers) {
		return nil, fmt.Errorf("the image has %d layers, but its configuration lists %d",
			len(layers), len(config.RootFS.DiffIDs))
	}
	for i := range layers {
		layers[i].diffID = config.RootFS.DiffIDs[i]
	}
	return &Image{Config: config.Config, layers: layers}, nil
}

// FromTar makes an image of one layer, such as `docker export` writes. open is called for each pass.
func FromTar(open func() (io.ReadCloser, error)) *Image {
	return &Image{layers: []layer{{open: open}}}
}

// Layers lists the digests of the layers' contents.
func (img *Image) Layers() []string {
	var digests []string
	for _, layer := range img.layers {
		digests = append(digests, layer.diffID.String())
	}
	return digests
}

// Close releases the image's source. It may be called again.
func (img *Image) Close() {
	if img.closer != nil {
		img.closer.Close()
		img.closer = nil
	}
}

// decompress goes by the content, since archives name no media type and some registries a wrong one.
func decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	packed := &counter{Reader: r}
	buffered := bufio.NewReaderSize(packed, 256<<10)
	magic, err := buffered.Peek(6)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, false, err
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		plain, err = gzip.NewReader(buffered)
		return &proportionate{ReadCloser: plain, packed: packed}, true, err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return nil, true, err
		}
		return &proportionate{ReadCloser: decoder.IOReadCloser(), packed: packed}, true, nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ")), bytes.HasPrefix(magic, []byte("BZh91A")):
		return nil, true, errors.New("it is compressed with xz or bzip2, and only gzip and zstd are read")
	}
	return io.NopCloser(buffered), false, nil
}

// What a compressed stream may unpack to. Images shrink to about a third.
const maxRatio, freeOfRatio = 200, 64 << 20

// proportionate keeps a small archive from costing memory, disk and time without bound.
type proportionate struct {
	io.ReadCloser
	packed   *counter
	unpacked int64
}

func (p *proportionate) Read(buffer []byte) (int, error) {
	n, err := p.ReadCloser.Read(buffer)
	if p.unpacked += int64(n); p.unpacked > freeOfRatio+maxRatio*p.packed.read {
		return n, fmt.Errorf("%w: it unpacks to more than %d times its size; unpack it yourself if you trust it",
			rootfs.ErrLimit, maxRatio)
	}
	return n, err
}

// Decompress undoes gzip or zstd, and passes on what is not compressed.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	plain, _, err := decompress(r)
	return plain, err
}
