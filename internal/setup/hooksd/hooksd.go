// Package hooksd sets up podman and CRI-O, which read hooks from hooks.d.
package hooksd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	// hookFileName sorts after NVIDIA's oci-nvidia-hook.json, so that the GPUs are there by then.
	hookFileName    = "zz-cudafit.json"
	dropInName      = "zz-cudafit.conf"
	defaultHooksDir = "/usr/share/containers/oci/hooks.d"
)

// hookFile is a file of hooks.d.
type hookFile struct {
	Version string     `json:"version"`
	Hook    specs.Hook `json:"hook"`
	When    struct {
		Always bool `json:"always"` // no condition can see a container's devices
	} `json:"when"`
	Stages []string `json:"stages"`
}

// Settings is the settings of podman or CRI-O, which read hooks from directories. Of two files with one
// name, that in the later directory holds.
type Settings struct {
	*txn.Draft
	release  machine.Release
	dirs     []string
	specDirs []string
	table    confedit.Key // that holds hooks_dir and cdi_spec_dirs
	// ownDir and dropIn serve where none of dirs will do: the drop-in adds the directory to them.
	ownDir, dropIn string
	// offDir is for the file that switches the package's off. Each engine has its own.
	offDir string
	// overruled names the file that makes the engine ignore the drop-in's hooks_dir, if any.
	overruled string
}

// EnableCDI only checks, since both engines always read specs.
func (s *Settings) EnableCDI() error {
	if s.Host.User != nil {
		return errors.New("podman reads CDI specs from root's directories; run this as root, and it holds for every user")
	}
	return nil
}

// CDISwitchedOff is never so.
func (s *Settings) CDISwitchedOff() bool { return false }

// CDIDirs is cdi_spec_dirs.
func (s *Settings) CDIDirs() []string { return s.specDirs }

// loadHook reads a file of hooks.d. It is nil if there is none.
func loadHook(d *txn.Draft, path string) (*hookFile, error) {
	f, err := d.Open(path)
	if err != nil || !f.New.Exists {
		return nil, err
	}
	hook := new(hookFile)
	if err := json.Unmarshal([]byte(f.New.Text), hook); err != nil {
		return nil, fmt.Errorf("%s: not a valid hook: %w", f.Place, err)
	}
	return hook, nil
}

// AddHook writes the file of hooks.d, and for podman a spec of NVIDIA's kind if the host has none.
func (s *Settings) AddHook(o engine.Options) error {
	if err := s.addHookFile(o); err != nil {
		return err
	}
	if s.Engine != machine.Podman || s.Host.User != nil {
		return nil
	}
	// podman's --gpus asks for NVIDIA's CDI device. With the hook in hooks.d, a spec of NVIDIA's needs no patch.
	supply, err := devices.ShouldSupplyNVIDIAKind(s.Draft, s, o.Hook)
	if err != nil || !supply {
		return err
	}
	return devices.FollowNVIDIAKind(s.Draft, s, o.Hook)
}

func (s *Settings) addHookFile(o engine.Options) error {
	entry, stage := txn.MarkedHook(o.Hook)
	want := hookFile{Version: "1.0.0", Hook: entry, Stages: []string{stage}}
	want.When.Always = true
	dirs := s.dirs
	if o.HooksDir != "" {
		dirs = []string{o.HooksDir}
		if !slices.Contains(s.dirs, o.HooksDir) {
			s.Notef("the settings of %s do not name %s; start it with --hooks-dir", s.Engine, o.HooksDir)
		}
	}
	path, isThere, err := s.findPlace(dirs, want)
	switch {
	case err != nil:
		return err
	case isThere:
		s.Notef("%s gets the hook from %s", s.Engine, path)
		return nil
	case path != "":
		return s.Put(path, txn.Encode(want)+"\n")
	case o.HooksDir != "":
		return fmt.Errorf("%s cannot be written, or belongs to a package", filepath.Join(o.HooksDir, hookFileName))
	}
	dir := s.ownDir
	others, err := s.List(dir, "*.json")
	if err != nil {
		return err
	}
	if slices.ContainsFunc(others, func(path string) bool { return filepath.Base(path) != hookFileName }) {
		dir = filepath.Join(filepath.Dir(dir), "cudafit.d") // the engine would start to run those too
	}
	return s.addDir(dir, want)
}

// findPlace picks the last directory that can take the file, if none after it has one of its name. A file
// that is not setup's to write may do as it is.
func (s *Settings) findPlace(dirs []string, want hookFile) (free string, isThere bool, err error) {
	for _, dir := range slices.Backward(dirs) {
		path := filepath.Join(dir, hookFileName)
		present, err := loadHook(s.Draft, path)
		if err != nil {
			return "", false, err
		}
		writable := filepath.IsAbs(dir) && s.mayWrite(dir)
		if present == nil {
			if writable {
				free = cmp.Or(free, path)
			}
			continue
		}
		foreign := !slices.Contains(present.Hook.Env, txn.Mark)
		willDo := present.When.Always && txn.SameCall(present.Hook, want.Hook) && slices.Equal(present.Stages, want.Stages)
		switch {
		case willDo && (foreign || !writable):
			return path, true, nil
		case writable && !isPackaged(path, present):
			return path, false, nil
		}
		break
	}
	return free, false, nil
}

func isPackaged(path string, hook *hookFile) bool {
	return strings.HasPrefix(path, "/usr/") && !slices.Contains(hook.Hook.Env, txn.Mark)
}

// mayWrite reports whether setup can keep a file in dir.
func (s *Settings) mayWrite(dir string) bool {
	place, err := s.Host.Locate(dir)
	if err != nil || txn.IsVolatile(dir) {
		return false
	}
	for errors.Is(unix.Access(place, unix.F_OK), unix.ENOENT) {
		place = filepath.Dir(place)
	}
	if user := s.Host.User; user != nil && s.Host.Root != "" { // there, modes say nothing about the user
		return strings.HasPrefix(dir, user.ConfigHome+"/")
	}
	return unix.Access(place, unix.W_OK) == nil
}

// addDir puts the hook's file into a directory of setup's choice, and has the engine read that one last.
func (s *Settings) addDir(dir string, hook hookFile) error {
	if s.overruled != "" {
		return fmt.Errorf("%s decides hooks_dir, and none of its directories can take the hook; "+
			"add %s to the end of that list", s.overruled, s.ownDir)
	}
	dirs := slices.DeleteFunc(slices.Clone(s.dirs), func(other string) bool { return other == dir })
	list := confedit.QuoteList(append(dirs, dir))
	comment := fmt.Sprintf(`This overrides hooks_dir. After you change that elsewhere, run "cudafit setup %s" again.`,
		s.Engine)
	if s.release.From(6, 0) && !slices.Contains(s.dirs, dir) {
		// podman 6 reads root's drop-ins after a user's own containers.conf, whose directories must stay.
		list = "[" + confedit.Quote(dir) + ", {append = true}]"
		comment = "This adds to hooks_dir."
	}
	path := filepath.Join(dir, hookFileName)
	if _, err := loadHook(s.Draft, path); err != nil {
		return err
	}
	if err := s.Put(path, txn.Encode(hook)+"\n"); err != nil {
		return err
	}
	return s.Put(s.dropIn, fmt.Sprintf("# %s\n# %s\n[%s]\nhooks_dir = %s\n", txn.Mark, comment, s.table, list))
}

// SwitchOff hides the package's file, which stays, behind one of the same name that matches no container.
func (s *Settings) SwitchOff() error {
	path, hook, err := s.winningFile()
	if err != nil || hook == nil {
		return err
	}
	if !isPackaged(path, hook) || !hook.When.Always || !hookspec.IsOurs(hook.Hook) {
		return nil
	}
	hook.When.Always = false
	hook.Hook.Env = append(hook.Hook.Env, txn.Mark)
	s.Notef("%s belongs to the package, so it is switched off by %s; \"cudafit setup %s\" switches it on again",
		path, filepath.Join(s.offDir, hookFileName), s.Engine)
	return s.addDir(s.offDir, *hook)
}

// winningFile finds the one file of cudafit's name that the engine obeys.
func (s *Settings) winningFile() (string, *hookFile, error) {
	for _, dir := range slices.Backward(s.dirs) {
		path := filepath.Join(dir, hookFileName)
		if hook, err := loadHook(s.Draft, path); hook != nil || err != nil {
			return path, hook, err
		}
	}
	return "", nil, nil
}

// RemoveStrays takes out the drop-in and the hook's files.
func (s *Settings) RemoveStrays() error {
	err := s.Drop(s.dropIn)
	for _, dir := range append(slices.Clone(s.dirs), s.offDir) {
		if s.mayWrite(dir) {
			err = errors.Join(err, s.Drop(filepath.Join(dir, hookFileName)))
		}
	}
	return err
}

// Finish has nothing to do.
func (s *Settings) Finish() error { return nil }

// Advice is to restart CRI-O. podman has no daemon.
func (s *Settings) Advice(bool) string {
	if s.Engine == machine.Podman {
		return engine.NothingToRestart + ", but podman.service if you use it; this holds from each container's next start"
	}
	return engine.RestartAdvice(s.Draft)
}
