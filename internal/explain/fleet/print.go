package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/report"
)

// Print shows the report to a person: a table for each image, and then the answer for all.
func (r *Report) Print(p table.Printer) {
	size := fmt.Sprintf("%s: %s of %s", r.Fleet.File, r.counted(r.Fleet.Count), plural(len(r.fleet.Kinds), "kind"))
	p.Print(table.Plain.Row("Fleet", size))
	for _, img := range r.Images {
		r.printImage(p, img)
	}
	words := r.Verdict.Words()
	p.Print(nil,
		[]table.Cell{table.Plain.Of("Oldest driver"), r.oldestCell()},
		[]table.Cell{explain.ToneOf(r.Verdict).Of(strings.ToUpper(words[:1]) + words[1:]), table.Plain.Of(r.where())})
}

func (r *Report) printImage(p table.Printer, img Image) {
	if img.Error != "" {
		p.Print(nil, []table.Cell{table.Plain.Of("Image"), table.Wary.Of(string(img.Error))})
		return
	}
	p.Print(nil, table.Plain.Row("Image", fmt.Sprintf("%s (%s)", img.Target.Name, img.Target.Kind)))
	unit := strings.ToUpper(string(r.Fleet.Unit))
	heads := []string{unit, "DRIVER", "GPU", "WINNER", "CUDA", "RUNTIME", "WITHOUT CUDAFIT", "TOOLKIT ALONE", "VERDICT"}
	rows := [][]table.Cell{table.Bold.Row(heads...)}
	notes := [][]table.Cell{nil}
	var warnings []report.Text
	for _, row := range img.Rows {
		driver, model := cmp.Or(string(row.Driver), "?"), cmp.Or(string(row.GPU), "?")
		winner := cmp.Or(row.Winner, &explain.Library{})
		cells := table.Plain.Row(strconv.Itoa(row.Count), driver, model,
			cmp.Or(winner.Name(), "-"), cmp.Or(winner.CUDAVersion, "-"))
		rows = append(rows, append(cells,
			explain.RuntimeCell(row.Runtime), row.Without.Cell(), row.Toolkit.Cell(),
			explain.ToneOf(row.Verdict).Of(row.Verdict.Words())))
		if row.Verdict != verdict.WillWork {
			notes = append(notes, table.Plain.Row(driver+", "+model, string(row.Summary)+someOf(row.Nodes)))
		}
		for _, warning := range row.Warnings {
			if !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	for _, warning := range warnings {
		notes = append(notes, []table.Cell{table.Wary.Of("Warning"), table.Plain.Of(string(warning))})
	}
	p.Print(rows...)
	if len(notes) > 1 {
		p.Print(notes...)
	}
}

// someOf names the first few nodes. The JSON has all.
func someOf(nodes []report.Text) string {
	const shown = 3
	var names []string
	for _, name := range nodes[:min(len(nodes), shown)] {
		names = append(names, string(name))
	}
	switch {
	case len(nodes) == 0:
		return ""
	case len(nodes) > shown:
		return fmt.Sprintf(" (%s and %d more)", strings.Join(names, ", "), len(nodes)-shown)
	}
	return " (" + strings.Join(names, ", ") + ")"
}

func (r *Report) oldestCell() table.Cell {
	switch {
	case r.Incomplete != "":
		return table.Wary.Of("not known, since " + string(r.Incomplete))
	case r.Oldest == 0:
		return table.Bad.Of("no one branch is sure to serve all")
	}
	text := fmt.Sprintf("branch %d would serve all", r.Oldest)
	if r.OldestInFull == 0 {
		text += ", with minor-version compatibility only"
	} else if r.OldestInFull != r.Oldest {
		text += fmt.Sprintf(", with minor-version compatibility only, and %d in full", r.OldestInFull)
	}
	if len(r.Serving) > 1 {
		text += "; the branches that would: " + spans(r.Serving, cudart.Branches())
	}
	return table.Plain.Of(text)
}

// spans writes some of the known branches briefly, as in "535, 550 to 580".
func spans(some, known []int) string {
	var parts []string
	for len(some) > 0 {
		at, length := slices.Index(known, some[0]), 1
		for length < len(some) && some[length] == known[at+length] {
			length++
		}
		part := strconv.Itoa(some[0])
		if length > 1 {
			part += " to " + strconv.Itoa(some[length-1])
		}
		parts = append(parts, part)
		some = some[length:]
	}
	return strings.Join(parts, ", ")
}

// where says to which images and how many nodes the report's verdict applies.
func (r *Report) where() string {
	if r.Verdict == verdict.WillWork {
		return "on every node"
	}
	var parts []string
	for _, img := range r.Images {
		count := 0
		for _, row := range img.Rows {
			if row.Verdict == r.Verdict {
				count += row.Count
			}
		}
		if img.Error != "" {
			count = r.Fleet.Count
		}
		if img.Verdict == r.Verdict {
			all := r.Fleet.Count
			parts = append(parts, fmt.Sprintf("%s on %d of %s", img.Target.Name, min(count, all), r.counted(all)))
		}
	}
	return strings.Join(parts, "; ")
}

func (r *Report) counted(count int) string {
	if r.Fleet.Unit == GPUs {
		return plural(count, "GPU")
	}
	return plural(count, "node")
}

func plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return strconv.Itoa(count) + " " + noun
}
