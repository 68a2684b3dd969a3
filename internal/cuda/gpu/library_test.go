package gpu_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"testing"

	"cudafit/internal/cuda/gpu"
	"cudafit/tests/rig"
)

const dataStart, dataSize = 4096, 400 << 10

var table = []byte{90, 88, 87, 86, 80, 75, 121, 120, 100, 90}

// library makes an ELF file whose read-only data starts with cubins, step bytes apart.
func library(step int, capabilities ...byte) []byte {
	le := binary.LittleEndian
	file := make([]byte, dataStart+dataSize)
	copy(file, "\x7fELF\x02\x01")
	le.PutUint64(file[40:], 64)
	le.PutUint16(file[58:], 64)
	le.PutUint16(file[60:], 1)
	section := file[64:]
	le.PutUint32(section[4:], 1)
	le.PutUint64(section[8:], 2)
	le.PutUint64(section[24:], dataStart)
	le.PutUint64(section[32:], dataSize)
	for i, capability := range capabilities {
		cubin := file[dataStart+i*step:]
		copy(cubin, "\x7fELF\x02\x01")
		cubin[18] = 190
		if capability >= 100 {
			cubin[8], cubin[48], cubin[49] = 8, 2, capability
		} else {
			cubin[8], cubin[48] = 7, capability
		}
	}
	return file
}

func TestOldestInLibrary(t *testing.T) {
	for name, c := range map[string]struct {
		file []byte
		want gpu.Capability
	}{
		"a table":                  {library(9000, table...), 75},
		"only the newer header":    {library(9000, 130, 121, 120, 110, 107, 103, 101, 100, 130), 100},
		"a kernel for some GPUs":   {library(9000, 90, 100, 120, 90, 100, 120), 0},
		"a table that has no end":  {library(44000, table...), 0},
		"no cubins":                {library(0), 0},
		"a file that is cut short": {library(9000, table...)[:100000], 0},
		"an empty file":            {nil, 0},
	} {
		got, err := gpu.OldestInLibrary(bytes.NewReader(c.file), int64(len(c.file)))
		if got != c.want || err != nil {
			t.Errorf("%s: got %d and %v, want %d", name, got, err, c.want)
		}
	}
}

func TestAFailedReadOfALibraryIsAnError(t *testing.T) {
	file := library(9000, table...)
	for _, readable := range []int{0, 100, 9000} {
		_, err := gpu.OldestInLibrary(bytes.NewReader(file[:readable]), int64(len(file)))
		if !errors.Is(err, io.EOF) {
			t.Errorf("with %d bytes readable: %v", readable, err)
		}
	}
}

func TestRealLibrariesAgreeWithTheTable(t *testing.T) {
	r := rig.New(t)
	for _, c := range []struct {
		release string
		branch  int
		want    gpu.Capability
	}{{"575.57.08", 575, 50}, {"590.48.01", 590, 75}, {"595.45.04", 595, 75}} {
		data, err := os.ReadFile(r.RealRelease(c.release) + "/libcuda.so.1")
		r.Must(err)
		got, err := gpu.OldestInLibrary(bytes.NewReader(data), int64(len(data)))
		if got != c.want || err != nil {
			t.Errorf("%s: got %d and %v, want %d", c.release, got, err, c.want)
		}
		for _, capability := range gpu.Capabilities() {
			if capability <= 75 && capability.Branches().Holds(c.branch) != (capability >= got) {
				t.Errorf("%s and the table differ on %v", c.release, capability)
			}
		}
	}
}

type countingReader struct {
	io.ReaderAt
	total int
}

func (c *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	c.total += len(p)
	return c.ReaderAt.ReadAt(p, offset)
}

// The fuzzer's bytes are the file's start; the rest is zeros, so that inputs stay small.
func FuzzOldestInLibrary(f *testing.F) {
	f.Add(library(64, table...)[:dataStart+640])
	f.Fuzz(func(t *testing.T, start []byte) {
		file := make([]byte, dataStart+dataSize)
		copy(file, start)
		r := &countingReader{ReaderAt: bytes.NewReader(file)}
		got, err := gpu.OldestInLibrary(r, int64(len(file)))
		if err != nil || got < 0 || got > 255 || r.total > 401<<10 {
			t.Errorf("got %d and %v after %d bytes", got, err, r.total)
		}
	})
}
