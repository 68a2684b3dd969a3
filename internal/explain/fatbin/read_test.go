package fatbin

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	made "cudafit/tests/gpucode"

	"cudafit/internal/cuda/gpucode"
)

// readBothWays fails unless a stream gives what random access gives.
func readBothWays(t *testing.T, data []byte) (gpucode.Code, error) {
	t.Helper()
	code, err := Read(bytes.NewReader(data), int64(len(data)))
	streamed, streamErr := Scan(iotest.HalfReader(bytes.NewReader(data)), int64(len(data)))
	if !reflect.DeepEqual(code, streamed) || (err == nil) != (streamErr == nil) {
		t.Fatalf("Read gives %v and %v, but Scan %v and %v", code, err, streamed, streamErr)
	}
	return code, err
}

func fatbinOf(payload int, capabilities ...uint32) []byte {
	data := le.AppendUint64([]byte(magic), uint64(len(capabilities)*(headerSize+payload)))
	for _, capability := range capabilities {
		entry := make([]byte, headerSize+payload)
		entry[0], entry[4] = kindCubin, headerSize
		le.PutUint64(entry[8:], uint64(payload))
		le.PutUint32(entry[28:], capability)
		data = append(data, entry...)
	}
	return data
}

// layout is an ELF file: a header, other data, one section, its name and the section table.
type layout struct {
	other, section []byte
	name           string
	kind           elf.SectionType
	tableFirst     bool
}

func (l layout) bytes() []byte {
	names := "\x00" + l.name + "\x00"
	body := slices.Concat(l.other, l.section, []byte(names))
	bodyAt, tableAt := uint64(headerSize), uint64(headerSize+len(body))
	if l.tableFirst {
		bodyAt, tableAt = 3*headerSize, headerSize
	}
	sectionAt, length := bodyAt+uint64(len(l.other)), uint64(len(l.section))
	var header, table bytes.Buffer
	ident := [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', 2, 1}
	err := errors.Join(
		binary.Write(&header, le, elf.Header64{Ident: ident, Type: uint16(elf.ET_DYN), Shoff: tableAt, Shnum: 2}),
		binary.Write(&table, le, []elf.Section64{
			{Off: sectionAt + length, Size: uint64(len(names))},
			{Name: 1, Type: uint32(l.kind), Off: sectionAt, Size: length},
		}),
	)
	if err != nil {
		panic(err)
	}
	if l.tableFirst {
		return slices.Concat(header.Bytes(), table.Bytes(), body)
	}
	return slices.Concat(header.Bytes(), body, table.Bytes())
}

func withCode(parts ...[]byte) layout {
	return layout{name: ".nv_fatbin", section: slices.Concat(parts...)}
}

func TestLayouts(t *testing.T) {
	one, other := fatbinOf(8, 80, 90), fatbinOf(8, 70)
	with := func(change func(*layout)) []byte {
		l := withCode(one)
		change(&l)
		return l.bytes()
	}
	padded := withCode(other, make([]byte, 40), one, make([]byte, 8)).bytes()
	falseStart := with(func(l *layout) { l.other = []byte(magic + "and then text") })
	wild := withCode(one[:fatbinHeaderSize], bytes.Repeat([]byte{0xff}, len(one)-fatbinHeaderSize)).bytes()
	for name, c := range map[string]struct {
		file []byte
		want gpucode.Code
		err  error
	}{
		"plain":                  {withCode(one, one).bytes(), made.CodeOf("sm_80 sm_90", "sm_80 sm_90"), nil},
		"padded":                 {padded, made.CodeOf("sm_70", "sm_80 sm_90"), nil},
		"table first":            {with(func(l *layout) { l.tableFirst = true }), made.CodeOf("sm_80 sm_90"), nil},
		"a fatbin in other data": {with(func(l *layout) { l.other = other }), made.CodeOf("sm_80 sm_90"), nil},
		"a false start":          {falseStart, made.CodeOf("sm_80 sm_90"), nil},
		"another section":        {with(func(l *layout) { l.name = "__nv_relfatbin" }), gpucode.Code{}, nil},
		"debugging symbols":      {with(func(l *layout) { l.kind = elf.SHT_NOBITS }), gpucode.Code{}, nil},
		"a script":               {bytes.Repeat([]byte("#!/bin/sh\n"), 20), gpucode.Code{}, nil},
		"an empty file":          {nil, gpucode.Code{}, nil},
		"no fatbin":              {withCode([]byte("something else altogether")).bytes(), gpucode.Code{}, ErrCorrupt},
		"a fatbin cut short":     {withCode(one[:100]).bytes(), gpucode.Code{}, ErrCorrupt},
		"a wild entry":           {wild, gpucode.Code{}, ErrCorrupt},
		"too many entries":       {withCode(bytes.Repeat(fatbinOf(0, 80), maxHeaders)).bytes(), gpucode.Code{}, ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			code, err := readBothWays(t, c.file)
			if !reflect.DeepEqual(code, c.want) || !errors.Is(err, c.err) {
				t.Errorf("got %v and %v, want %v and %v", code, err, c.want, c.err)
			}
		})
	}
}

func TestHeadersAcrossTheWindowsEnd(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for before := windowSize - 300; before < windowSize+100; before++ {
		l := withCode(fatbinOf(random.IntN(3)*8, 80), fatbinOf(0, 90))
		l.other = make([]byte, before)
		data := l.bytes()
		code, err := Scan(bytes.NewReader(data), int64(len(data)))
		if err != nil || !reflect.DeepEqual(code, made.CodeOf("sm_80", "sm_90")) {
			t.Fatalf("after %d bytes: %v and %v", before, code, err)
		}
	}
}

func TestAFailedReadIsNoFileWithoutCode(t *testing.T) {
	data := withCode(fatbinOf(8, 80)).bytes()
	for readable := range len(data) {
		_, err := Read(bytes.NewReader(data[:readable]), int64(len(data)))
		_, streamErr := Scan(bytes.NewReader(data[:readable]), int64(len(data)))
		if err == nil || streamErr == nil || errors.Is(streamErr, ErrCorrupt) {
			t.Fatalf("with %d bytes readable: %v and %v", readable, err, streamErr)
		}
	}
}

type counter struct {
	io.ReaderAt
	total int
}

func (c *counter) ReadAt(p []byte, offset int64) (int, error) {
	c.total += len(p)
	return c.ReaderAt.ReadAt(p, offset)
}

func TestALargeLibraryCostsLittle(t *testing.T) {
	data := withCode(bytes.Repeat(fatbinOf(1<<20, 80, 90), 16)).bytes()
	r := &counter{ReaderAt: bytes.NewReader(data)}
	_, err := Read(r, int64(len(data)))
	if err != nil || r.total > 128<<10 {
		t.Errorf("read %d bytes: %v", r.total, err)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = Scan(bytes.NewReader(data), int64(len(data)))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || allocated > 1<<20 {
		t.Errorf("allocated %d bytes: %v", allocated, err)
	}
}

// A file of any bytes gives code, none or ErrCorrupt, and the code can be judged.
func FuzzFile(f *testing.F) {
	f.Add(withCode(fatbinOf(8, 80, 90), fatbinOf(0, 75)).bytes())
	f.Add(layout{name: ".nv_fatbin", section: fatbinOf(0, 80), other: []byte(magic), tableFirst: true}.bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		read, readErr := Read(bytes.NewReader(data), int64(len(data)))
		streamed, streamErr := Scan(bytes.NewReader(data), int64(len(data)))
		for _, err := range []error{readErr, streamErr} {
			if err != nil && !errors.Is(err, ErrCorrupt) {
				t.Error(err)
			}
		}
		for _, code := range []gpucode.Code{read, streamed} {
			if fit := code.Fit(90, 13000); fit.Failing > fit.Fatbins || fit.Fatbins > len(data)/headerSize {
				t.Errorf("got %+v", fit)
			}
		}
	})
}

// Whatever the section holds, an image's layer and its unpacked files get one answer.
func FuzzSection(f *testing.F) {
	f.Add(slices.Concat(fatbinOf(8, 80, 90), make([]byte, 8), fatbinOf(0, 75)))
	f.Add([]byte(magic)) // its length is then the section's name
	f.Fuzz(func(t *testing.T, section []byte) {
		if _, err := readBothWays(t, withCode(section).bytes()); err != nil && !errors.Is(err, ErrCorrupt) {
			t.Error(err)
		}
	})
}

func TestTheFlagOfZstdIsRead(t *testing.T) {
	for flags, want := range map[uint16]bool{0x8000: true, 0x2000: false} {
		fatbin := fatbinOf(8, 90)
		le.PutUint16(fatbin[len(magic)+8+40:], flags)
		code, err := readBothWays(t, layout{section: fatbin, name: ".nv_fatbin", kind: elf.SHT_PROGBITS}.bytes())
		if got := strings.Contains(fmt.Sprintf("%#v", code), "Zstd:true"); got != want || err != nil {
			t.Errorf("with the flags %#x: %#v, %v", flags, code, err)
		}
	}
}
