// Package ldcache reads and edits glibc's /etc/ld.so.cache.
//
// A cache is a table of entries, sorted for a binary search, that point into a block of strings.
// It is read where it lies, and an edit is written once into a new buffer, since fresh memory is
// what costs time at a start. The strings are only added to, so work and output stay linear in the
// input however the entries overlap. All three layouts are understood, and a cache keeps the one
// that it has: "new" (the default since glibc 2.32), "old", and "compat", which is one after the other.
package ldcache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
	"runtime"
)

// MaxSize bounds a cache. That of a large image has 100 KiB.
const MaxSize = 4 << 20

// ErrCorrupt marks a cache that glibc's loader would ignore.
var ErrCorrupt = errors.New("not a valid loader cache")

// The two headers and their entries, as in glibc's dl-cache.h.
const (
	oldMagic   = "ld.so-1.7.0"
	oldCountAt = 12
	oldHeader  = 16
	oldEntry   = 12

	newMagic        = "glibc-ld.so.cache1.1"
	newCountAt      = 20
	newStringsAt    = 24 // their length
	newFlagsAt      = 28
	newExtensionsAt = 32
	newHeader       = 48
	newEntry        = 24

	endianMask   = 3
	littleEndian = 2
	maxString    = 4096
)

// The flags of an entry for a 64-bit glibc.
const (
	flagsX86   = 0x0303
	flagsARM64 = 0x0a03
)

var le = binary.LittleEndian

type layout int

const (
	layoutNew layout = iota
	layoutOld
	layoutCompat
)

// entry is how a row of the table begins. Its name and path count from the start of Cache.strings.
type entry struct{ flags, name, path uint32 }

// Cache is a loader cache. The zero value is an empty one.
type Cache struct {
	data     []byte // the whole file, of which the other slices are parts
	layout   layout
	table    []byte
	count    int    // of its rows
	strings  []byte // ends in a NUL
	base     uint32 // the offset by which the file refers to the first of the strings
	sections []section
}

// Entry maps a library's name to its path.
type Entry struct{ Name, Path string }

// nativeFlags marks an entry for this machine's 64-bit glibc.
func nativeFlags() uint32 {
	if runtime.GOARCH == "arm64" {
		return flagsARM64
	}
	return flagsX86
}

// Parse reads a cache, and keeps data. Entries that point outside it are passed over.
func Parse(data []byte) (*Cache, error) {
	c := &Cache{data: data}
	start := 0
	if bytes.HasPrefix(data, []byte(oldMagic)) && len(data) >= oldHeader {
		end := oldHeader + int(le.Uint32(data[oldCountAt:]))*oldEntry
		if end > len(data) {
			return nil, ErrCorrupt
		}
		start = min(align(end, 8), len(data))
		if !bytes.HasPrefix(data[start:], []byte(newMagic)) {
			// A new header that is out of line could come into line when an edit changes the table's length.
			if bytes.Contains(data[end:min(end+8+len(newMagic), len(data))], []byte(newMagic)) {
				return nil, ErrCorrupt
			}
			c.layout, c.table, c.strings = layoutOld, data[oldHeader:end], terminated(data[end:])
			c.count = len(c.table) / oldEntry
			return c, nil
		}
		c.layout = layoutCompat
	}
	part := data[start:]
	if len(part) < newHeader || !bytes.HasPrefix(part, []byte(newMagic)) {
		return nil, ErrCorrupt
	}
	flags := part[newFlagsAt]
	otherEndian := flags != 0 && flags&endianMask != littleEndian
	end := newHeader + int(le.Uint32(part[newCountAt:]))*newEntry
	if otherEndian || end > len(part) {
		return nil, ErrCorrupt
	}
	c.table, c.strings, c.base = part[newHeader:end], part[end:], uint32(end)
	c.count = len(c.table) / newEntry
	// Unlike the strings' offsets, those of the extensions count from the start of the file.
	if at := int(le.Uint32(part[newExtensionsAt:])); at >= start+end && hasExtensions(data, at) {
		c.sections = readSections(data, at)
		c.strings = data[start+end : at]
	}
	c.strings = terminated(c.strings)
	return c, nil
}

func terminated(strings []byte) []byte { return strings[:bytes.LastIndexByte(strings, 0)+1] }

// row is the bytes of the table from row i on.
func (c *Cache) row(i int) []byte {
	if c.layout == layoutOld {
		return c.table[i*oldEntry:]
	}
	return c.table[i*newEntry:]
}

// entry decodes the part of a row that all layouts have.
func (c *Cache) entry(i int) entry {
	row := (*[oldEntry]byte)(c.row(i))
	return entry{le.Uint32(row[:]), le.Uint32(row[4:]) - c.base, le.Uint32(row[8:]) - c.base}
}

func (c *Cache) valid(e entry) bool {
	return int(e.name) < len(c.strings) && int(e.path) < len(c.strings)
}

func textAt(strings []byte, offset uint32) []byte {
	rest := strings[offset:]
	text, _, _ := bytes.Cut(rest[:min(len(rest), maxString)], []byte{0})
	return text
}

// Entries yields the entries for this architecture whose name keep accepts, in the loader's order.
func (c *Cache) Entries(keep func(name []byte) bool) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for i := range c.count {
			e := c.entry(i)
			if !c.valid(e) || e.flags != nativeFlags() {
				continue
			}
			name := textAt(c.strings, e.name)
			if keep(name) && !yield(Entry{string(name), string(textAt(c.strings, e.path))}) {
				return
			}
		}
	}
}

// Bytes is the cache as a file, in the layout that it was read in. The caller must not change it.
func (c *Cache) Bytes() []byte {
	if c.data == nil {
		return (&edit{Cache: c}).encode()
	}
	return c.data
}

func align(n, to int) int { return (n + to - 1) / to * to }
