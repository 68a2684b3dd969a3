package containerd

import (
	"cmp"
	"errors"
	"fmt"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// BelieveDump replaces what was merged from the files by what "containerd config dump" makes of them. Each release
// merges in a way of its own. The containerd of k3s and RKE2 reads a file that is yet to be written, and is not asked.
func (c *Settings) BelieveDump() error {
	if c.Engine != machine.Containerd || !c.main().File.Old.Exists {
		return nil
	}
	text, err := c.Host.Ask(machine.Containerd, "--config", c.main().File.Place, "config", "dump")
	if errors.Is(err, machine.ErrCannotAsk) {
		return nil
	}
	dump := containerdFile{Document: c.main().Document}
	if err == nil {
		dump.Document.Document, err = confedit.Parse(confedit.TOML, text)
	}
	if err != nil {
		return fmt.Errorf("containerd config dump: %w", err)
	}
	if dump.Has(confedit.Key{"plugins", criPluginV3}) { // whatever version it claims
		dump.version = 3
	}
	var runtimes []*criRuntime
	for _, name := range dump.Names(dump.runtimes()) {
		r := &criRuntime{name: name, last: c.runtime(name).last}
		err = cmp.Or(err,
			txn.Get(dump.Document, dump.runtimes().With(name, "runtime_type"), &r.kind),
			txn.Get(dump.Document, dump.runtimes().With(name, "base_runtime_spec"), &r.baseSpec))
		runtimes = append(runtimes, r)
	}
	c.runtimes = runtimes
	return cmp.Or(err,
		txn.Get(dump.Document, dump.cri().With("enable_cdi"), &c.cdi),
		txn.Get(dump.Document, dump.cri().With("containerd", "default_runtime_name"), &c.defaultRuntime))
}

// verify reads the written files as containerd does, and wants a property of them.
func (c *Settings) verify(holds func(written *Settings) error) func() error {
	return func() error {
		written, err := Read(txn.New(c.Host, c.Engine), c.main().File.Path)
		if err == nil {
			err = written.BelieveDump()
		}
		if err == nil {
			err = holds(written)
		}
		if err != nil {
			return fmt.Errorf("changed nothing: %w", err)
		}
		return nil
	}
}

const migrateAdvice = `bring config.toml and the files that it imports to one version, as with "containerd config migrate"`

func (c *Settings) servesEveryRuntime() error {
	routes, err := c.Routes()
	for _, r := range c.runtimes {
		if r.isRunc() && engine.From(routes, r.baseSpec) == "" && err == nil {
			return fmt.Errorf("containerd would ignore the setting for the runtime %s; %s", r.name, migrateAdvice)
		}
	}
	return err
}

func (c *Settings) readsCDI() error {
	if c.CDISwitchedOff() {
		return errors.New("containerd would read no CDI spec; it needs release 1.7, or else " + migrateAdvice)
	}
	return nil
}
