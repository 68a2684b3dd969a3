package cdi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"cudafit/internal/hookspec"
	"cudafit/internal/lock"
)

const (
	lockFile = "/run/cudafit-cdi.lock"
	// Placeholder stands in for RealCDIHook on a host without NVIDIA's toolkit, for Docker to find on its PATH.
	Placeholder = "/usr/local/bin/nvidia-cdi-hook"
	// RealCDIHook is where NVIDIA's packages put that program.
	RealCDIHook = "/usr/bin/nvidia-cdi-hook"
)

// Keeper carries out a host's Follow on its files.
type Keeper struct {
	Record                string // as FollowFile
	LockFile              string
	Lasting, Volatile     string // as LastingDir and VolatileDir
	Placeholder, RealHook string // as Placeholder and RealCDIHook
	// Tell, if set, hears of each change and of what had to be left out.
	Tell func(message string)
}

// HostKeeper keeps this host's specs.
func HostKeeper(tell func(message string)) Keeper {
	return Keeper{
		Record: FollowFile, LockFile: lockFile, Lasting: LastingDir, Volatile: VolatileDir,
		Placeholder: Placeholder, RealHook: RealCDIHook, Tell: tell,
	}
}

// Lock waits until no other process changes the specs of KindNVIDIA. Each write starts a refresh
// through a path unit, which would patch again what is just being unpatched.
func (k Keeper) Lock() (unlock func(), err error) {
	return lock.Take(context.Background(), k.LockFile, nil)
}

// InEngineDir reports whether engines read the file at path, and whether a boot removes it.
func (k Keeper) InEngineDir(path string) (read, volatile bool) {
	volatile = sameDir(filepath.Dir(path), k.Volatile)
	read = IsSpecName(path) && (volatile || sameDir(filepath.Dir(path), k.Lasting))
	return read, read && volatile
}

// sameDir knows /run/cdi for /var/run/cdi.
func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Refresh brings the specs in line with the record. Without a record, and without a patch or a
// drop-in from before there were records, it only does what Restore lists.
func (k Keeper) Refresh() error {
	restoreErr := k.locked(func(files []SpecFile) error {
		changes, err := Restore(files)
		return errors.Join(err, k.apply(append(changes, k.stalePlaceholder(files)...), files))
	})
	return errors.Join(restoreErr, k.locked(func(files []SpecFile) error {
		f, wanted, err := k.load(files)
		if err != nil || !wanted {
			return err
		}
		return k.follow(f, files)
	}))
}

// stalePlaceholder removes the placeholder once the real program has come, unless a spec has found it on the PATH.
func (k Keeper) stalePlaceholder(files []SpecFile) []Change {
	if unix.Access(k.RealHook, unix.X_OK) != nil {
		return nil
	}
	text, _ := os.ReadFile(k.Placeholder) // one that cannot be read is not known to be ours
	named := slices.ContainsFunc(files, func(file SpecFile) bool { return bytes.Contains(file.Text, []byte(k.Placeholder)) })
	if named || !bytes.HasPrefix(text, []byte("#!/bin/sh\n# "+hookspec.SetupMark)) {
		return nil
	}
	return []Change{{Path: k.Placeholder}}
}

// Start records that the devices shall call this hook from now on, and refreshes. dropIn is the name
// of a file in the volatile directory; if it is empty, an earlier one holds.
func (k Keeper) Start(hook hookspec.Entry, dropIn string) error {
	return k.locked(func(files []SpecFile) error {
		f, _, err := k.load(files)
		if err != nil {
			return err
		}
		f.Hook = hook
		if dropIn != "" {
			f.DropIn = filepath.Join(k.Volatile, dropIn)
		}
		if err := WriteFile(k.Record, f.Encode()); err != nil {
			return err
		}
		return k.follow(f, files)
	})
}

// Stop removes the record, the patches, and the drop-in that a boot would remove.
func (k Keeper) Stop() error {
	return k.locked(func(files []SpecFile) error {
		if err := os.Remove(k.Record); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		changes, err := Release(files)
		changes = slices.DeleteFunc(changes, func(change Change) bool {
			return change.Text == nil && filepath.Dir(change.Path) != k.Volatile
		})
		return errors.Join(err, k.apply(changes, files))
	})
}

// locked runs a step on the specs as they are under the lock. A file that cannot be read is an error,
// but does not keep the step from the others.
func (k Keeper) locked(step func(files []SpecFile) error) error {
	unlock, err := k.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	files, err := ReadSpecs(k.Lasting, k.Volatile)
	return errors.Join(err, step(files))
}

// load reads the record. One that had to be inferred is saved, as a boot may remove its source.
func (k Keeper) load(files []SpecFile) (f Follow, wanted bool, err error) {
	text, err := os.ReadFile(k.Record)
	if errors.Is(err, fs.ErrNotExist) {
		f, wanted = inferFollow(files, k.Volatile)
		if !wanted {
			return Follow{}, false, nil
		}
		return f, true, WriteFile(k.Record, f.Encode())
	}
	if err != nil {
		return Follow{}, false, err
	}
	f, err = ParseFollow(text)
	if err != nil {
		return Follow{}, false, fmt.Errorf("%s: %w; correct it, or delete it and patch the spec again", k.Record, err)
	}
	return f, true, nil
}

func (k Keeper) follow(f Follow, files []SpecFile) error {
	if err := unix.Access(f.Hook.Path, unix.X_OK); err != nil {
		return fmt.Errorf("changed no other spec, as containers would not start: the hook %s: %w", f.Hook.Path, err)
	}
	changes, err := f.Changes(files, k.Tell)
	return errors.Join(err, k.apply(changes, files))
}

func (k Keeper) apply(changes []Change, before []SpecFile) error {
	var errs []error
	for _, change := range changes {
		errs = append(errs, k.applyOne(change, before))
	}
	return errors.Join(errs...)
}

func (k Keeper) applyOne(change Change, before []SpecFile) error {
	// NVIDIA's tools take no lock, and their newer spec must not give way to our patch of the last one.
	if i := slices.IndexFunc(before, func(file SpecFile) bool { return file.Path == change.Path }); i >= 0 {
		now, err := os.ReadFile(change.Path)
		if err != nil {
			return err
		}
		if !slices.Equal(now, before[i].Text) {
			return fmt.Errorf("%s was written meanwhile; run this again", change.Path)
		}
	}
	var err error
	done := "wrote "
	if change.Text == nil {
		done = "removed "
		err = os.Remove(change.Path)
	} else {
		err = WriteFile(change.Path, change.Text)
	}
	if err == nil && k.Tell != nil {
		k.Tell(done + change.Path)
	}
	return err
}
