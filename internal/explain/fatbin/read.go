// Package fatbin reads which GPUs a library or a program holds code for. It reads the headers in the
// ELF section .nv_fatbin, and decompresses nothing.
package fatbin

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/gpucode"
)

// The sections that nvcc adds: the GPU code, and the records by which the CUDA runtime finds it.
const (
	codeSection    = ".nv_fatbin\x00"
	runtimeSection = ".nvFatBinSegment\x00"
)

// The section is a row of fatbins, one for each source file. A fatbin is a header and a row of
// entries, one for each target. An entry is a header and a payload, which may be compressed.
// NVIDIA does not publish this layout; the tests hold it against cuobjdump.
const (
	magic = "\x50\xed\x55\xba\x01\x00\x10\x00" // with version 1 and a header of 16 bytes

	fatbinHeaderSize = 16
	headerSize       = 64 // of an ELF file, of a section, and the fixed part of an entry's

	kindPTX      = 1
	kindCubin    = 2
	flagSpecific = 1 << 20 // sm_90a
	flagFamily   = 1 << 21 // sm_100f
)

// Limits, so that a file that nobody trusts costs bounded time and memory.
const (
	maxHeaders = 1 << 18 // of fatbins and their entries
	maxTargets = 256     // of one fatbin
	maxGroups  = 1024
	maxNames   = 4 << 20 // bytes of section names
	maxPadding = 4096    // between two fatbins
)

// ErrCorrupt means that a file has a section of GPU code that cannot be read as such.
var ErrCorrupt = errors.New("its GPU code is corrupt or of an unknown format")

var le = binary.LittleEndian

// Read lists the GPU code of a library or a program by its headers. Any other file holds none.
func Read(r io.ReaderAt, size int64) (gpucode.Code, error) {
	f := &file{ReaderAt: r, size: uint64(max(size, 0))}
	sections, err := f.sections()
	if err != nil {
		return gpucode.Code{}, err
	}
	_, f.code.UsesRuntime = sections[runtimeSection]
	section := sections[codeSection]
	if !f.holds(section.Off, section.Size) {
		return gpucode.Code{}, fmt.Errorf("%w: the file is cut short", ErrCorrupt)
	}
	if err := f.walk(section.Off, section.Off+section.Size); err != nil {
		return gpucode.Code{}, err
	}
	return f.code, nil
}

type file struct {
	io.ReaderAt
	size    uint64
	headers int // how many have been read
	code    gpucode.Code
}

func (f *file) holds(offset, length uint64) bool { return within(offset, length, f.size) }

func within(offset, length, end uint64) bool { return offset <= end && length <= end-offset }

func (f *file) read(offset, length uint64) ([]byte, error) {
	data := make([]byte, length)
	n, err := f.ReadAt(data, int64(offset))
	if n < len(data) {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return data, nil
}

// sectionTable is where an ELF header puts the section headers, and which of them is the names'.
type sectionTable struct{ offset, length, names uint64 }

// parseELFHeader accepts a 64-bit library or program whose section headers lie in the file.
func parseELFHeader(header []byte, size uint64) (sectionTable, bool) {
	kind := elf.Type(le.Uint16(header[16:]))
	loadable := bytes.HasPrefix(header, []byte(elf.ELFMAG+"\x02\x01")) && (kind == elf.ET_DYN || kind == elf.ET_EXEC)
	table := sectionTable{
		offset: le.Uint64(header[40:]),
		length: uint64(le.Uint16(header[60:])) * headerSize,
		names:  uint64(le.Uint16(header[62:])),
	}
	sound := table.offset >= headerSize && table.names*headerSize < table.length
	return table, loadable && sound && within(table.offset, table.length, size)
}

// sections finds the two that matter. debug/elf would read as many names as the file asks for.
func (f *file) sections() (map[string]elf.Section64, error) {
	if f.size < headerSize {
		return nil, nil
	}
	header, err := f.read(0, headerSize)
	if err != nil {
		return nil, err
	}
	table, ok := parseELFHeader(header, f.size)
	if !ok {
		return nil, nil
	}
	all := make([]elf.Section64, table.length/headerSize)
	if err := binary.Read(io.NewSectionReader(f, int64(table.offset), int64(table.length)), le, all); err != nil {
		return nil, err
	}
	namesAt := all[table.names]
	if !f.holds(namesAt.Off, namesAt.Size) {
		return nil, nil
	}
	names, err := f.read(namesAt.Off, min(namesAt.Size, maxNames))
	if err != nil {
		return nil, err
	}
	found := map[string]elf.Section64{}
	for _, section := range all {
		// A file of debugging symbols names every section of its library, and holds none of them.
		if int(section.Name) >= len(names) || elf.SectionType(section.Type) == elf.SHT_NOBITS {
			continue
		}
		for _, name := range []string{codeSection, runtimeSection} {
			if bytes.HasPrefix(names[section.Name:], []byte(name)) {
				found[name] = section
			}
		}
	}
	return found, nil
}

// walk goes through the fatbins between two offsets.
func (f *file) walk(at, end uint64) error {
	for start := at; at < end; {
		// The linker may pad before a fatbin.
		block, err := f.read(at, min(end-at, maxPadding+fatbinHeaderSize))
		if err != nil {
			return err
		}
		padding := bytes.Index(block, []byte(magic))
		switch found := padding >= 0 && padding+fatbinHeaderSize <= len(block); {
		case !found && at > start && end-at <= maxPadding:
			return nil
		case !found:
			return corruptAt(at)
		}
		at += uint64(padding) + fatbinHeaderSize
		length := le.Uint64(block[padding+len(magic):])
		if !within(at, length, end) {
			return corruptAt(at)
		}
		if err := f.fatbin(at, at+length); err != nil {
			return err
		}
		at += length
	}
	return nil
}

func corruptAt(offset uint64) error { return fmt.Errorf("%w, at offset %d", ErrCorrupt, offset) }

// fatbin reads the entries between two offsets, and counts the fatbin with those like it.
func (f *file) fatbin(at, end uint64) error {
	var targets []gpucode.Target
	var cubins, emptyCubins int
	f.headers++
	for end-at >= headerSize && f.headers <= maxHeaders && len(targets) <= maxTargets {
		header, err := f.read(at, headerSize)
		if err != nil {
			return err
		}
		target, length, ok := parseEntry(header, end-at)
		if !ok {
			return corruptAt(at)
		}
		if !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
		if target.Kind == gpucode.Cubin {
			cubins++
		}
		if isEmptyCubin(target, header) {
			emptyCubins++
		}
		at += length
		f.headers++
	}
	if cubins > 0 && emptyCubins == cubins {
		f.code.Empty = gpucode.WithFatbin(f.code.Empty, targets)
	} else {
		f.code.Groups = gpucode.WithFatbin(f.code.Groups, targets)
	}
	if f.headers > maxHeaders || len(targets) > maxTargets || len(f.code.Groups)+len(f.code.Empty) > maxGroups {
		return fmt.Errorf("%w: it has more entries than any real library", ErrCorrupt)
	}
	return nil
}

// isEmptyCubin goes by the size, since the payload is not read. In CUDA 12's format an empty cubin has
// 760 to 960 bytes, and one with the least of kernels 1,864. In CUDA 13's they have up to 2,248, and 2,856.
func isEmptyCubin(target gpucode.Target, header []byte) bool {
	size := max(le.Uint64(header[8:]), le.Uint64(header[56:])) // as stored, and when decompressed
	limit := uint64(1400)
	if target.Version.Minor >= 8 {
		limit = 2560
	}
	const least = 512 // what is smaller is no ELF file, and nothing is known of it
	return target.Kind == gpucode.Cubin && least <= size && size < limit
}

// parseEntry reads an entry's header, and gives the entry's whole length, which must be within room.
func parseEntry(header []byte, room uint64) (target gpucode.Target, length uint64, ok bool) {
	headerLength, payloadLength := uint64(le.Uint32(header[4:])), le.Uint64(header[8:])
	if headerLength < headerSize || !within(headerLength, payloadLength, room) {
		return gpucode.Target{}, 0, false
	}
	target = gpucode.Target{
		Kind:       gpucode.Other,
		Version:    gpucode.Version{Major: int(le.Uint16(header[26:])), Minor: int(le.Uint16(header[24:]))},
		Capability: gpu.Capability(le.Uint32(header[28:])),
	}
	switch le.Uint16(header) {
	case kindPTX:
		target.Kind = gpucode.PTX
	case kindCubin:
		target.Kind = gpucode.Cubin
	}
	const flagZstd = 0x8000
	flags := le.Uint64(header[40:])
	target.Zstd = flags&flagZstd != 0
	switch {
	case flags&flagSpecific != 0:
		target.Suffix = gpucode.Specific
	case flags&flagFamily != 0:
		target.Suffix = gpucode.Family
	}
	return target, headerLength + payloadLength, true
}
