// Package install puts the hook, the probe and their settings on a node, all three in one step.
//
// A container names the hook by its path, and fails to start if nothing is there. So the names at
// the top of the directory never go away, and lead through one link to a release that never changes:
//
//	oci-hook -> current/oci-hook
//	current  -> releases/3f9a...
//
// The hook finds the probe beside its own real path, so the two are always of one release.
package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/lock"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
)

// The names at the top of the directory, besides probe.Program.
const (
	Hook     = "oci-hook"
	Settings = "config.toml"
)

const (
	current  = "current"
	releases = "releases"
	// grace is how long a replaced release stays, for the hooks that are still running from it.
	grace = 10 * time.Minute
)

var (
	programs = []string{Hook, probe.Program}
	names    = []string{probe.Program, Settings, Hook}
)

// Install makes dir hold the programs of the directory source, and the given settings. On an error,
// and after a crash, what was installed before still works.
func Install(dir, source string, settings []byte) error {
	if err := install(dir, source, settings); err != nil {
		return fmt.Errorf("install the hook in %s: %w", dir, err)
	}
	return nil
}

// Keep installs again at every interval until ctx ends. Of two installers that overlap in an upgrade,
// the one that stays then has the last word, even if the other started later.
func Keep(ctx context.Context, interval time.Duration, dir, source string, settings []byte, failed func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
		if err := Install(dir, source, settings); err != nil {
			failed(err)
		}
	}
}

func install(dir, source string, settings []byte) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	if err := checkDir(top); err != nil {
		return err
	}
	release, err := lock.Take(context.Background(), filepath.Join(dir, ".lock"), nil) // two plugins overlap in an upgrade
	if err != nil {
		return err
	}
	defer release()
	want, err := fingerprint(source, settings)
	if err != nil {
		return err
	}
	if !holds(filepath.Join(dir, current), want) {
		if err := switchTo(dir, source, settings, want); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := link(filepath.Join(current, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	prune(dir)
	return top.Sync()
}

// checkDir refuses a directory that root could not run the hook from or should not, and one that
// holds a package's files.
func checkDir(dir *os.File) error {
	var mount unix.Statfs_t
	var st unix.Stat_t
	if err := errors.Join(unix.Fstatfs(int(dir.Fd()), &mount), unix.Fstat(int(dir.Fd()), &st)); err != nil {
		return err
	}
	switch exposed := rootfs.CheckGuarded(dir.Name()); {
	case exposed != nil:
		return exposed
	case mount.Flags&unix.ST_NOEXEC != 0:
		return errors.New("its file system is mounted noexec; choose another directory")
	case int(st.Uid) != os.Geteuid():
		return errors.New("other users can write there, and root runs the hook; choose another directory")
	}
	for _, name := range append([]string{current}, names...) {
		info, err := os.Lstat(filepath.Join(dir.Name(), name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if info.Mode().Type() != fs.ModeSymlink {
			return fmt.Errorf("its %s was put there by something else; choose another directory", name)
		}
	}
	return nil
}
