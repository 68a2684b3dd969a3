package rootfs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
	"cudafit/tests/hook/fixture"
)

func open(t *testing.T, dir string) *rootfs.Root {
	t.Helper()
	root, err := rootfs.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(root.Close)
	return root
}

func stat(t *testing.T, root *rootfs.Root, unsafePath string) rootfs.Node {
	t.Helper()
	node, err := root.Stat(unsafePath)
	if err != nil {
		t.Fatal(err)
	}
	return node
}

// mirror is a Tree that shows what a Root has.
type mirror struct{ *rootfs.Root }

func (m mirror) Entry(p string) (rootfs.Node, error) { return m.Lstat(m.Top(), p) }

func TestLookupsStayInTheRoot(t *testing.T) {
	host := fixture.Tree(t, "secret = host")
	root := open(t, fixture.Tree(t,
		"etc/passwd = image", "a/b/file = text", "absolute -> /etc", "relative -> ../../../../etc", "deep -> a/b",
		"host -> "+host, "loop -> loop", "dangling -> /none",
	))
	virtual, err := rootfs.Virtual(mirror{root})
	fixture.Must(t, err)
	for _, c := range []struct {
		path, want string
		err        error
	}{
		{"/", "/", nil},
		{"etc//./passwd", "/etc/passwd", nil},
		{"/../../etc/passwd", "/etc/passwd", nil},
		{"/absolute/passwd", "/etc/passwd", nil},
		{"/relative/passwd", "/etc/passwd", nil},
		{"/deep/../b/file", "/a/b/file", nil},
		{"/host/secret", "", fs.ErrNotExist},
		{"/../../../../.." + host + "/secret", "", fs.ErrNotExist},
		{"/dangling", "", fs.ErrNotExist},
		{"/loop", "", unix.ELOOP},
		{"/etc/passwd/below", "", unix.ENOTDIR},
		{"/" + strings.Repeat("x", 300), "", unix.ENAMETOOLONG},
		{"/a\x00b", "", unix.EINVAL},
	} {
		for kind, tree := range map[string]*rootfs.Root{"real": root, "virtual": virtual} {
			node, err := tree.Stat(c.path)
			if !errors.Is(err, c.err) || (err == nil && node.Path != c.want) {
				t.Errorf("%s: Stat(%q) = %q, %v, want %q, %v", kind, c.path, node.Path, err, c.want, c.err)
			}
			if rootfs.Fatal(err) || tree.Exists(c.path) != (c.err == nil) {
				t.Errorf("%s: %q is fatal, or Exists disagrees: %v", kind, c.path, err)
			}
		}
	}
	if err := root.Err(); err != nil {
		t.Errorf("a dead end counts as an I/O error: %v", err)
	}
}

func TestReadFile(t *testing.T) {
	dir := fixture.Tree(t, "file = text", "long = longer", "empty = ", "link -> /file", "dir/")
	fixture.Must(t, unix.Mkfifo(dir+"/fifo", 0o644))
	root := open(t, dir)
	for name, c := range map[string]struct {
		want string
		err  error
	}{
		"file":  {"text", nil},
		"link":  {"text", nil},
		"empty": {"", nil},
		"long":  {"", rootfs.ErrLimit},
		"dir":   {"", rootfs.ErrNotRegular},
		"fifo":  {"", rootfs.ErrNotRegular},
		"none":  {"", fs.ErrNotExist},
	} {
		if data, err := root.ReadFile(name, 4); string(data) != c.want || !errors.Is(err, c.err) {
			t.Errorf("ReadFile(%q) = %q, %v, want %q, %v", name, data, err, c.want, c.err)
		}
	}
}

func TestKernelFilesAreNeitherReadNorListed(t *testing.T) {
	root := open(t, "/")
	if data, err := root.ReadFile("/proc/version", 1<<10); !errors.Is(err, rootfs.ErrNotRegular) {
		t.Errorf("reading gave %q, %v", data, err)
	}
	if names, _, err := root.List(stat(t, root, "/proc/sys"), everything); err == nil {
		t.Errorf("listing gave %q", names)
	}
}

func TestFileThatChangedIsNeverTakenForAnother(t *testing.T) {
	for name, change := range map[string]func(dir string) error{
		"replaced":     func(dir string) error { return os.Rename(dir+"/other/file", dir+"/dir/file") },
		"made a link":  func(dir string) error { return os.Rename(dir+"/link", dir+"/dir/file") },
		"emptied":      func(dir string) error { return os.Truncate(dir+"/dir/file", 0) },
		"cut short":    func(dir string) error { return os.Truncate(dir+"/dir/file", 2) },
		"parent moved": func(dir string) error { return fixture.Exchange(dir+"/dir", dir+"/other") },
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Tree(t, "dir/file = text", "other/file = evil", "link -> /other/file")
			root := open(t, dir)
			node := stat(t, root, "/dir/file")
			fixture.Must(t, change(dir))
			if data, err := root.Read(node, 100); !rootfs.Fatal(err) {
				t.Errorf("got %q, %v, want a fatal error", data, err)
			}
		})
	}
}

func everything([]byte) bool { return true }

func TestGlob(t *testing.T) {
	root := open(t, fixture.Tree(t, "d/b.conf = ", "d/a.conf = ", "d/.hidden.conf = ", "d/c.txt = ", "e/a.conf = ", "l -> /d"))
	for pattern, want := range map[string]string{
		"/d/*.conf":     "/d/a.conf /d/b.conf",
		"/d/.*.conf":    "/d/.hidden.conf",
		"/d/[!a].*":     "/d/b.conf /d/c.txt",
		"/l/a.con?":     "/l/a.conf",
		"/[de]/a*":      "/d/a.conf /e/a.conf",
		"/d/[":          "",
		"/none/*":       "",
		"/d/c.txt/*":    "",
		"/is/unchecked": "/is/unchecked",
	} {
		if got, err := root.Glob(pattern); strings.Join(got, " ") != want || err != nil {
			t.Errorf("Glob(%q) = %q, %v, want %q", pattern, got, err, want)
		}
	}
}

func TestListKeepsWhatIsAskedForUpToALimit(t *testing.T) {
	dir := fixture.Tree(t, "wanted = ")
	for i := range rootfs.MaxMatches {
		fixture.Must(t, os.Link(dir+"/wanted", fmt.Sprint(dir, "/", i)))
	}
	root := open(t, dir)
	names, total, err := root.List(root.Top(), func(name []byte) bool { return string(name) == "wanted" })
	if !slices.Equal(names, []string{"wanted"}) || total != rootfs.MaxMatches+1 || err != nil {
		t.Errorf("got %q of %d, %v", names, total, err)
	}
	if _, _, err := root.List(root.Top(), everything); !errors.Is(err, rootfs.ErrLimit) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestEntriesAreThoseOfEntry(t *testing.T) {
	long := strings.Repeat("long/", 100)
	root := open(t, fixture.Tree(t, "d/file = text", "d/dir/", "d/link -> file", "d/long -> "+long))
	dir := stat(t, root, "/d")
	entries, err := root.Entries(dir, []string{"file", "none", "dir", "link", "long"})
	if err != nil || len(entries) != 4 || entries[2].Link != "file" || entries[3].Link != long {
		t.Fatalf("got %+v, %v", entries, err)
	}
	for _, got := range entries {
		if want, err := root.Entry(dir, got.Name()); got != want || err != nil {
			t.Errorf("got %+v, and from Entry %+v, %v", got, want, err)
		}
	}
}

func TestNothingIsLookedUpPastTheDeadline(t *testing.T) {
	root := open(t, fixture.Tree(t, "file = text"))
	root.SetDeadline(time.Now().Add(-time.Second))
	if _, err := root.Stat("/file"); !errors.Is(err, rootfs.ErrLimit) {
		t.Errorf("past the deadline: %v", err)
	}
	root.SetDeadline(time.Time{})
	stat(t, root, "/file")
}

func TestFatal(t *testing.T) {
	for err, want := range map[error]bool{
		unix.ENOENT: false, unix.ENOTDIR: false, unix.ELOOP: false, unix.EACCES: false, rootfs.ErrNotRegular: false,
		unix.EIO: true, unix.EMFILE: true, unix.ENOMEM: true, unix.EAGAIN: true, unix.ESTALE: true, unix.ENOTCONN: true,
		rootfs.ErrLimit: true, rootfs.ErrChanged: true,
	} {
		if got := rootfs.Fatal(&fs.PathError{Op: "open", Path: "/x", Err: err}); got != want {
			t.Errorf("Fatal(%v) = %v", err, got)
		}
	}
}
