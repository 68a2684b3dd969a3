package manage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/lock"
	"cudafit/internal/rootfs"
	"cudafit/internal/store"
)

// The names that a writer uses in the store, and takes away again.
const (
	lockFile = ".lock"
	workDir  = ".work"
)

// Store is a compat store that can be changed.
type Store struct {
	Dir string
	// Staging says that no container gets its sets, so that it may lie where others can write.
	Staging bool
	Say     func(text string) // tells a person what is going on
}

// change runs edit as the store's only writer. work is a free name on the store's file system, and is removed afterwards.
func (s Store) change(ctx context.Context, edit func(work string) error) error {
	_, err := os.Stat(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		defer os.Remove(s.Dir) //nolint:errcheck // it goes only if nothing was added
	}
	release, err := s.lock(ctx)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as root, or name another store with --compat-store", err)
	}
	if err != nil {
		return err
	}
	defer release()
	work := filepath.Join(s.Dir, workDir)
	if err := s.prepare(work); err != nil {
		return err
	}
	return errors.Join(edit(work), os.RemoveAll(work))
}

func (s Store) lock(ctx context.Context) (release func(), err error) {
	for {
		if err := makeDirs(s.Dir); err != nil {
			return nil, err
		}
		release, err = lock.Take(ctx, filepath.Join(s.Dir, lockFile), func() {
			s.Say("waiting for another command that is changing " + s.Dir)
		})
		switch {
		case errors.Is(err, fs.ErrNotExist): // the other has failed, and has taken its new store away
		case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
			return func() {}, nil // no other writer has the file then, and a removal must still work
		default:
			return release, err
		}
	}
}

// makeDirs is MkdirAll whatever the umask, since rootless containers read the store too.
func makeDirs(dir string) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		if err == nil {
			_, err = os.Stat(dir + "/") // a file, or a link that leads nowhere, is no store
		}
		return err
	}
	if err := makeDirs(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// prepare refuses a directory that should not be a store, and clears what a killed writer has left.
func (s Store) prepare(work string) error {
	var st unix.Stat_t
	var mount unix.Statfs_t
	if err := errors.Join(unix.Stat(s.Dir, &st), unix.Statfs(s.Dir, &mount)); err != nil {
		return fmt.Errorf("stat %s: %w", s.Dir, err)
	}
	switch exposed := rootfs.CheckGuarded(s.Dir); {
	case s.Staging:
	case exposed != nil:
		return exposed
	case int(st.Uid) != os.Geteuid():
		return fmt.Errorf("%s is another user's, and containers would load what they put there; choose another store", s.Dir)
	case mount.Flags&unix.ST_NOEXEC != 0:
		return fmt.Errorf("%s is mounted noexec, so no library loads from it; set compat_store to another place", s.Dir)
	}
	if err := s.checkIsStoreOrEmpty(); err != nil {
		return err
	}
	return os.RemoveAll(work)
}

func (s Store) checkIsStoreOrEmpty() error {
	exists, err := store.Exists(s.Dir)
	if err != nil || exists {
		return err
	}
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); !strings.HasPrefix(name, ".") && name != "lost+found" {
			return fmt.Errorf("%s is no compat store, and it is not empty: it holds %s", s.Dir, name)
		}
	}
	return nil
}

// flush has files and directories on disk.
func flush(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
