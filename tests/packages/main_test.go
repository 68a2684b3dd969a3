// Package packages tests the deb, the rpm and "make install" with the real package tools.
package packages

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"cudafit/tests/rig"
)

const (
	hookPath   = "/usr/libexec/cudafit/oci-hook"
	hooksDFile = "/usr/share/containers/oci/hooks.d/zz-cudafit.json"
	// nextVersion is that of the packages to upgrade to.
	nextVersion = "999.0.0-rc1"
)

var programs = []string{
	"bin/cudafit", "bin/cudafit-cdi-gen", "libexec/cudafit/cdi-gen", "libexec/cudafit/cuda-probe",
	"libexec/cudafit/nri-plugin", "libexec/cudafit/oci-hook", "libexec/cudafit/oci-runtime",
}

// shared holds what the tests make once.
var shared string

func TestMain(m *testing.M) {
	var err error
	if shared, err = os.MkdirTemp("/var/tmp", "cudafit-packages-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(shared) //nolint:errcheck // nothing depends on it
	m.Run()
}

func start(t *testing.T) rig.Owner {
	t.Helper()
	t.Parallel()
	return rig.For(t)
}

var making sync.Mutex

// made runs make once, with a directory of the given name for the variable that takes its output.
func made(o rig.Owner, name, variable string, args ...string) string {
	making.Lock()
	defer making.Unlock()
	dir := filepath.Join(shared, name)
	if _, err := os.Stat(dir); err != nil {
		runMake(o, o.Repository(), append(args, "BIN="+dir+".bin", variable+"="+dir+".new")...)
		o.Must(os.Rename(dir+".new", dir))
	}
	return dir
}

// runMake passes on no variable of a make that runs the tests.
func runMake(o rig.Owner, dir string, args ...string) {
	o.Sh(append(makeCommand(o, dir), args...)...)
}

func makeCommand(o rig.Owner, dir string) []string {
	return []string{"env", "-u", "MAKEFLAGS", "-u", "PREFIX", "-u", "DESTDIR", o.Tool("make"), "-s", "-C", dir}
}

// dist holds the packages for one architecture, so that only a test that needs another waits for it.
func dist(o rig.Owner, arch string) string {
	if arch == runtime.GOARCH { // which is the default
		return made(o, "dist-"+arch, "DIST", "packages")
	}
	return made(o, "dist-"+arch, "DIST", "packages", "ARCHES="+arch)
}

// packageFile finds the deb or the rpm in a directory.
func packageFile(o rig.Owner, dir, format string) string {
	found, _ := filepath.Glob(dir + "/cudafit*." + format)
	if len(found) != 1 {
		o.Fail(fmt.Errorf("%s holds the %ss %q", dir, format, found))
	}
	return found[0]
}

func current(o rig.Owner, format string) string {
	return packageFile(o, dist(o, runtime.GOARCH), format)
}

func next(o rig.Owner, format string) string {
	return packageFile(o, made(o, "next", "DIST", "packages", "ARCHES="+runtime.GOARCH, "VERSION="+nextVersion), format)
}

// staged is the DESTDIR of a plain "make install".
func staged(o rig.Owner) string { return made(o, "staged", "DESTDIR", "install") }

func version(o rig.Owner) string {
	return strings.TrimSpace(o.Sh(append(makeCommand(o, o.Repository()), "version")...))
}

func read(o rig.Owner, path string) string {
	text, err := os.ReadFile(path)
	o.Must(err)
	return string(text)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// filesBelow lists all but directories, by their path below root.
func filesBelow(o rig.Owner, root string) []string {
	var files []string
	o.Must(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, strings.TrimPrefix(path, root))
		}
		return err
	}))
	return files
}

// guarded turns a command line into one that cannot write to this machine's system directories.
func guarded(o rig.Owner, argv ...string) []string {
	if os.Geteuid() != 0 {
		return argv
	}
	const readOnly = `for dir in /etc /usr /run; do mount --rbind $dir $dir; mount -o remount,bind,ro $dir; done; exec "$@"`
	return append([]string{o.Tool("unshare"), "--mount", "sh", "-ec", readOnly, "-"}, argv...)
}

func mustHold(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%.2000s", what, part, text)
		}
	}
}
