package machine

import (
	"testing"
	"time"
)

func TestParseRelease(t *testing.T) {
	for text, want := range map[string]Release{
		"Docker version 26.1.5+dfsg1, build 411e817":                   {26, 1},
		"containerd github.com/containerd/containerd/v2 v2.4.2 abcdef": {2, 4},
		"podman version 6.0.0-dev":                                     {6, 0},
		"Docker version library-import":                                {},
	} {
		if got := parseRelease(text); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestParseStat(t *testing.T) {
	boot := time.Unix(1000, 0)
	got, ok := parseStat("7 (a) (b) S 3 0 0 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 499 0 0\n", boot)
	if want := (Process{7, 3, "a) (b", boot.Add(5 * time.Second)}); !ok || got != want {
		t.Errorf("got %+v", got)
	}
}
