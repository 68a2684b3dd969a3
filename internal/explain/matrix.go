package explain

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/verdict"
)

// printMatrix prints a row for each host, and below that why some will not do.
func (r Report) printMatrix(p table.Printer, columns Columns) {
	heads := slices.Concat([]string{"DRIVER", "GPU", "WINNER", "CUDA"}, columns.Symbols,
		[]string{"RUNTIME", "WITHOUT CUDAFIT", "TOOLKIT ALONE", "VERDICT"})
	rows := [][]table.Cell{nil, table.Bold.Row(heads...)}
	for _, a := range r.Matrix {
		rows = append(rows, a.matrixRow(columns))
	}
	p.Print(rows...)
	if notes := r.matrixNotes(); len(notes) > 0 {
		p.Print(append([][]table.Cell{nil}, notes...)...)
	}
}

func (a *Answer) matrixRow(columns Columns) []table.Cell {
	winner := cmp.Or(a.Winner, &Library{})
	name := strings.TrimSpace(winner.origin() + " " + winner.DriverVersion)
	return slices.Concat(
		table.Plain.Row(a.Host.DriverVersion, strings.Join(a.Host.GPUs, ", ")),
		table.Plain.Row(cmp.Or(name, "-"), cmp.Or(winner.CUDAVersion, "-")),
		winner.probed(columns),
		[]table.Cell{RuntimeCell(a.Runtime), a.Without.Cell(), a.Toolkit.Cell()},
		ToneOf(a.Verdict).Row(a.Verdict.Words()),
	)
}

// Cell is the outcome in two or three words, for a table.
func (w *Without) Cell() table.Cell {
	switch {
	case w == nil:
		return table.Plain.Of("-")
	case w.Error != 0:
		return ToneOf(w.Verdict).Of("error " + strconv.Itoa(w.Error))
	}
	return ToneOf(w.Verdict).Of(w.Verdict.Words())
}

// matrixNotes gives each failing host its summary. Why a library loses, and a warning, come only once.
func (r Report) matrixNotes() (notes [][]table.Cell) {
	var all Answer
	said := map[string]bool{}
	for _, a := range r.Matrix {
		for _, warning := range a.Warnings {
			all.warn(string(warning))
		}
		if a.Verdict == verdict.WillWork {
			continue
		}
		host := a.Host.DriverVersion + ", " + strings.Join(a.Host.GPUs, ", ")
		notes = append(notes, table.Plain.Row(host, string(a.Summary)))
		for _, loser := range a.Losers {
			note := cmp.Or(loser.DriverVersion, string(loser.Path)) + " is not used: " + string(loser.Detail)
			if !said[note] {
				notes = append(notes, table.Plain.Row("", note))
			}
			said[note] = true
		}
	}
	return append(notes, warningRows(all.Warnings)...)
}
