package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// source holds programs whose content is their version.
func source(t *testing.T, version string) string {
	dir := t.TempDir()
	for _, name := range programs {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(version), 0o600))
	}
	return dir
}

// installed finds the files as a running hook does, beside its real path, and gives their one version.
func installed(dir string) (string, error) {
	hook, err := os.Open(filepath.Join(dir, Hook))
	if err != nil {
		return "", err
	}
	defer hook.Close()
	self, err := os.Readlink(fmt.Sprint("/proc/self/fd/", hook.Fd()))
	if err != nil {
		return "", err
	}
	var version string
	for _, name := range append([]string{Settings}, programs...) {
		text, err := os.ReadFile(filepath.Join(filepath.Dir(self), name))
		if err != nil || (version != "" && version != string(text)) {
			return "", fmt.Errorf("%s is of %q and not %q: %w", name, text, version, err)
		}
		version = string(text)
	}
	return version, nil
}

func expect(t *testing.T, dir, version string, kept int) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(dir, releases))
	must(t, err)
	if got, err := installed(dir); got != version || len(entries) != kept {
		t.Fatalf("version %q (%v) and %d releases, want %q and %d", got, err, len(entries), version, kept)
	}
}

func TestHookIsWholeThroughoutUpgrades(t *testing.T) {
	dir := t.TempDir()
	must(t, Install(dir, source(t, "0"), []byte("0")))
	var done atomic.Bool
	var reader, writers sync.WaitGroup
	reader.Go(func() {
		for !done.Load() {
			if _, err := installed(dir); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for _, version := range []string{"1", "2", "3"} {
		from := source(t, version)
		writers.Go(func() {
			for range 30 {
				if err := Install(dir, from, []byte(version)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	done.Store(true)
	reader.Wait()
}

func TestOldReleasesGoAfterTheirGrace(t *testing.T) {
	dir := t.TempDir()
	age := func() {
		old, err := filepath.Glob(filepath.Join(dir, releases, "*"))
		must(t, err)
		for _, release := range old {
			must(t, os.Chtimes(release, time.Time{}, time.Now().Add(-2*grace)))
		}
	}
	must(t, Install(dir, source(t, "1"), []byte("1")))
	must(t, os.Mkdir(filepath.Join(dir, releases, "not-ours"), 0o755))
	age()
	must(t, Install(dir, source(t, "1"), []byte("1")))
	expect(t, dir, "1", 2)
	must(t, Install(dir, source(t, "2"), []byte("2")))
	expect(t, dir, "2", 3)
	age()
	must(t, Install(dir, source(t, "2"), []byte("2")))
	expect(t, dir, "2", 2)
}

func TestKeepSwitchesBackWithoutACopy(t *testing.T) {
	dir, staying := t.TempDir(), source(t, "2")
	must(t, Install(dir, staying, []byte("2")))
	must(t, Install(dir, source(t, "1"), []byte("1")))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var keeper sync.WaitGroup
	keeper.Go(func() { Keep(ctx, time.Millisecond, dir, staying, []byte("2"), func(err error) { t.Error(err) }) })
	for version := ""; version != "2" && ctx.Err() == nil; version, _ = installed(dir) {
		time.Sleep(time.Millisecond)
	}
	cancel()
	keeper.Wait()
	expect(t, dir, "2", 2)
}

func TestDamageIsMended(t *testing.T) {
	for name, damage := range map[string]func(dir string) error{
		"cut short":      func(dir string) error { return os.Truncate(dir+"/cuda-probe", 0) },
		"not executable": func(dir string) error { return os.Chmod(dir+"/oci-hook", 0o644) },
		"no releases":    func(dir string) error { return os.RemoveAll(dir + "/releases") },
		"crash":          func(dir string) error { return os.Rename(dir+"/current", dir+"/current.new") },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, Install(dir, source(t, "1"), []byte("1")))
			must(t, damage(dir))
			must(t, Install(dir, source(t, "1"), []byte("1")))
			version, err := installed(dir)
			must(t, err)
			info, err := os.Stat(dir + "/oci-hook")
			must(t, err)
			if version != "1" || info.Mode() != 0o755 {
				t.Errorf("version %q, mode %v", version, info.Mode())
			}
		})
	}
}

func TestFailureLosesNothing(t *testing.T) {
	dir, half := t.TempDir(), source(t, "2")
	must(t, Install(dir, source(t, "1"), []byte("1")))
	must(t, os.Remove(half+"/cuda-probe"))
	if err := Install(dir, half, nil); err == nil || !strings.Contains(err.Error(), "cuda-probe") {
		t.Errorf("without a probe: %v", err)
	}
	expect(t, dir, "1", 1)

	packaged := source(t, "packaged")
	if err := Install(packaged, source(t, "2"), nil); err == nil || !strings.Contains(err.Error(), "something else") {
		t.Errorf("over a package's files: %v", err)
	}
	entries, err := os.ReadDir(packaged)
	must(t, err)
	if len(entries) != len(programs) {
		t.Errorf("the package's directory now holds %v", entries)
	}
}

func TestALockOnTheDirectoryHoldsNothingUp(t *testing.T) {
	dir := t.TempDir()
	held, err := os.Open(dir) // as any user can
	must(t, err)
	defer held.Close()
	must(t, syscall.Flock(int(held.Fd()), syscall.LOCK_EX))
	must(t, install(dir, source(t, "1"), []byte("1")))
	if version, err := installed(dir); version != "1" {
		t.Errorf("installed %q: %v", version, err)
	}
}
