package apply_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/apply"
	"cudafit/internal/plan"
	"cudafit/internal/rootfs"
	"cudafit/tests/hook/fixture"
)

// shipped is the image of every test here.
var shipped = []string{"conf = old", "lib/copy = loser", "lib/link -> copy", "lib/stale -> /gone", "winner = best"}

type container struct {
	dir    string
	root   *rootfs.Root
	editor *rootfs.Editor
}

func open(t *testing.T, dir string) container {
	t.Helper()
	root, err := rootfs.Open(dir)
	fixture.Must(t, err)
	t.Cleanup(root.Close)
	editor, err := root.Edit("")
	fixture.Must(t, err)
	t.Cleanup(editor.Close)
	return container{dir, root, editor}
}

func (c container) entry(t *testing.T, p string) rootfs.Node {
	t.Helper()
	node, err := c.root.Lstat(c.root.Top(), p)
	fixture.Must(t, err)
	return node
}

func (c container) apply(p plan.Plan, beforeMounts func()) ([]string, error) {
	return apply.Apply(c.root, c.editor, p, apply.Options{
		BeforeMounts: beforeMounts,
		Decision:     func(warnings []string) []byte { return []byte("decided" + strings.Join(warnings, "")) },
	})
}

func nothing() {}

var everyWrite = []plan.Write{
	{Path: "/conf", Data: []byte("new")},
	{Path: "/own/front", Dir: true},
	{Path: "/lib/tls", Link: "/own/front"},
	{Path: "/lib/link", Link: "/is/taken"},
	{Path: "/lib/stale", Was: "/gone"},
}

var written = []string{
	"conf = new", "own/front/", "lib/tls -> /own/front", "lib/link -> copy", "lib/copy = loser", "winner = best",
}

func TestWritesOnlyAdd(t *testing.T) {
	for name, c := range map[string]struct {
		last     plan.Write
		warnings int
		err      error
	}{
		"all succeed":           {plan.Write{Path: "/winner", Link: "x"}, 0, nil},
		"an optional one fails": {plan.Write{Path: "/winner/x", Link: "x", Optional: true}, 1, nil},
		"a needed one fails":    {plan.Write{Path: "/winner/x", Link: "x"}, 0, apply.ErrWrite},
	} {
		t.Run(name, func(t *testing.T) {
			image := open(t, fixture.Tree(t, shipped...))
			warnings, err := image.apply(plan.Plan{Writes: append(slices.Clone(everyWrite), c.last)}, nothing)
			if !errors.Is(err, c.err) || len(warnings) != c.warnings {
				t.Errorf("got %q, %v, want %d warnings and %v", warnings, err, c.warnings, c.err)
			}
			fixture.Want(t, image.dir, written...)
		})
	}
}

func TestRunningOutOfTimeIsNoReasonToLeaveAWriteOut(t *testing.T) {
	c := open(t, fixture.Tree(t, shipped...))
	c.root.SetDeadline(time.Now().Add(-time.Second))
	_, err := c.apply(plan.Plan{Writes: []plan.Write{{Path: "/new", Link: "x", Optional: true}}}, nothing)
	if !errors.Is(err, rootfs.ErrLimit) {
		t.Errorf("got the error %v", err)
	}
	fixture.Want(t, c.dir, shipped...)
}

func TestAPanicTakesTheMountsBack(t *testing.T) {
	c := open(t, mounted(t))
	defer func() {
		if bug := recover(); bug != "bug" {
			t.Errorf("the panic became %v", bug)
		}
		fixture.Want(t, c.dir, unmounted...)
	}()
	_, err := apply.Apply(c.root, c.editor, c.everyMount(t), apply.Options{
		BeforeMounts: nothing,
		Decision:     func([]string) []byte { panic("bug") },
	})
	t.Errorf("it returned %v", err)
}

// unmounted is the image with the mount points of everyMount.
var unmounted = append([]string{"info/", "own/driver/"}, shipped...)

// everyMount covers a file, a link and a directory of its own.
func (c container) everyMount(t *testing.T) plan.Plan {
	t.Helper()
	return plan.Plan{
		Tmpfs:    "/own/driver",
		Decision: "info/decision",
		Files: []plan.File{
			{Name: "winner", Root: c.root, Source: c.entry(t, "/winner")},
			{Name: "text", Data: []byte("text")},
		},
		Links: []plan.Link{{Name: "info/link", Target: "/own/driver/winner"}},
		Mounts: []plan.Mount{
			{Name: "winner", Target: c.entry(t, "/conf")},
			{Name: "info/link", Target: c.entry(t, "/lib/link")},
			{Name: "info", Dir: "/info"},
		},
	}
}

// mounted is the image as a mount of its own, in the test's own namespace.
func mounted(t *testing.T) string {
	t.Helper()
	fixture.OwnMounts(t)
	dir := fixture.Tree(t, shipped...)
	fixture.Mount(t, dir, dir, "", unix.MS_BIND, "")
	return dir
}

func TestMountsAreMadeReadOnlyAndCanBeUndone(t *testing.T) {
	c := open(t, mounted(t))
	warnings, err := c.apply(c.everyMount(t), nothing)
	if err != nil || len(warnings) > 0 {
		t.Fatalf("got %q, %v", warnings, err)
	}
	fixture.Want(t, c.dir,
		"conf = best", "lib/copy = loser", "lib/link -> /own/driver/winner", "lib/stale -> /gone", "winner = best",
		"info/decision = decided", "info/link -> /own/driver/winner",
		"own/driver/info/decision = decided", "own/driver/info/link -> /own/driver/winner",
		"own/driver/text = text", "own/driver/winner = best")
	for _, p := range []string{"/conf", "/info/new", "/own/driver/new", "/own/driver/text", "/own/driver/winner"} {
		if err := os.WriteFile(c.dir+p, nil, 0o644); !errors.Is(err, unix.EROFS) {
			t.Errorf("a write to %s gave %v", p, err)
		}
	}
	fixture.Must(t, c.editor.Undo())
	fixture.Want(t, c.dir, unmounted...)
}

func TestFailedMountTakesEverythingBack(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(p *plan.Plan)
		err   error
	}{
		"a source has changed":   {func(p *plan.Plan) { p.Files[0].Source.ID.Ino++ }, rootfs.ErrChanged},
		"a target has changed":   {func(p *plan.Plan) { p.Mounts[1].Target.ID.Ino++ }, rootfs.ErrChanged},
		"a name is missing":      {func(p *plan.Plan) { p.Mounts[2].Name = "none" }, fs.ErrNotExist},
		"a name climbs out":      {func(p *plan.Plan) { p.Links[0].Name = "info/../../../new" }, rootfs.ErrLeavesTmpfs},
		"the decision is in use": {func(p *plan.Plan) { p.Decision = "text" }, fs.ErrExist},
	} {
		t.Run(name, func(t *testing.T) {
			image := open(t, mounted(t))
			p := image.everyMount(t)
			c.spoil(&p)
			_, err := image.apply(p, nothing)
			if !errors.Is(err, c.err) || errors.Is(err, apply.ErrWrite) || image.editor.LeftMounted() != nil {
				t.Errorf("got the error %v, want %v", err, c.err)
			}
			fixture.Want(t, image.dir, unmounted...)
		})
	}
}

func TestMountDoesNotReachAPeer(t *testing.T) {
	dir := mounted(t)
	peer := t.TempDir()
	fixture.Must(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	fixture.Mount(t, dir, peer, "", unix.MS_BIND, "")
	c := open(t, dir)
	warnings, err := c.apply(c.everyMount(t), nothing)
	if err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "is now a slave") {
		t.Errorf("got %q, %v", warnings, err)
	}
	fixture.Want(t, peer, unmounted...)
}
