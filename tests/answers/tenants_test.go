package answers_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"cudafit/tests/rig"
)

func TestRunTakesNoCompatThatAnotherUserCouldHaveMade(t *testing.T) {
	u := newRunner(t, false)
	u.NeedRoot()
	u.set(rig.Newest, "/scratch/compat")
	train := u.Work + "/scratch/bin/train"
	u.Place(u.loaded(), train)
	u.runs(rig.Newest, "--", train)
	u.Must(os.Chmod(u.Work+"/scratch", 0o777|os.ModeSticky))
	u.Must(os.Chown(u.Work+"/scratch/compat", rig.RootlessID+1, rig.RootlessID+1))
	u.runs(rig.Mid, "--", train)
}

func TestExplainWaitsForNoProcessThatIsNamedLikeAShim(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	task := u.Work + "/s/io.containerd.runtime.v2.task/ns/x"
	u.Must(errors.Join(os.MkdirAll(task, 0o755), os.MkdirAll(u.Work+"/s/plugin/ns/id", 0o755),
		syscall.Mkfifo(task+"/init.pid", 0o644)))
	u.Sh("cp", "/bin/sh", u.Work+"/containerd-shim")
	// In a pid namespace of its own, so that this machine's containers are not looked at.
	u.NeedRoot()
	u.prefix = []string{u.Tool("unshare"), "--pid", "--fork", "--mount-proc", "sh", "-c",
		`(cd s/plugin/ns/id && exec "$0" -c 'unshare -m sleep 1000; true') & sleep 0.3; timeout 60 "$@"`,
		u.Work + "/containerd-shim"}
	u.cudafit("explain", "--running").exits(0).prints("no GPU container")
}

func TestABundleCannotHaveAPrivateFileRead(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	secret := u.Work + "/secret"
	u.Must(os.WriteFile(secret, []byte("hunter2 = 1\n"), 0o600))
	u.Flags = []string{"--config", secret}
	u.Configure("true")
	said := u.exec(u.Program("cudafit"), "explain", "--driver-root", u.DriverRoot, u.Bundle).exits(0)
	said.prints("name them with --config")
	equal(t, "whether its content shows", strings.Contains(said.stdout+said.stderr, "hunter2"), false)
}

func TestASmallArchiveThatUnpacksWithoutEndIsRefused(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for i := range 120 {
		u.Must(archive.WriteHeader(&tar.Header{Name: fmt.Sprint("usr/", i), Size: 1 << 20}))
		_, err := archive.Write(make([]byte, 1<<20))
		u.Must(err)
	}
	u.Must(errors.Join(archive.Close(), compressor.Close()))
	u.WriteFile(u.Work+"/image.tar.gz", packed.String())
	u.cudafit("explain", u.Work+"/image.tar.gz").fails(2, "unpacks to more than 200 times its size")
}
