package hooksd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// Where podman has the settings of the distribution, and of root.
const (
	podmanVendorDir = "/usr/share/containers"
	podmanSystemDir = "/etc/containers"
)

// confFiles are an engine's files of settings in its order: those that it reads before setup's drop-in, and after.
type confFiles struct{ before, after []string }

// addDropIns takes files that are sorted by name.
func (c *confFiles) addDropIns(paths []string) {
	for _, path := range paths {
		if filepath.Base(path) <= dropInName {
			c.before = append(c.before, path)
		} else {
			c.after = append(c.after, path)
		}
	}
}

// ReadPodman reads the files that this release of podman does, or only the file config.
func ReadPodman(d *txn.Draft, config string) (*Settings, error) {
	homes := []string{podmanVendorDir, podmanSystemDir}
	if user := d.Host.User; user != nil {
		homes = append(homes, filepath.Join(user.ConfigHome, "containers"))
	}
	home := homes[len(homes)-1]
	s := &Settings{
		Draft: d, release: d.Host.Release(machine.Podman), table: confedit.Key{"engine"},
		ownDir: home + "/oci/hooks.d", offDir: home + "/oci/cudafit-off.d",
		dropIn: home + "/containers.conf.d/" + dropInName,
	}
	var files confFiles
	var err error
	switch only := cmp.Or(config, d.Host.PodmanConf); {
	case only != "":
		files.before = []string{only}
		s.overruled = only
	case s.release.From(6, 0):
		files, err = podman6Files(d, homes)
	default:
		files, err = podman5Files(d, homes)
	}
	if err != nil {
		return nil, err
	}
	if d.Host.PodmanOverride != "" {
		files.after = append(files.after, d.Host.PodmanOverride)
	}
	err = s.read(files)
	if len(s.dirs) == 0 && d.Host.User == nil { // root's podman then falls back on these
		s.dirs = []string{defaultHooksDir, s.ownDir}
	}
	return s, err
}

// podman5Files lists every main file, each followed by its drop-ins. The distribution's has none.
func podman5Files(d *txn.Draft, homes []string) (confFiles, error) {
	files := confFiles{before: []string{homes[0] + "/containers.conf"}}
	for _, home := range homes[1:] {
		dropIns, err := d.List(home+"/containers.conf.d", "*.conf")
		if err != nil {
			return files, err
		}
		files = confFiles{before: slices.Concat(files.before, files.after, []string{home + "/containers.conf"})}
		files.addDropIns(dropIns)
	}
	return files, nil
}

// podman6Files lists only the nearest main file, and then the drop-ins of all directories by name. Of two
// with one name the nearer holds.
func podman6Files(d *txn.Draft, homes []string) (confFiles, error) {
	var files confFiles
	dropIns := map[string]string{}
	for i, home := range homes {
		if _, err := d.Host.Stat(home + "/containers.conf"); !machine.IsMissing(err) {
			files.before = []string{home + "/containers.conf"}
		}
		dirs := []string{"containers.conf.d"}
		if user := d.Host.User; user == nil {
			dirs = append(dirs, "containers.rootful.conf.d")
		} else if i < len(homes)-1 {
			dirs = append(dirs, "containers.rootless.conf.d", fmt.Sprint("containers.rootless.conf.d/", user.ID))
		}
		for _, dir := range dirs {
			paths, err := d.List(home+"/"+dir, "*.conf")
			if err != nil {
				return files, err
			}
			for _, path := range paths {
				dropIns[filepath.Base(path)] = path
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files.addDropIns([]string{dropIns[name]})
	}
	return files, nil
}

// ReadCRIO reads crio.conf, or the file config, and the drop-ins.
func ReadCRIO(d *txn.Draft, config string) (*Settings, error) {
	const dropInDir = "/etc/crio/crio.conf.d"
	s := &Settings{
		Draft: d, table: confedit.Key{"crio", "runtime"},
		ownDir: podmanSystemDir + "/oci/hooks.d", offDir: "/etc/crio/cudafit-off.d", dropIn: dropInDir + "/" + dropInName,
	}
	dropIns, err := d.List(dropInDir, "*")
	if err != nil {
		return nil, err
	}
	files := confFiles{before: []string{cmp.Or(config, "/etc/crio/crio.conf")}}
	files.addDropIns(dropIns)
	return s, s.read(files)
}

func (s *Settings) read(files confFiles) error {
	hooks := dirList{key: s.table.With("hooks_dir"), dirs: []string{defaultHooksDir}}
	specs := dirList{key: s.table.With("cdi_spec_dirs"), dirs: engine.DefaultSpecDirs}
	for i, path := range slices.Concat(files.before, files.after) {
		doc, err := s.Parse(path, confedit.TOML)
		if errors.Is(err, fs.ErrPermission) && s.Host.User != nil && s.Engine == machine.Podman {
			continue // this user's podman cannot read it either
		}
		if err != nil {
			return err
		}
		if err := errors.Join(hooks.read(doc), specs.read(doc)); err != nil {
			return err
		}
		if i >= len(files.before) && doc.Has(hooks.key) && !hooks.appending {
			s.overruled = path
		}
	}
	s.dirs = hooks.dirs
	s.specDirs = specs.dirs
	return nil
}

// dirList is a setting that each file replaces, or adds to once one has had the item {append = true}.
type dirList struct {
	key       confedit.Key
	dirs      []string
	appending bool
}

func (l *dirList) read(doc txn.Document) error {
	var items []any // strings and tables
	if err := txn.Get(doc, l.key, &items); err != nil || !doc.Has(l.key) {
		return err
	}
	var named []string
	for _, item := range items {
		switch item := item.(type) {
		case string:
			named = append(named, filepath.Clean(item))
		case map[string]any:
			l.appending = item["append"] == true
		default:
			return doc.Wrap(fmt.Errorf("%s holds %v, which is not a directory", l.key, item))
		}
	}
	if l.appending {
		named = slices.Concat(l.dirs, named)
	}
	l.dirs = named
	return nil
}
