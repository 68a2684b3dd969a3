package confedit

import (
	"strings"
	"testing"
)

var abc = Key{"a", "b", "c"}

// Each sets a.b.c to 1.
var additions = []struct {
	name          string
	syntax        Syntax
	before, after string
}{
	{"an empty file", TOML, "", "\n[a.b]\n  c = 1\n"},
	{"no final newline", TOML, "x = 2 # why", "x = 2 # why\n\n[a.b]\n  c = 1\n"},
	{"its own table", TOML, "[ a . 'b' ] # head\n\tx = 2 # why\n\n# next\n[z]\n", "[ a . 'b' ] # head\n\tx = 2 # why\n\tc = 1\n\n# next\n[z]\n"},
	{"only a table below", TOML, "[a.b.d]\nx = 2\n", "[a.b.d]\nx = 2\n\n[a.b]\n  c = 1\n"},
	{"dotted keys", TOML, "[a]\nb.x = 2\n[z]\n", "[a]\nb.x = 2\nb.c = 1\n[z]\n"},
	{"an inline table", TOML, "a = { b = { x = 2 } }\n", "a = { b = { c = 1, x = 2 } }\n"},
	{"an empty inline table", TOML, "a = {}\n", "a = { b.c = 1}\n"},
	{"a header in a string", TOML, "[a.b]\nx = '''\n[z]\n'''\n", "[a.b]\nx = '''\n[z]\n'''\nc = 1\n"},
	{"a value in its place", TOML, "[a.b]\nc  =  [\n 'x', # one\n] # why\n", "[a.b]\nc  =  1 # why\n"},
	{"CRLF and a byte order mark", TOML, "\ufeff[a.b]\r\nx = 2\r\n", "\ufeff[a.b]\r\nx = 2\r\nc = 1\r\n"},

	{"an empty file", JSON, "", "{\n  \"a\": {\n    \"b\": {\n      \"c\": 1\n    }\n  }\n}\n"},
	{"one line", JSON, `{"z": 1e3, "a": {"b": {"x": "}"}}}`, `{"z": 1e3, "a": {"b": {"x": "}", "c": 1}}}`},
	{"tabs and CRLF", JSON, "{\r\n\t\"a\": {\r\n\t\t\"x\": 2\r\n\t}\r\n}", "{\r\n\t\"a\": {\r\n\t\t\"x\": 2,\r\n\t\t\"b\": {\r\n\t\t\t\"c\": 1\r\n\t\t}\r\n\t}\r\n}"},
	{"null", JSON, `{"a": {"b" : null}}`, `{"a": {"b" : {"c": 1}}}`},
	{"a value in its place", JSON, `{"\u0061": {"b": {"c" :  false }}}`, `{"\u0061": {"b": {"c" :  1 }}}`},
}

func parse(t *testing.T, syntax Syntax, text string) *Document {
	t.Helper()
	d, err := Parse(syntax, text)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestSet(t *testing.T) {
	for _, c := range additions {
		t.Run(string(c.syntax)+"/"+c.name, func(t *testing.T) {
			d, value := parse(t, c.syntax, c.before), 0
			if err := d.Set(abc, "1"); err != nil || d.Text() != c.after {
				t.Errorf("got %q, %v; want %q", d.Text(), err, c.after)
			}
			if err := Get(d, abc, &value); err != nil || value != 1 {
				t.Errorf("it reads back as %d, %v", value, err)
			}
		})
	}
}

func TestSetRefusesWhatIsNoTable(t *testing.T) {
	for text, syntax := range map[string]Syntax{"a = 1": TOML, "a.b = []": TOML, "[[a]]": TOML, "[a.b.c]": TOML, `{"a": []}`: JSON} {
		if d := parse(t, syntax, text); d.Set(abc, "1") == nil || d.Text() != text {
			t.Errorf("%s became %s", text, d.Text())
		}
	}
}

func TestDelete(t *testing.T) {
	for _, c := range []struct {
		syntax        Syntax
		before, after string
	}{
		{TOML, "[a.b]\n  c = 1\n  x = 2\n", "[a.b]\n  x = 2\n"},
		{TOML, "[a.b]\n  c = 1 # mine\n", "[a.b]\n  # mine\n"},
		{TOML, "x = 1\r\n\r\n[a.b.c]\r\n", "x = 1\r\n"},
		{TOML, "a.b = { c = 1, x = 2 }", "a.b = { x = 2 }"},
		{TOML, "a.b = { x = 2, c = 1 }", "a.b = { x = 2 }"},
		{TOML, "x = 1", "x = 1"},
		{JSON, "{\"a\": {\"b\": {\n  \"x\": 2,\n  \"c\": 1\n}}}", "{\"a\": {\"b\": {\n  \"x\": 2\n}}}"},
		{JSON, "{\"a\": {\"b\": {\n  \"c\": 1,\n  \"x\": 2\n}}}", "{\"a\": {\"b\": {\n  \"x\": 2\n}}}"},
		{JSON, `{"a": {"b": {"c": 1}}}`, `{"a": {"b": {}}}`},
	} {
		if d := parse(t, c.syntax, c.before); d.Delete(abc) != nil || d.Text() != c.after {
			t.Errorf("%q became %q, want %q", c.before, d.Text(), c.after)
		}
	}
}

func TestAppend(t *testing.T) {
	for before, after := range map[string]string{
		`{"a": [2]}`:               `{"a": [2, 1]}`,
		`{"a": null}`:              `{"a": [1]}`,
		`{"x": 2}`:                 `{"x": 2, "a": [1]}`,
		"{\n \"a\": [\n  2\n ]\n}": "{\n \"a\": [\n  2,\n  1\n ]\n}",
	} {
		if d := parse(t, JSON, before); d.Append(Key{"a"}, "1") != nil || d.Text() != after {
			t.Errorf("%q became %q, want %q", before, d.Text(), after)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for _, c := range []struct {
		syntax     Syntax
		text, want string
	}{
		{TOML, "x = 1\n[a\n", "not valid TOML: line 2"},
		{TOML, "x = 1\nx = 2\n", "already defined"},
		{JSON, "{\n// why\n}", "not valid JSON: line 2"},
		{JSON, "{\"a\": 1,\n\"a\": 2}", `line 2: "a" is given twice`},
		{JSON, "[]", "does not hold an object"},
		{JSON, "\xff\xfe{\x00}\x00", "not UTF-8"},
	} {
		if _, err := Parse(c.syntax, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}

// Whatever the file, a value that was set is there and every other is as it was.
func FuzzEdit(f *testing.F) {
	for _, c := range additions {
		f.Add(c.before, c.syntax == JSON)
	}
	f.Fuzz(func(t *testing.T, text string, isJSON bool) {
		syntax := map[bool]Syntax{false: TOML, true: JSON}[isJSON]
		d, err := Parse(syntax, text)
		if err != nil || d.Set(abc, Quote("\x7f\"\n")) != nil {
			return
		}
		var value string
		if err := Get(d, abc, &value); err != nil || value != "\x7f\"\n" {
			t.Fatalf("%q became %q, which reads as %q, %v", text, d.Text(), value, err)
		}
		if err := d.Delete(abc); err != nil || d.Has(abc) {
			t.Fatalf("%q became %q, %v", text, d.Text(), err)
		}
		before := parse(t, syntax, text)
		for _, e := range before.entries {
			if !e.key.startsWith(abc) && !abc.startsWith(e.key) && (!d.Has(e.key) || d.Raw(e.key) != before.Raw(e.key)) {
				t.Fatalf("%q became %q, which changes %s", text, d.Text(), e.key)
			}
		}
	})
}
