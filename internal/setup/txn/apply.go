package txn

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/atomicfile"
	"cudafit/internal/cdi"
	"cudafit/internal/setup/machine"
)

// ErrInterrupted means that the files may be half changed, so that no draft of them can be shown.
var ErrInterrupted = errors.New("another setup is running or was killed; run this without --dry-run, " +
	"which waits for it or takes back what it did")

// transaction is the changes of one draft. It is on disk from before the first until after the last, so that
// the next run can take back those of one that was killed.
type transaction struct {
	Format int      `json:"format"`
	Steps  []step   `json:"steps"`
	Dirs   []string `json:"dirs,omitempty"` // that it makes
}

// step is the change of one file. A missing text stands for no file.
type step struct {
	Path string      `json:"path"`
	Old  *[]byte     `json:"old,omitempty"`
	New  *[]byte     `json:"new,omitempty"`
	Mode fs.FileMode `json:"mode"` // for the file, if it has to be made
}

func (c Content) stored() *[]byte {
	if !c.Exists {
		return nil
	}
	return new([]byte(c.Text))
}

func restored(text *[]byte) Content {
	if text == nil {
		return Content{}
	}
	return Holding(string(*text))
}

func transactionPath(h machine.Host) string { return journalPath(h) + ".pending" }

// Interrupted reports whether a set-up has begun to change files and has not finished.
func Interrupted(h machine.Host) bool {
	_, err := h.Stat(transactionPath(h))
	return err == nil
}

// Apply makes a draft for an engine and writes it, all or nothing. No other Apply runs meanwhile.
func Apply(h machine.Host, engine machine.Name, draft func() (*Draft, error)) (*Draft, error) {
	h = h.Of(engine)
	turn, err := takeTurn(h)
	if err != nil {
		return nil, err
	}
	defer turn.end()
	if h.Root == "" && h.User == nil { // a change of NVIDIA's spec starts a service that patches it
		unlock, err := cdi.HostKeeper(nil).Lock()
		if err != nil {
			return nil, err
		}
		defer unlock()
	}
	interrupted := Interrupted(h)
	if err := takeBack(h, turn); err != nil {
		return nil, fmt.Errorf("take back a set-up that was killed: %w", err)
	}
	d, err := draft()
	if err != nil {
		return nil, err
	}
	if interrupted {
		d.Notef("an earlier set-up had been killed, and was first taken back")
	}
	return d, d.write(turn)
}

func (d *Draft) write(turn *turn) error {
	t := transaction{Format: journalFormat}
	for _, f := range d.Changes() {
		t.Steps = append(t.Steps, step{f.Path, f.Old.stored(), f.New.stored(), f.mode()})
		if f.New.Exists {
			t.Dirs = append(t.Dirs, missingDirs(d.Host, f.Place)...)
		}
	}
	turn.made = slices.Concat(turn.made, d.journal.Dirs, t.Dirs)
	slices.Sort(turn.made)
	d.journal.Dirs = slices.Compact(slices.Clone(turn.made))
	t.Dirs = d.journal.Dirs

	journal, err := d.Open(journalPath(d.Host))
	if err != nil {
		return err
	}
	if text := d.journal.content(); text != journal.Old {
		t.Steps = append(t.Steps, step{journal.Path, journal.Old.stored(), text.stored(), privateMode})
	}
	verify := d.Verify
	if verify == nil {
		verify = func() error { return nil }
	}
	if len(t.Steps) == 0 {
		return verify()
	}
	return commit(d.Host, t, verify)
}

// privateMode is for files with copies of others, which may hold passwords.
const privateMode = 0o600

func (f *File) mode() fs.FileMode {
	if info, err := os.Stat(f.Place); err == nil {
		return info.Mode().Perm()
	}
	if strings.HasPrefix(f.New.Text, "#!") {
		return 0o755
	}
	return 0o644
}

func commit(h machine.Host, t transaction, verify func() error) error {
	pending, err := h.Locate(transactionPath(h))
	if err != nil {
		return err
	}
	if err := atomicfile.Write(pending, []byte(Encode(t)), privateMode); err != nil {
		return fmt.Errorf("write %s: %w", pending, err)
	}
	for i, s := range t.Steps {
		if err = replace(h, s.Path, restored(s.Old), restored(s.New), s.Mode); err != nil {
			t.Steps = t.Steps[:i]
			break
		}
	}
	if err == nil {
		err = verify()
	}
	if err != nil {
		if undoErr := rollBack(h, t); undoErr != nil {
			return fmt.Errorf("%w; the next setup takes back the rest, since now: %w", err, undoErr)
		}
	}
	return errors.Join(err, atomicfile.Remove(pending))
}

// takeBack undoes a transaction that was left on disk. It can itself be killed and repeated.
func takeBack(h machine.Host, turn *turn) error {
	pending, err := h.Locate(transactionPath(h))
	if err != nil {
		return err
	}
	if err := atomicfile.RemoveTemps(pending); err != nil {
		return err
	}
	text, err := read(pending)
	if err != nil || !text.Exists {
		return err
	}
	var t transaction
	if err := json.Unmarshal([]byte(text.Text), &t); err != nil {
		return fmt.Errorf("%s: %w; delete it, and run setup again", pending, err)
	}
	if t.Format != journalFormat {
		return fmt.Errorf("%s has the format %d, and this cudafit reads %d", pending, t.Format, journalFormat)
	}
	turn.made = append(turn.made, t.Dirs...)
	if err := rollBack(h, t); err != nil {
		return err
	}
	return atomicfile.Remove(pending)
}

// rollBack gives each file its old text, whether or not its step was made.
func rollBack(h machine.Host, t transaction) error {
	present := make([]Content, len(t.Steps))
	var edited bool
	for i, s := range t.Steps {
		place, err := h.Locate(s.Path)
		if err != nil {
			return err
		}
		present[i], err = read(place)
		if err := errors.Join(err, atomicfile.RemoveTemps(place)); err != nil {
			return err
		}
		editedSince := !present[i].isWriteOf(restored(s.Old)) && !present[i].isWriteOf(restored(s.New))
		if editedSince && IsVolatile(s.Path) { // a boot has removed it, or a service has written it anew
			t.Steps[i].Old = present[i].stored()
		} else if editedSince {
			edited = true
		}
	}
	if edited {
		return keepBothJournals(h, t)
	}
	for i, s := range slices.Backward(t.Steps) {
		if err := replace(h, s.Path, present[i], restored(s.Old), s.Mode); err != nil {
			return err
		}
	}
	return nil
}

// isWriteOf allows for the line ends with which a file is padded while it is written in place.
func (c Content) isWriteOf(want Content) bool {
	padding, ok := strings.CutPrefix(c.Text, want.Text)
	return c.Exists == want.Exists && ok && strings.Trim(padding, "\n") == ""
}

// keepBothJournals is for files that someone has edited since the kill. None is touched, since that one may
// name the others. The journal gets the records of before and after, and undoes only what it finds done.
func keepBothJournals(h machine.Host, t transaction) error {
	s := t.Steps[len(t.Steps)-1]
	if s.Path != journalPath(h) {
		return nil
	}
	before, beforeErr := parseJournal(restored(s.Old))
	both, afterErr := parseJournal(restored(s.New))
	f, err := New(h, "").Open(s.Path)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return err
	}
	for _, r := range before.Files {
		if both.find(r.Path) == nil {
			both.Files = append(both.Files, r)
		}
	}
	maps.Copy(before.Configs, both.Configs)
	both.Configs = before.Configs
	both.Dirs = t.Dirs
	return replace(h, s.Path, f.Old, both.content(), s.Mode)
}

// replace takes a file from one content to another. One that exists keeps all else.
func replace(h machine.Host, path string, from, to Content, mode fs.FileMode) error {
	if from == to {
		return nil
	}
	place, err := h.Locate(path)
	if err != nil {
		return err
	}
	present, err := read(place)
	switch {
	case err != nil:
		return err
	case present != from:
		return fmt.Errorf("%s changed while setup ran; try again", place)
	case !to.Exists:
		return atomicfile.Remove(place)
	}
	if err := writeFile(place, to.Text, mode); err != nil {
		return fmt.Errorf("write %s: %w", place, err)
	}
	return nil
}

func writeFile(place, text string, mode fs.FileMode) error {
	old, err := os.Stat(place)
	if err == nil {
		return atomicfile.Rewrite(place, []byte(text), old)
	}
	if err := makeDir(filepath.Dir(place)); err != nil {
		return err
	}
	return atomicfile.Write(place, []byte(text), mode)
}
