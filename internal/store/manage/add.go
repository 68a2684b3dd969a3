package manage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/atomicfile"
	"cudafit/internal/driver"
	"cudafit/internal/store"
	"cudafit/internal/store/stage"
)

// Reader offers a source's libraries to an area.
type Reader func(context.Context, *stage.Area) (Source, error)

// Addition is a request to add the sets of one source.
type Addition struct {
	Name string // of the source, for errors
	Read Reader
	// Load tries the libcuda in dir in the jail. It gives 0 if it could not be tried, as does a nil Load.
	Load func(dir string) (driver.CUDA, error)
	// Replace lets the source's files take the place of others of the same release.
	Replace bool
}

// Outcome is what became of one set.
type Outcome string

// The outcomes.
const (
	Added     Outcome = "added"
	Unchanged Outcome = "unchanged" // the store had it
	Replaced  Outcome = "replaced"  // the store had other files of the release, or damaged ones
)

// Result is a set that the store now has.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Manifest
}

// Add puts a source's sets into the store. Each appears at once and whole, and none does unless all
// of them pass every check.
func (s Store) Add(ctx context.Context, addition Addition) ([]Result, error) {
	var results []Result
	err := s.change(ctx, func(work string) error {
		manifests, err := s.stage(ctx, work, addition)
		if ctx.Err() != nil { // whatever a reader has made of that
			return errors.New("interrupted; the store is as it was")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", addition.Name, err)
		}
		for _, manifest := range manifests {
			result, err := s.compare(manifest, addition.Replace)
			if err != nil {
				return err
			}
			results = append(results, result)
		}
		if err := s.commit(work, results); err != nil {
			return err
		}
		if source := manifests[0].Source; source.Kind == Chart {
			return s.followTag(work, source.Name, results)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return results, nil
}

// stage lays each of the source's sets out below work, as it will lie in the store.
func (s Store) stage(ctx context.Context, work string, addition Addition) ([]Manifest, error) {
	s.Say("reading " + addition.Name)
	if err := makeDirs(work); err != nil {
		return nil, err
	}
	area := stage.New(work)
	source, err := addition.Read(ctx, area)
	if err != nil {
		return nil, err
	}
	sets, err := area.Sets()
	if err != nil {
		return nil, err
	}
	var manifests []Manifest
	for _, set := range sets {
		s.Say("checking release " + string(set.Release))
		lib := filepath.Join(work, string(set.Release), store.LibDir)
		if err := makeDirs(lib); err != nil {
			return nil, err
		}
		if err := set.MoveTo(lib); err != nil {
			return nil, err
		}
		var loaded driver.CUDA
		if addition.Load != nil {
			loaded, err = addition.Load(lib)
			if err != nil {
				return nil, fmt.Errorf("%s.%s: %w", driver.Libcuda, set.Release, err)
			}
		}
		manifests = append(manifests, describe(set, source, loaded))
	}
	return manifests, nil
}

func describe(set stage.Set, source Source, loaded driver.CUDA) Manifest {
	manifest := Manifest{
		Release:      set.Release,
		CUDAVersion:  set.Note.CUDA.String(),
		Architecture: runtime.GOARCH,
		Source:       source,
		Added:        time.Now().UTC().Truncate(time.Second),
		Loaded:       loaded != 0,
		Files:        set.Files(),
	}
	if manifest.Loaded {
		manifest.CUDAVersion = loaded.String()
	}
	if source.Kind == Chart {
		manifest.ChartImages = []string{source.Name}
	}
	return manifest
}

// compare decides what to do with a set, given what the store has of its release.
func (s Store) compare(offered Manifest, replace bool) (Result, error) {
	if _, err := os.Lstat(filepath.Join(s.Dir, string(offered.Release))); errors.Is(err, os.ErrNotExist) {
		return Result{Added, offered}, nil
	}
	stored := read(s.Dir, offered.Release)
	images := slices.Concat(stored.ChartImages, offered.ChartImages)
	slices.Sort(images)
	offered.ChartImages = slices.Compact(images)
	stored.ChartImages = offered.ChartImages

	same := slices.Equal(stored.Files, offered.Files)
	damage := stored.Verify()
	switch {
	case damage != nil && offered.Source.Kind == Chart && stored.Source.Kind != Chart:
		return Result{}, fmt.Errorf("the store's release %s is not the chart's to replace, and cannot be verified (%w); "+
			"add it again, or remove it", offered.Release, damage)
	case damage != nil:
		s.Say("the stored release " + string(offered.Release) + " is damaged: " + damage.Error())
		return Result{Replaced, offered}, nil
	case offered.Source.Kind == Chart: // packagers' builds of a release differ, and any will do
		return Result{Unchanged, stored.Manifest}, nil
	case same && stored.Source.Kind == Chart: // it is now the operator's, and stays when the chart drops it
		return Result{Unchanged, offered}, nil
	case same:
		return Result{Unchanged, stored.Manifest}, nil
	case replace:
		return Result{Replaced, offered}, nil
	}
	return Result{}, fmt.Errorf("the store has release %s with other files, from %s; --replace takes these instead",
		offered.Release, stored.Source.Name)
}

// commit writes all that can fail for lack of space first, and then only renames.
func (s Store) commit(work string, results []Result) error {
	for _, result := range results {
		if err := result.finish(filepath.Join(work, string(result.Release))); err != nil {
			return err
		}
	}
	exists, err := store.Exists(s.Dir)
	if err == nil && !exists {
		err = atomicfile.Write(filepath.Join(s.Dir, store.FormatFile), []byte(store.Format+"\n"), 0o644)
	}
	if err != nil {
		return err
	}
	for _, result := range results {
		if err := s.publish(work, result); err != nil {
			return fmt.Errorf("put release %s into %s: %w", result.Release, s.Dir, err)
		}
	}
	return flush(s.Dir)
}

// finish gives a staged set its manifest, and has it on disk, so that no crash leaves half of one.
func (r Result) finish(home string) error {
	if err := r.write(home); err != nil || r.Outcome == Unchanged {
		return err
	}
	lib := filepath.Join(home, store.LibDir)
	paths := []string{home, lib}
	for _, file := range r.Files {
		paths = append(paths, filepath.Join(lib, file.Name))
	}
	return flush(paths...)
}

func (s Store) publish(work string, result Result) error {
	staged, home := filepath.Join(work, string(result.Release)), filepath.Join(s.Dir, string(result.Release))
	switch result.Outcome {
	case Added:
		return os.Rename(staged, home)
	case Replaced: // with no moment at which a start finds neither
		return unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, home, unix.RENAME_EXCHANGE)
	}
	stored := read(s.Dir, result.Release)
	if stored.Source == result.Source && slices.Equal(stored.ChartImages, result.ChartImages) {
		return nil
	}
	return os.Rename(filepath.Join(staged, store.ManifestFile), filepath.Join(home, store.ManifestFile))
}
