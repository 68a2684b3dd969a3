package confedit

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// anItem stands in a key for an item of an array of tables, so that no caller's key matches there.
const anItem = "\x00"

var bareName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// String spells the key as TOML does.
func (k Key) String() string {
	names := slices.Clone(k)
	for i, name := range names {
		if !bareName.MatchString(name) {
			names[i] = Quote(name)
		}
	}
	return strings.Join(names, ".")
}

func decodeTOML[T any](raw string) (T, error) {
	var file struct{ Value T }
	err := toml.Unmarshal([]byte("Value = "+raw), &file)
	return file.Value, err
}

func scanTOML(text string) ([]entry, error) {
	// The parser below knows only the grammar. The decoder also refuses a key that is defined twice.
	if err := toml.Unmarshal([]byte(text), new(map[string]any)); err != nil {
		cause := errors.New(strings.TrimPrefix(err.Error(), "toml: "))
		if placed := new(toml.DecodeError); errors.As(err, &placed) {
			line, _ := placed.Position()
			return nil, fmt.Errorf("line %d: %w", line, cause)
		}
		return nil, cause
	}
	var parser unstable.Parser
	var entries []entry
	var table Key
	for parser.Reset([]byte(text)); parser.NextExpression(); {
		node := parser.Expression()
		if node.Kind == unstable.KeyValue {
			entries = appendPair(entries, text, table, node, false)
			continue
		}
		var start, end int
		if table, start, end = keyOf(node); node.Kind == unstable.ArrayTable {
			table = table.With(anItem)
		}
		end += strings.IndexByte(text[end:], ']') + 1
		entries = append(entries, entry{key: table, start: strings.LastIndexByte(text[:start], '['), value: end, end: end, header: true})
	}
	return entries, parser.Error()
}

func keyOf(node *unstable.Node) (key Key, start, end int) {
	for names := node.Key(); names.Next(); {
		name := names.Node()
		if key == nil {
			start = int(name.Raw.Offset)
		}
		key, end = append(key, string(name.Data)), int(name.Raw.Offset+name.Raw.Length)
	}
	return key, start, end
}

func appendPair(entries []entry, text string, table Key, pair *unstable.Node, listed bool) []entry {
	key, start, end := keyOf(pair)
	key = table.With(key...)
	value := len(text) - len(strings.TrimLeft(text[end:], " \t="))
	entries = append(entries, entry{key: key, start: start, value: value, end: int(pair.Raw.Offset + pair.Raw.Length), listed: listed})
	if pair.Value().Kind == unstable.InlineTable {
		for members := pair.Value().Children(); members.Next(); {
			entries = appendPair(entries, text, key, members.Node(), true)
		}
	}
	return entries
}

// insertTOML adds a key. A table can be given by a header, by dotted keys or inline, and each way
// rules out the others, so it tries those that could fit.
func (d *Document) insertTOML(key Key, raw string) error {
	var owner entry // the nearest table above key that is spelled out; at first the whole file
	for _, e := range d.entries {
		if len(e.key) < len(key) && len(e.key) > len(owner.key) && key.startsWith(e.key) {
			owner = e
		}
	}
	pair := key[len(owner.key):].String() + " = " + raw
	if owner.key != nil && !owner.header {
		if d.text[owner.value] != '{' {
			return fmt.Errorf("%s is not a table", owner.key)
		}
		if len(d.Names(owner.key)) > 0 {
			pair += ","
		}
		return d.splice(owner.value+1, owner.value+1, " "+pair)
	}
	if slices.ContainsFunc(d.entries, func(e entry) bool { return e.header && e.key[len(e.key)-1] == anItem && key.startsWith(e.key.Parent()) }) {
		return errors.New("it would be in an array of tables")
	}
	if len(owner.key) < len(key)-1 {
		lines := []string{"", "[" + key.Parent().String() + "]", "  " + key[len(key)-1:].String() + " = " + raw}
		if d.insertLines(len(d.text), lines...) == nil {
			return nil
		}
	}
	at, indent := d.endOfTable(owner)
	return d.insertLines(at, indent+pair)
}

// endOfTable finds the line after a table's last pair, and how its pairs are indented.
func (d *Document) endOfTable(table entry) (at int, indent string) {
	if table.header {
		at, indent = d.nextLine(table.end), d.indent(table.start)+"  "
	}
	for _, e := range d.entries {
		switch {
		case e.start < table.end || e.listed:
		case e.header:
			return at, indent
		default:
			at, indent = d.nextLine(e.end), d.indent(e.start)
		}
	}
	return at, indent
}

func (d *Document) insertLines(at int, lines ...string) error {
	if at > 0 && d.text[at-1] != '\n' {
		lines = slices.Insert(lines, 0, "")
	}
	return d.splice(at, at, strings.Join(lines, d.newline())+d.newline())
}
