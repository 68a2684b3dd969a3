package gpu

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// A libcuda states nowhere which GPUs it serves. It does carry cubins of its own, as whole ELF files
// in its read-only data. They are spread over 70 MB, but the data begins with a table of them: one
// small kernel built for each family of GPUs, and then the next kernel likewise. That layout is seen
// in 575 to 595 and promised by nobody, so anything else gives no answer.
const (
	tableWindow   = 384 << 10 // how much is read; the first kernel takes up to 200 KiB
	tableMinimum  = 8         // capabilities; fewer may be a kernel that only some GPUs need
	maxSections   = 256
	elfHeaderSize = 64
	sectionSize   = 64
)

const (
	elfMagic     = "\x7fELF\x02\x01" // 64 bits, little-endian
	machineCUDA  = 190
	typeProgbits = 1
	flagsMask    = 7 // SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR
	flagAlloc    = 2
)

// OldestInLibrary is the oldest capability that a libcuda holds code for, by the library's own
// bytes. It is unknown where the library does not show that; Branches then decides. The library
// is not trusted: it is read three times, 400 KiB at most. An error is always the reader's.
func OldestInLibrary(r io.ReaderAt, size int64) (Capability, error) {
	start, err := readOnlyData(r, size)
	if start == 0 {
		return 0, err
	}
	window, err := readAt(r, size, start, tableWindow)
	if window == nil {
		return 0, err
	}
	var found []Capability
	for {
		at, capability := nextCubin(window)
		nextKernel := slices.Contains(found, capability)
		switch {
		case nextKernel && len(found) >= tableMinimum:
			return slices.Min(found), nil
		case nextKernel, capability == 0: // without the table's end, its oldest member may be yet to come
			return 0, nil
		}
		found = append(found, capability)
		window = window[at+elfHeaderSize:]
	}
}

// readOnlyData finds .rodata without its name: it is the largest section that is loaded and neither
// written nor run. It gives 0 if there is none that could hold the table.
func readOnlyData(r io.ReaderAt, size int64) (offset uint64, err error) {
	le := binary.LittleEndian
	header, err := readAt(r, size, 0, elfHeaderSize)
	if !bytes.HasPrefix(header, []byte(elfMagic)) || le.Uint16(header[58:]) != sectionSize {
		return 0, err
	}
	count := min(int(le.Uint16(header[60:])), maxSections)
	sections, err := readAt(r, size, le.Uint64(header[40:]), count*sectionSize)
	largest := uint64(tableWindow - 1)
	for section := range slices.Chunk(sections, sectionSize) {
		readOnly := le.Uint32(section[4:]) == typeProgbits && le.Uint64(section[8:])&flagsMask == flagAlloc
		if length := le.Uint64(section[32:]); readOnly && length > largest {
			offset, largest = le.Uint64(section[24:]), length
		}
	}
	return offset, err
}

// readAt gives nil for a range that does not lie in the file.
func readAt(r io.ReaderAt, size int64, offset uint64, length int) ([]byte, error) {
	if size < int64(length) || offset > uint64(size-int64(length)) {
		return nil, nil
	}
	data := make([]byte, length)
	n, err := r.ReadAt(data, int64(offset))
	if n < length {
		return nil, fmt.Errorf("read the library's GPU code: %w", cmp.Or(err, io.ErrUnexpectedEOF))
	}
	return data, nil
}

// nextCubin finds the first cubin's header, and the capability in its e_flags.
func nextCubin(data []byte) (at int, capability Capability) {
	for {
		skipped := bytes.Index(data[at:], []byte(elfMagic))
		if skipped < 0 || at+skipped+elfHeaderSize > len(data) {
			return 0, 0
		}
		at += skipped
		header := data[at:]
		// Version 8 of the cubins' ABI moved the capability from the first byte to the second.
		capability = Capability(header[48])
		if header[8] >= 8 {
			capability = Capability(header[49])
		}
		if binary.LittleEndian.Uint16(header[18:]) == machineCUDA && capability != 0 {
			return at, capability
		}
		at += len(elfMagic)
	}
}
