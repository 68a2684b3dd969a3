package history

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"cudafit/internal/cli/table"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/match"
	"cudafit/internal/report/tally"
)

// summaryFormat is the version of a Summary's JSON. Fields may be added without raising it.
const summaryFormat = 1

// Summary counts the starts of a log by image.
type Summary struct {
	Format int       `json:"format"`
	First  time.Time `json:"first,omitzero"`
	Last   time.Time `json:"last,omitzero"`
	Images []*Group  `json:"images"`
	Totals []*Group  `json:"totals"` // one for each mode that the log has
}

// Group is the starts of one image in one mode.
type Group struct {
	Image   report.Text         `json:"image,omitempty"` // empty where the engine did not let the hook know it
	Mode    tally.Mode          `json:"mode"`
	Starts  int                 `json:"starts"`
	Effects map[tally.Class]int `json:"effects"`

	latest map[tally.Class]report.Record
}

type groupKey struct {
	image report.Text
	mode  tally.Mode
}

type groups map[groupKey]*Group

func (gs groups) count(image report.Text, r report.Record) {
	key := groupKey{image, tally.ModeOf(r)}
	g := gs[key]
	if g == nil {
		g = &Group{
			Image: image, Mode: key.mode,
			Effects: map[tally.Class]int{}, latest: map[tally.Class]report.Record{},
		}
		for _, class := range tally.Classes {
			g.Effects[class] = 0
		}
		gs[key] = g
	}
	class := tally.ClassOf(r)
	g.Starts++
	g.Effects[class]++
	g.latest[class] = r
}

// sorted puts an image's modes together, and the starts without an image last.
func (gs groups) sorted() []*Group {
	list := []*Group{}
	for _, g := range gs {
		list = append(list, g)
	}
	slices.SortFunc(list, func(a, b *Group) int {
		if (a.Image == "") != (b.Image == "") {
			return cmp.Compare(b.Image, a.Image)
		}
		return cmp.Or(cmp.Compare(a.Image, b.Image), cmp.Compare(a.Mode, b.Mode))
	})
	return list
}

// Summarize counts the entries.
func Summarize(entries []logreader.Entry) Summary {
	s := Summary{Format: summaryFormat}
	images, totals := groups{}, groups{}
	var starts tally.Starts
	for _, e := range entries {
		if !starts.IsNew(e.Record) {
			continue
		}
		images.count(e.Container.Image, e.Record)
		totals.count("", e.Record)
		if s.First.IsZero() || (!e.Time.IsZero() && e.Time.Before(s.First)) {
			s.First = e.Time
		}
		if e.Time.After(s.Last) {
			s.Last = e.Time
		}
	}
	s.Images, s.Totals = images.sorted(), totals.sorted()
	return s
}

var headings = map[tally.Class]string{
	tally.Mended: "FIXED", tally.Changed: "CHANGED", tally.LeftAlone: "LEFT ALONE", tally.CannotHelp: "CANNOT HELP",
	tally.Trouble: "HOOK FAILED", tally.Unknown: "NOT KNOWN",
}

// Print shows the figures, below them the latest start of each kind that deserves a look, and last the totals.
func (s Summary) Print(p table.Printer) {
	classes := slices.DeleteFunc(slices.Clone(tally.Classes), func(class tally.Class) bool {
		isRare := class == tally.Trouble || class == tally.Unknown
		return isRare && !slices.ContainsFunc(s.Totals, func(g *Group) bool { return g.Effects[class] > 0 })
	})
	heads := []string{"IMAGE", "MODE", "STARTS"}
	for _, class := range classes {
		heads = append(heads, headings[class])
	}
	rows := [][]table.Cell{table.Bold.Row(heads...)}
	examples := [][]table.Cell{nil}
	for _, g := range s.Images {
		row := table.Plain.Row(g.name(), string(g.Mode), strconv.Itoa(g.Starts))
		for _, class := range classes {
			row = append(row, table.Plain.Of(strconv.Itoa(g.Effects[class])))
		}
		rows = append(rows, row)
		examples = append(examples, g.examples()...)
	}
	p.Print(rows...)
	if len(examples) > 1 {
		p.Print(examples...)
	}
	totals := [][]table.Cell{nil, table.Plain.Row("Period", when(s.First)+" to "+when(s.Last))}
	for _, g := range s.Totals {
		totals = append(totals, g.inWords())
	}
	p.Print(totals...)
}

func (g *Group) name() string { return cmp.Or(string(g.Image), "(image not logged)") }

func (g *Group) examples() [][]table.Cell {
	var rows [][]table.Cell
	for _, class := range []tally.Class{tally.Mended, tally.Changed, tally.CannotHelp, tally.Trouble} {
		r, seen := g.latest[class]
		if !seen {
			continue
		}
		cell := effect(r)
		if class == tally.Trouble {
			cell = table.Bad.Of("the hook failed: " + cmp.Or(string(r.Error), string(r.Outcome)))
		}
		cell.Text += " (last in " + match.Label(r.Container) + ")"
		rows = append(rows, []table.Cell{table.Plain.Of(g.name()), cell})
	}
	return rows
}

func (g *Group) inWords() []table.Cell {
	heading, form := "Switched on", "of %d start(s) cudafit fixed %d, changed %d, left %d alone and could not help %d"
	if g.Mode == tally.Audit {
		heading, form = "In audit", "of %d start(s) cudafit would fix %d, change %d, leave %d alone and cannot help %d"
	}
	n := g.Effects
	parts := []string{
		fmt.Sprintf(form, g.Starts, n[tally.Mended], n[tally.Changed], n[tally.LeftAlone], n[tally.CannotHelp]),
	}
	if n[tally.Trouble] > 0 {
		parts = append(parts, fmt.Sprintf("the hook failed at %d", n[tally.Trouble]))
	}
	if n[tally.Unknown] > 0 {
		parts = append(parts, fmt.Sprintf("%d record(s) of another release do not tell", n[tally.Unknown]))
	}
	return table.Plain.Row(heading, strings.Join(parts, "; "))
}
