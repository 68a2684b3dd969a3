package ldcache_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
	"cudafit/tests/rig"
)

var formats = []string{"new", "compat", "old"}

func all([]byte) bool { return true }

// whichSource prints the file that the loader picks for each argument.
const whichSource = `#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
int main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		struct link_map *map;
		void *lib = dlopen(argv[i], RTLD_LAZY);
		puts(lib && !dlinfo(lib, RTLD_DI_LINKMAP, &map) ? map->l_name : "none");
	}
}`

// randomImage fills an image with libraries whose names sort in awkward ways, some in several
// directories, some for hwcaps and some for 32-bit programs.
func randomImage(r *rig.Rig, random *rand.Rand) (names []string) {
	template, err := os.ReadFile(r.Library("libXXXXXXXXXXXXXXXX", "1"))
	r.Must(err)
	dirs := []string{"/opt/a", "/opt/b", "/opt/a/glibc-hwcaps/x86-64-v2"}
	pieces := []string{"cuda", "cu", "1", "9", "10", "-", "_", "Z", "é", "rt"}
	for len(names) < 40 {
		name := "lib"
		for range 1 + random.IntN(3) {
			name += pieces[random.IntN(len(pieces))]
		}
		name += ".so." + pieces[2+random.IntN(3)]
		if len(name) > 19 || slices.Contains(names, name) {
			continue
		}
		names = append(names, name)
		padded := name + strings.Repeat("\x00", 19-len(name))
		library := strings.Replace(string(template), "libXXXXXXXXXXXXXXXX", padded, 1)
		r.Write("/place/"+name, library)
		for range random.IntN(3) {
			r.Write(dirs[random.IntN(len(dirs))]+"/"+name, library)
		}
	}
	if _, err := os.Stat("/usr/lib32/libm.so.6"); err == nil {
		r.Sh("install", "-D", "/usr/lib32/libm.so.6", r.Path("/opt/b/libm.so.6"))
	}
	r.Write("/etc/ld.so.conf.d/opt.conf", "/opt/a\n/opt/b\n")
	return append(names, "libm.so.6")
}

func TestEditKeepsEveryOtherEntryAsGlibcResolvesIt(t *testing.T) {
	for _, format := range formats {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(format, seed), func(t *testing.T) {
				t.Parallel()
				r, random := rig.New(t), rand.New(rand.NewPCG(seed, 1))
				r.Stage, r.GPUs = "", nil
				r.Put(r.Compile(whichSource, "-ldl"), "/usr/bin/which")
				names := randomImage(r, random)
				ours := names[:6]
				r.Ldconfig("-c", format)
				resolve := func() []string { return strings.Split(r.Run("which "+strings.Join(names, " ")), "\n") }
				list := func() []string {
					text := r.Sh(r.Tool("ldconfig"), "-r", r.Rootfs, "-p")
					if format == "compat" { // glibc misreads the names of hwcaps there, in its own caches too
						text = regexp.MustCompile(`(?s)hwcap: ".*?"\) =>`).ReplaceAllString(text, "hwcap) =>")
					}
					return strings.Split(text, "\n")[1:]
				}
				want, listed := resolve(), list()
				for i, name := range ours {
					want[i] = "/place/" + name
				}

				data, err := os.ReadFile(r.Path(loader.CachePath))
				r.Must(err)
				cache, err := ldcache.Parse(data)
				r.Must(err)
				edited := prefer(cache, "/place", ours).Bytes()
				r.Write(loader.CachePath, string(edited))

				if got := resolve(); !slices.Equal(got, want) {
					t.Errorf("the loader gives\n%q, want\n%q", got, want)
				}
				isOurs := func(line string) bool { return strings.Contains(line, "=> /place/") }
				others := slices.DeleteFunc(list(), isOurs)
				if !slices.Equal(others, listed) || len(list()) != len(listed)+len(ours) {
					t.Errorf("ldconfig -p lists\n%q, want ours and\n%q", list(), listed)
				}
				if !bytes.Equal(edited[:11], data[:11]) {
					t.Errorf("the format changed to %q", edited[:11])
				}
			})
		}
	}
}

func prefer(cache *ldcache.Cache, dir string, names []string) *ldcache.Cache {
	var entries []ldcache.Entry
	for _, name := range names {
		entries = append(entries, ldcache.Entry{Name: name, Path: dir + "/" + name})
	}
	return cache.Add(entries, nil)
}

func TestEntriesAreAddedAroundThoseThatAreThere(t *testing.T) {
	in := func(dir string) []ldcache.Entry {
		return []ldcache.Entry{{Name: "libcuda.so.1", Path: dir + "/libcuda.so.1"}}
	}
	cache := new(ldcache.Cache).Add(in("/image"), nil).Add(in("/first"), in("/last"))
	if got := slices.Collect(cache.Entries(all)); !slices.Equal(got, slices.Concat(in("/first"), in("/image"), in("/last"))) {
		t.Errorf("got %v", got)
	}
	cache = cache.Add(in("/last"), in("/first"))
	if got := slices.Collect(cache.Entries(all)); !slices.Equal(got, slices.Concat(in("/last"), in("/first"), in("/image"))) {
		t.Errorf("moved, got %v", got)
	}
}

func FuzzEdit(f *testing.F) {
	r := rig.New(f)
	for _, format := range formats {
		r.Ldconfig("-c", format)
		data, err := os.ReadFile(r.Path(loader.CachePath))
		r.Must(err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cache, err := ldcache.Parse(data)
		if err != nil {
			return
		}
		notOurs := func(c *ldcache.Cache) []ldcache.Entry {
			isOurs := func(e ldcache.Entry) bool { return strings.HasPrefix(e.Path, "/place/") }
			return slices.DeleteFunc(slices.Collect(c.Entries(all)), isOurs)
		}
		encoded := prefer(cache, "/place", []string{"libcuda.so.1"}).Bytes()
		again, err := ldcache.Parse(encoded)
		if err != nil || !slices.Equal(notOurs(again), notOurs(cache)) || len(encoded) > 3*len(data)+16<<10 {
			t.Fatalf("the edited cache has %d bytes and other entries (%v)", len(encoded), err)
		}
		if prefer(again, "/place", []string{"libcuda.so.1"}) != again {
			t.Error("a second edit changed the cache")
		}
	})
}
