// Package report defines the record of a decision and keeps the log of them.
package report

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
)

// Format is the version of a Record's JSON. Fields may be added without raising it.
const Format = 1

// Outcome is what became of a container.
type Outcome string

// The outcomes.
const (
	Applied   Outcome = "applied"
	Untouched Outcome = "untouched"
	Refused   Outcome = "refused"
	Audited   Outcome = "audited" // it was decided, and nothing was changed for the winner's sake
)

// Effect is the difference that the winner makes to a container, or would make in audit mode.
type Effect string

// The effects.
const (
	Mended     Effect = "mended"      // it would have failed, and now works
	Changed    Effect = "changed"     // it would have worked, and gets another set
	Unchanged  Effect = "unchanged"   // it gets the set that it would have had
	CannotHelp Effect = "cannot-help" // its CUDA runtime runs on no set that works here
)

// Source is where a set comes from.
type Source string

// The sources.
const (
	FromHost   Source = "host"
	FromCompat Source = "compat"
)

// Record is one line of the log. The manual describes it.
type Record struct {
	Format    int       `json:"format"`
	Time      time.Time `json:"time"`
	Container Container `json:"container"`
	Outcome   Outcome   `json:"outcome"`
	Policy    string    `json:"policy,omitempty"`
	Decision
	Effect Effect `json:"effect,omitempty"`
	// Without is the libcuda that the loader would take without cudafit, and does take in audit mode.
	Without    *Library `json:"without_cudafit,omitempty"`
	Actions    []Text   `json:"actions,omitempty"`
	Error      Text     `json:"error,omitempty"`
	DurationMS float64  `json:"duration_ms"`
}

// Decision is the part of a record that does not depend on a container's start.
type Decision struct {
	Host     *Host     `json:"host,omitempty"`
	Winner   *Library  `json:"winner,omitempty"`
	Losers   []Library `json:"losers,omitempty"`
	Runtime  *Runtime  `json:"runtime,omitempty"`
	Warnings []Text    `json:"warnings,omitempty"`
}

// Container names a container, by Kubernetes's names too where it has them.
type Container struct {
	ID        Text `json:"id"`
	Name      Text `json:"name,omitempty"`
	Pod       Text `json:"pod,omitempty"`
	Namespace Text `json:"namespace,omitempty"`
	Image     Text `json:"image,omitempty"`
}

// Host is the machine as the container has it.
type Host struct {
	Platform      string   `json:"platform"`
	DriverVersion string   `json:"driver_version,omitempty"`
	CUDAVersion   string   `json:"cuda_version,omitempty"`
	GPUs          []string `json:"gpus,omitempty"`
}

// Library is a libcuda with its set. Only a loser has a reason.
type Library struct {
	Source        Source      `json:"source"`
	Path          Text        `json:"path"`
	OnHost        bool        `json:"on_host,omitempty"` // Path is the host's and not the container's
	DriverVersion string      `json:"driver_version,omitempty"`
	CUDAVersion   string      `json:"cuda_version,omitempty"`
	Loaded        bool        `json:"loaded"`               // CUDAVersion comes from dlopen and not from the note
	Remembered    bool        `json:"remembered,omitempty"` // that dlopen was at an earlier start
	Stored        bool        `json:"stored,omitempty"`     // it is from the host's compat store
	Reason        reason.Code `json:"reason,omitempty"`
	Detail        Text        `json:"detail,omitempty"`
}

// Runtime is the verdict on the image's CUDA runtime.
type Runtime struct {
	CUDAVersion string         `json:"cuda_version"`
	Source      Text           `json:"source"`
	Verdict     cudart.Verdict `json:"verdict"`
	Detail      Text           `json:"detail,omitempty"`
	Remedy      Text           `json:"remedy,omitempty"` // which compat release would fix a shortfall on this host
}

// Shortfall is the detail and the remedy, in one message.
func (r *Runtime) Shortfall() string {
	return strings.TrimSuffix(string(r.Detail+"; "+r.Remedy), "; ")
}

// MaxLine bounds a record, so that no image's few starts can push the others' records out of the log.
const MaxLine = 16 << 10

// Warn adds a warning. A copy of the Decision keeps its own.
func (d *Decision) Warn(text string) { d.Warnings = append(slices.Clip(d.Warnings), Text(text)) }

// Line is the record as one line of JSON. Its lists, and then its texts, are cut until it fits MaxLine.
func (r Record) Line() []byte {
	for items := 64; items >= 0; items = (items+1)/2 - 1 {
		if line := r.withAtMost(items).encode(); len(line) <= MaxLine {
			return line
		}
	}
	short := func(t Text) Text { return t[:min(len(t), 64)] }
	c := r.Container
	r.Container = Container{short(c.ID), short(c.Name), short(c.Pod), short(c.Namespace), short(c.Image)}
	r.Host, r.Runtime, r.Without = nil, nil, nil
	return r.withAtMost(0).encode()
}

func (r Record) withAtMost(items int) Record {
	shorten := func(list []Text) []Text {
		if extra := len(list) - items; extra > 0 {
			return append(list[:items:items], Text("and "+strconv.Itoa(extra)+" more"))
		}
		return list
	}
	r.Actions, r.Warnings = shorten(r.Actions), shorten(r.Warnings)
	if extra := len(r.Losers) - items; extra > 0 {
		r.Losers = r.Losers[:items]
		r.Warn(strconv.Itoa(extra) + " more unused copies are not listed")
	}
	return r
}

func (r Record) encode() []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil { // only a clock beyond the year 9999 can cause this
		r.Time = time.Time{}
		return r.encode()
	}
	return line.Bytes()
}
