package store_test

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sys/unix"

	"cudafit/internal/nri/metrics"
	"cudafit/internal/store/manage"
	"cudafit/tests/rig"
)

// fill does what the chart's container does for an image that holds a release.
func (o *operator) fill(image, release string) {
	flags := []string{"--compat-store", o.store, "--image", image}
	cmd := o.command(append([]string{o.Program("compat-fill"), "add", "--root", o.tree(release)}, flags...)...)
	stdout, err := cmd.StdoutPipe()
	o.Must(err)
	o.Must(cmd.Start())
	for lines := bufio.NewScanner(stdout); !strings.HasPrefix(lines.Text(), "release "+release); {
		if !lines.Scan() {
			o.t.Fatal(errors.Join(errors.New("compat-fill has ended"), cmd.Wait()))
		}
	}
	o.expect(0, o.command(append([]string{o.Program("compat-fill"), "check"}, flags...)...))
	o.Must(cmd.Process.Signal(unix.SIGTERM))
	o.Must(cmd.Wait())
}

func (o *operator) prune(images ...string) string {
	_, err := manage.Store{Dir: o.store, Say: func(string) {}}.Prune(context.Background(), images)
	o.Must(err)
	return names(o.compat("list"))
}

func TestTheChartRemovesOnlyItsOwnSets(t *testing.T) {
	o := newOperator(t)
	equal(t, "a missing store, pruned", o.prune()+o.snapshot(), "")
	o.expect(2, o.command(o.Program("compat-fill"), "check", "--compat-store", o.store, "--image", "a:1"))
	o.compat("add", o.ReleaseDir(rig.Old))
	o.fill("old:1", rig.Old)
	o.fill("a:1", rig.Mid)
	o.fill("b:1", rig.Mid)
	o.fill("c:1", rig.Newest)
	equal(t, "with b alone", o.prune("b:1"), rig.Mid+" "+rig.Old)

	o.fill("b:1", rig.Newest)
	equal(t, "after b's tag has moved", names(o.compat("list")), rig.Newest+" "+rig.Old)
	o.fill("a:1", rig.Mid)
	o.compat("add", o.ReleaseDir(rig.Mid))
	equal(t, "with none, after the operator has added a's release too", o.prune(), rig.Mid+" "+rig.Old)
}

func TestMetricsOfTheStore(t *testing.T) {
	o := newOperator(t)
	o.fill("a:1", rig.Mid)
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Store{Dir: o.store, Images: []string{"a:1", "b:1"}})
	expect := func(wants ...string) {
		t.Helper()
		page := httptest.NewRecorder()
		request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, request)
		o.mustHold(page.Body.String(), wants...)
	}
	expect(`cudafit_compat_release_info{cuda_version="13.1",release="`+rig.Mid+`"} 1`, "missing 1\n", "readable 1\n")
	o.WriteFile(o.store+"/format", "2\n")
	expect("missing 2\n", "readable 0\n")
}

func TestTheChartLeavesTheOperatorsSetAsItIs(t *testing.T) {
	o := newOperator(t)
	o.CopyAt(rig.Mid, o.Work+"/own")
	o.Sh("sh", "-c", `echo >>"$0"`, o.Work+"/own/libcuda.so."+rig.Mid)
	o.compat("add", o.Work+"/own")
	o.fill("a:1", rig.Mid)
	equal(t, "the releases once no image is listed", o.prune(), rig.Mid)
	equal(t, "the stored libcuda", o.digest(o.store+"/"+rig.Mid+"/lib/libcuda.so."+rig.Mid), o.digest(o.Work+"/own/libcuda.so."+rig.Mid))
}

func TestAnImagesContainerNeedsOnlyItsStagingDirectory(t *testing.T) {
	o := newOperator(t)
	staging := o.TempDir()
	flags := []string{"--staging", staging, "--image", "a:1"}
	cmd := o.command(append([]string{o.Program("compat-fill"), "add", "--root", o.tree(rig.Mid)}, flags...)...)
	o.Must(cmd.Start())
	defer func() { o.Must(errors.Join(cmd.Process.Signal(unix.SIGTERM), cmd.Wait())) }()
	o.expect(2, o.command(append([]string{o.Program("compat-fill"), "check"}, flags...)...))
	store := manage.Store{Dir: o.store, Say: func(string) {}}
	for began := time.Now(); !manage.Staging(staging).Taken() && time.Since(began) < time.Minute; time.Sleep(20 * time.Millisecond) {
		_, err := store.Take(t.Context(), manage.Staging(staging), "a:1")
		o.Must(err)
	}
	o.expect(0, o.command(append([]string{o.Program("compat-fill"), "check"}, flags...)...))
	equal(t, "the store", o.prune("a:1"), rig.Mid)
}
