// Package metrics turns the decision log into Prometheus metrics.
//
// No pod can make the series grow without bound. Each label takes its values from a fixed list, but for
// the node's driver, of which there is one at a time, and the image, of which the latest are kept.
package metrics

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/driver"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/tally"
)

// pollEvery keeps up with the log's rotation between scrapes.
const pollEvery = 2 * time.Second

// The values of the labels winner and reason, besides report's sources and reason's codes.
const (
	nobody   = "none"
	newer    = "newer"
	noCompat = "no-compat"
	failed   = "error"
	off      = "off"
	audit    = "audit"
	other    = "other"
)

var (
	verdicts = []cudart.Verdict{cudart.Supported, cudart.MinorOnly, cudart.CannotRun}
	outcomes = []report.Outcome{report.Applied, report.Untouched, report.Refused, report.Audited}
)

// Decisions is a prometheus.Collector of one log.
type Decisions struct {
	mu      sync.Mutex
	reader  *logreader.Reader // nil once it is closed
	log     *slog.Logger
	seen    tally.Starts
	trouble string // with reading, as last logged

	decisions, errors, verdicts, starts *prometheus.CounterVec
	images                              *imageStarts
	duration                            prometheus.Histogram
	driver                              *prometheus.GaugeVec
	readable                            prometheus.Gauge
	skipped                             prometheus.Counter
}

// Follow counts the records that are added to the log at path, until ctx ends. Those already there
// give only the node's driver: counted again at each restart, they would look like new events.
func Follow(ctx context.Context, path string, log *slog.Logger) *Decisions {
	d := newDecisions()
	d.reader, d.log = logreader.New(path), log
	d.startAtZero()
	d.read(d.noteDriver)
	go d.poll(ctx)
	return d
}

func counter(name, help string, labels ...string) *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

func newDecisions() *Decisions {
	return &Decisions{
		decisions: counter("cudafit_decisions_total",
			"GPU container starts, by whose libraries won and why.", "winner", "reason"),
		errors: counter("cudafit_errors_total",
			"Starts at which the hook failed, by what became of the container.", "outcome"),
		verdicts: counter("cudafit_runtime_verdicts_total",
			"Starts, by how well the winner serves the image's CUDA runtime.", "verdict"),
		starts: counter("cudafit_starts_total",
			"Starts, by what cudafit did for them, or would do in audit mode.", "mode", "effect"),
		images: newImageStarts(),
		duration: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "cudafit_hook_duration_seconds", Help: "The hook's time for one GPU container.",
			Buckets: []float64{.0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5},
		}),
		driver: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "cudafit_node_driver_info",
			Help: "The node's kernel driver and its CUDA version, as of the last decision.",
		}, []string{"driver_version", "cuda_version"}),
		readable: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "cudafit_log_readable", Help: "0 if the decision log is there and cannot be read.",
		}),
		skipped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "cudafit_log_skipped_lines_total", Help: "Lines of the decision log that were not understood.",
		}),
	}
}

func (d *Decisions) poll(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			d.mu.Lock()
			d.catchUp()
			d.mu.Unlock()
		case <-ctx.Done():
			d.mu.Lock()
			d.reader.Close()
			d.reader = nil
			d.mu.Unlock()
			return
		}
	}
}

// startAtZero makes every series, since increase() does not see the event that makes one.
func (d *Decisions) startAtZero() {
	d.decisions.WithLabelValues(string(report.FromCompat), newer)
	for _, code := range append([]reason.Code{noCompat, other}, reason.Codes...) {
		d.decisions.WithLabelValues(string(report.FromHost), string(code))
	}
	for _, why := range []string{failed, off, audit, other} {
		d.decisions.WithLabelValues(nobody, why)
	}
	for _, outcome := range outcomes {
		d.errors.WithLabelValues(string(outcome))
	}
	for _, verdict := range verdicts {
		d.verdicts.WithLabelValues(string(verdict))
	}
	for _, mode := range tally.Modes {
		for _, class := range tally.Classes {
			d.starts.WithLabelValues(string(mode), string(class))
		}
	}
}

// read hands visit the new records, and returns how many new lines were none that it knows.
func (d *Decisions) read(visit func(report.Record)) (skipped int) {
	before := d.reader.Skipped
	err := d.reader.Poll(func(entry logreader.Entry) {
		if entry.Format > report.Format {
			skipped++
		} else {
			visit(entry.Record)
		}
	})
	d.noteTrouble(err)
	return skipped + d.reader.Skipped - before
}

// noteTrouble logs each failure to read once, and not at every poll.
func (d *Decisions) noteTrouble(err error) {
	if err == nil {
		d.trouble = ""
		d.readable.Set(1)
		return
	}
	d.readable.Set(0)
	if err.Error() != d.trouble {
		d.trouble = err.Error()
		d.log.Warn("the decision log cannot be read", "why", err)
	}
}

func (d *Decisions) catchUp() {
	if d.reader != nil {
		d.skipped.Add(float64(d.read(d.count)))
	}
}

func (d *Decisions) count(r report.Record) {
	d.noteDriver(r)
	d.decisions.WithLabelValues(classify(r)).Inc()
	if d.seen.IsNew(r) {
		mode, class := tally.ModeOf(r), tally.ClassOf(r)
		d.starts.WithLabelValues(string(mode), string(class)).Inc()
		d.images.count(r.Container.Image, mode, class)
	}
	d.duration.Observe(max(r.DurationMS, 0) / 1000)
	if r.Error != "" {
		outcome := r.Outcome
		if !slices.Contains(outcomes, outcome) {
			outcome = report.Untouched
		}
		d.errors.WithLabelValues(string(outcome)).Inc()
	}
	if r.Runtime != nil && slices.Contains(verdicts, r.Runtime.Verdict) {
		d.verdicts.WithLabelValues(string(r.Runtime.Verdict)).Inc()
	}
}

func (d *Decisions) noteDriver(r report.Record) {
	if r.Host == nil {
		return
	}
	release, _ := driver.ParseRelease(r.Host.DriverVersion) // what is no version is left empty
	cuda, _ := driver.ParseCUDA(r.Host.CUDAVersion)
	d.driver.Reset()
	d.driver.WithLabelValues(string(release), cuda.String()).Set(1)
}

func (d *Decisions) parts() []prometheus.Collector {
	return []prometheus.Collector{
		d.decisions, d.errors, d.verdicts, d.starts, d.images, d.duration, d.driver, d.readable, d.skipped,
	}
}

// Describe is for Prometheus's registry.
func (d *Decisions) Describe(out chan<- *prometheus.Desc) {
	for _, part := range d.parts() {
		part.Describe(out)
	}
}

// Collect reads the log first, so that a scrape shows every start before it.
func (d *Decisions) Collect(out chan<- prometheus.Metric) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.catchUp()
	for _, part := range d.parts() {
		part.Collect(out)
	}
}
