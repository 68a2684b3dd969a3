package target

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/moby/sys/user"

	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
	"cudafit/internal/source/image"
)

// Unpack makes an image the container that an engine would start from it. Any other target is ready.
func (t *Target) Unpack(progress *image.Progress) error {
	if t.openImage == nil {
		return nil
	}
	if progress != nil && t.Kind != Registry && !progress.Terminal { // a log wants no word of a short read from disk
		progress.Quiet = time.Now().Add(5 * time.Second)
	}
	img, err := t.openImage(progress)
	if err != nil {
		return err
	}
	t.closers = append(t.closers, img.Close)
	t.files, err = img.Unpack(progress, t.Watch)
	if err != nil {
		return err
	}
	t.closers = append(t.closers, t.files.Close)
	t.Root, err = rootfs.Virtual(t.files)
	if err != nil {
		return err
	}
	if t.kept != nil {
		return t.takeKept()
	}
	t.Supplied = true
	t.Process = loader.Process{Env: img.Config.Env, Cwd: cmp.Or(img.Config.WorkingDir, "/")}
	if command := slices.Concat(img.Config.Entrypoint, img.Config.Cmd); len(command) > 0 {
		t.Process.Program = command[0]
		t.Process.Args = command[1:]
	}
	return t.setUser(img.Config.User)
}

// Streamed reports whether a file of Root comes from an image's layers. Watch has then seen it, and
// to open it may take another pass over its layer.
func (t *Target) Streamed(file rootfs.Node) bool { return t.files != nil && file.ID.Dev == 0 }

// setUser reads an image's USER[:GROUP].
func (t *Target) setUser(setting string) error {
	if setting == "" {
		return nil
	}
	var lists [2][]byte
	for i, name := range []string{"/etc/passwd", "/etc/group"} {
		text, err := t.Root.ReadFile(name, loader.MaxTextSize)
		if t.Err() != nil || rootfs.Fatal(err) { // either may be missing: numbers need neither
			return cmp.Or(t.Err(), err)
		}
		lists[i] = text
	}
	var err error
	t.Process.UID, t.Process.GIDs, err = lookUpUser(setting, lists[0], lists[1])
	if err != nil {
		t.warn(fmt.Sprintf("an engine starts this image only with another --user (%v); it is judged for nobody", err))
	}
	return nil
}

// lookUpUser gives nobody's ids with its error.
func lookUpUser(setting string, passwd, groups []byte) (uid uint32, gids []uint32, err error) {
	const nobody = 65534
	found, err := user.GetExecUser(setting, nil, bytes.NewReader(passwd), bytes.NewReader(groups))
	if err != nil {
		return nobody, []uint32{0}, err
	}
	for _, gid := range append(found.Sgids, found.Gid) {
		gids = append(gids, uint32(gid))
	}
	return uint32(found.Uid), gids, nil
}
