package image

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

type visitor func(header *tar.Header, at position, content io.Reader) error

// read goes through one layer, and checks it against its digest.
func (f *Files) read(number int, visit visitor) error {
	layer := f.image.layers[number]
	blob, err := layer.open()
	if err == nil {
		defer blob.Close()
		defer f.progress.Clear()
		label := fmt.Sprintf("reading layer %d of %d", number+1, len(f.image.layers))
		counted := f.progress.Count(blob, label, layer.size)
		err = readLayer(counted, number, layer.diffID, visit)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut short")
	}
	if err != nil {
		return fmt.Errorf("layer %d of %d: %w", number+1, len(f.image.layers), err)
	}
	return nil
}

func readLayer(blob io.Reader, number int, diffID v1.Hash, visit visitor) error {
	plain, _, err := decompress(blob)
	if err != nil {
		return err
	}
	defer plain.Close()
	sum, err := v1.Hasher(cmp.Or(diffID.Algorithm, "sha256"))
	if err != nil {
		return err
	}
	stream := &counter{Reader: io.TeeReader(plain, sum)}
	archive := tar.NewReader(stream)
	for at := (position{layer: number}); ; at.header++ {
		header, err := archive.Next()
		// Without a digest, only the blocks of zeros at its end tell a whole archive from one cut between two files.
		if errors.Is(err, io.EOF) && diffID.Hex == "" && stream.ranOut {
			return io.ErrUnexpectedEOF
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := visit(header, at, archive); err != nil {
			return fmt.Errorf("%.200s: %w", header.Name, err)
		}
	}
	// The digest covers the padding after the last file too.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	if diffID.Hex != "" && diffID.Hex != fmt.Sprintf("%x", sum.Sum(nil)) {
		return fmt.Errorf("it is corrupt: its content does not have the digest %s", diffID)
	}
	return nil
}

type counter struct {
	io.Reader
	read   int64
	ranOut bool // a read has found nothing more
}

func (c *counter) Read(buffer []byte) (int, error) {
	n, err := c.Reader.Read(buffer)
	c.read += int64(n)
	c.ranOut = n == 0 && errors.Is(err, io.EOF)
	return n, err
}
