package metrics_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/nri/metrics"
	"cudafit/internal/report"
)

// follow returns a scrape: each series by its name and label values, a histogram by its sum.
func follow(t *testing.T, path string) func() map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(metrics.Follow(t.Context(), path, slog.New(slog.DiscardHandler)))
	return func() map[string]float64 {
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		series := map[string]float64{}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				name := strings.TrimPrefix(family.GetName(), "cudafit_")
				for _, label := range m.GetLabel() {
					name += " " + label.GetValue()
				}
				series[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			}
		}
		return series
	}
}

func add(t *testing.T, path string, records ...report.Record) {
	t.Helper()
	for _, r := range records {
		if r.Format == 0 {
			r.Format = report.Format
		}
		if err := report.Append(path, 16<<10, r); err != nil {
			t.Fatal(err)
		}
	}
}

func won(source report.Source, release string, losers ...report.Library) report.Record {
	return report.Record{Outcome: report.Applied, DurationMS: 250, Decision: report.Decision{
		Host:   &report.Host{DriverVersion: release, CUDAVersion: "13.0"},
		Winner: &report.Library{Source: source}, Losers: losers,
	}}
}

func expect(t *testing.T, got, want map[string]float64) {
	t.Helper()
	for name, value := range want {
		if have, ok := got[name]; !ok || have != value {
			t.Errorf("%s is %v (there: %t), want %v", name, have, ok, value)
		}
	}
}

func TestDecisionsAreCounted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	add(t, path, won(report.FromCompat, "575.57.08"))
	scrape := follow(t, path)
	expect(t, scrape(), map[string]float64{
		"decisions_total newer compat": 0, "node_driver_info 13.0 575.57.08": 1, "errors_total refused": 0,
	})

	refused := won(report.FromCompat, "580.95.05")
	refused.Outcome, refused.Error = report.Refused, "too old"
	refused.Runtime = &report.Runtime{Verdict: cudart.CannotRun}
	older := report.Library{DriverVersion: "535.1", Reason: reason.Older}
	unfit := report.Library{DriverVersion: "595.1", Reason: reason.GPU}
	add(t, path, won(report.FromCompat, "580.95.05"), won(report.FromHost, "580.95.05"), refused,
		won(report.FromHost, "580.95.05", older, unfit),
		report.Record{Outcome: report.Untouched, Policy: "off"}, report.Record{Format: report.Format + 1})
	got := scrape()
	expect(t, got, map[string]float64{
		"decisions_total newer compat": 1, "decisions_total no-compat host": 1, "decisions_total gpu host": 1,
		"decisions_total error none": 1, "decisions_total off none": 1, "decisions_total other none": 0,
		"errors_total refused": 1, "runtime_verdicts_total cannot-run": 1, "hook_duration_seconds": 1,
		"node_driver_info 13.0 580.95.05": 1, "log_skipped_lines_total": 1, "log_readable": 1,
	})
	if _, stale := got["node_driver_info 13.0 575.57.08"]; stale {
		t.Error("the old driver is still shown")
	}
}

func TestSeriesAreBoundedAcrossRotations(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	scrape := follow(t, path)
	before := len(scrape())
	for i := range 300 {
		text := fmt.Sprint("text\"\n", i)
		r := won(report.FromHost, text, report.Library{Reason: reason.Code(text)})
		r.Runtime = &report.Runtime{Verdict: cudart.Verdict(text)}
		if i%2 == 0 {
			r.Outcome, r.Error, r.Winner.Source = report.Outcome(text), report.Text(text), report.Source(text)
		}
		add(t, path, r)
		if i%10 == 0 {
			scrape()
		}
	}
	got := scrape()
	expect(t, got, map[string]float64{
		"decisions_total other host": 150, "decisions_total error none": 150, "node_driver_info 13.0 ": 1,
	})
	if len(got) != before+1 {
		t.Errorf("%d series grew to %d", before, len(got))
	}
}

func startOf(image string, outcome report.Outcome, effect report.Effect) report.Record {
	r := won(report.FromHost, "580.95.05")
	r.Container.Image, r.Outcome, r.Effect = report.Text(image), outcome, effect
	return r
}

func TestStartsAreCountedByEffect(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	scrape := follow(t, path)
	add(t, path, startOf("a:1", report.Audited, report.Mended), startOf("a:1", report.Audited, report.Mended),
		startOf("a:1", report.Applied, report.Mended), startOf("b\xff\n", report.Applied, report.CannotHelp),
		startOf("", report.Applied, report.Changed))
	expect(t, scrape(), map[string]float64{
		"starts_total mended audit": 2, "starts_total mended on": 1, "starts_total cannot-help on": 1,
		"starts_total changed on": 1, "starts_total changed audit": 0, "decisions_total audit none": 2,
		"image_starts_total mended a:1 audit": 2, `image_starts_total cannot-help b\xff\n on`: 1,
	})
}

func TestOnlyTheLatestImagesHaveSeries(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	scrape := follow(t, path)
	before := len(scrape())
	for i := range 150 {
		add(t, path, startOf(fmt.Sprint("app:", i), report.Applied, report.Mended))
		if i%10 == 0 {
			add(t, path, startOf("steady:1", report.Applied, report.Mended))
			scrape()
		}
	}
	got := scrape()
	expect(t, got, map[string]float64{
		"starts_total mended on":                165,
		"image_starts_total mended steady:1 on": 15, "image_starts_total mended app:149 on": 1,
	})
	if images := len(got) - before - 1; images != 100 { // one more is the node's driver
		t.Errorf("%d images have series", images)
	}
}

func TestUnreadableLogIsShown(t *testing.T) {
	path := t.TempDir()
	scrape := follow(t, path)
	expect(t, scrape(), map[string]float64{"log_readable": 0})
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	add(t, path, won(report.FromCompat, "580.95.05"))
	expect(t, scrape(), map[string]float64{"log_readable": 1, "decisions_total newer compat": 1})
}
