package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// Load reads the file at path, or at DefaultPath if path is empty. Only the default may be missing.
// With an error come the settings that could be read, so that a mistake does not switch strict off.
func Load(path string) (Config, error) {
	text, err := read(cmp.Or(path, DefaultPath))
	if err != nil {
		if path == "" && errors.Is(err, fs.ErrNotExist) {
			return Default(), nil
		}
		return Default(), fmt.Errorf("settings: %w", err)
	}
	c, err := Parse(text)
	if err != nil {
		return c, fmt.Errorf("%s: %w", cmp.Or(path, DefaultPath), err)
	}
	return c, nil
}

func read(path string) ([]byte, error) {
	const most = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, most+1))
	if len(text) > most {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return text, err
}

// Parse reads settings as people save them: with a byte-order mark, CRLF, or keys in any case.
// It walks the TOML library's syntax tree, which knows the line of every key and needs no reflection.
func Parse(text []byte) (Config, error) {
	c := Default()
	if bytes.IndexByte(text, 0) >= 0 {
		return c, errors.New("line 1: the file is UTF-16 or binary; save it as UTF-8")
	}
	var parser unstable.Parser
	parser.Reset(bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")))
	var first error
	var seen []string
	inImagePolicy := false
	for parser.NextExpression() {
		node := parser.Expression()
		key, line := keyOf(&parser, node)
		var err error
		switch name := strings.ToLower(key); {
		case node.Kind == unstable.Table && name == "image_policy":
			inImagePolicy = true
		case node.Kind != unstable.KeyValue:
			err = fmt.Errorf("unknown section [%s]; settings stand at the top, and the only section is [image_policy]", key)
			inImagePolicy = false
		case inImagePolicy && slices.Contains(Keys, name): // it counts, so that a slip does not switch audit off
			err = errors.Join(fmt.Errorf("%s must stand above [image_policy]", name), c.assign(name, node.Value()))
		case inImagePolicy:
			err = c.Set("image_policy", key+"="+string(node.Value().Data))
		case slices.Contains(seen, name):
			err = fmt.Errorf("%s is set twice", name)
		default:
			seen = append(seen, name)
			err = c.assign(name, node.Value())
		}
		if err != nil && first == nil {
			first = fmt.Errorf("line %d: %w", line, err)
		}
	}
	if parser.Error() != nil { // the parser has stopped, but a later line may still say strict or audit
		for line := range bytes.Lines(text) {
			setting := strings.ToLower(strings.Join(strings.Fields(string(line)), ""))
			c.Strict = c.Strict || strings.HasPrefix(setting, "strict=true")
			c.Audit = c.Audit || strings.HasPrefix(setting, "audit=true")
		}
	}
	return c, cmp.Or(first, syntaxError(&parser))
}

func keyOf(parser *unstable.Parser, node *unstable.Node) (key string, line int) {
	var parts []string
	for it := node.Key(); it.Next(); {
		parts = append(parts, string(it.Node().Data))
		line = parser.Shape(it.Node().Raw).Start.Line
	}
	return strings.Join(parts, "."), line
}

func syntaxError(parser *unstable.Parser) error {
	var syntax *unstable.ParserError
	if !errors.As(parser.Error(), &syntax) {
		return parser.Error()
	}
	data := parser.Data()
	at := min(max(cap(data)-cap(syntax.Highlight), 0), len(data))
	line, _, _ := bytes.Cut(data[bytes.LastIndexByte(data[:at], '\n')+1:], []byte("\n"))
	return fmt.Errorf(`line %d: %.80q is not a setting such as method = "auto" or strict = true (%s)`,
		bytes.Count(data[:at], []byte("\n"))+1, bytes.TrimSpace(line), syntax.Message)
}

// assign checks the TOML type of a value, and leaves its meaning to Set.
func (c *Config) assign(key string, value *unstable.Node) error {
	kind, form := unstable.String, "text in quotes"
	switch key {
	case "image_policy":
		kind, form = unstable.Table, "a section of its own, [image_policy]"
	case "strict", "audit", "verify", "warn_container":
		kind, form = unstable.Bool, "true or false, without quotes"
	case "log_max_mib":
		kind, form = unstable.Integer, "a whole number"
	case "compat_dirs":
		kind, form = unstable.Array, `a list such as ["/opt/cuda-compat"]`
	}
	if !slices.Contains(Keys, key) {
		return fmt.Errorf("unknown key %q; the keys are %s", key, strings.Join(Keys, ", "))
	}
	wrong := fmt.Errorf("%s takes %s", key, form)
	if value.Kind != kind {
		return wrong
	}
	if kind != unstable.Array {
		return c.Set(key, string(value.Data))
	}
	for it := value.Children(); it.Next(); {
		if it.Node().Kind != unstable.String {
			return wrong
		}
		if err := c.Set(key, string(it.Node().Data)); err != nil {
			return err
		}
	}
	return nil
}
