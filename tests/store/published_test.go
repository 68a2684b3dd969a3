package store_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"cudafit/tests/rig"
)

// mirror serves one image under every tag of nvidia/cuda, with a certificate of its own.
func (o *operator) mirror(release string) *httptest.Server {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	anyTag := regexp.MustCompile(`^(/v2/nvidia/cuda/manifests/)13\.0\.\d+-base-.*`)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = anyTag.ReplaceAllString(r.URL.Path, "${1}the")
		images.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	o.Cleanup(server.Close)
	reference, err := name.ParseReference(server.Listener.Addr().String() + "/nvidia/cuda:the")
	o.Must(err)
	o.Must(remote.Write(reference, o.image(o.tree(release)), remote.WithTransport(server.Client().Transport)))
	return server
}

func TestAddByCUDAVersionGoesThroughAnEnginesMirror(t *testing.T) {
	for file, settings := range map[string]string{
		"docker/daemon.json":         `{"registry-mirrors": ["https://%s/"]}`,
		"containers/registries.conf": "[[registry]]\nlocation = 'docker.io'\n[[registry.mirror]]\nlocation = '%s'\n",
	} {
		t.Run(file, func(t *testing.T) {
			o := newOperator(t)
			server := o.mirror(rig.Mid)
			address := server.Listener.Addr().String()
			o.WriteFile(o.Work+"/.config/"+file, fmt.Sprintf(settings, address))
			o.expect(2, o.cudafit("compat add", "13.0"))

			o.WriteFile(o.Work+"/.config/containers/certs.d/"+address+"/ca.crt",
				string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
			_, said := o.expect(0, o.cudafit("compat add", "13.0"))
			o.mustHold(said, "taking cuda-compat-13-0 for driver "+rig.Old, "NVIDIA's licence", "reading layer 1")
			equal(t, "the store", names(o.compat("list")), rig.Mid)
			o.refuses("needs no compat", "add", "12.4")
		})
	}
}

func TestAReferenceIsNeverALocalFile(t *testing.T) {
	o := newOperator(t)
	reference := "docker://" + o.pushedImage(o.tree(rig.Mid))
	o.InstallAt(rig.Newest, o.Work+"/"+reference)
	equal(t, "what was added", names(o.compat("add", reference)), rig.Mid)
}

func TestAddNamesALibraryThatCannotLoad(t *testing.T) {
	o := newOperator(t)
	o.InstallAt(rig.Mid, o.Work+"/set")
	o.Place(o.Compile("void abort(void); __attribute__((constructor)) static void crash(void) { abort(); }",
		"-shared", "-fPIC", "-Wl,-soname,libcudadebugger.so.1"), o.Work+"/set/libcudadebugger.so."+rig.Mid)
	o.Symlink("libcudadebugger.so."+rig.Mid, o.Work+"/set/libcudadebugger.so.1")
	stdout, stderr := o.expect(0, o.cudafit("compat add", o.Work+"/set"))
	o.mustHold(stdout+stderr, "libcudadebugger.so."+rig.Mid+" cannot load", "added release "+rig.Mid)
}

func TestRemoveNeedsNoRoom(t *testing.T) {
	o := newOperator(t)
	o.NeedRoot()
	o.Must(os.Mkdir(o.store, 0o755))
	o.prefix = []string{"unshare", "--mount", "sh", "-ec", `store=$1 set=$2 cudafit=$3; shift 5
		mount -t tmpfs -o size=1m,nr_inodes=64,mode=755 store "$store"
		"$cudafit" compat add "$@" "$set" >/dev/null 2>&1
		cat /dev/zero >"$store/.full" 2>/dev/null || true
		n=0; while touch "$store/.full$((n += 1))" 2>/dev/null; do :; done
		"$cudafit" compat remove "$@" ` + rig.Mid + ` >&2
		ls "$store"`, "-", o.store, o.ReleaseDir(rig.Mid)}
	left, _ := o.expect(0, o.cudafit("compat remove"))
	equal(t, "the store", left, "format\n")
}
