package confedit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxDepth bounds the work on a file of nothing but brackets. What lies deeper has no key.
const maxDepth = 32

// Quote spells a string so that both syntaxes read it.
func Quote(s string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	return strings.ReplaceAll(strings.TrimSuffix(out.String(), "\n"), "\x7f", `\u007f`)
}

// QuoteList spells a list of strings so that both syntaxes read it.
func QuoteList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

func decodeJSON[T any](raw string) (value T, err error) {
	err = json.Unmarshal([]byte(raw), &value)
	return value, err
}

func scanJSON(text string) ([]entry, error) {
	const space = " \t\r\n"
	start, end := len(text)-len(strings.TrimLeft(text, space)), len(strings.TrimRight(text, space))
	if end == 0 {
		return nil, nil
	}
	if _, err := decodeJSON[json.RawMessage](text); err != nil {
		if placed := new(json.SyntaxError); errors.As(err, &placed) {
			err = fmt.Errorf("line %d: %w", 1+strings.Count(text[:max(placed.Offset-1, 0)], "\n"), err)
		}
		return nil, err
	}
	if text[start] != '{' {
		return nil, errors.New("it does not hold an object")
	}
	return appendValue(nil, text, entry{start: start, value: start, end: end})
}

// appendValue adds a value and all that it holds.
func appendValue(entries []entry, text string, e entry) ([]entry, error) {
	entries = append(entries, e)
	opening := text[e.value]
	if (opening != '{' && opening != '[') || len(e.key) == maxDepth {
		return entries, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text[e.value:e.end]))
	_, err := decoder.Token()
	for seen := map[string]bool{}; err == nil && decoder.More(); {
		start := len(text) - len(strings.TrimLeft(text[e.value+int(decoder.InputOffset()):], " \t\r\n,"))
		name := strconv.Itoa(len(seen))
		if opening == '{' {
			token, _ := decoder.Token() // the text is known to be valid
			name, _ = token.(string)
		}
		if seen[name] {
			return nil, fmt.Errorf("line %d: %s is given twice", 1+strings.Count(text[:start], "\n"), Quote(name))
		}
		seen[name] = true
		var raw json.RawMessage
		if err = decoder.Decode(&raw); err == nil {
			end := e.value + int(decoder.InputOffset())
			entries, err = appendValue(entries, text, entry{key: e.key.With(name), start: start, value: end - len(raw), end: end, listed: true})
		}
	}
	return entries, err
}

// Append adds an item to the JSON array at key, and makes the array if need be.
func (d *Document) Append(key Key, raw string) error {
	array, ok := d.find(key)
	switch {
	case ok && d.text[array.value] == '[':
		return d.addMember(array, "", raw)
	case ok && d.Raw(key) != "null":
		return fmt.Errorf("%s is not an array", key)
	case ok:
		return d.splice(array.value, array.end, "["+raw+"]")
	}
	return d.Set(key, "["+raw+"]")
}

func (d *Document) insertJSON(key Key, raw string) error {
	if d.entries == nil {
		if err := d.load("{}\n"); err != nil {
			return err
		}
	}
	name := Quote(key[len(key)-1]) + ": "
	parent, ok := d.find(key.Parent())
	switch {
	case !ok || d.Raw(parent.key) == "null":
		return d.Set(key.Parent(), "{"+name+raw+"}")
	case d.text[parent.value] != '{':
		return fmt.Errorf("%s is not an object", parent.key)
	}
	return d.addMember(parent, name, raw)
}

// addMember adds to the end of an object or array, in the layout of what is there.
func (d *Document) addMember(parent entry, name, raw string) error {
	step := "  "
	if len(d.entries) > 1 {
		step = cmp.Or(d.indent(d.entries[1].start), step)
	}
	lines := func(indent string) string {
		var out bytes.Buffer
		if json.Indent(&out, []byte(raw), indent, step) != nil {
			return raw // and the splice says what is wrong with it
		}
		return strings.ReplaceAll("\n"+indent+name+out.String(), "\n", d.newline())
	}
	for _, last := range slices.Backward(d.entries) {
		if len(last.key) != len(parent.key)+1 || !last.key.startsWith(parent.key) {
			continue
		}
		if d.lineStart(last.start) <= parent.value {
			return d.splice(last.end, last.end, ", "+name+raw)
		}
		return d.splice(last.end, last.end, ","+lines(d.indent(last.start)))
	}
	outer := d.indent(parent.start)
	return d.splice(parent.value+1, parent.end-1, lines(outer+step)+d.newline()+outer)
}
