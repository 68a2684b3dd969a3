package txn

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/lock"
	"cudafit/internal/setup/machine"
)

// turn lasts for as long as a set-up reads and writes.
type turn struct {
	host   machine.Host
	unlock func()
	made   []string // directories that setup has made, as the host names them
}

// takeTurn waits for other set-ups.
func takeTurn(h machine.Host) (*turn, error) {
	place, err := h.Locate(journalPath(h) + ".lock")
	if err != nil {
		return nil, err
	}
	t := &turn{host: h}
	// A holder deletes the file and its empty directories as it ends, and then the others start over. The
	// bound is for a path that can never be made, such as one through a dangling link.
	for range 1000 {
		t.made = append(t.made, missingDirs(h, place)...)
		if err = makeDir(filepath.Dir(place)); err == nil {
			t.unlock, err = lock.Take(context.Background(), place, nil)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		t.pruneDirs()
		return nil, err
	}
	return t, nil
}

func (t *turn) end() {
	// Once the file is gone another set-up can run, so only the directories above it are left until then.
	t.pruneDirs()
	t.unlock()
	t.made = slices.DeleteFunc(t.made, func(dir string) bool { return !strings.HasPrefix(journalPath(t.host), dir+"/") })
	t.pruneDirs()
}

// pruneDirs removes the directories that setup made, if they are empty. CRI-O watches its hooks.d, and
// loses the watch for good when that is deleted.
func (t *turn) pruneDirs() {
	dirs := append(slices.Clone(t.made), filepath.Dir(journalPath(t.host)))
	slices.Sort(dirs)
	for _, dir := range slices.Backward(slices.Compact(dirs)) {
		place, err := t.host.Locate(dir)
		if err == nil && !t.host.CRIOMayWatch(place) {
			_ = unix.Rmdir(place) // one that is in use stays
		}
	}
}

// missingDirs lists the directories above a place that are yet to be made, as the host names them.
func missingDirs(h machine.Host, place string) []string {
	var dirs []string
	for dir := filepath.Dir(place); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			return dirs
		}
		dirs = append(dirs, filepath.Join("/", strings.TrimPrefix(dir, h.Root)))
	}
}

// makeDir makes directories that rootless engines can read, whatever the umask.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrExist) { // another set-up was quicker
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}
