package txn

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/machine"
)

// Undo starts a draft in which all that the journal has for an engine is undone.
func Undo(h machine.Host, engine machine.Name, shared bool) (*Draft, error) {
	h = h.Of(engine)
	if Interrupted(h) {
		return nil, ErrInterrupted
	}
	d := New(h, engine)
	if err := d.readJournal(); err != nil {
		return nil, err
	}
	d.formerConfig = d.journal.Configs[engine]
	delete(d.journal.Configs, engine)
	var kept []*record
	for _, r := range d.journal.Files {
		mine := slices.Contains(r.Engines, engine)
		r.Engines = slices.DeleteFunc(r.Engines, func(n machine.Name) bool { return n == engine })
		if mine && (shared || len(r.Engines) == 0) {
			if err := d.undo(r); err != nil {
				return nil, err
			}
		} else if _, err := h.Stat(r.Path); !errors.Is(err, fs.ErrNotExist) {
			kept = append(kept, r)
		}
	}
	d.journal.Files = kept
	return d, nil
}

func (d *Draft) undo(r *record) error {
	f, err := d.Open(r.Path)
	if err != nil || !f.New.Exists {
		return err
	}
	switch {
	case digest(f.New.Text) == r.After, r.Syntax == "" && f.New.IsSetups():
		f.New = Content{r.Existed, string(r.Before)}
		return nil
	case r.Syntax == "": // a package or the user has put another file in its place
		return nil
	case r.Syntax == MarkedLines:
		f.RemoveMarkedLines()
		return nil
	}
	doc, err := d.Parse(r.Path, r.Syntax)
	if err != nil {
		return err
	}
	for _, e := range slices.Backward(r.Edits) {
		err = errors.Join(err, e.undo(doc.Document))
	}
	doc.Save()
	return errors.Join(doc.Wrap(err), RemoveHooks(doc))
}

// RemoveMarkedLines takes setup's lines out of a file that cannot be parsed.
func (f *File) RemoveMarkedLines() {
	lines := slices.Collect(strings.Lines(f.New.Text))
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, Mark) })
	f.New.Text = strings.Join(lines, "")
}

// undo leaves a value alone that the user has changed since.
func (e Edit) undo(doc *confedit.Document) error {
	changed := strings.Trim(doc.Raw(e.Key), `"'`) != strings.Trim(e.New, `"`)
	builtOn := e.Scaffold && len(doc.Names(e.Key.Parent())) > 1
	if changed || builtOn {
		return nil
	}
	if e.Old != "" {
		return doc.Set(e.Key, e.Old)
	}
	for key := e.Key; len(key) > e.Found; key = key.Parent() {
		if len(key) < len(e.Key) && len(doc.Names(key)) > 0 {
			break
		}
		if err := doc.Delete(key); err != nil {
			return err
		}
	}
	return nil
}
