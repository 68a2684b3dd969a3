package devices

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/txn"
)

// ShouldSupplyNVIDIAKind reports whether cudafit is to write the spec of nvidia.com/gpu itself. Where NVIDIA's
// toolkit is installed, that would take --gpus away from it.
func ShouldSupplyNVIDIAKind(d *txn.Draft, s engine.Settings, hook hookspec.Entry) (bool, error) {
	files, err := ReadSpecs(d, s.CDIDirs()...)
	if err != nil || d.Host.HasToolkit() || !seesGPUs(d.Host, hook) {
		return false, err
	}
	if slices.ContainsFunc(files, func(f SpecFile) bool { return f.Kind() == cdi.KindNVIDIA && f.isOperators() }) {
		return false, nil
	}
	if cdi.HasForeignSpec(specTexts(files)) {
		return false, nil
	}
	_, err = cdi.GPU(cdi.Options{Hook: hook})
	return err == nil, nil // on a host without a GPU there is nothing to supply
}

// isOperators reports whether someone has written the spec to last.
func (f SpecFile) isOperators() bool { return !txn.IsVolatile(f.Path) && !f.New.IsSetups() }

// FollowNVIDIAKind records that nvidia.com/gpu shall have the hook. The package's units obey the record at
// boot and after each of NVIDIA's refreshes, and updateNVIDIASpecs does now.
func FollowNVIDIAKind(d *txn.Draft, s engine.Settings, hook hookspec.Entry) error {
	supply, err := ShouldSupplyNVIDIAKind(d, s, hook)
	if err != nil {
		return err
	}
	follow := cdi.Follow{Hook: hook}
	if lasting, volatile := SpecDirs(s); supply && cmp.Or(volatile, lasting) != "" {
		follow.DropIn = SpecPath(cmp.Or(volatile, lasting), cdi.KindNVIDIA)
	}
	doc, err := confedit.Parse(confedit.JSON, string(follow.Encode()))
	if err != nil {
		return err
	}
	if err := doc.Set(confedit.Key{"comment"}, confedit.Quote(txn.Mark)); err != nil {
		return err
	}
	return d.Put(cdi.FollowFile, doc.Text())
}

// UpdateNVIDIASpecs brings the specs in line with the record, if that is this engine's concern. Their old
// texts go into no journal, since NVIDIA's tools write them anew.
func UpdateNVIDIASpecs(d *txn.Draft, s engine.Settings) error {
	if d.Host.User != nil {
		return nil
	}
	if err := restoreNVIDIAsHook(d, s); err != nil {
		return err
	}
	record, err := d.Open(cdi.FollowFile)
	if err != nil {
		return err
	}
	if !slices.Contains(d.Owners(record.Path), d.Engine) && record.Old == record.New {
		return nil
	}
	files, err := ReadSpecs(d, s.CDIDirs()...)
	if err != nil {
		return err
	}
	var changes []cdi.Change
	if record.New.Exists {
		follow, err := cdi.ParseFollow([]byte(record.New.Text))
		if err != nil {
			return fmt.Errorf("%s: %w", record.Place, err)
		}
		changes, err = follow.Changes(specTexts(files), cdiOptions(d, follow.Hook).Warn)
		warn(d, err)
		// A drop-in that is no longer wanted would outrank the spec that a toolkit has brought since.
		if former, err := cdi.ParseFollow([]byte(record.Old.Text)); err == nil && former.DropIn != follow.DropIn {
			for _, f := range files {
				if f.Path == former.DropIn {
					changes = append(changes, cdi.Change{Path: f.Path})
				}
			}
		}
	} else {
		changes, err = cdi.Release(specTexts(slices.DeleteFunc(files, SpecFile.isOperatorsDropIn)))
		warn(d, err)
	}
	return changeSpecs(d, changes)
}

func restoreNVIDIAsHook(d *txn.Draft, s engine.Settings) error {
	files, err := ReadSpecs(d, s.CDIDirs()...)
	if err != nil {
		return err
	}
	changes, err := cdi.Restore(specTexts(files))
	warn(d, err)
	return changeSpecs(d, changes)
}

func changeSpecs(d *txn.Draft, changes []cdi.Change) error {
	for _, change := range changes {
		f, err := d.Open(change.Path)
		if err != nil {
			return err
		}
		f.New = txn.Content{Exists: change.Text != nil, Text: string(change.Text)}
	}
	return nil
}

// isOperatorsDropIn reports whether someone has had cdi-gen write the spec under a name of their own.
func (f SpecFile) isOperatorsDropIn() bool {
	hook := f.OurHook()
	return hook != nil && hookspec.Supplies(OCIHook(hook)) && f.isOperators()
}

// warn is for trouble with one spec, which need not hold up the rest.
func warn(d *txn.Draft, err error) {
	var several interface{ Unwrap() []error }
	switch {
	case errors.As(err, &several):
		for _, err := range several.Unwrap() {
			warn(d, err)
		}
	case err != nil:
		d.Notef("warning: %v", err)
	}
}
