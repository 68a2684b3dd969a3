package image

import "io"

// Decompress undoes gzip or zstd, and passes on what is not compressed.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	plain, _, err := decompress(r)
	return plain, err
}

// Count shows how far the reading of something other than a layer has come. Call Clear after it.
func (p *Progress) Count(r io.Reader, label string, size int64) io.Reader {
	if p == nil {
		return r
	}
	return &counted{Reader: r, Progress: p, label: label, size: size, next: p.Quiet}
}

// Clear takes the line of progress off a terminal.
func (p *Progress) Clear() { p.clear() }
