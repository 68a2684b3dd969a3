package upgrade

import (
	"cmp"
	"fmt"
	"strings"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/report/match"
)

var tones = map[Effect]table.Tone{Breaks: table.Bad, Mends: table.Good, StillFails: table.Wary, Unknown: table.Wary}

var words = map[Effect]string{
	Breaks: "breaks", Mends: "fixes", StillWorks: "still works", StillFails: "still fails", Unknown: "could not tell",
}

// Print shows the report to a person.
func (r *Report) Print(p table.Printer) {
	heads := []string{"CONTAINER", "IMAGE", "CUDAFIT", "ON " + cmp.Or(r.From, "THIS HOST")}
	if r.To != "" {
		heads = append(heads, "ON "+r.To, "THE UPGRADE")
	}
	rows := [][]table.Cell{table.Bold.Row(heads...)}
	var notes [][]table.Cell
	for _, c := range r.Containers {
		row := table.Plain.Row(match.Label(c.Names), cmp.Or(string(c.Names.Image), "-"), cmp.Or(string(c.Role), "-"))
		row = append(row, c.Now.cell())
		if c.After != nil {
			row = append(row, c.After.cell(), tones[c.Effect].Of(words[c.Effect]))
		}
		rows = append(rows, row)
		if last := c.last(); last.Verdict != verdict.WillWork {
			notes = append(notes, table.Plain.Row(cmp.Or(match.FullName(c.Names), match.Label(c.Names)), last.reason()))
			for _, warning := range last.Warnings {
				notes = append(notes, []table.Cell{{}, table.Wary.Of(string(warning))})
			}
		}
	}
	if len(r.Containers) > 0 {
		p.Print(append(rows, nil)...)
	}
	if len(notes) > 0 {
		p.Print(append(notes, nil)...)
	}
	answer := r.Verdict.Words()
	p.Print([]table.Cell{
		explain.ToneOf(r.Verdict).Of(strings.ToUpper(answer[:1]) + answer[1:]), table.Plain.Of(r.conclusion()),
	})
}

func (s Start) cell() table.Cell {
	text := map[verdict.Verdict]string{verdict.WillWork: "works", verdict.WillNotWork: "fails"}[s.Verdict]
	if text == "" {
		return table.Wary.Of(s.Verdict.Words())
	}
	if s.Source != "" {
		text += " (" + strings.TrimSpace(string(s.Source)+" "+s.DriverVersion) + ")"
	}
	return explain.ToneOf(s.Verdict).Of(text)
}

func (s Start) reason() string {
	if s.WithCudafit == verdict.WillWork {
		return string(s.Summary) + "; with cudafit switched on it would work"
	}
	return string(s.Summary)
}

func (r *Report) conclusion() string {
	effects, verdicts := map[Effect]int{}, map[verdict.Verdict]int{}
	for _, c := range r.Containers {
		effects[c.Effect]++
		verdicts[c.last().Verdict]++
	}
	var text string
	switch total := len(r.Containers); {
	case total == 0:
		text = "no GPU container was found running here"
	case r.To == "":
		text = fmt.Sprintf("CUDA works in %d of %d GPU container(s) at their next start", verdicts[verdict.WillWork], total)
	default:
		text = fmt.Sprintf("of %d GPU container(s), at their next start driver %s breaks %d and fixes %d",
			total, r.To, effects[Breaks], effects[Mends])
	}
	if count := effects[StillFails]; count > 0 {
		text += fmt.Sprintf("; %d fail(s) under both", count)
	}
	if count := verdicts[verdict.CouldNotTell]; count > 0 {
		text += fmt.Sprintf("; %d could not be judged", count)
	}
	if r.Hidden > 0 {
		text += fmt.Sprintf("; %d container(s) of other users can be looked into only by root", r.Hidden)
	}
	return text
}
