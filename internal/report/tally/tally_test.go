package tally_test

import (
	"strings"
	"testing"
	"time"

	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/tally"
)

func TestClassOf(t *testing.T) {
	const (
		host   = `"winner":{"source":"host"}`
		tooOld = `"runtime":{"verdict":"cannot-run","source":"/opt/libcudart.so.13"}`
		asked  = `"runtime":{"verdict":"cannot-run","source":"NVIDIA_REQUIRE_CUDA"}`
	)
	for fields, want := range map[string]tally.Class{
		`"outcome":"applied","effect":"mended"`:                    tally.Mended,
		`"outcome":"audited","effect":"changed"`:                   tally.Changed,
		`"outcome":"applied","effect":"unchanged"`:                 tally.LeftAlone,
		`"outcome":"refused","effect":"cannot-help","error":"35"`:  tally.CannotHelp,
		`"outcome":"untouched","effect":"mended","error":"ENOSPC"`: tally.Trouble,
		`"outcome":"audited","error":"out of time"`:                tally.Trouble,
		`"outcome":"untouched","policy":"off"`:                     tally.LeftAlone,
		`"outcome":"applied","effect":"of a later release"`:        tally.Unknown,

		// From before there were effects.
		`"outcome":"applied",` + host:                                    tally.LeftAlone,
		`"outcome":"applied",` + host + `,"losers":[{"reason":"older"}]`: tally.Unknown,
		`"outcome":"applied","winner":{"source":"compat"}`:               tally.Unknown,
		`"outcome":"applied",` + host + `,` + tooOld:                     tally.CannotHelp,
		`"outcome":"applied",` + host + `,` + asked:                      tally.LeftAlone,
		`"outcome":"refused"`:                                            tally.Trouble,
		`"outcome":"applied","effect":"mended","format":2`:               tally.Unknown,
	} {
		entry, ok := logreader.ParseLine([]byte(`{"format":1,` + fields + `}`))
		if got := tally.ClassOf(entry.Record); !ok || got != want {
			t.Errorf("%s is %s (a record: %t), want %s", fields, got, ok, want)
		}
	}
}

func TestAStartIsCountedOnce(t *testing.T) {
	a, b := report.Text(strings.Repeat("a", 64)), report.Text(strings.Repeat("b", 64))
	var starts tally.Starts
	for i, step := range []struct {
		second  int64
		id      report.Text
		outcome report.Outcome
		isNew   bool
	}{
		{1, a, report.Audited, true},
		{1, b, report.Audited, true},
		{2, a, report.Audited, false},
		{9, a, report.Audited, true}, // a restart
		{9, a, report.Applied, true},
		{10, a, report.Applied, true},
		{20, "by-hand", report.Audited, true},
		{20, "by-hand", report.Audited, true},
	} {
		r := report.Record{Time: time.Unix(step.second, 0), Outcome: step.outcome}
		r.Container.ID = step.id
		if got := starts.IsNew(r); got != step.isNew {
			t.Errorf("record %d is new: %t", i, got)
		}
	}
}
