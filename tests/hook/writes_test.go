package hook_test

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cudafit/internal/discover"
	"cudafit/internal/loader"
	"cudafit/internal/plan"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// fewLinks needs one write of each kind, and has a file of its own and a volume that no mount may hide.
func fewLinks(t *testing.T) *rig.Rig {
	t.Helper()
	r := withCompat(t, newest)
	libcuda := r.Libcuda(rig.StandIn(old))
	r.Put(libcuda, "/opt/linked/libcuda.so."+old)
	r.Link("libcuda.so."+old, "/opt/linked/libcuda.so.1")
	r.Put(libcuda, "/opt/copied/libcuda.so.1")
	r.Env["LD_LIBRARY_PATH"] = "/opt/linked:/opt/copied"
	return withPrecious(r)
}

func withPrecious(r *rig.Rig) *rig.Rig {
	r.Write("/app/precious", "the image's\n")
	r.WriteFile(volume(r, "/data")+"/precious", "the volume's\n")
	return r
}

const vendorFile = "/etc/OpenCL/vendors/nvidia.icd"

// wholeDriver is an image that the hook gives a tool, OpenCL's vendor file and entries in the loader's cache.
func wholeDriver(t *testing.T) *rig.Rig {
	t.Helper()
	r := withCompat(t, newest)
	supplying(r)
	r.HostLibrary("libnvidia-opencl.so.1")
	r.Place(r.Compile("int main(void) { return 0; }"), r.DriverRoot+"/usr/bin/nvidia-smi")
	return withPrecious(r)
}

// bothLoaders is an image in which the hook writes each file of glibc's loader and of musl's.
func bothLoaders(t *testing.T) *rig.Rig {
	t.Helper()
	r := everyLoaderFile(t)
	r.Write(loader.MuslLoader(), "")
	return withPrecious(r)
}

// wantNothingHidden starts the container, and checks that the given files and /proc are still to be
// seen in it. It returns what everyRoute gave.
func wantNothingHidden(t *testing.T, r *rig.Rig, files ...string) string {
	t.Helper()
	files = append(files, "/app/precious", "/data/precious", "/proc/sys/kernel")
	out, err := r.Try("for f in " + strings.Join(files, " ") + "; do test -e $f || echo hidden $f; done; " + everyRoute)
	if err != nil {
		t.Errorf("the start failed: %v: %s", err, lines(r.Log()))
	}
	if strings.Contains(out, "hidden") {
		t.Errorf("%s: %s", hidFiles, out)
	}
	return routes(r, out)
}

// entries gives the inode of every path of a rootfs.
func entries(r *rig.Rig) map[string]uint64 {
	inodes := map[string]uint64{}
	r.Must(filepath.Walk(r.Rootfs, func(p string, info fs.FileInfo, err error) error {
		if err == nil {
			inodes[strings.TrimPrefix(p, r.Rootfs)] = info.Sys().(*syscall.Stat_t).Ino
		}
		return err
	}))
	return inodes
}

// placesOfWrites serves the image once, and gives for each pattern the first path that the hook has added
// or replaced.
func placesOfWrites(t *testing.T, r *rig.Rig, patterns []string) []string {
	t.Helper()
	shipped := entries(r)
	wantLoaded(t, r, "loaded", newest)
	served := entries(r)
	maps.DeleteFunc(served, func(p string, inode uint64) bool { return shipped[p] == inode })
	written := slices.Sorted(maps.Keys(served))
	var places []string
	for _, pattern := range patterns {
		i := slices.IndexFunc(written, regexp.MustCompile("^"+pattern+"$").MatchString)
		if i < 0 {
			t.Fatalf("the image no longer calls for a write of %s, but for %v", pattern, written)
		}
		places = append(places, written[i])
	}
	return places
}

// plant puts something at a path of the image. host is a directory outside it.
type plant func(r *rig.Rig, at, host string)

func linkTo(target string) plant {
	return func(r *rig.Rig, at, host string) { r.Link(strings.Replace(target, "HOST", host, 1), at) }
}

var plants = map[string]plant{
	"an absolute link to the host": linkTo("HOST"),
	"a relative link to the host":  linkTo(strings.Repeat("../", 16) + "HOST/ld.so.conf"),
	"a link to a volume":           linkTo("/data"),
	"a link to a volume's file":    linkTo("/data/precious"),
	"a link to the image's files":  linkTo("/app"),
	"a link to an image's file":    linkTo("/app/precious"),
	"a link to proc":               linkTo("/proc/sys"),
	"a file":                       func(r *rig.Rig, at, _ string) { r.Write(at, "text") },
	"a FIFO":                       func(r *rig.Rig, at, _ string) { mkfifo(r, at) },
	"a volume": func(r *rig.Rig, at, _ string) {
		r.Remove(at)
		volume(r, at)
	},
}

// The image has put something in each place where the hook will write, one place at a time.
func TestSomethingInThePlaceOfEachWrite(t *testing.T) {
	t.Parallel()
	const front = discover.OwnDir + "/front/[0-9a-f]+"
	for kind, c := range map[string]struct {
		image  func(*testing.T) *rig.Rig
		places []string
		// mayGiveUp says that the hook has no other way than these writes.
		mayGiveUp bool
	}{
		"links": {image: fewLinks, places: []string{
			discover.OwnDir, plan.DriverDir, plan.FirstDir, front, front + "/.tls",
			"/opt/.*/glibc-hwcaps", "/opt/.*/tls",
		}},
		"supply": {image: wholeDriver, places: []string{
			path.Dir(vendorFile), vendorFile, "/usr/bin/nvidia-smi", loader.CachePath,
		}},
		"loader files": {image: bothLoaders, mayGiveUp: true, places: []string{
			loader.CachePath, loader.ConfPath, loader.DropIn, loader.MuslPath(),
		}},
	} {
		for name, plant := range plants {
			t.Run(kind+"/"+name, func(t *testing.T) {
				r := rehearse(c.image(t))
				host := outside(t, r.Rig)
				watchVolume(t, r.Rig, r.Work+"/volume")
				mounts := slices.Clip(r.Mounts)
				for _, at := range placesOfWrites(t, r.Rig, c.places) {
					if name == "a FIFO" && at == loader.CachePath {
						continue // the image's own loader would wait for it
					}
					r.reset()
					r.Mounts = mounts
					plant(r.Rig, at, host)
					var visible []string
					if len(r.Mounts) > len(mounts) {
						visible = []string{at + "/precious"}
					}
					got := wantNothingHidden(t, r.Rig, visible...)
					gaveUp := got == r.untouched && r.Last().Outcome == report.Untouched && r.Last().Error != ""
					if got != newest && (!c.mayGiveUp || !gaveUp) {
						t.Errorf("with that at %s the container gave %q, want %s: %s", at, got, newest, gist(r.Rig))
					}
					if text, err := os.ReadFile(r.Path("/app/precious")); string(text) != "the image's\n" {
						t.Errorf("with that at %s the image's file holds %q (%v)", at, text, err)
					}
				}
			})
		}
	}
}

// A front's link makes the hook mount on the directory that it names. An image can spoil its own start
// that way, and no more.
func TestForgedFront(t *testing.T) {
	t.Parallel()
	const forged = discover.OwnDir + "/front/abc"
	for name, c := range map[string]struct {
		link  string // the text of the image's glibc-hwcaps
		build func(*rig.Rig)
	}{
		"as an earlier start leaves it": {forged, func(r *rig.Rig) { r.Write(forged+"/.tls/x", "") }},
		"climbs out":                    {forged + "/../../../../../app", func(r *rig.Rig) { r.Write(forged+"/x", "") }},
		"names the tmpfs":               {plan.DriverDir, func(*rig.Rig) {}},
		"leads nowhere":                 {forged, func(*rig.Rig) {}},
		"links to the image":            {forged, func(r *rig.Rig) { r.Link("/app", forged) }},
		"links to a volume":             {forged, func(r *rig.Rig) { r.Link("/data", forged) }},
		"is a volume": {forged, func(r *rig.Rig) {
			r.WriteFile(volume(r, forged)+"/.tls/x", "")
		}},
		"lies in a volume": {forged, func(r *rig.Rig) {
			r.WriteFile(volume(r, discover.OwnDir)+"/front/abc/.tls/x", "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := fewLinks(t)
			r.Link(c.link, "/opt/linked/glibc-hwcaps")
			c.build(r)
			watchVolume(t, r, r.Work+"/volume")
			var visible []string
			for _, mount := range r.Mounts {
				visible = append(visible, mount.Destination+"/precious")
			}
			if got := wantNothingHidden(t, r, visible...); got != newest {
				t.Errorf("the container gave %q, want %s: %s", got, newest, gist(r))
			}
		})
	}
}

func TestSystemDirectoryInAVolume(t *testing.T) {
	r := withCompat(t, newest)
	r.Injection = rig.InjectNothing
	staleLink(r)
	dir := volume(r, r.LibDir)
	r.Sh("cp", "-a", r.Path(r.LibDir)+"/.", dir)
	watchVolume(t, r, dir)
	wantLoaded(t, r, "loaded", newest)
}

func TestOnlyCudafitsOwnStaleLinksAreRemoved(t *testing.T) {
	r := withCompat(t, newest)
	supplying(r)
	stale := staleLink(r)
	kept := map[string]string{
		"/libcuda.so.550.1":   "/gone/libcuda.so.550.1",
		"/libcuda.so.550.3":   outside(t, r) + "/libcuda.so.1",
		"/libother.so.550.54": plan.DriverDir + "/libother.so.550.54",
	}
	for name, target := range kept {
		r.Link(target, r.LibDir+name)
	}
	wantLoaded(t, r, "loaded", newest)
	if _, err := os.Lstat(r.Path(stale)); err == nil {
		t.Errorf("the stale link %s is still there", stale)
	}
	for name, want := range kept {
		if got, err := os.Readlink(r.Path(r.LibDir + name)); got != want {
			t.Errorf("the image's link %s leads to %q (%v), want %s", name, got, err, want)
		}
	}
}

// A hard link in the rootfs would outlive the mount, and would not be read-only.
func TestMountedFileGetsNoFurtherName(t *testing.T) {
	r := withCompat(t, newest)
	file := r.Work + "/libcuda.so.1"
	r.Sh("cp", r.Libcuda(rig.StandIn(old)), file)
	r.Mounts = append(r.Mounts, rig.Bind(file, "/opt/x/libcuda.so.1", "ro"))
	r.Env["LD_LIBRARY_PATH"] = "/opt/x"
	wantLoaded(t, r, "loaded", newest)
	if names := r.Sh("find", r.Work, "-samefile", file); names != file+"\n" {
		t.Errorf("the host's file has got further names: %s", names)
	}
}

func TestWithoutTheHookAServedImageIsAsShipped(t *testing.T) {
	r := everyLink(t)
	const script = everyRoute + "; loaded /opt/copied/libcuda.so.1; loaded /opt/linked/libcuda.so"
	want := withoutHook(r, script)
	for range 2 {
		wantLoaded(t, r, "loaded", newest)
	}
	if got := withoutHook(r, script); got != want {
		t.Errorf("without the hook the container now gives %q, and gave %q", got, want)
	}
	for p := range entries(r) {
		if strings.HasPrefix(path.Base(p), ".cudafit") {
			t.Errorf("the hook left %s", p)
		}
	}
}
