// Package shim writes a shared library that has no code.
//
// The host's OpenCL opens its compilers by SONAME, and crashes on those of a compat. A shim takes OpenCL's name and
// depends on the real library, whose symbols dlsym then finds through it. Its RPATH, which glibc also applies to
// what its dependencies open, leads to the host's compilers.
package shim

import (
	"encoding/binary"
	"runtime"
)

// The numbers of the ELF format that are used.
const (
	ptLoad, ptDynamic, ptGNUStack        = 1, 2, 0x6474e551
	dtNeeded, dtHash, dtStrtab, dtSymtab = 1, 4, 5, 6
	dtStrsz, dtSyment, dtSoname, dtRpath = 10, 11, 14, 15

	headerSize, segmentSize, symbolSize = 64, 56, 24
	dynamicSize, hashSize               = 9 * 16, 16
)

// Library is the file of a shim that is called soname, and that loads the library at the path needed.
func Library(soname, needed, rpath string) []byte {
	const (
		dynamicAt = headerSize + 3*segmentSize
		hashAt    = dynamicAt + dynamicSize
		symbolsAt = hashAt + hashSize
		namesAt   = symbolsAt + symbolSize
	)
	names := "\x00" + soname + "\x00" + needed + "\x00" + rpath + "\x00"
	size := namesAt + len(names)
	machine := 62
	if runtime.GOARCH == "arm64" {
		machine = 183
	}
	file := []byte("\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00")
	put := func(width int, values ...int) {
		for _, value := range values {
			file = binary.LittleEndian.AppendUint64(file, uint64(value))[:len(file)+width]
		}
	}
	segment := func(kind, at, length, alignment int) {
		const readWrite = 6
		put(4, kind, readWrite)
		put(8, at, at, at, length, length, alignment)
	}
	const sharedObject = 3
	put(2, sharedObject, machine)
	put(4, 1)                                    // version
	put(8, 0, headerSize, 0)                     // entry, segments, sections
	put(4, 0)                                    // flags
	put(2, headerSize, segmentSize, 3, 64, 0, 0) // sizes and counts
	segment(ptLoad, 0, size, 64<<10)
	segment(ptDynamic, dynamicAt, dynamicSize, 8)
	segment(ptGNUStack, 0, 0, 16) // or glibc would take it to need an executable stack
	put(8, dtSoname, 1, dtNeeded, 2+len(soname), dtRpath, 3+len(soname)+len(needed))
	put(8, dtHash, hashAt, dtSymtab, symbolsAt, dtSyment, symbolSize, dtStrtab, namesAt, dtStrsz, len(names), 0, 0)
	put(4, 1, 1, 0, 0) // one empty bucket
	put(8, 0, 0, 0)    // the null symbol
	return append(file, names...)
}
