package answers_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/source/target"
	"cudafit/tests/rig"
)

// imageOf makes an image of layers that are not compressed.
func imageOf(u *user, config v1.Config, layers ...string) v1.Image {
	file := &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config}
	img, err := mutate.ConfigFile(empty.Image, file)
	u.Must(err)
	for _, layer := range layers {
		img, err = mutate.AppendLayers(img, static.NewLayer([]byte(layer), types.OCIUncompressedLayer))
		u.Must(err)
	}
	return img
}

// layerOf makes a layer of entries such as "dir/", "link -> target", "hard => file" and "file=text".
func layerOf(u *user, entries ...string) string {
	var buffer bytes.Buffer
	w := tar.NewWriter(&buffer)
	for _, entry := range entries {
		name, text, _ := strings.Cut(entry, "=")
		header := &tar.Header{Name: name, Mode: 0o755, Size: int64(len(text))}
		if name, to, ok := strings.Cut(entry, " -> "); ok {
			header, text = &tar.Header{Name: name, Linkname: to, Typeflag: tar.TypeSymlink}, ""
		} else if name, to, ok := strings.Cut(entry, " => "); ok {
			header, text = &tar.Header{Name: name, Linkname: to, Typeflag: tar.TypeLink}, ""
		}
		u.Must(w.WriteHeader(header))
		_, err := w.Write([]byte(text))
		u.Must(err)
	}
	u.Must(w.Close())
	return buffer.String()
}

// rootfsLayer is the rig's image as one layer. Other rigs link to its files meanwhile, which tar
// takes for a change and answers with status 1.
func (u *user) rootfsLayer(flags ...string) string {
	return u.Sh(append([]string{"sh", "-c", `tar -C "$0" "$@" -cf - . || [ $? = 1 ]`, u.Rootfs}, flags...)...)
}

func (u *user) tag(reference string) name.Tag {
	tag, err := name.NewTag(reference)
	u.Must(err)
	return tag
}

func (u *user) dockerArchive(img v1.Image) string {
	u.Must(tarball.WriteToFile(u.Work+"/image.tar", u.tag("localhost/app:1"), img))
	return u.Work + "/image.tar"
}

func (u *user) ociLayout(images map[string]v1.Image) string {
	dir, err := layout.Write(u.Work+"/layout", empty.Index)
	u.Must(err)
	for tag, img := range images {
		named := layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})
		u.Must(dir.AppendImage(img, named))
	}
	return string(dir)
}

// serve runs a registry on loopback, and counts the blobs that it sends.
func (u *user) serve() (host string, blobs *atomic.Int32) {
	blobs = new(atomic.Int32)
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/private/") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/") {
			blobs.Add(1)
		}
		handler.ServeHTTP(w, r)
	}))
	u.Cleanup(server.Close)
	return strings.TrimPrefix(server.URL, "http://"), blobs
}

func withPlatform(img v1.Image, architecture string) mutate.IndexAddendum {
	platform := &v1.Platform{OS: "linux", Architecture: architecture}
	return mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: platform}}
}

func TestEveryFormOfAnImage(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Compat(rig.Newest)
	img, bare := imageOf(u, v1.Config{}, u.rootfsLayer()), imageOf(u, v1.Config{}, layerOf(u, "etc/"))
	archive, dir := u.dockerArchive(img), u.ociLayout(map[string]v1.Image{"new": img, "bare": bare})
	u.Sh("sh", "-ec", `cd "$0"; tar -C layout -cf oci.tar .; gzip -k1 image.tar; "$1" -q1 image.tar
		mkdir extracted; tar -C extracted -xf image.tar`, u.Work, u.Tool("zstd"))
	u.WriteFile(u.Work+"/export.tar", u.rootfsLayer())
	host, _ := u.serve()
	index := mutate.AppendManifests(empty.Index, withPlatform(bare, "s390x"), withPlatform(img, runtime.GOARCH))
	u.Must(remote.WriteIndex(u.tag(host+"/multi:1"), index))
	for _, form := range [][2]string{
		{"bundle/rootfs", "rootfs"}, {archive, "archive"},
		{"image.tar:app:1", "archive"}, {"docker-archive:image.tar", "archive"},
		{"image.tar.gz", "archive"}, {"image.tar.zst", "archive"},
		{"oci.tar:new", "archive"}, {"export.tar", "archive"},
		{dir + ":new", "layout"}, {"oci:layout:new", "layout"}, {"extracted", "layout"},
		{host + "/multi:1", "registry"}, {"docker://" + host + "/multi:1", "registry"},
	} {
		said := u.explain(0, form[0])
		equal(t, form[0], winnerOf(said)+" "+string(said.Target.Kind), "compat "+rig.Newest+" "+form[1])
	}
	equal(t, "the other image", winnerOf(u.explain(0, "layout:bare")), "host "+rig.Mid)
	piped := append([]string{"sh", "-c", `cat image.tar.gz | "$@"`, "-"}, u.line("explain", "-")...)
	u.exec(piped...).exits(0).prints("used compat " + rig.Newest)
	u.cudafit("explain", "layout").fails(2, "several images")
	u.cudafit("explain", "layout:old").fails(2, "no image named old")
}

func TestWhatPodmanSaves(t *testing.T) {
	u := newUser(t)
	u.NeedRoot()
	u.Host(rig.Mid)
	u.Compat(rig.Old)
	u.WriteFile(u.Work+"/rootfs.tar", u.rootfsLayer())
	formats := []string{"docker-archive", "oci-archive", "oci-dir", "docker-dir"}
	u.exec(u.Tool("unshare"), "-mn", "sh", "-ec", `
		for dir in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs $dir; done
		podman="$0 --root /run/store --runroot /run/state --storage-driver vfs"
		podman="$podman --events-backend none --cgroup-manager cgroupfs"
		$podman import -q -c "ENV LD_LIBRARY_PATH=`+rig.CompatDir+`" rootfs.tar localhost/app:1
		for format in $1; do $podman save -q --format $format -o saved-$format localhost/app:1; done`,
		u.Tool("podman"), strings.Join(formats, " ")).exits(0)
	for _, format := range formats {
		equal(t, "the error without cudafit in "+format, u.explain(0, "saved-"+format).Without.Error, 803)
	}
}

func TestAPullOfNVIDIAsLibraries(t *testing.T) {
	u := newUser(t)
	u.NeedUserNamespaces()
	u.Real = true
	u.Host(rig.Mid)
	u.Compat(rig.Newest)
	host, blobs := u.serve()
	img := imageOf(u, v1.Config{}, u.rootfsLayer(), layerOf(u, "app/model.bin=weights"))
	u.Must(remote.Write(u.tag(host+"/cuda:13"), img))
	u.Must(os.Mkdir(u.Work+"/tmp", 0o755))
	u.env = append(u.env, "TMPDIR="+u.Work+"/tmp")
	out := u.cudafit("explain", host+"/cuda:13", "--symbol", "cuMemAlloc", "--symbol", "cuNoSuchCall").exits(0)
	out.prints("used compat 595.45.04 13.2 yes no /usr/local/cuda-13/compat/libcuda.so.595.45.04",
		"not used: another is newer host 590.48.01 13.1 yes no")
	if !strings.Contains(out.stderr, "layer 2 of 2") {
		t.Errorf("no progress in %q", out.stderr)
	}
	equal(t, "the number of blobs fetched", blobs.Load(), 3)
	equal(t, "what is left in TMPDIR", u.Sh("ls", "-A", u.Work+"/tmp"), "")
}

func TestARegistryThatStalls(t *testing.T) {
	for part, nth := range map[string]int32{"manifest": 1, "configuration": 2, "layer": 3} {
		t.Run(part, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			var answers atomic.Int32
			handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				isPull := strings.HasPrefix(r.UserAgent(), "cudafit") && r.URL.Path != "/v2/"
				if !isPull || answers.Add(1) < nth {
					handler.ServeHTTP(w, r)
					return
				}
				whole := httptest.NewRecorder()
				handler.ServeHTTP(whole, r)
				maps.Copy(w.Header(), whole.Header())
				_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2]) // a client that has gone ends the wait below
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}))
			u.Cleanup(server.Close)
			reference := strings.TrimPrefix(server.URL, "http://") + "/app:1"
			u.Must(remote.Write(u.tag(reference), imageOf(u, v1.Config{}, layerOf(u, "etc/motd=hello"))))
			u.env = append(u.env, "CUDAFIT_REGISTRY_TIMEOUT=1s")
			out := u.cudafit("explain", reference).exits(2)
			if !strings.Contains(out.stderr, "it sent nothing for 1s") {
				t.Errorf("no word of the stall in %q", out.stderr)
			}
			u.env = append(u.env, "CUDAFIT_REGISTRY_TIMEOUT=long")
			u.cudafit("explain", reference).fails(2, `"long" is no duration`)
		})
	}
}

// That each directory is walked only once is held by the table tests of the package image.
func TestALayerOfManyWhiteouts(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Compat(rig.Newest)
	var entries []string
	for i := range 50_000 {
		entries = append(entries, fmt.Sprint("usr/local/", i), "usr/local/.wh..wh..opq")
	}
	archive := u.dockerArchive(imageOf(u, v1.Config{}, u.rootfsLayer(), layerOf(u, entries...)))
	equal(t, "the winner", winnerOf(u.explain(0, archive)), "host "+rig.Mid)
}

func TestLaterLayersChangeEarlierOnes(t *testing.T) {
	const compat = "usr/local/cuda-13/compat/"
	for name, test := range map[string]struct {
		layer  []string
		winner string
		loser  reason.Code
	}{
		"whiteout of a file": {
			[]string{compat + ".wh.libnvidia-nvvm.so." + rig.Newest}, rig.Mid, reason.Incomplete,
		},
		"whiteout of a directory": {[]string{"usr/local/.wh.cuda-13"}, rig.Mid, ""},
		"whiteout through a link": {[]string{"usr/local/cuda/.wh.compat"}, rig.Mid, ""},
		"opaque directory":        {[]string{"usr/local/cuda-13/compat/", "usr/local/.wh..wh..opq"}, rig.Mid, ""},
		"directory listed again":  {[]string{"usr/", "usr/local/", compat}, rig.Newest, reason.Outranked},
		"file over a directory":   {[]string{"usr/local/cuda-13=text"}, rig.Mid, ""},
		"emptied file":            {[]string{compat + "libcuda.so." + rig.Newest + "="}, rig.Mid, reason.Empty},
		"whiteout of its own layer": {[]string{
			"x => " + compat + "libcuda.so." + rig.Newest, compat + "libcuda.so.1 => x",
			compat + ".wh.libcuda.so.1",
		}, rig.Newest, reason.Leftover},
		"hard link outlives its name": {[]string{
			"keep => " + compat + "libcuda.so." + rig.Newest, compat + ".wh.libcuda.so." + rig.Newest,
			compat + "libcuda.so." + rig.Newest + " => keep",
		}, rig.Newest, reason.Outranked},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			u.Compat(rig.Newest)
			said := u.explain(0, u.dockerArchive(imageOf(u, v1.Config{}, u.rootfsLayer(), layerOf(u, test.layer...))))
			equal(t, "the winner", said.Winner.DriverVersion, test.winner)
			var last reason.Code
			for _, loser := range said.Losers {
				last = loser.Reason
			}
			equal(t, "the last loser's reason", last, test.loser)
		})
	}
}

func TestALayerReachesNothingOutsideTheImage(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	outside := u.Work + "/outside"
	u.InstallAt(rig.Newest, outside)
	before := u.Sh("ls", "-l", outside)
	up := strings.Repeat("../", 12)
	said := u.explain(0, u.dockerArchive(imageOf(u, v1.Config{}, layerOf(u,
		"usr/local/cuda/compat -> "+outside, "usr/local/cuda-2/compat -> "+up+outside,
		"usr/local/cuda/compat/libcuda.so.9=x",
		up+outside+"/libcuda.so.8=x", outside+"/.wh.libcuda.so.1", "usr/local/cuda-\x1b[2J/compat/libcuda.so.1=x",
	))))
	equal(t, "the winner", winnerOf(said), "host "+rig.Mid)
	equal(t, "the directory outside", u.Sh("ls", "-l", outside), before)
	u.cudafit("explain", "image.tar").exits(0).prints(`cuda-\x1b[2J`)
	u.dockerArchive(imageOf(u, v1.Config{}, layerOf(u, "libcuda.so.1 => "+outside+"/libcuda.so."+rig.Newest)))
	u.cudafit("explain", "image.tar").fails(2, "no file of the image")
	u.dockerArchive(imageOf(u, v1.Config{}, layerOf(u, "a -> b", "b -> a", "a/file=x")))
	u.cudafit("explain", "image.tar").fails(2, "too many levels of symbolic links")
}

func TestTheImagesUserCounts(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.Compat(rig.Newest)
	u.Write("/etc/passwd", "app:x:1000:1000::/:/bin/sh\nother:x:1001:1001::/:/bin/sh\n")
	layer := u.rootfsLayer("--owner=1000", "--group=1000", "--mode=o-r")
	for user, want := range map[string]string{"app": rig.Newest, "other": rig.Mid, "1001:1000": rig.Newest} {
		said := u.explain(0, u.dockerArchive(imageOf(u, v1.Config{User: user}, layer)))
		equal(t, "the winner for "+user, said.Winner.DriverVersion, want)
	}
}

func TestBadInputGetsOneLine(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	img := imageOf(u, v1.Config{}, layerOf(u, "etc/motd="+strings.Repeat("hello ", 2000)))
	whole, err := os.ReadFile(u.dockerArchive(img))
	u.Must(err)
	u.WriteFile(u.Work+"/short.tar", string(whole[:8000]))
	u.WriteFile(u.Work+"/flipped.tar", strings.Replace(string(whole), "hello", "jello", 1))
	u.WriteFile(u.Work+"/text.tar", "this is no archive\n")
	u.WriteFile(u.Work+"/empty.tar", "")
	u.WriteFile(u.Work+"/other.tar", layerOf(u, "notes.txt=hello"))
	u.WriteFile(u.Work+"/manifest.tar", layerOf(u, "manifest.json=[{"))
	u.WriteFile(u.Work+"/partial.tar",
		layerOf(u, `manifest.json=[{"Config":"c.json","Layers":["l.tar"]}]`, "c.json={}"))
	u.WriteFile(u.Work+"/foreign.tar",
		layerOf(u, `manifest.json=[{"Config":"c.json"}]`, `c.json={"os":"linux","architecture":"s390x"}`))
	u.WriteFile(u.Work+"/broken/config.json", "{")
	u.Sh("sh", "-c", `gzip <"$0/image.tar" | head -c 300 >"$0/short.tgz"`, u.Work)
	host, _ := u.serve()
	u.Must(remote.WriteIndex(u.tag(host+"/app:1"), mutate.AppendManifests(empty.Index, withPlatform(img, "s390x"))))
	for arguments, cause := range map[string]string{
		"short.tar":    "cut short",
		"short.tgz":    "cut short",
		"flipped.tar":  "corrupt",
		"text.tar":     "no tar archive",
		"empty.tar":    "empty",
		"other.tar":    "holds no image",
		"manifest.tar": "manifest.json is corrupt",
		"partial.tar":  "l.tar is missing",
		"foreign.tar":  "s390x",
		"broken":       "config.json",
		"/dev/zero":    "no tar archive",

		"imgae.tar":      "no such file",
		"./rootfs":       "no such file",
		"/no/where:1":    "no such file",
		"bundel/rootfs":  "give its tag",
		"rootfs":         "no such file",
		"99999999":       "no such process",
		"Not:Valid:Name": "no valid image reference",

		host + "/nothing:1":     "image not found",
		host + "/app:2":         "image not found",
		host + "/app:1":         "no build for",
		host + "/private/app:1": "docker login",

		"image.tar --driver 53":             `"53"`,
		"image.tar --driver 535.x":          `"535.x"`,
		"image.tar --driver 553.183.01":     "no branch 553",
		"image.tar --gpu T4":                "needs --driver",
		"image.tar --verify --driver 535.1": "cannot go with",
		"image.tar --driver":                "needs an argument",
		"image.tar --jsno":                  "jsno",
		"image.tar --symbol a-b":            "a-b",
		"image.tar --policy newset":         "newset",
		"image.tar --env X":                 "NAME=VALUE",
		"image.tar image.tar":               "one TARGET",
		"":                                  "one TARGET",
		"image.tar --driver-root nowhere":   "driver root",
	} {
		u.cudafit("explain", strings.Fields(arguments)...).fails(2, cause)
	}
	u.cudafit("explain", "image.tar", "--help").exits(0).prints("USAGE")
	equal(t, "the kind", u.explain(0, "image.tar").Target.Kind, target.Archive)
}
