package txn

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/machine"
)

const (
	journalFormat = 1
	// Mark is in every file that is wholly setup's, and in the environment of every hook that it adds
	// to a list. It tells them from a package's and from the user's.
	Mark = hookspec.SetupMark
	// MarkedLines is the syntax of a file that cannot be parsed, and in which setup's lines have the mark.
	MarkedLines confedit.Syntax = "lines"
)

// journal is what setup has done on a host, or for a user.
type journal struct {
	Format  int                     `json:"format"`
	Files   []*record               `json:"files"`
	Dirs    []string                `json:"dirs,omitempty"`    // that it made
	Configs map[machine.Name]string `json:"configs,omitempty"` // each Options.Config
}

// record is what setup has done to a file.
type record struct {
	Path    string         `json:"path"`
	Engines []machine.Name `json:"engines"` // that need it so
	Existed bool           `json:"existed"`
	Before  []byte         `json:"before,omitempty"`
	After   string         `json:"after_sha256"`
	// Syntax is set for a file of which only the edits and the marked hooks are setup's.
	Syntax confedit.Syntax `json:"syntax,omitempty"`
	Edits  []Edit          `json:"edits,omitempty"`
}

// Edit is a value that setup has set. Both values are as the file spells them.
type Edit struct {
	Key confedit.Key `json:"key"`
	Old string       `json:"old,omitempty"`
	New string       `json:"new"`
	// Found is how many of the key's names led to a table that was there already.
	Found int `json:"found"`
	// Scaffold marks a value that its table needs, so that it stays if the user has built on it.
	Scaffold bool `json:"scaffold,omitempty"`
}

func journalPath(h machine.Host) string {
	if h.User != nil {
		return filepath.Join(h.User.StateHome, "cudafit/setup.json")
	}
	return "/var/lib/cudafit/setup.json"
}

func (d *Draft) readJournal() error {
	f, err := d.Open(journalPath(d.Host))
	if err != nil {
		return err
	}
	j, err := parseJournal(f.Old)
	if err != nil {
		return fmt.Errorf("%s, the record of what setup changed: %w; without that file --remove still takes the hook away",
			f.Place, err)
	}
	d.journal = j
	return nil
}

func parseJournal(c Content) (journal, error) {
	j := journal{Configs: map[machine.Name]string{}}
	if !c.Exists {
		return j, nil
	}
	if err := json.Unmarshal([]byte(c.Text), &j); err != nil {
		return j, err
	}
	if j.Format != journalFormat {
		return j, fmt.Errorf("its format is %d, and this cudafit reads %d", j.Format, journalFormat)
	}
	if j.Configs == nil || slices.ContainsFunc(j.Files, (*record).malformed) {
		return j, errors.New("a record is malformed")
	}
	return j, nil
}

func (r *record) malformed() bool {
	if r == nil || len(r.Engines) == 0 || !filepath.IsAbs(r.Path) {
		return true
	}
	return slices.ContainsFunc(r.Edits, func(e Edit) bool { return len(e.Key) == 0 || e.Found < 0 })
}

func (j journal) content() Content {
	if len(j.Files) == 0 {
		return Content{}
	}
	j.Format = journalFormat
	slices.SortFunc(j.Files, func(a, b *record) int { return strings.Compare(a.Path, b.Path) })
	return Holding(Encode(j) + "\n")
}

func (j journal) find(path string) *record {
	if i := slices.IndexFunc(j.Files, func(r *record) bool { return r.Path == path }); i >= 0 {
		return j.Files[i]
	}
	return nil
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// recordOf starts or finds the record of a file that is about to change.
func (d *Draft) recordOf(f *File, syntax confedit.Syntax) *record {
	r := d.journal.find(f.Path)
	if r == nil {
		r = &record{Path: f.Path, Syntax: syntax}
		if recordWasLost := syntax == "" && f.New.IsSetups(); !recordWasLost {
			r.Existed = f.New.Exists
			r.Before = []byte(f.New.Text)
		}
		d.journal.Files = append(d.journal.Files, r)
	}
	if !slices.Contains(r.Engines, d.Engine) {
		r.Engines = append(r.Engines, d.Engine)
		slices.Sort(r.Engines)
	}
	return r
}

// Put writes a file that is wholly setup's. The text must have the mark.
func (d *Draft) Put(path, text string) error {
	f, err := d.Open(path)
	if err != nil {
		return err
	}
	d.recordOf(f, "")
	f.New = Holding(text)
	return nil
}

// Drop deletes a file that is wholly setup's, unless another engine needs it.
func (d *Draft) Drop(path string) error {
	f, err := d.Open(path)
	if err == nil && f.New.IsSetups() && d.journal.find(f.Path) == nil {
		f.New = Content{}
	}
	return err
}

// Set changes one value in a file of the user's.
func (d *Draft) Set(doc Document, e Edit) error {
	e.Old = doc.Raw(e.Key)
	if e.Old == e.New {
		return nil
	}
	for e.Found+1 < len(e.Key) && doc.Has(e.Key[:e.Found+1]) {
		e.Found++
	}
	r := d.recordOf(doc.File, doc.syntax)
	r.Edits = append(r.Edits, e)
	defer doc.Save()
	return doc.Wrap(doc.Set(e.Key, e.New))
}

// Settle completes the records. Where undoing and redoing has only moved setup's lines about, the file
// stays as the user has arranged it.
func (d *Draft) Settle() {
	for _, f := range d.Files {
		r := d.journal.find(f.Path)
		if r == nil || !slices.Contains(r.Engines, d.Engine) {
			continue
		}
		parsed := r.Syntax == confedit.TOML || r.Syntax == confedit.JSON
		if parsed && f.Old.Exists && confedit.Same(r.Syntax, f.Old.Text, f.New.Text) {
			f.New = f.Old
		}
		r.After = digest(f.New.Text)
	}
}

// Look starts a draft for reading only. The journal is root's, so another user does without it.
func Look(h machine.Host, engine machine.Name) *Draft {
	d := New(h.Of(engine), engine)
	_ = d.readJournal()
	return d
}

// Config gives the file in which an engine's set-up was told to find its settings, if it was.
func (d *Draft) Config(engine machine.Name) string {
	if engine == d.Engine && d.formerConfig != "" {
		return d.formerConfig
	}
	return d.journal.Configs[engine]
}

// RememberConfig keeps that file's name for later runs.
func (d *Draft) RememberConfig(path string) { d.journal.Configs[d.Engine] = path }

// Owners lists the engines for which a file was set up.
func (d *Draft) Owners(path string) []machine.Name {
	if r := d.journal.find(path); r != nil {
		return r.Engines
	}
	return nil
}

// Track has the journal keep what a file holds now, before a change by other means than Put and Set.
func (d *Draft) Track(f *File, syntax confedit.Syntax) { d.recordOf(f, syntax) }

// AsWritten lists those of the opened files that a daemon reads as it starts, and that are as setup left them.
func (d *Draft) AsWritten() []string {
	var paths []string
	for _, f := range d.Files {
		r := d.journal.find(f.Path)
		if r != nil && slices.Contains(r.Engines, d.Engine) && r.After == digest(f.Old.Text) && f.ReadAtStart() {
			paths = append(paths, f.Path)
		}
	}
	return paths
}
