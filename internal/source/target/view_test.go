package target

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/bundle"
	"cudafit/internal/driver"
)

// makeTree makes entries such as "dir/file", whose content is its own name, and "link -> target".
func makeTree(t *testing.T, entries ...string) string {
	t.Helper()
	top := t.TempDir()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		file := filepath.Join(top, name)
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if err == nil && isLink {
			err = os.Symlink(target, file)
		} else if err == nil {
			err = os.WriteFile(file, []byte(name), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return top
}

func TestViewShowsWhatTheContainerWouldSee(t *testing.T) {
	const (
		mounted = "/lib/libcuda.so.575.1"
		whole   = "/nvidia/libcuda.so.575.1"
		own     = "/compat/libcuda.so.575.1"
	)
	dir := makeTree(t,
		"rootfs/usr"+mounted, "rootfs/lib -> usr/lib", "rootfs"+own, "rootfs/tmp/hidden",
		"host/libcuda.so.575.1", "host/libcuda.so.1 -> libcuda.so.575.1", "host/out -> ../secret", "secret")
	c := &bundle.Container{}
	c.Spec.Root.Path = dir + "/rootfs"
	c.Spec.Mounts = []specs.Mount{
		{Type: "tmpfs", Destination: "/tmp"},
		{Type: "bind", Source: "host/libcuda.so.1", Destination: mounted},
		{Type: "bind", Source: dir + "/host", Destination: "/nvidia"},
		{Type: "bind", Source: "gone", Destination: "/data"},
	}
	const hosts, images = "host/libcuda.so.575.1", "rootfs" + own
	for replaced, want := range map[driver.Release]map[string]string{
		"":      {mounted: hosts, whole: hosts, own: images, "/tmp/hidden": "", "/nvidia/out": ""},
		"575.1": {mounted: "", whole: "", "/nvidia/libcuda.so.1": "", own: images},
	} {
		target := &Target{replaced: replaced}
		if err := target.openSpec(c, "", dir); err != nil {
			t.Fatal(err)
		}
		for name, content := range want {
			if got, err := target.Root.ReadFile(name, 100); string(got) != content {
				t.Errorf("with %q replaced, %s holds %q (%v), want %q", replaced, name, got, err, content)
			}
		}
		if len(target.Warnings) != 1 || !strings.Contains(target.Warnings[0], "/data") {
			t.Errorf("the warnings are %q, want one about /data", target.Warnings)
		}
		target.Close()
	}
}
