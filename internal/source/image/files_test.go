package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"testing"

	"cudafit/internal/rootfs"
)

func tarOf(tb testing.TB, headers ...tar.Header) []byte {
	tb.Helper()
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, header := range headers {
		if err := w.WriteHeader(&header); err != nil {
			tb.Fatal(err)
		}
		if _, err := w.Write(bytes.Repeat([]byte{'x'}, int(header.Size))); err != nil {
			tb.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		tb.Fatal(err)
	}
	return buffer.Bytes()
}

func file(name string, size int64) tar.Header { return tar.Header{Name: name, Size: size} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: kind, Linkname: target}
}

// imageOf counts the passes over its layers in reads.
func imageOf(reads *int, layers ...[]byte) *Image {
	img := &Image{}
	for _, content := range layers {
		img.layers = append(img.layers, layer{open: func() (io.ReadCloser, error) {
			*reads++
			return io.NopCloser(bytes.NewReader(content)), nil
		}})
	}
	return img
}

func unpacked(t *testing.T, img *Image, watch Watcher) (*Files, *rootfs.Root) {
	t.Helper()
	files, err := img.Unpack(nil, watch)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(files.Close)
	root, err := rootfs.Virtual(files)
	if err != nil {
		t.Fatal(err)
	}
	return files, root
}

func TestOnlyWhatMattersIsKeptAndTheRestIsFetched(t *testing.T) {
	reads := 0
	files, root := unpacked(t, imageOf(&reads, tarOf(t, file("model.bin", 100), file("lib/libcuda.so.1", 3))), nil)
	text, err := root.ReadFile("/lib/libcuda.so.1", 200)
	if string(text) != "xxx" || reads != 1 || files.keptBytes != 3 {
		t.Errorf("read %q (%v) after %d passes, with %d bytes kept", text, err, reads, files.keptBytes)
	}
	text, err = root.ReadFile("/lib/../../model.bin", 200)
	if len(text) != 100 || reads != 2 {
		t.Errorf("read %d bytes (%v) after %d passes", len(text), err, reads)
	}
}

func TestWatcherSeesEachFileUnderTheIDThatItEndsUpWith(t *testing.T) {
	lower := tarOf(t, file("a.so", 5), file("b.so", 6), file("libcuda.so.1", 7), file("empty", 0))
	upper := tarOf(t, link(tar.TypeLink, "moved.so", "a.so"), file(".wh.a.so", 0), file("b.so", 8))
	seen := map[rootfs.ID]int{}
	_, root := unpacked(t, imageOf(new(int), lower, upper), func(file rootfs.Node, content io.Reader) error {
		text, err := io.ReadAll(content)
		seen[file.ID] = len(text)
		return err
	})
	for name, want := range map[string]int{"/moved.so": 5, "/b.so": 8, "/libcuda.so.1": 7} {
		if node, err := root.Stat(name); seen[node.ID] != want {
			t.Errorf("saw %d bytes of %s (%v), want %d", seen[node.ID], name, err, want)
		}
	}
	if text, err := root.ReadFile("/libcuda.so.1", 7); len(text) != 7 || len(seen) != 4 {
		t.Errorf("kept %q (%v), and saw %d files", text, err, len(seen))
	}
}

// Walking a directory makes it a new map, so allocations count the walks without a clock.
func TestRepeatedWhiteoutsWalkNoDirectoryTwice(t *testing.T) {
	work := func(count int) float64 {
		var headers []tar.Header
		for i := range count {
			headers = append(headers, file(fmt.Sprint("app/", i, "/new"), 0), file("app/"+opaque, 0),
				tar.Header{Name: "app/", Typeflag: tar.TypeDir}, file(whiteout+"app", 0))
		}
		img := imageOf(new(int), tarOf(t, file("app/0/old", 0)), tarOf(t, headers...))
		return testing.AllocsPerRun(1, func() {
			_, root := unpacked(t, img, nil)
			if root.Exists("/app/0/old") || !root.Exists("/app/0/new") {
				t.Error("a whiteout must hide the earlier layer's files, and none of its own")
			}
		})
	}
	if small, large := work(200), work(2000); large > 12*small {
		t.Errorf("ten times the whiteouts took %.0f times the work", large/small)
	}
}

func FuzzLayers(f *testing.F) {
	f.Add(
		tarOf(f, file("a/b/libcuda.so.1", 2), link(tar.TypeSymlink, "l", "../a")),
		tarOf(f, link(tar.TypeLink, "h", "l/b/libcuda.so.1"), file("l/"+opaque, 0), file(".wh...", 0)),
	)
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		files, err := imageOf(new(int), lower, upper).Unpack(nil, nil)
		if err != nil {
			return
		}
		defer files.Close()
		root, err := rootfs.Virtual(files)
		if err != nil {
			t.Fatal(err)
		}
		for _, pattern := range []string{"/*", "/*/*/*"} {
			paths, _ := root.Glob(pattern) // past a limit there is nothing to check
			for _, p := range paths {
				node, err := root.Stat(p)
				if err != nil || !node.IsRegular() || node.Size >= 1<<20 {
					continue
				}
				if _, err := root.Read(node, 1<<20); err != nil && files.Err() == nil {
					t.Errorf("%s is listed and cannot be read: %v", p, err)
				}
			}
		}
	})
}

func FuzzArchive(f *testing.F) {
	f.Add(tarOf(f, link(tar.TypeSymlink, "manifest.json", "manifest.json"), file("usr/x", 1)))
	f.Add(tarOf(f, file("index.json", 2)))
	f.Fuzz(func(t *testing.T, content []byte) {
		archive, err := spool(bytes.NewReader(content), "")
		if err == nil {
			_, err = archive.Seek(0, io.SeekStart)
		}
		if err != nil {
			t.Fatal(err)
		}
		if img, err := OpenArchive(archive, ""); err == nil {
			img.Close()
		} else if err.Error() == "" {
			t.Error("the error names no cause")
		}
	})
}
