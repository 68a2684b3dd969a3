package setup

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/containerd"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	defaultHooksDir = "/usr/share/containers/oci/hooks.d"
	hookFileName    = "zz-cudafit.json"
	journalFile     = "/var/lib/cudafit/setup.json"
	hookPath        = "/usr/libexec/cudafit/oci-hook"
	wrapperPath     = "/usr/libexec/cudafit/oci-runtime"
	packaged        = defaultHooksDir + "/" + hookFileName
	configTOML      = "/etc/containerd/config.toml"
	ownSpec         = "/etc/containerd/" + containerd.BaseSpecName
	daemonJSON      = "/etc/docker/daemon.json"

	packagedText = `{"version": "1.0.0", "hook": {"path": "` + hookPath + `", "args": ["oci-hook"]},
		"when": {"always": true}, "stages": ["createRuntime"]}`
)

var plain = engine.Options{Hook: hookspec.Entry{Path: hookPath}}

type files map[string]string

// scratch is a root with the hook installed.
type scratch struct {
	*testing.T
	machine.Host
}

func newScratch(t *testing.T, tree files) scratch {
	s := scratch{t, machine.Host{Root: t.TempDir(), Releases: map[machine.Name]machine.Release{}}}
	s.install(hookPath, wrapperPath)
	for path, text := range tree {
		s.write(path, text)
	}
	return s
}

func (s scratch) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s scratch) write(path, text string) {
	s.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.Root+path), 0o755))
	s.must(os.WriteFile(s.Root+path, []byte(text), 0o644))
}

// tree has every file's text, and every directory and link.
func (s scratch) tree() files {
	tree := files{}
	s.must(filepath.WalkDir(s.Root, func(place string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		text := []byte(entry.Type().String())
		if entry.Type().IsRegular() {
			text, err = os.ReadFile(place)
		}
		tree[strings.TrimPrefix(place, s.Root)] = string(text)
		return err
	}))
	return tree
}

func (s scratch) wantTree(when string, want files) {
	s.Helper()
	got, all := s.tree(), maps.Clone(want)
	maps.Copy(all, got)
	for path := range all {
		if got[path] != want[path] {
			s.Errorf("%s, %s has %q, want %q", when, path, got[path], want[path])
		}
	}
}

func (s scratch) wantIn(path string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if text := s.tree()[path]; !strings.Contains(text, part) {
			s.Errorf("%s lacks %q:\n%s", path, part, text)
		}
	}
}

func (s scratch) setup(engine machine.Name, o engine.Options) *txn.Draft {
	s.Helper()
	d, err := txn.Apply(s.Host, engine, func() (*txn.Draft, error) { return Setup(s.Host, engine, o) })
	s.must(err)
	return d
}

func (s scratch) remove(engine machine.Name) {
	s.Helper()
	s.removeAs(engine, Removal{})
}

func (s scratch) removeAs(engine machine.Name, r Removal) *txn.Draft {
	s.Helper()
	d, err := txn.Apply(s.Host, engine, func() (*txn.Draft, error) { return Remove(s.Host, engine, r) })
	s.must(err)
	return d
}

// uninstall removes as the package's scripts do.
func (s scratch) uninstall(engine machine.Name) {
	s.Helper()
	s.removeAs(engine, Removal{Shared: true, Uninstalling: hookPath})
}

func (s scratch) install(programs ...string) {
	s.Helper()
	for _, path := range programs {
		s.write(path, "")
		s.must(os.Chmod(s.Root+path, 0o755))
	}
}

func (s scratch) wantNoFile(paths ...string) {
	s.Helper()
	for _, path := range paths {
		if text, ok := s.tree()[path]; ok {
			s.Errorf("%s is there, with:\n%s", path, text)
		}
	}
}

// Routes lists the files that give an engine the hook.
func (s scratch) Routes(engine machine.Name) string {
	s.Helper()
	status := Check(s.Host, engine)
	s.must(status.Err)
	var paths []string
	for _, route := range status.Routes {
		paths = append(paths, route.File)
	}
	return strings.Join(paths, " ")
}

func (s scratch) journal() string {
	if s.User != nil {
		return s.User.StateHome + "/cudafit/setup.json"
	}
	return journalFile
}
