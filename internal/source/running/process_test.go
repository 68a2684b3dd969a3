package running

import (
	"strings"
	"testing"
)

func TestParseStat(t *testing.T) {
	for text, want := range map[string]process{
		"42 (conmon) S 1 42 42 0":          {name: conmon, parent: 1},
		"7 (containerd-shim) S 300 7":      {name: shim, parent: 300},
		"9 (a) S 5 (b) R 77 9 9":           {name: "a) S 5 (b", parent: 77},
		"9 (two words\nand a line) Z 12 9": {name: "two words\nand a line", parent: 12},
	} {
		if got, err := parseStat(text); err != nil || got.name != want.name || got.parent != want.parent {
			t.Errorf("%q gives %+v (%v)", text, got, err)
		}
	}
	for _, text := range []string{"", "9 (cut", "9 (a) S", ") 1 2 (", "9 (a) S x"} {
		if _, err := parseStat(text); err == nil {
			t.Errorf("%q passes", text)
		}
	}
}

func TestLowerDirs(t *testing.T) {
	for options, want := range map[string]string{
		"rw,lowerdir=/s/l/B:/s/l/A,upperdir=/s/9/diff,workdir=/s/9/work": "/s/l/B /s/l/A",
		"rw,lowerdir=2/fs:1/fs,upperdir=/snapshots/9/fs":                 "/snapshots/2/fs /snapshots/1/fs",
		"ro,lowerdir+=/b,lowerdir+=/a":                                   "/b /a",
	} {
		if got := strings.Join(lowerDirs(options), " "); got != want {
			t.Errorf("%s gives %q, want %q", options, got, want)
		}
	}
}

func TestOption(t *testing.T) {
	for line, want := range map[string]string{
		"conmon -c 1f -b /run/a -n web": "/run/a", "runc run --bundle=/b id": "/b",
		"runc run id": "", "crun run -b": "",
	} {
		if got := option(strings.Fields(line), "-b", "--bundle"); got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}
