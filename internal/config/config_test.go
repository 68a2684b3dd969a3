package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

const sample = `# cudafit
method = "mount"
strict = true
compat_dirs = ["/opt/a", '/opt/b']
log_max_mib = 1_024
`

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	want := Config{
		Method:        Mount,
		Policy:        Auto,
		WarnContainer: true,
		Strict:        true,
		CompatDirs:    []string{"/opt/a", "/opt/b"},
		LogMaxMiB:     1024,
	}
	for name, text := range map[string]string{
		"plain":            sample,
		"CRLF and a BOM":   "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"stray spaces":     strings.NewReplacer("\n", " \t\n  ", "=", "\t= ", `"mount"`, `" mount "`).Replace(sample),
		"letter case":      strings.NewReplacer("method", "Method", "mount", "MOUNT", "strict", "STRICT").Replace(sample),
		"no final newline": strings.TrimSpace(sample),
	} {
		if got, err := Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", name, got, err)
		}
	}
}

var mistakes = map[string]string{
	"\nmetod = 'auto'":             `line 2: unknown key "metod"; the keys are method,`,
	"method = 'bind'":              `line 1: method: "bind" is not one of auto, ldconfig, mount`,
	"method = auto":                `line 1: "method = auto" is not a setting such as`,
	"\n\nstrict = True":            `line 3: "strict = True" is not a setting such as`,
	"strict = 'true'":              "line 1: strict takes true or false, without quotes",
	"strict=true\nStrict=false":    "line 2: strict is set twice",
	"[cudafit]\nstrict = true":     "line 1: unknown section [cudafit]",
	"compat_dirs = '/opt'":         "line 1: compat_dirs takes a list",
	"compat_dirs = ['/a', 'b']":    `line 1: compat_dirs: "b" is not an absolute path`,
	"log_max_mib = 0":              "line 1: log_max_mib: 0 is not a whole number from 1 to 4096",
	"\xff\xfem\x00e\x00t\x00h\x00": "line 1: the file is UTF-16",
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	for text, want := range mistakes {
		if _, err := Parse([]byte(text)); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}

func TestMistakeDoesNotSwitchStrictOff(t *testing.T) {
	for _, text := range []string{"metod = 'auto'\nstrict = true", "method = auto\nstrict = true"} {
		if c, err := Parse([]byte(text)); err == nil || !c.Strict {
			t.Errorf("%q gave %+v, %v", text, c, err)
		}
	}
}

func TestOnlyTheDefaultFileMayBeMissing(t *testing.T) {
	if _, err := Load(t.TempDir() + "/none.toml"); err == nil {
		t.Error("a named file that is missing gave no error")
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse([]byte(text))
		if (err != nil && !strings.HasPrefix(err.Error(), "line ")) || c.Set("method", string(c.Method)) != nil ||
			c.LogMaxMiB < 1 {
			t.Errorf("got %+v, %v", c, err)
		}
	})
}
