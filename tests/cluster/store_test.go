//go:build cluster

package cluster_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"cudafit/internal/report"
	"cudafit/internal/store"
	"cudafit/tests/rig"
	"cudafit/tests/store/wheel"
)

const (
	registryAddress = "127.0.0.1:5000"
	registryUser    = "nodes"
	registrySecret  = "only-for-this-test"
)

// serveRegistry gives the cluster a registry that wants a password, with one image that holds nothing
// but a release, and whose command would fail. It returns that image's name.
func (c *cluster) serveRegistry(release string) string {
	var layer bytes.Buffer
	top := c.TempDir()
	c.InstallAt(release, top+"/usr/local/cuda-13.1/compat")
	files := tar.NewWriter(&layer)
	c.Must(errors.Join(files.AddFS(os.DirFS(top)), files.Close()))
	img, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "1000", Entrypoint: []string{"/no/such/program"}, Cmd: []string{"--wrong"}},
	})
	c.Must(err)
	img, err = mutate.AppendLayers(img, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))
	c.Must(err)

	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	outside := httptest.NewServer(images)
	defer outside.Close()
	reference, err := name.ParseReference(outside.Listener.Addr().String() + "/compat:" + release)
	c.Must(err)
	c.Must(remote.Write(reference, img))

	guarded := func(w http.ResponseWriter, request *http.Request) {
		if user, secret, _ := request.BasicAuth(); user != registryUser || secret != registrySecret {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, request)
	}
	server := &http.Server{Handler: http.HandlerFunc(guarded)}
	inside := &httptest.Server{Listener: c.listen(registryAddress), Config: server}
	inside.Start()
	c.Cleanup(inside.Close)
	return registryAddress + "/compat:" + release
}

// listen opens a port in the machine's network, on a thread that joins it and is then thrown away.
func (c *cluster) listen(address string) (listener net.Listener) {
	namespace, err := os.Open(filepath.Dir(filepath.Clean(c.File("/"))) + "/ns/net")
	c.Must(err)
	defer namespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			listener, err = net.Listen("tcp", address)
		}
		done <- err
	}()
	c.Must(<-done)
	return listener
}

func TestTheChartFillsTheStore(t *testing.T) {
	r := rig.New(t)
	r.Real = true
	r.Host(rig.Old)
	wheel.Install(r, "/opt/cuda13", "13.0.96")
	c := newGPUCluster(t, r)
	image := c.serveRegistry(rig.Mid)
	c.kubectl("--namespace", "kube-system", "create", "secret", "docker-registry", "ours",
		"--docker-server", registryAddress, "--docker-username", registryUser, "--docker-password", registrySecret)
	cuda13 := pod{gpus: 1, venv: "/opt/cuda13"}

	// Without the pull secret the set cannot arrive, and the hook must serve all the same.
	c.helm("install", "cudafit", c.chart(), "--set", c.values(), "--set", "compat.images={"+image+"}")
	c.AwaitMetric(metricsPort, "cudafit_nri_ready 1")
	c.AwaitMetric(metricsPort, "cudafit_compat_images_missing 1")
	c.expect("CUDA 13.0 wheels before the set has arrived", c.run("early", cuda13), rig.Old)
	c.AwaitMetric(metricsPort, `cudafit_runtime_verdicts_total{verdict="cannot-run"} 1`)

	c.upgrade("--set", "imagePullSecrets[0].name=ours")
	c.AwaitMetric(metricsPort, `cudafit_compat_release_info{cuda_version="13.1",release="`+rig.Mid+`"} 1`)
	c.AwaitMetric(metricsPort, "cudafit_compat_images_missing 0")
	c.expect("CUDA 13.0 wheels", c.run("cuda13", cuda13), rig.Mid)

	c.upgrade("--set-json", "compat.images=[]", "--set", "config.audit=true")
	c.Await(func() error {
		if left := strings.Fields(c.Exec("ls", "-A", store.DefaultDir)); len(left) != 1 {
			return errors.New("the store holds " + strings.Join(left, " "))
		}
		return nil
	})
	c.expect("a pod that ran through the removal", c.Loaded(c.kubectl("exec", "cuda13", "--", "loaded")), rig.Mid)
	c.expect("that pod, restarted", c.restart("cuda13"), rig.Old)
	records := c.ReadLog(c.File(logFile))
	c.expect("its outcome under config.audit", string(records[len(records)-1].Outcome), string(report.Audited))
}
