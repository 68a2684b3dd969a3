package ldcache_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"cudafit/internal/loader/ldcache"
)

var le = binary.LittleEndian

func words(numbers ...uint32) []byte {
	var out []byte
	for _, n := range numbers {
		out = le.AppendUint32(out, n)
	}
	return out
}

type section struct {
	tag, flags uint32
	body       []byte
}

// withSections gives a cache without extensions an extension directory, as glibc's dl-cache.h has it.
func withSections(cache []byte, sections ...section) []byte {
	pad := func(data []byte) []byte { return append(data, make([]byte, -len(data)&7)...) }
	out := pad(slices.Clone(cache))
	le.PutUint32(out[32:], uint32(len(out)))
	out = append(out, words(0xeaa42174, uint32(len(sections)))...)
	var bodies []byte
	first := len(out) + 16*len(sections)
	for _, s := range sections {
		out = append(out, words(s.tag, s.flags, uint32(first+len(bodies)), uint32(len(s.body)))...)
		bodies = pad(append(bodies, s.body...))
	}
	return append(out, bodies...)
}

func sectionsOf(t *testing.T, cache []byte) []section {
	directory := cache[le.Uint32(cache[32:]):]
	var sections []section
	for i := range le.Uint32(directory[4:]) {
		row := directory[8+16*i:]
		offset := le.Uint32(row[8:])
		if offset%8 != 0 {
			t.Errorf("section %d has lost its alignment", i)
		}
		sections = append(sections, section{le.Uint32(row), le.Uint32(row[4:]), cache[offset:][:le.Uint32(row[12:])]})
	}
	return sections
}

// stringAt reads a string as the loader does, which takes none from outside the block of strings.
func stringAt(cache []byte, offset uint32) string {
	start := 48 + 24*le.Uint32(cache[20:])
	if offset < start || offset >= start+le.Uint32(cache[24:]) {
		return "(outside the strings)"
	}
	text, _, _ := bytes.Cut(cache[offset:], []byte{0})
	return string(text)
}

func largeCache(entries int) []byte {
	names := make([]string, entries)
	for i := range names {
		names[i] = fmt.Sprintf("libsomething%d.so.1", i)
	}
	return prefer(new(ldcache.Cache), "/usr/lib/x86_64-linux-gnu", names).Bytes()
}

func TestEditKeepsExtensionSections(t *testing.T) {
	plain := largeCache(50)
	first := uint32(bytes.Index(plain, []byte("/usr/lib"))) // which a longer table displaces
	last := uint32(bytes.LastIndex(plain, []byte("/usr/lib")))
	tunables := words(0x7c3ba94f, 0x01000000, 1, 0 /* a row: */, 1, 7, first, last, 0, 0, first, 0)
	before := withSections(plain,
		section{0, 0, []byte("ldconfig")},
		section{1, 0, words(first)},
		section{2, 0, tunables},
		section{77, 5, append(words(last), bytes.Repeat([]byte("later"), 2000)...)},
	)
	data := before
	for _, names := range [][]string{{"libcuda.so.1", "libnvidia-nvvm.so.4"}, {"libcuda.so.1"}, nil, {"a", "b", "c"}} {
		cache, err := ldcache.Parse(data)
		if err != nil {
			t.Fatal(err)
		}
		data = prefer(cache, "/place", names).Bytes()
		was, now := sectionsOf(t, before), sectionsOf(t, data)
		if len(now) != len(was) {
			t.Fatalf("with %v there are %d sections", names, len(now))
		}
		for _, i := range []int{0, 3} {
			if now[i].tag != was[i].tag || now[i].flags != was[i].flags || !bytes.Equal(now[i].body, was[i].body) {
				t.Errorf("with %v, section %d has changed", names, i)
			}
		}
		for _, pointer := range [][2]int{{1, 0}, {2, 24}, {2, 28}, {3, 0}} {
			i, at := pointer[0], pointer[1]
			got, want := stringAt(data, le.Uint32(now[i].body[at:])), stringAt(before, le.Uint32(was[i].body[at:]))
			if got != want {
				t.Errorf("with %v, section %d points at %q and not at %q", names, i, got, want)
			}
		}
		if !bytes.Equal(now[2].body[32:], tunables[32:]) {
			t.Errorf("with %v, a tunable's number has changed", names)
		}
	}
}

func BenchmarkEdit(b *testing.B) {
	data := largeCache(3000)
	b.ReportAllocs()
	for b.Loop() {
		cache, err := ldcache.Parse(data)
		if err != nil {
			b.Fatal(err)
		}
		prefer(cache, "/place", []string{"libcuda.so.1", "libnvidia-nvvm.so.4", "libcudadebugger.so.1"}).Bytes()
	}
}
