// Package history shows the decision log to people.
package history

import (
	"cmp"
	"fmt"
	"time"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/match"
	"cudafit/internal/report/tally"
)

// Verdict is what a record says about CUDA in its container.
func Verdict(e logreader.Entry) verdict.Verdict {
	switch {
	case e.Format > report.Format:
		return verdict.CouldNotTell
	case e.Outcome == report.Refused:
		return verdict.WillNotWork
	case e.Outcome == report.Audited:
		return auditVerdict(e)
	case e.Outcome != report.Applied:
		return verdict.CouldNotTell
	case e.Effect == report.CannotHelp || (e.Effect == "" && tally.CannotRun(e.Record)):
		return verdict.WillNotWork
	}
	return verdict.WillWork
}

// auditVerdict is about what the container got, which was not the winner.
func auditVerdict(e logreader.Entry) verdict.Verdict {
	switch e.Effect {
	case report.Mended, report.CannotHelp:
		return verdict.WillNotWork
	case report.Changed, report.Unchanged:
		return verdict.WillWork
	}
	return verdict.CouldNotTell
}

// View prints records.
type View struct {
	table.Printer
	JSON bool
}

// List prints a row for each record. A later call goes on with the same columns.
func (v *View) List(entries ...logreader.Entry) {
	if v.JSON {
		for _, e := range entries {
			fmt.Fprintf(v.Out, "%s\n", e.Raw)
		}
		return
	}
	var rows [][]table.Cell
	if v.Widths == nil {
		rows = append(rows, table.Bold.Row("TIME", "CONTAINER", "OUTCOME", "WINNER", "CUDA", "NOTE"))
		v.Widths = []int{19, 12, 9, 16, 4} // room for the rows that --follow has yet to see
	}
	for _, e := range entries {
		winner := cmp.Or(e.Winner, &report.Library{})
		rows = append(rows, []table.Cell{
			table.Plain.Of(when(e.Time)),
			table.Plain.Of(match.Label(e.Container)),
			explain.ToneOf(Verdict(e)).Of(cmp.Or(string(e.Outcome), "-")),
			table.Plain.Of(cmp.Or(winner.Name(), "-")),
			table.Plain.Of(cmp.Or(winner.CUDAVersion, "-")),
			note(e),
		})
	}
	v.Widths = v.Print(rows...)
}

// Detail prints one container's records, and the last of them in full.
func (v *View) Detail(recent []logreader.Entry, e logreader.Entry) {
	if v.JSON {
		v.List(recent...)
		return
	}
	if len(recent) > 1 {
		v.List(recent...)
		v.Print(nil)
	}
	p := v.Printer
	p.Widths = nil
	p.Print(details(e)...)
	explain.PrintDecision(p, e.Decision)
}

func details(e logreader.Entry) [][]table.Cell {
	var rows [][]table.Cell
	add := func(name string, cell table.Cell) {
		if cell.Text != "" {
			rows = append(rows, []table.Cell{table.Plain.Of(name), cell})
		}
	}
	add("Container", table.Plain.Of(string(e.Container.ID)))
	add("Name", table.Plain.Of(match.FullName(e.Container)))
	add("Image", table.Plain.Of(string(e.Container.Image)))
	add("Started", table.Plain.Of(fmt.Sprintf("%s (the hook took %.1f ms)", when(e.Time), e.DurationMS)))
	if e.Host != nil {
		add("Host", table.Plain.Of(explain.DescribeHost(e.Host)))
	}
	add("Policy", table.Plain.Of(e.Policy))
	outcome := string(e.Outcome)
	if e.Outcome == report.Audited {
		outcome += ": cudafit only looked, and the container has what its loader takes"
	}
	add("Outcome", explain.ToneOf(Verdict(e)).Of(outcome))
	add("Effect", effect(e.Record))
	if e.Without != nil && e.Without.Reason != "" {
		heading := map[bool]string{true: "It gets", false: "Without cudafit"}[e.Outcome == report.Audited]
		add(heading, table.Plain.Of(string(e.Without.Path)))
	}
	add("Error", table.Bad.Of(string(e.Error)))
	if r := e.Runtime; r != nil {
		judged := explain.RuntimeCell(r)
		text := fmt.Sprintf("CUDA %s (%s): %s", r.CUDAVersion, r.Source, cmp.Or(string(r.Detail), judged.Text))
		add("Runtime", judged.Tone.Of(text))
		add("Remedy", table.Plain.Of(string(r.Remedy)))
	}
	for _, action := range e.Actions {
		add("Action", table.Plain.Of(string(action)))
	}
	for _, warning := range e.Warnings {
		add("Warning", table.Wary.Of(string(warning)))
	}
	if e.Format > report.Format {
		add("Warning", note(e))
	}
	return rows
}

func when(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Local().Format(time.DateTime)
}
