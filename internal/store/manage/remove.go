package manage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/driver"
	"cudafit/internal/store"
)

// Remove takes releases out of the store: all of them, or on an error none.
//
// A running container keeps what it has, since each file is mounted into it and lives on with the
// mount. A program that `cudafit run` started opens the store's own files, some of them late, and
// would then get the host's JIT beside this libcuda. Its release is removed only by force.
func (s Store) Remove(ctx context.Context, releases []driver.Release, force bool) ([]Manifest, error) {
	var removed []Manifest
	err := s.change(ctx, func(work string) error {
		entries, err := List(s.Dir)
		if err != nil {
			return err
		}
		for _, release := range releases {
			if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Release == release }) {
				return fmt.Errorf("%s has no release %s; it has %s", s.Dir, release, releasesOf(entries))
			}
		}
		for _, entry := range entries {
			if !slices.Contains(releases, entry.Release) {
				continue
			}
			if pid := userOf(entry.Dir); pid != "" && !force {
				return fmt.Errorf("process %s has loaded release %s outside a container, and could crash without it; "+
					"wait for it, or give --force", pid, entry.Release)
			}
			removed = append(removed, entry.Manifest)
		}
		return s.discard(work, removed)
	})
	if err != nil {
		return nil, err
	}
	return removed, nil
}

func releasesOf(entries []Entry) string {
	var names []string
	for _, entry := range entries {
		names = append(names, string(entry.Release))
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

// discard moves each set out of sight before it deletes it, so that no start sees a part of one. It needs no room.
func (s Store) discard(work string, sets []Manifest) error {
	for _, set := range sets {
		home := filepath.Join(s.Dir, string(set.Release))
		err := errors.Join(os.RemoveAll(work), os.Rename(home, work))
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) { // no start takes a set that lacks this link
			_ = os.Remove(filepath.Join(home, store.LibDir, driver.LibcudaSONAME)) // a damaged one may have none
			err = os.RemoveAll(home)
		}
		if err != nil {
			return err
		}
	}
	return flush(s.Dir)
}

// userOf finds a process that has mapped a file in dir by that path, which no container has.
func userOf(dir string) (pid string) {
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	lists, _ := filepath.Glob("/proc/[0-9]*/maps") // the pattern is well formed
	for _, list := range lists {
		// A process that has ended, or that is not this user's to see, is passed over.
		if maps, err := os.ReadFile(list); err == nil && bytes.Contains(maps, []byte(" "+dir+"/")) {
			return filepath.Base(filepath.Dir(list))
		}
	}
	return ""
}
