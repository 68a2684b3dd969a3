package target

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cudafit/internal/report"
	"cudafit/internal/source/local"
	"cudafit/internal/source/running"
)

func TestChoose(t *testing.T) {
	inPod := func(id, pod, name report.Text) report.Container {
		return report.Container{ID: id, Namespace: "ml", Pod: pod, Name: name}
	}
	kept := func(names report.Container, second int64) *local.Container {
		return &local.Container{Engine: "containerd", Names: names, Created: time.Unix(second, 0)}
	}
	candidates := join(
		[]*running.Container{{Names: inPod("a2", "up", "main")}, {Names: report.Container{ID: "d1", Name: "before"}}},
		[]*local.Container{
			kept(inPod("a1", "up", "main"), 9), kept(inPod("a2", "up", "main"), 2),
			kept(inPod("b2", "crashing", "main"), 2), kept(inPod("b1", "crashing", "main"), 1),
			kept(report.Container{ID: "d1", Name: "renamed"}, 1),
		})
	for name, want := range map[string]string{
		"up": "a2", "a1": "a1", "crashing": "b2", "renamed": "d1", "before": "none", "x": "none",
		"main": "it may mean 2 containers",
	} {
		got := "none"
		if c, err := choose(candidates, name); err != nil {
			got = err.Error()
		} else if c != nil {
			got = string(c.names.ID)
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s gives %q, want %q", name, got, want)
		}
	}
}

func TestParseIDs(t *testing.T) {
	const status = "Name:\tUid: 7\nUid:\t0\t1000\t1000\t1000\nGid:\t100\t100\t100\t100\nGroups:\t44 109 \n"
	uid, gids, err := parseIDs(status)
	if got := fmt.Sprint(uid, gids, err); got != "1000 [100 100 100 100 44 109] <nil>" {
		t.Errorf("got %s", got)
	}
}
