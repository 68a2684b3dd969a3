package rootfs_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
	"cudafit/tests/hook/fixture"
)

func edit(t *testing.T, dir string) (*rootfs.Root, *rootfs.Editor) {
	t.Helper()
	root := open(t, dir)
	editor, err := root.Edit("")
	fixture.Must(t, err)
	t.Cleanup(editor.Close)
	return root, editor
}

// change is one use of an Editor, at the path /d/x.
type change func(root *rootfs.Root, e *rootfs.Editor) error

func writeFile(_ *rootfs.Root, e *rootfs.Editor) error  { return e.WriteFile("/d/x", []byte("new")) }
func symlink(_ *rootfs.Root, e *rootfs.Editor) error    { return e.Symlink("/new", "/d/x") }
func relink(_ *rootfs.Root, e *rootfs.Editor) error     { return e.Relink("old", "/new", "/d/x") }
func removeLink(_ *rootfs.Root, e *rootfs.Editor) error { return e.Relink("old", "", "/d/x") }

func mountPoint(_ *rootfs.Root, e *rootfs.Editor) error {
	_, err := e.MountPoint("/d/x")
	return err
}

func TestEachChange(t *testing.T) {
	type tree = []string
	for name, c := range map[string]struct {
		before tree
		change change
		after  tree // as before if nil
		err    error
	}{
		"write a new file":          {tree{}, writeFile, tree{"d/x = new"}, nil},
		"write over a file":         {tree{"d/x = older"}, writeFile, tree{"d/x = new"}, nil},
		"write as much as there is": {tree{"d/x = old"}, writeFile, tree{"d/x = new"}, nil},
		"write what is there":       {tree{"d/x = new"}, writeFile, nil, nil},
		"write over a link":         {tree{"d/x -> /y", "y = old"}, writeFile, tree{"d/x = new", "y = old"}, nil},
		"write below a link":        {tree{"d -> ../../e", "e/"}, writeFile, tree{"d -> ../../e", "e/x = new"}, nil},
		"write below a dead link":   {tree{"d -> /none"}, writeFile, nil, unix.ENOTDIR},
		"write below a file":        {tree{"d = text"}, writeFile, nil, unix.ENOTDIR},
		"write over a directory":    {tree{"d/x/"}, writeFile, nil, unix.EISDIR},

		"make a link":           {tree{}, symlink, tree{"d/x -> /new"}, nil},
		"link over a link":      {tree{"d/x -> old"}, symlink, nil, nil},
		"link over a file":      {tree{"d/x = old"}, symlink, nil, nil},
		"link over a directory": {tree{"d/x/"}, symlink, nil, nil},

		"relink":              {tree{"d/x -> old"}, relink, tree{"d/x -> /new"}, nil},
		"relink no other":     {tree{"d/x -> other"}, relink, nil, nil},
		"relink no file":      {tree{"d/x = old"}, relink, nil, nil},
		"remove a link":       {tree{"d/x -> old", "d/old = text"}, removeLink, tree{"d/old = text"}, nil},
		"remove no other":     {tree{"d/x -> other"}, removeLink, nil, nil},
		"remove no file":      {tree{"d/x = old"}, removeLink, nil, nil},
		"remove no directory": {tree{"d/x/"}, removeLink, nil, nil},
		"remove what is gone": {tree{"d/"}, removeLink, nil, nil},

		"make a mount point":     {tree{}, mountPoint, tree{"d/x/"}, nil},
		"find a mount point":     {tree{"d/x/y = old"}, mountPoint, nil, nil},
		"mount through no link":  {tree{"d/x -> /e", "e/"}, mountPoint, nil, unix.ENOTDIR},
		"mount point on no file": {tree{"d/x = old"}, mountPoint, nil, unix.ENOTDIR},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Tree(t, c.before...)
			root, editor := edit(t, dir)
			if err := c.change(root, editor); !errors.Is(err, c.err) {
				t.Errorf("got the error %v, want %v", err, c.err)
			}
			if c.after == nil {
				c.after = c.before
			}
			fixture.Want(t, dir, c.after...)
		})
	}
}

// An image's layers share files by hard links, so a file is never written to.
func TestOtherNamesOfAFileKeepItsContent(t *testing.T) {
	dir := fixture.Tree(t, "d/x = old")
	fixture.Must(t, os.Link(dir+"/d/x", dir+"/other"))
	fixture.Must(t, writeFile(edit(t, dir)))
	fixture.Want(t, dir, "d/x = new", "other = old")
}

func TestOnlyTheDirectoryThatWasExaminedIsChanged(t *testing.T) {
	for name, change := range map[string]change{"write": writeFile, "link": symlink, "remove": removeLink} {
		dir := fixture.Tree(t, "d/x -> old", "other/x -> precious")
		root, editor := edit(t, dir)
		_, err := root.Entries(stat(t, root, "/d"), []string{"x"})
		fixture.Must(t, errors.Join(err, fixture.Exchange(dir+"/d", dir+"/other")))
		if err := change(root, editor); !errors.Is(err, rootfs.ErrChanged) {
			t.Errorf("%s gave the error %v", name, err)
		}
		fixture.Want(t, dir, "d/x -> precious", "other/x -> old")
	}
}

func TestVolumeIsNeverChanged(t *testing.T) {
	for name, c := range map[string]struct {
		volume string
		change change
	}{
		"write":         {"x = old", writeFile},
		"link":          {"x -> old", symlink},
		"remove":        {"x -> old", removeLink},
		"mount point":   {"x/", mountPoint},
		"new directory": {"y/", mountPoint},
	} {
		t.Run(name, func(t *testing.T) {
			fixture.OwnMounts(t)
			volume := fixture.Tree(t, c.volume)
			dir := fixture.Tree(t, "d/", "kept/")
			fixture.Mount(t, volume, dir+"/d", "", unix.MS_BIND, "")
			err := c.change(edit(t, dir))
			if !errors.Is(err, rootfs.ErrNotOwned) && !errors.Is(err, unix.EXDEV) {
				t.Errorf("got the error %v", err)
			}
			fixture.Want(t, dir, "d/"+c.volume, "kept/")
		})
	}
}
