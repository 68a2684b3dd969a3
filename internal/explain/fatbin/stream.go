package fatbin

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"sort"

	"cudafit/internal/cuda/gpucode"
)

const windowSize = 64 << 10

// Scan is Read for a file that can only be read from its start to its end, as in an image's layer.
//
// An ELF file says where its sections are at its very end. So Scan keeps whatever may turn out to
// be a header as it passes, and then gives Read a file that has only those bytes.
func Scan(r io.Reader, size int64) (gpucode.Code, error) {
	if size < headerSize {
		return gpucode.Code{}, nil
	}
	header := make([]byte, headerSize)
	if _, err := io.ReadFull(r, header); err != nil {
		return gpucode.Code{}, err
	}
	table, ok := parseELFHeader(header, uint64(size))
	if !ok {
		return gpucode.Code{}, nil
	}
	names := &nameFinder{at: headerSize}
	s := &stream{Reader: bufio.NewReaderSize(io.TeeReader(r, names), windowSize), at: headerSize}
	s.keep(0, header)
	err := s.scanUntil(table.offset)
	for err == nil && s.at < table.offset+table.length {
		_, err = s.take(headerSize)
	}
	// patchelf, which has been over most wheels, moves sections behind their table.
	if err == nil {
		err = s.scanUntil(uint64(size))
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return gpucode.Code{}, err
	}
	kept := slices.Concat(s.kept, names.kept)
	slices.SortFunc(kept, func(a, b piece) int { return cmp.Compare(a.offset, b.offset) })
	return Read(kept, size)
}

// nameFinder keeps the names of the two sections wherever they occur in what is written to it.
type nameFinder struct {
	text []byte // the end of the last write, where a name may have begun, and then the present one
	at   int64  // the offset of text
	kept sparseFile
}

func (f *nameFinder) Write(data []byte) (int, error) {
	const prefix = ".nv"
	f.text = append(f.text, data...)
	for at := 0; len(f.kept) < maxHeaders; at += len(prefix) {
		skipped := bytes.Index(f.text[at:], []byte(prefix))
		if skipped < 0 {
			break
		}
		at += skipped
		for _, name := range []string{codeSection, runtimeSection} {
			if bytes.HasPrefix(f.text[at:], []byte(name)) {
				f.kept = append(f.kept, piece{f.at + int64(at), []byte(name)})
			}
		}
	}
	done := max(len(f.text)-len(runtimeSection), 0)
	f.text, f.at = append(f.text[:0], f.text[done:]...), f.at+int64(done)
	return len(data), nil
}

type stream struct {
	*bufio.Reader
	at   uint64
	kept sparseFile
}

// scanUntil moves on to an offset, and keeps the fatbins' headers on the way.
func (s *stream) scanUntil(end uint64) error {
	for s.at < end {
		if len(s.kept) > 2*maxHeaders {
			return corruptAt(s.at)
		}
		// Peeking at more than is there moves the buffer, which must not happen for every fatbin.
		window, err := s.Peek(int(min(end-s.at, uint64(max(s.Buffered(), 2*headerSize)))))
		if err != nil {
			return err
		}
		passed := bytes.Index(window, []byte(magic))
		found := passed >= 0
		switch {
		case found:
		case uint64(len(window)) == end-s.at:
			passed = len(window)
		default: // the magic may lie across the window's end
			passed = len(window) - len(magic)
		}
		err = s.skip(uint64(passed))
		if err == nil && found {
			err = s.fatbin(end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// fatbin keeps the headers of the fatbin that seems to begin here. If it is none, the scan goes on
// from the first header that makes no sense.
func (s *stream) fatbin(end uint64) error {
	if end-s.at < fatbinHeaderSize {
		return s.skip(end - s.at)
	}
	header, err := s.take(fatbinHeaderSize)
	if err != nil {
		return err
	}
	length := le.Uint64(header[len(magic):])
	if !within(s.at, length, end) {
		return nil
	}
	for end = s.at + length; end-s.at >= headerSize && len(s.kept) <= 2*maxHeaders; {
		header, err := s.Peek(headerSize)
		if err != nil {
			return err
		}
		_, length, ok := parseEntry(header, end-s.at)
		if !ok {
			return nil
		}
		s.keep(s.at, header)
		if err := s.skip(length); err != nil {
			return err
		}
	}
	return nil
}

// take keeps the next bytes and moves past them. They are valid until the next read.
func (s *stream) take(length int) ([]byte, error) {
	data, err := s.Peek(length)
	if err != nil {
		return nil, err
	}
	s.keep(s.at, data)
	return data, s.skip(uint64(length))
}

func (s *stream) skip(length uint64) error {
	s.at += length
	_, err := s.Discard(int(length))
	return err
}

func (s *stream) keep(offset uint64, data []byte) {
	s.kept = append(s.kept, piece{int64(offset), bytes.Clone(data)})
}

// sparseFile is zeros, but for its pieces, which are in order and no longer than a header.
type sparseFile []piece

type piece struct {
	offset int64
	data   []byte
}

func (f sparseFile) ReadAt(p []byte, offset int64) (int, error) {
	clear(p)
	first := sort.Search(len(f), func(i int) bool { return f[i].offset+headerSize > offset })
	for _, piece := range f[first:] {
		at := piece.offset - offset
		if at >= int64(len(p)) {
			break
		}
		copy(p[max(at, 0):], piece.data[min(max(-at, 0), int64(len(piece.data))):])
	}
	return len(p), nil
}
