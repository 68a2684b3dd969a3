package explain

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/report"
)

// Columns are the optional ones of the table of libraries.
type Columns struct {
	Init    bool
	Symbols []string
}

// Print shows the report to a person.
func (r Report) Print(p table.Printer, columns Columns) {
	subject := table.Plain.Row("Target", string(r.Target.Name)+" ("+string(r.Target.Kind)+")")
	if r.Answer == nil {
		p.Print(subject)
		r.printMatrix(p, columns)
		return
	}
	host := DescribeHost(r.Host)
	if r.WhatIf {
		host += " (what-if)"
	}
	p.Print(subject, table.Plain.Row("Host", host))
	r.printLibraries(p, columns)
	r.printRuntimes(p)
	r.printCode(p)
	r.printVerdicts(p)
}

func (a *Answer) printRuntimes(p table.Printer) {
	rows := [][]table.Cell{nil, table.Bold.Row("RUNTIME", "CUDA", "FOUND IN")}
	for _, runtime := range a.Runtimes {
		found := table.Plain.Row(runtime.CUDAVersion, string(runtime.Source))
		rows = append(rows, append([]table.Cell{RuntimeCell(&runtime)}, found...))
	}
	if len(a.Runtimes) > 0 {
		p.Print(rows...)
	}
}

// printCode shows the main files. Any other is named in a warning if it falls short.
func (a *Answer) printCode(p table.Printer) {
	rows := [][]table.Cell{nil, table.Bold.Row("GPU CODE", "ON", "FOUND IN")}
	for _, code := range a.GPUCode {
		if code.Main {
			rows = append(rows, append([]table.Cell{code.cell()}, table.Plain.Row(code.GPU, string(code.Path))...))
		}
	}
	if len(rows) > 2 {
		p.Print(rows...)
	}
}

func (c GPUCode) cell() table.Cell {
	switch c.Outcome {
	case gpucode.Native:
		return table.Good.Of("runs " + c.Taken)
	case gpucode.Compiled:
		return table.Good.Of("compiles " + c.Taken)
	case gpucode.TooNew:
		return table.Bad.Of("PTX too new (222)")
	case gpucode.Packed:
		return table.Bad.Of("needs CUDA 12.4 (zstd)")
	case gpucode.NoCode:
		return table.Bad.Of("none (209)")
	default:
		return table.Wary.Of("unknown")
	}
}

func (a *Answer) printVerdicts(p table.Printer) {
	rows := [][]table.Cell{nil}
	compare := func(label string, w *Without) {
		text := string(w.Detail)
		switch {
		case w == a.Toolkit && len(rows) > 1 && w.Detail == a.Without.Detail:
			text = "the same"
		case !w.problem.None() && w.problem == a.problem:
			text = w.takes + ", with the same outcome as below"
		}
		rows = append(rows, []table.Cell{table.Plain.Of(label), ToneOf(w.Verdict).Of(text)})
	}
	if a.Without != nil {
		compare("Without cudafit", a.Without)
	}
	if a.Toolkit != nil {
		compare("NVIDIA's toolkit alone", a.Toolkit)
	}
	rows = append(rows, warningRows(a.Warnings)...)
	words := a.Verdict.Words()
	label := ToneOf(a.Verdict).Of(strings.ToUpper(words[:1]) + words[1:])
	p.Print(append(rows, []table.Cell{label, table.Plain.Of(string(a.Summary))})...)
}

// DescribeHost is a host in one line.
func DescribeHost(h *report.Host) string {
	parts := []string{"driver " + cmp.Or(h.DriverVersion, "of "+h.Platform)}
	if h.CUDAVersion != "" {
		parts = append(parts, "CUDA "+h.CUDAVersion)
	}
	counts := map[string]int{}
	for _, model := range h.GPUs {
		counts[model]++
	}
	for _, model := range h.GPUs {
		if counts[model] == 1 {
			parts = append(parts, model)
		} else if counts[model] > 1 {
			parts = append(parts, strconv.Itoa(counts[model])+" x "+model)
		}
		delete(counts, model)
	}
	return strings.Join(parts, ", ")
}

// PrintDecision shows the libraries of a decision.
func PrintDecision(p table.Printer, d report.Decision) {
	var a Answer
	a.take(d)
	a.printLibraries(p, Columns{})
}

// printLibraries prints a row for each libcuda, and below that each loser's reason.
func (a *Answer) printLibraries(p table.Printer, columns Columns) {
	heads := []string{"VERDICT", "SOURCE", "DRIVER", "CUDA"}
	if columns.Init {
		heads = append(heads, "cuInit")
	}
	heads = slices.Concat(heads, columns.Symbols, []string{"LIBCUDA"})
	rows, reasons := [][]table.Cell{nil, table.Bold.Row(heads...)}, [][]table.Cell{nil}
	for _, l := range a.libraries() {
		outcome := table.Good.Of("used")
		if l.Reason != "" {
			outcome = table.Wary.Of("not used: " + l.Reason.Words())
		} else if a.byLoader {
			outcome = table.Plain.Of("loaded")
		}
		versions := table.Plain.Row(l.origin(), cmp.Or(l.DriverVersion, "-"), cmp.Or(l.CUDAVersion, "-"))
		file := table.Plain.Row(string(l.Path))
		rows = append(rows, slices.Concat([]table.Cell{outcome}, versions, l.probed(columns), file))
		name := cmp.Or(l.DriverVersion, path.Base(string(l.Path)))
		if l.Reason != "" {
			reasons = append(reasons, table.Plain.Row(name+" is not used:", string(l.Detail)))
		}
		if l.ProbeError != "" {
			reasons = append(reasons, table.Plain.Row(name+" not loaded:", string(l.ProbeError)))
		}
	}
	for _, proxy := range a.Proxies {
		blanks := slices.Repeat([]string{"-"}, len(heads)-3)
		texts := slices.Concat([]string{"stays", "proxy"}, blanks, []string{string(proxy)})
		rows = append(rows, table.Plain.Row(texts...))
	}
	if len(rows) > 2 {
		p.Print(rows...)
	}
	if len(reasons) > 1 {
		p.Print(reasons...)
	}
}

// origin is the library's source, where a compat from the host's store is told from an image's.
func (l *Library) origin() string {
	if l.Stored {
		return "store"
	}
	return string(l.Source)
}

func (l *Library) probed(columns Columns) (cells []table.Cell) {
	switch {
	case !columns.Init:
	case l.Init == nil:
		cells = append(cells, table.Plain.Of("-"))
	case *l.Init == 0:
		cells = append(cells, table.Good.Of("ok"))
	default:
		cells = append(cells, table.Bad.Of(strconv.Itoa(*l.Init)))
	}
	for _, symbol := range columns.Symbols {
		switch offered, asked := l.Symbols[symbol]; {
		case !asked:
			cells = append(cells, table.Plain.Of("-"))
		case offered:
			cells = append(cells, table.Good.Of("yes"))
		default:
			cells = append(cells, table.Bad.Of("no"))
		}
	}
	return cells
}

func warningRows(warnings []report.Text) (rows [][]table.Cell) {
	for _, warning := range warnings {
		rows = append(rows, []table.Cell{table.Wary.Of("Warning"), table.Plain.Of(string(warning))})
	}
	return rows
}

// RuntimeCell is the verdict on a runtime, for people.
func RuntimeCell(runtime *report.Runtime) table.Cell {
	switch {
	case runtime == nil:
		return table.Plain.Of("-")
	case runtime.Verdict == cudart.Supported:
		return table.Good.Of("fully supported")
	case runtime.Verdict == cudart.MinorOnly:
		return table.Wary.Of("minor-version only")
	case runtime.Verdict == cudart.CannotRun:
		return table.Bad.Of("cannot run (35)")
	}
	return table.Plain.Of(string(runtime.Verdict))
}

// ToneOf is a verdict's colour.
func ToneOf(v verdict.Verdict) table.Tone {
	switch v {
	case verdict.WillWork:
		return table.Good
	case verdict.WillNotWork:
		return table.Bad
	default:
		return table.Wary
	}
}
