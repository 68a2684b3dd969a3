package containerd

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	// containerdDropInName sorts after NVIDIA's.
	containerdDropInName = "zz-cudafit.toml"
)

// merges reports whether containerd is known to merge a plugin's settings from several files, as it does from
// release 2.0. An older one would take a drop-in with one line for all of CRI's settings.
func (c *Settings) merges() bool {
	if c.main().version >= 3 || c.release.From(2, 0) {
		return true
	}
	// k3s and RKE2 began to import their own directory long after they took containerd 2.
	return c.Engine != machine.Containerd && c.isImported(filepath.Join(c.rancherDropInDir(), containerdDropInName))
}

func (c *Settings) isImported(path string) bool {
	return slices.ContainsFunc(c.imports, func(pattern string) bool { return txn.Matches(pattern, path) })
}

// editable gives the file in which to set what f has the last word on.
func (c *Settings) editable(f containerdFile) (containerdFile, error) {
	switch {
	case !f.generated:
		return f, nil
	case c.merges():
		return c.dropInAfter(f)
	case c.main().generated:
		return f, fmt.Errorf("%s writes %s in version 2 and imports no drop-in; upgrade to a release with containerd 2, "+
			"and rename a config.toml.tmpl of yours to config-v3.toml.tmpl", c.Engine, c.main().File.Place)
	}
	return f, nil // before containerd 2.0 NVIDIA's file overrides all CRI settings, so nothing but it will do
}

// dropInAfter makes or finds setup's own file, where containerd reads it after f.
func (c *Settings) dropInAfter(f containerdFile) (containerdFile, error) {
	path := filepath.Join(filepath.Dir(f.File.Path), containerdDropInName)
	if f.File == c.main().File {
		path = filepath.Join(c.rancherDropInDir(), containerdDropInName)
	}
	if !c.isImported(path) {
		if err := c.addImport(path); err != nil {
			return f, err
		}
	}
	version := max(c.main().version, 2) // containerd refuses a higher one than the main file's
	if f.version > version {
		return f, fmt.Errorf("%s has version %d and %s has %d, so containerd would ignore a drop-in; %s",
			f.File.Place, f.version, c.main().File.Place, version, migrateAdvice)
	}
	present, err := c.Open(path)
	if err != nil {
		return f, err
	}
	if present.New.Exists && !present.New.IsSetups() {
		return f, fmt.Errorf("%s is in the way: setup did not write it; rename it", present.Place)
	}
	if !present.New.Exists {
		if err := c.Put(path, fmt.Sprintf("# %s\nversion = %d\n", txn.Mark, version)); err != nil {
			return f, err
		}
	}
	doc, err := c.Parse(path, confedit.TOML)
	return containerdFile{Document: doc, version: version}, err
}

// addImport uses a pattern, since containerd does not start while a file that is named plainly is missing.
func (c *Settings) addImport(path string) error {
	main := c.main()
	key := confedit.Key{"imports"}
	var imports []string
	if err := txn.Get(main.Document, key, &imports); err != nil {
		return err
	}
	c.imports = append(c.imports, path+"*")
	switch {
	case !main.generated:
		pattern := filepath.Join(filepath.Dir(path), "zz-cudafit*.toml")
		return c.Set(main.Document, txn.Edit{Key: key, New: confedit.QuoteList(append(imports, pattern))})
	case len(imports) > 0:
		return fmt.Errorf("%s does not import %s; add %s/*.toml to the imports in your template, and restart %s",
			main.File.Place, path, filepath.Dir(path), c.Engine)
	}
	return c.importByTemplate()
}

// rancherFile names a file beside the config.toml of k3s or RKE2, which goes by that file's version.
func (c *Settings) rancherFile(suffix string) string {
	name := "config.toml"
	if c.main().version >= 3 {
		name = "config-v3.toml"
	}
	return filepath.Join(filepath.Dir(c.main().File.Path), name+suffix)
}

func (c *Settings) rancherDropInDir() string { return c.rancherFile(".d") }

// importByTemplate is for releases of k3s and RKE2 from before 2026, whose own template imports nothing. A
// template cannot reopen the runtimes' tables, so all that it does here is to import the directory.
func (c *Settings) importByTemplate() error {
	f, err := c.Open(c.rancherFile(".tmpl"))
	if err != nil {
		return err
	}
	rest := "{{ template \"base\" . }}\n"
	if f.New.Exists {
		rest = f.New.Text
	}
	// After an upgrade the base template has "imports" too, and TOML allows no key twice. containerd matches
	// keys in any letter case. The line end is written out, so that a "{{-" below cannot trim it.
	list := confedit.QuoteList([]string{c.rancherDropInDir() + "/*.toml"})
	c.Track(f, txn.MarkedLines)
	f.New = txn.Holding(fmt.Sprintf(`Imports = %s{{ "\n" }}{{/* %s */}}`+"\n%s", list, txn.Mark, rest))
	return nil
}

// templateImports is what importByTemplate adds at the engine's next start.
func (c *Settings) templateImports() ([]string, error) {
	f, err := c.Open(c.rancherFile(".tmpl"))
	if err != nil || !f.New.IsSetups() {
		return nil, err
	}
	return []string{c.rancherDropInDir() + "/*.toml"}, nil
}

func (c *Settings) removeStrayDropIns() error {
	var err error
	for _, f := range c.files {
		if filepath.Base(f.File.Path) == containerdDropInName {
			err = errors.Join(err, c.Drop(f.File.Path))
		}
	}
	if err != nil || c.Engine == machine.Containerd {
		return err
	}
	template, err := c.Open(c.rancherFile(".tmpl"))
	if err == nil {
		template.RemoveMarkedLines()
	}
	return err
}
