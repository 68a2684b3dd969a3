package history

import (
	"testing"
	"time"

	"cudafit/internal/cuda/verdict"
	"cudafit/internal/report/logreader"
)

func TestVerdictAndNote(t *testing.T) {
	const (
		audited = `"outcome":"audited","winner":{"source":"host","driver_version":"590.1"},`
		compat  = `"without_cudafit":{"source":"compat","driver_version":"575.1","reason":`
	)
	for fields, want := range map[string]struct {
		verdict verdict.Verdict
		note    string
	}{
		audited + `"effect":"mended",` + compat + `"older"}`: {
			verdict.WillNotWork, "would fix: it gets compat 575.1 (error 803), and would get host 590.1",
		},
		audited + `"effect":"mended"`: {
			verdict.WillNotWork, "would fix: it gets no libcuda that works, and would get host 590.1",
		},
		audited + `"effect":"changed",` + compat + `"tie"}`: {
			verdict.WillWork, "would change: it gets compat 575.1, and would get host 590.1",
		},
		audited + `"effect":"unchanged"`: {verdict.WillWork, "no change: it gets host 590.1 either way"},
		audited + `"effect":"cannot-help","runtime":{"cuda_version":"14.0","verdict":"cannot-run"}`: {
			verdict.WillNotWork, "cannot help: its CUDA 14.0 runtime fails with error 35",
		},
		`"outcome":"audited","error":"out of time"`: {verdict.CouldNotTell, "out of time"},
		`"outcome":"applied","effect":"mended",` + compat + `"gpu"}`: {
			verdict.WillWork, "fixed: it would have got compat 575.1 (error 804)",
		},
		`"outcome":"applied","losers":[{"driver_version":"575.1","reason":"older"}]`: {
			verdict.WillWork, "575.1 not used: older than the host (803)",
		},
		`"outcome":"untouched","policy":"off"`: {verdict.CouldNotTell, "policy off"},
	} {
		e, _ := logreader.ParseLine([]byte(`{"format":1,` + fields + `}`))
		if Verdict(e) != want.verdict || note(e).Text != want.note {
			t.Errorf("%s gives %s and %q, want %v", fields, Verdict(e), note(e).Text, want)
		}
	}
}

func TestParseSince(t *testing.T) {
	now := time.Date(2026, time.May, 31, 12, 0, 0, 0, time.FixedZone("", 2*60*60))
	for text, want := range map[string]string{
		"90m": "2026-05-31 08:30:00", "7d": "2026-05-24 10:00:00", "2026-05-30": "2026-05-29 22:00:00",
		"2026-05-30 14:05": "2026-05-30 12:05:00", "2026-05-30T14:05:09Z": "2026-05-30 14:05:09",
		"": "", "7": "", "-1h": "", "01/02/2026": "",
	} {
		since, err := ParseSince(text, now)
		if got := since.UTC().Format(time.DateTime); (err != nil) != (want == "") || (err == nil && got != want) {
			t.Errorf("%q is %s (%v), want %q", text, got, err, want)
		}
	}
}
