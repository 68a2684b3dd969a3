// Package txn changes files of settings all or nothing. Every change is first made in a Draft, which is then shown,
// or written under a lock. A journal keeps what each file held before.
package txn

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"cudafit/internal/cdi"
	"cudafit/internal/setup/machine"
)

// IsVolatile reports whether a reboot removes a path.
func IsVolatile(path string) bool {
	return strings.HasPrefix(path, "/run/") || strings.HasPrefix(path, "/var/run/")
}

// maxFileSize is far above that of any engine's settings.
const maxFileSize = 16 << 20

// Content is what a path holds.
type Content struct {
	Exists bool
	Text   string
}

// Holding is the content of a file that exists.
func Holding(text string) Content { return Content{true, text} }

// IsSetups reports whether the text has the mark of setup's own files.
func (c Content) IsSetups() bool { return strings.Contains(c.Text, Mark) }

// File is one that a draft has looked at.
type File struct {
	Path     string // as the host names it
	Place    string // with its links followed, as this process names it
	Old, New Content
	Watched  bool // a running engine sees a change of it
}

// Draft is a set of changes to one engine's files. Host.Apply makes them.
type Draft struct {
	// Notes are what the user should know or do next.
	Notes []string
	// Verify, if set, asks the engine about the written files. If it fails, they are taken back.
	Verify func() error

	Host         machine.Host
	Engine       machine.Name
	Files        []*File
	journal      journal
	formerConfig string // where the settings were for the set-up that was undone
}

// New starts a draft that knows nothing of the journal.
func New(h machine.Host, engine machine.Name) *Draft {
	return &Draft{Host: h, Engine: engine, journal: journal{Configs: map[machine.Name]string{}}}
}

// Notef adds a note of one line, once.
func (d *Draft) Notef(format string, args ...any) {
	if note := strings.ReplaceAll(fmt.Sprintf(format, args...), "\n", "; "); !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

// Open gives a file as the draft has it so far. One that does not exist is no error.
func (d *Draft) Open(path string) (*File, error) {
	place, err := d.Host.Locate(path)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(d.Files, func(f *File) bool { return f.Place == place }); i >= 0 {
		return d.Files[i], nil
	}
	present, err := read(place)
	if err != nil {
		return nil, err
	}
	f := &File{Path: path, Place: place, Old: present, New: present}
	d.Files = append(d.Files, f)
	return f, nil
}

func read(place string) (Content, error) {
	info, err := os.Stat(place)
	switch {
	case machine.IsMissing(err):
		return Content{}, nil
	case err != nil:
		return Content{}, err
	case !info.Mode().IsRegular():
		return Content{}, fmt.Errorf("%s is not a regular file", place)
	case info.Size() > maxFileSize:
		return Content{}, fmt.Errorf("%s is too large for a file of settings", place)
	}
	text, err := os.ReadFile(place)
	return Holding(string(text)), err
}

// List gives the files of a directory whose names match a pattern, as the draft has them, in order.
func (d *Draft) List(dir, pattern string) ([]string, error) {
	entries, err := d.Host.Entries(dir)
	if errors.Is(err, fs.ErrPermission) && d.Host.User != nil && d.Engine == machine.Podman {
		return nil, nil // this user's podman cannot list it either
	}
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	for _, f := range d.Files {
		if filepath.Dir(f.Path) == filepath.Clean(dir) {
			paths = append(paths, f.Path)
		}
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		if !Matches(pattern, filepath.Base(path)) {
			return true
		}
		f, err := d.Open(path) // whoever reads a file that cannot be opened gets the error
		return err == nil && !f.New.Exists
	}), nil
}

// Matches takes a malformed pattern for one that matches nothing. The engine reports it.
func Matches(pattern, name string) bool {
	match, err := filepath.Match(pattern, name)
	return match && err == nil
}

// Mentions reports whether any of the engine's files that were opened has the word.
func (d *Draft) Mentions(word string) bool {
	return slices.ContainsFunc(d.Files, func(f *File) bool {
		return f.Path != journalPath(d.Host) && strings.Contains(f.New.Text, word)
	})
}

// ReadAtStart reports whether a daemon may need a restart after a change of the file.
func (f *File) ReadAtStart() bool {
	return !f.Watched && filepath.Ext(f.Path) != ".yaml" && f.Path != cdi.FollowFile &&
		filepath.Dir(f.Path) != "/etc/criu"
}

// Changes lists the files that differ, the journal aside. A file is made before another names it,
// and deleted only after that has ceased to.
func (d *Draft) Changes() []*File {
	changed := slices.DeleteFunc(slices.Clone(d.Files), func(f *File) bool {
		return f.Old == f.New || f.Path == journalPath(d.Host)
	})
	rank := func(f *File) int {
		namedByOthers := strings.HasPrefix(filepath.Base(f.Path), "cudafit-") // a base spec, or a runtime's script
		switch {
		case f.Path == cdi.FollowFile: // while it is there, a service patches NVIDIA's spec again
			return 0
		case f.New.Exists && namedByOthers:
			return 1
		case f.New.Exists && !f.Old.Exists:
			return 2
		case f.New.Exists:
			return 3
		case !namedByOthers:
			return 4
		}
		return 5
	}
	slices.SortStableFunc(changed, func(a, b *File) int { return cmp.Compare(rank(a), rank(b)) })
	return changed
}

// Changed reports whether the draft changes any of the engine's files.
func (d *Draft) Changed() bool { return len(d.Changes()) > 0 }

// Diff shows the changes as a unified diff.
func (d *Draft) Diff() string {
	var out strings.Builder
	for _, f := range d.Changes() {
		name := func(c Content) string {
			if c.Exists {
				return f.Place
			}
			return os.DevNull
		}
		out.WriteString(udiff.Unified(name(f.Old), name(f.New), f.Old.Text, f.New.Text))
	}
	return out.String()
}

// Summary has a line for each changed file.
func (d *Draft) Summary() []string {
	var lines []string
	for _, f := range d.Changes() {
		switch {
		case !f.Old.Exists:
			lines = append(lines, "wrote "+f.Place)
		case !f.New.Exists:
			lines = append(lines, "removed "+f.Place)
		default:
			lines = append(lines, "changed "+f.Place)
		}
	}
	return lines
}
