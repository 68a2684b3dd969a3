package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"cudafit/internal/cdi"
	"cudafit/internal/engine/confedit"
	"cudafit/internal/hookspec"
)

// Programs of NVIDIA's container toolkit.
const (
	nvidiaRuntimeHook = "nvidia-container-runtime-hook"
	nvidiaCDIHook     = "nvidia-cdi-hook"
	nvidiaCTK         = "nvidia-ctk"
)

// hasToolkit does not go by nvidia-cdi-hook, for which setup may have written a placeholder.
func (h Host) hasToolkit() bool {
	return h.findProgram(nvidiaRuntimeHook) != "" || h.findProgram(nvidiaCTK) != ""
}

// shouldSupplyNVIDIAKind reports whether cudafit is to write the spec of nvidia.com/gpu itself. Where NVIDIA's
// toolkit is installed, that would take --gpus away from it.
func (d *Draft) shouldSupplyNVIDIAKind(s settings, hook hookspec.Entry) (bool, error) {
	files, err := d.readSpecs(s.cdiDirs()...)
	if err != nil || d.host.hasToolkit() || !d.host.seesGPUs(hook) {
		return false, err
	}
	if slices.ContainsFunc(files, func(f specFile) bool { return f.kind() == cdi.KindNVIDIA && f.isOperators() }) {
		return false, nil
	}
	if cdi.HasForeignSpec(specTexts(files)) {
		return false, nil
	}
	_, err = cdi.GPU(cdi.Options{Hook: hook})
	return err == nil, nil // on a host without a GPU there is nothing to supply
}

// isOperators reports whether someone has written the spec to last.
func (f specFile) isOperators() bool { return !isVolatile(f.path) && !f.new.isSetups() }

// followNVIDIAKind records that nvidia.com/gpu shall have the hook. The package's units obey the record at
// boot and after each of NVIDIA's refreshes, and updateNVIDIASpecs does now.
func (d *Draft) followNVIDIAKind(s settings, hook hookspec.Entry) error {
	supply, err := d.shouldSupplyNVIDIAKind(s, hook)
	if err != nil {
		return err
	}
	follow := cdi.Follow{Hook: hook}
	if lasting, volatile := specDirs(s); supply && cmp.Or(volatile, lasting) != "" {
		follow.DropIn = specPath(cmp.Or(volatile, lasting), cdi.KindNVIDIA)
	}
	doc, err := confedit.Parse(confedit.JSON, string(follow.Encode()))
	if err != nil {
		return err
	}
	if err := doc.Set(confedit.Key{"comment"}, confedit.Quote(mark)); err != nil {
		return err
	}
	return d.put(cdi.FollowFile, doc.Text())
}

// updateNVIDIASpecs brings the specs in line with the record, if that is this engine's concern. Their old
// texts go into no journal, since NVIDIA's tools write them anew.
func (d *Draft) updateNVIDIASpecs(s settings) error {
	if d.host.User != nil {
		return nil
	}
	if err := d.restoreNVIDIAsHook(s); err != nil {
		return err
	}
	record, err := d.open(cdi.FollowFile)
	if err != nil {
		return err
	}
	r := d.journal.find(record.path)
	if isMine := r != nil && slices.Contains(r.Engines, d.engine); !isMine && record.old == record.new {
		return nil
	}
	files, err := d.readSpecs(s.cdiDirs()...)
	if err != nil {
		return err
	}
	var changes []cdi.Change
	if record.new.exists {
		follow, err := cdi.ParseFollow([]byte(record.new.text))
		if err != nil {
			return fmt.Errorf("%s: %w", record.place, err)
		}
		changes, err = follow.Changes(specTexts(files), d.cdiOptions(follow.Hook).Warn)
		d.warn(err)
		// A drop-in that is no longer wanted would outrank the spec that a toolkit has brought since.
		if former, err := cdi.ParseFollow([]byte(record.old.text)); err == nil && former.DropIn != follow.DropIn {
			for _, f := range files {
				if f.path == former.DropIn {
					changes = append(changes, cdi.Change{Path: f.path})
				}
			}
		}
	} else {
		changes, err = cdi.Release(specTexts(slices.DeleteFunc(files, specFile.isOperatorsDropIn)))
		d.warn(err)
	}
	return d.changeSpecs(changes)
}

func (d *Draft) restoreNVIDIAsHook(s settings) error {
	files, err := d.readSpecs(s.cdiDirs()...)
	if err != nil {
		return err
	}
	changes, err := cdi.Restore(specTexts(files))
	d.warn(err)
	return d.changeSpecs(changes)
}

func (d *Draft) changeSpecs(changes []cdi.Change) error {
	for _, change := range changes {
		f, err := d.open(change.Path)
		if err != nil {
			return err
		}
		f.new = content{change.Text != nil, string(change.Text)}
	}
	return nil
}

// isOperatorsDropIn reports whether someone has had cdi-gen write the spec under a name of their own.
func (f specFile) isOperatorsDropIn() bool {
	hook := f.ourHook()
	return hook != nil && hookspec.Supplies(ociHook(hook)) && f.isOperators()
}

// warn is for trouble with one spec, which need not hold up the rest.
func (d *Draft) warn(err error) {
	var several interface{ Unwrap() []error }
	switch {
	case errors.As(err, &several):
		for _, err := range several.Unwrap() {
			d.warn(err)
		}
	case err != nil:
		d.notef("warning: %v", err)
	}
}
