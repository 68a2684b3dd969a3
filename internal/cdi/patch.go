package cdi

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/cdi/yamledit"
	"cudafit/internal/hookspec"
)

// theirHook is the argument that names NVIDIA's hook, under nvidia-cdi-hook and "nvidia-ctk hook" alike.
const theirHook = "enable-cuda-compat"

// A patched entry carries a mark that says how to undo it. It is a variable of the hook's, which the
// hook ignores: JSON has no comments, an unknown field fails the whole file, and annotations need
// a newer cdiVersion. "1" is the mark's format.
const (
	markVariable = "CUDAFIT_PATCH="
	markAdded    = markVariable + "1:added:" // then the outermost thing that was added: "entry", or a key
	// markReplaced is on an entry that release 0.1 put in the place of NVIDIA's, whose text follows in base64.
	markReplaced = markVariable + "1:replaced:"
)

const (
	editsKey = "containerEdits"
	hooksKey = "hooks"
)

// entry is a hook in a document.
type entry struct {
	specs.Hook
	list, node *yaml.Node
}

func (e entry) mark() string {
	return markOf(&e.Hook)
}

// markOf returns the mark of a patched entry, or "".
func markOf(hook *specs.Hook) string {
	for _, setting := range hook.Env {
		if strings.HasPrefix(setting, markVariable) {
			return setting
		}
	}
	return ""
}

// Patch adds the hook to the text of another vendor's spec, for all its devices, and removes nothing.
// Patching again brings the hook's entry up to date, and gives back what an earlier patch replaced.
func Patch(text []byte, hook hookspec.Entry) ([]byte, error) {
	if err := hook.Check(); err != nil {
		return nil, err
	}
	doc, _, err := parseSpec(text)
	if err != nil {
		return nil, err
	}
	served := false
	for i := range entries(doc.Top()) {
		e := entries(doc.Top())[i] // every change makes a new tree
		source, replaced := strings.CutPrefix(e.mark(), markReplaced)
		switch {
		case replaced:
			err = restore(doc, e, source)
		case e.mark() != "":
			served = true
			err = renew(doc, e, hook)
		case e.Path == hook.Path || supplies(&e.Hook):
			served = true
		}
		if err != nil {
			return nil, fmt.Errorf("the hook at line %d: %w", e.node.Line, err)
		}
	}
	if !served {
		err = add(doc, hook)
	}
	return doc.Bytes(), err
}

func renew(doc *yamledit.Document, e entry, hook hookspec.Entry) error {
	node, err := marked(hook, e.mark())
	if err != nil || yamledit.Equal(node, e.node) {
		return err
	}
	return doc.Replace(e.list, e.node, node, "")
}

// Restore lists what gives NVIDIA's entry back to each spec, of whatever kind, that a patch took it from.
// Changes can come with an error.
func Restore(files []SpecFile) ([]Change, error) {
	var changes []Change
	var errs []error
	for _, file := range files {
		spec, err := Parse(file.Text)
		if err != nil { // engines pass over it too
			continue
		}
		hook := parsedSpec{file, spec}.find(func(h *specs.Hook) bool { return strings.HasPrefix(markOf(h), markReplaced) })
		if hook == nil {
			continue
		}
		text, err := Patch(file.Text, entryOf(hook))
		if err != nil {
			errs = append(errs, fmt.Errorf("left %s as it is: %w", file.Path, err))
			continue
		}
		changes = append(changes, Change{file.Path, text})
	}
	return changes, errors.Join(errs...)
}

func marked(h hookspec.Entry, mark string) (*yaml.Node, error) {
	hook := hookOf(h)
	hook.Env = append(hook.Env, mark)
	node := &yaml.Node{}
	return node, node.Encode(hook)
}

// add appends the hook to the spec's own edits, and makes what is missing of those.
func add(doc *yamledit.Document, hook hookspec.Entry) error {
	edits := yamledit.Get(doc.Top(), editsKey)
	parent, key := edits, hooksKey
	if edits == nil || yamledit.IsNull(edits) {
		parent, key = doc.Top(), editsKey
	}
	present := yamledit.Get(parent, key)
	if present != nil && yamledit.IsNull(present) {
		if err := doc.Delete(parent, present); err != nil {
			return err
		}
		return add(doc, hook)
	}
	if present != nil {
		key = "entry"
	} else if yamledit.Get(parent, "<<") != nil {
		return fmt.Errorf("line %d: a new key %s might hide one that << merges in; write that key out",
			parent.Line, key)
	}
	value, err := marked(hook, markAdded+key)
	if err != nil {
		return err
	}
	if present != nil {
		return doc.Append(present, value)
	}
	name := func(key string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: key} }
	value = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{value}}
	if key == editsKey {
		value = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{name(hooksKey), value}}
	}
	return doc.Append(parent, name(key), value)
}

// Unpatch undoes Patch, and keeps any later change to the rest. A spec that is not patched stays as it is.
func Unpatch(text []byte) ([]byte, error) {
	doc, _, err := parseSpec(text)
	if err != nil {
		return nil, err
	}
	for i := range slices.Backward(entries(doc.Top())) {
		e := entries(doc.Top())[i] // every change makes a new tree
		if source, ok := strings.CutPrefix(e.mark(), markReplaced); ok {
			err = restore(doc, e, source)
		} else if added, ok := strings.CutPrefix(e.mark(), markAdded); ok {
			err = takeOut(doc, e, added)
		} else if e.mark() != "" {
			err = errors.New("a newer cudafit patched it; use that one")
		}
		if err != nil {
			return nil, fmt.Errorf("the hook at line %d: %w", e.node.Line, err)
		}
	}
	return doc.Bytes(), nil
}

func restore(doc *yamledit.Document, e entry, encoded string) error {
	errDamaged := errors.New("its record of the entry that it replaced is damaged; generate the spec anew")
	source, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return errDamaged
	}
	old, err := yamledit.Parse(source)
	if err != nil {
		return errDamaged
	}
	var hook specs.Hook
	if err := old.Top().Decode(&hook); err != nil || !slices.Contains(hook.Args, theirHook) {
		return errDamaged
	}
	return doc.Replace(e.list, e.node, old.Top(), string(source))
}

// takeOut deletes an entry, and the keys that were added for it if nothing else has come to need them.
func takeOut(doc *yamledit.Document, e entry, added string) error {
	edits := yamledit.Get(doc.Top(), editsKey)
	addedAKey := added == hooksKey || added == editsKey
	aloneInThatKey := len(e.list.Content) == 1 && e.list == yamledit.Get(edits, hooksKey)
	switch {
	case !addedAKey || !aloneInThatKey:
		return doc.Delete(e.list, e.node)
	case added == editsKey && len(edits.Content) == 2:
		return doc.Delete(doc.Top(), edits)
	}
	return doc.Delete(edits, e.list)
}

// entries lists the hooks below a node, of the spec and of its devices, in the order of the text.
func entries(n *yaml.Node) []entry {
	var found []entry
	for i, child := range n.Content {
		underHooksKey := n.Kind == yaml.MappingNode && i%2 == 1 && n.Content[i-1].Value == hooksKey
		if !underHooksKey || child.Kind != yaml.SequenceNode {
			found = append(found, entries(child)...)
			continue
		}
		for _, node := range child.Content {
			e := entry{list: child, node: node}
			if node.Decode(&e.Hook) == nil {
				found = append(found, e)
			}
		}
	}
	return found
}
