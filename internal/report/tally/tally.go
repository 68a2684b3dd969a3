// Package tally sorts logged starts by what cudafit did for them. The log's summary and the metrics both
// count by it, so their figures agree.
package tally

import (
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/report"
)

// Class is one of report's effects, or one of the two below.
type Class string

// The classes. In audit mode the first two say what cudafit would do.
const (
	Mended     = Class(report.Mended)
	Changed    = Class(report.Changed)
	LeftAlone  = Class(report.Unchanged)
	CannotHelp = Class(report.CannotHelp)
	// Trouble is a start at which the hook failed, so that it was refused or went on without cudafit.
	Trouble Class = "trouble"
	// Unknown is a start whose record does not say what the container would have had.
	Unknown Class = "unknown"
)

// Classes lists them in the order in which they are shown.
var Classes = []Class{Mended, Changed, LeftAlone, CannotHelp, Trouble, Unknown}

// Mode says whether the hook acted or only looked.
type Mode string

// The modes.
const (
	On    Mode = "on"
	Audit Mode = "audit"
)

// Modes lists them.
var Modes = []Mode{Audit, On}

// ModeOf is the mode of a record's start.
func ModeOf(r report.Record) Mode {
	if r.Outcome == report.Audited {
		return Audit
	}
	return On
}

// ClassOf is the class of a record's start. It never guesses a gain.
func ClassOf(r report.Record) Class {
	decided := r.Outcome == report.Applied || r.Outcome == report.Audited
	switch {
	case r.Format > report.Format:
		return Unknown
	case r.Effect == report.CannotHelp || (r.Effect == "" && CannotRun(r)):
		return CannotHelp
	case decided && (r.Effect == report.Mended || r.Effect == report.Changed || r.Effect == report.Unchanged):
		return Class(r.Effect)
	case r.Error != "" || r.Outcome == report.Refused:
		return Trouble
	case r.Outcome == report.Untouched:
		return LeftAlone
	case decided && r.Effect == "" && hadNoChoice(r):
		return LeftAlone
	}
	return Unknown
}

// CannotRun reports whether the container's libcudart fails on the winner. NVIDIA_REQUIRE_CUDA is no
// evidence of that, since an image inherits it whatever it runs.
func CannotRun(r report.Record) bool {
	return r.Runtime != nil && r.Runtime.Verdict == cudart.CannotRun && r.Runtime.Source != cudart.RequireVariable
}

// hadNoChoice is the one thing that a record from before there were effects tells for sure: the host's was
// the only libcuda.
func hadNoChoice(r report.Record) bool {
	return len(r.Losers) == 0 && (r.Winner == nil || r.Winner.Source == report.FromHost)
}
