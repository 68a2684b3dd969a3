// Package confedit changes single values in a TOML or JSON file, and keeps every other byte of it:
// comments, order, indentation and line ends.
package confedit

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// Syntax is a file's language.
type Syntax string

// The syntaxes.
const (
	TOML Syntax = "toml"
	JSON Syntax = "json"
)

const byteOrderMark = "\ufeff"

// Key is the path to a value. An item of a JSON array goes by its index.
type Key []string

// With is a longer key.
func (k Key) With(names ...string) Key { return slices.Concat(k, names) }

// Parent is the key of the table that holds k.
func (k Key) Parent() Key { return k[:len(k)-1] }

func (k Key) startsWith(prefix Key) bool {
	return len(k) >= len(prefix) && slices.Equal(k[:len(prefix)], prefix)
}

// entry is where a value, or a TOML table's header, stands in the text.
type entry struct {
	key               Key
	start, value, end int // of its name, of its value, and after its value
	header            bool
	listed            bool // a comma parts it from its neighbours
}

// Document is a file's text, which is always well formed.
type Document struct {
	syntax  Syntax
	mark    string
	text    string
	entries []entry
}

// Parse reads a file. A blank one has no settings.
func Parse(syntax Syntax, text string) (*Document, error) {
	d := &Document{syntax: syntax}
	if rest, ok := strings.CutPrefix(text, byteOrderMark); ok {
		d.mark, text = byteOrderMark, rest
	}
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return nil, errors.New("not UTF-8 text")
	}
	if err := d.load(text); err != nil {
		return nil, fmt.Errorf("not valid %s: %w", strings.ToUpper(string(syntax)), err)
	}
	return d, nil
}

// Same reports whether two texts are well formed and hold the same values.
func Same(syntax Syntax, a, b string) bool {
	unmarshal := toml.Unmarshal
	if syntax == JSON {
		unmarshal = json.Unmarshal
	}
	var first, second map[string]any
	return unmarshal([]byte(strings.TrimPrefix(a, byteOrderMark)), &first) == nil &&
		unmarshal([]byte(strings.TrimPrefix(b, byteOrderMark)), &second) == nil && reflect.DeepEqual(first, second)
}

// load takes a new text, unless it is malformed.
func (d *Document) load(text string) error {
	scan := scanTOML
	if d.syntax == JSON {
		scan = scanJSON
	}
	entries, err := scan(text)
	if err == nil {
		d.text, d.entries = text, entries
	}
	return err
}

func (d *Document) splice(start, end int, text string) error {
	return d.load(d.text[:start] + text + d.text[end:])
}

// Text is the file as it is now.
func (d *Document) Text() string { return d.mark + d.text }

func (d *Document) find(key Key) (entry, bool) {
	i := slices.IndexFunc(d.entries, func(e entry) bool { return slices.Equal(e.key, key) })
	if i < 0 {
		return entry{}, false
	}
	return d.entries[i], true
}

// Has reports whether there is a value or a table at key.
func (d *Document) Has(key Key) bool {
	return slices.ContainsFunc(d.entries, func(e entry) bool { return e.key.startsWith(key) })
}

// Raw is the value at key as the file spells it, or empty.
func (d *Document) Raw(key Key) string {
	e, _ := d.find(key)
	return d.text[e.value:e.end]
}

// Names lists what the table at key holds, in the file's order.
func (d *Document) Names(key Key) []string {
	var names []string
	for _, e := range d.entries {
		if len(e.key) > len(key) && e.key.startsWith(key) && !slices.Contains(names, e.key[len(key)]) {
			names = append(names, e.key[len(key)])
		}
	}
	return names
}

// Get decodes the value at key, and leaves *into alone if there is none.
func Get[T any](d *Document, key Key, into *T) error {
	raw := d.Raw(key)
	if raw == "" {
		return nil
	}
	decode := decodeTOML[T]
	if d.syntax == JSON {
		decode = decodeJSON[T]
	}
	value, err := decode(raw)
	if err != nil {
		return fmt.Errorf("%s cannot be %s", key, raw)
	}
	*into = value
	return nil
}

// Set puts a value, spelled in the file's syntax, at key, and makes the tables above it.
func (d *Document) Set(key Key, raw string) error {
	var err error
	switch e, ok := d.find(key); {
	case ok && !e.header:
		err = d.splice(e.value, e.end, raw)
	case d.syntax == JSON:
		err = d.insertJSON(key, raw)
	default:
		err = d.insertTOML(key, raw)
	}
	if err != nil {
		return fmt.Errorf("set %s: %w", key, err)
	}
	return nil
}

// Delete takes out the value or the empty table at key, if there is one. A comment beside it stays.
func (d *Document) Delete(key Key) error {
	e, ok := d.find(key)
	if !ok {
		return nil
	}
	if e.header && len(d.Names(key)) > 0 {
		return fmt.Errorf("delete %s: the table is not empty", key)
	}
	const space = " \t\r\n"
	before, after := d.text[:e.start], d.text[e.end:]
	if e.listed {
		if rest, ok := strings.CutPrefix(strings.TrimLeft(after, space), ","); ok {
			return d.load(before + strings.TrimLeft(rest, space))
		}
		if d.load(strings.TrimSuffix(strings.TrimRight(before, space), ",")+after) == nil {
			return nil
		}
	}
	if rest, _, _ := strings.Cut(after, "\n"); strings.TrimSpace(rest) != "" {
		return d.load(before + strings.TrimLeft(after, " \t"))
	}
	before, after = strings.TrimRight(before, " \t"), d.text[d.nextLine(e.end):]
	if e.header && strings.HasSuffix(before, "\n"+d.newline()) {
		before = strings.TrimSuffix(before, d.newline())
	}
	return d.load(before + after)
}

func (d *Document) newline() string {
	if strings.Contains(d.text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

func (d *Document) lineStart(at int) int { return strings.LastIndexByte(d.text[:at], '\n') + 1 }

func (d *Document) nextLine(at int) int {
	if i := strings.IndexByte(d.text[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(d.text)
}

// indent is the space that the line holding an offset starts with.
func (d *Document) indent(at int) string {
	line := d.text[d.lineStart(at):at]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}
