package yamledit

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Replace puts a mapping in the place of old, an item of list. source, if not empty, is the text to
// use where it fits.
func (d *Document) Replace(list, old, mapping *yaml.Node, source string) error {
	before, after := d.text[:d.start(old)], d.text[d.endBeforeComment(old):]
	texts := []string{before + d.indentYAML(render(mapping), old.Column-1) + after}
	if isFlow(list) {
		texts[0] = before + d.flow(toJSON(mapping), old) + after
	}
	if source != "" {
		texts = slices.Insert(texts, 0, before+strings.TrimLeft(source, " ")+after)
	}
	*old = *mapping
	return d.commit(texts...)
}

// Append adds an item to a sequence, or a key and its value to a mapping.
func (d *Document) Append(parent *yaml.Node, entry ...*yaml.Node) error {
	addition := &yaml.Node{Kind: parent.Kind, Content: entry}
	at := d.end(parent)
	var text string
	if isFlow(parent) {
		at = len(strings.TrimRight(d.text[:max(at-1, 0)], " \t\r\n"))
		text = toJSON(entry[len(entry)-1])
		if len(parent.Content) > 0 {
			text = d.flow(text, parent.Content[0])
		}
		if len(entry) == 2 {
			text = toJSON(entry[0]) + ": " + text
		}
		if len(parent.Content) > 0 {
			text = "," + d.gapBefore(parent.Content[0]) + text
		}
	} else {
		at = d.lineEnd(at)
		text = d.indentYAML("\n"+render(addition), parent.Column-1)
	}
	parent.Content = append(parent.Content, entry...)
	return d.commit(d.text[:at] + text + d.text[at:])
}

// Delete takes a value out of a sequence, or out of a mapping with its key. It undoes Append.
func (d *Document) Delete(parent, value *yaml.Node) error {
	last := slices.Index(parent.Content, value)
	first := last
	if parent.Kind == yaml.MappingNode {
		first--
	}
	start, end := d.start(parent.Content[first]), d.end(value)
	switch before := d.text[:start]; {
	case !isFlow(parent):
		start = len(strings.TrimSuffix(before[:max(strings.LastIndexByte(before, '\n'), 0)], "\r"))
	case first > 0:
		start = max(strings.LastIndexByte(before, ','), 0)
	case last+1 < len(parent.Content):
		end = d.start(parent.Content[last+1])
	}
	parent.Content = slices.Delete(parent.Content, first, last+1)
	return d.commit(d.text[:start] + d.text[end:])
}
