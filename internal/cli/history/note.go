package history

import (
	"cmp"
	"fmt"
	"strings"

	"cudafit/internal/cli/table"
	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/explain"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/tally"
)

// note is the one thing about a record that is most worth knowing.
func note(e logreader.Entry) table.Cell {
	did := effect(e.Record)
	switch {
	case e.Format > report.Format:
		return table.Wary.Of(fmt.Sprintf("a later cudafit wrote this, in format %d; --json shows all of it", e.Format))
	case e.Error != "":
		return table.Bad.Of(string(e.Error))
	case e.Outcome == report.Audited && did.Text != "":
		return did
	case e.Runtime != nil && e.Runtime.Verdict != cudart.Supported:
		judged := explain.RuntimeCell(e.Runtime)
		return judged.Tone.Of("CUDA " + e.Runtime.CUDAVersion + " runtime: " + judged.Text)
	case len(e.Warnings) > 0:
		return table.Wary.Of(string(e.Warnings[0]))
	case e.Outcome != report.Applied && e.Policy != "":
		return table.Plain.Of("policy " + e.Policy)
	case e.Effect == report.Mended:
		return did
	}
	var losers []string
	for _, loser := range e.Losers[:min(len(e.Losers), 3)] {
		losers = append(losers, strings.TrimSpace(loser.DriverVersion+" not used: "+loser.Reason.Words()))
	}
	return table.Plain.Of(strings.Join(losers, "; "))
}

// effect says what difference cudafit made to a start, or would make. It is empty if the record does not tell.
func effect(r report.Record) table.Cell {
	audited := r.Outcome == report.Audited
	class := tally.ClassOf(r)
	winner := cmp.Or(r.Winner, &report.Library{}).Name()
	switch {
	case class == tally.CannotHelp:
		return table.Bad.Of("cannot help: " + obstacle(r))
	case r.Effect == "":
	case class == tally.Mended && audited:
		return table.Wary.Of("would fix: it gets " + failing(r.Without) + ", and would get " + winner)
	case class == tally.Mended:
		return table.Good.Of("fixed: it would have got " + failing(r.Without))
	case class == tally.Changed && audited:
		return table.Plain.Of("would change: it gets " + working(r.Without) + ", and would get " + winner)
	case class == tally.Changed:
		return table.Plain.Of("changed: it would have got " + working(r.Without))
	case class == tally.LeftAlone && r.Winner != nil:
		return table.Plain.Of("no change: it gets " + winner + " either way")
	}
	return table.Cell{}
}

// failing describes the libcuda that a container fails on without cudafit.
func failing(without *report.Library) string {
	switch {
	case without == nil:
		return "no libcuda that works"
	case without.Reason == reason.Stub:
		return "the toolkit's stub (error 34)"
	case without.Reason == reason.Older || without.Reason == reason.Branch:
		return without.Name() + " (error 803)"
	case without.Reason == reason.GPU:
		return without.Name() + " (error 804)"
	case without.Reason == reason.Outranked || without.Reason == reason.Tie: // it loads, so the runtime is what fails
		return without.Name() + " (too old for the runtime: error 35)"
	}
	return without.Name() + " (" + without.Reason.Words() + ")"
}

func working(without *report.Library) string {
	if without == nil {
		return "the host's driver, through a proxy"
	}
	return without.Name()
}

// obstacle says why no set serves a container, and the way out if the record has one.
func obstacle(r report.Record) string {
	if r.Runtime == nil || r.Runtime.Verdict != cudart.CannotRun {
		return cmp.Or(string(r.Error), "it has no libcuda that works on this host")
	}
	text := "its CUDA " + r.Runtime.CUDAVersion + " runtime fails with error 35"
	if r.Policy == string(config.Host) {
		return text + ", and the policy host rules out any compat"
	}
	if r.Runtime.Remedy != "" {
		text += "; " + string(r.Runtime.Remedy)
	}
	return text
}
