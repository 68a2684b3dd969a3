package fleet

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/host"
	"cudafit/internal/report"
)

// Format is the version of a Report's JSON. Fields may be added without raising it.
const Format = 1

// Report is the verdict on some images in a fleet.
type Report struct {
	Format  int             `json:"format"`
	Verdict verdict.Verdict `json:"verdict"` // the worst of all rows
	Fleet   struct {
		File  report.Text `json:"file"`
		Unit  Unit        `json:"unit"`
		Count int         `json:"count"`
	} `json:"fleet"`
	Images []Image `json:"images"`

	// Serving lists the driver branches under which every image works on every model of GPU, oldest first. A
	// compat runs only on some branches, and a new one drops old GPUs, so the list may have gaps and an end.
	Serving []int `json:"serving_branches"`
	Oldest  int   `json:"oldest_branch,omitempty"`
	// OldestInFull is the first of Serving under which no image has minor-version compatibility only.
	OldestInFull int `json:"oldest_branch_in_full,omitempty"`
	// Incomplete says why there is no such list: an image or a GPU could not be judged at all.
	Incomplete report.Text `json:"serving_unknown,omitempty"`

	fleet     *Fleet
	minorOnly map[int]bool // by branch
}

// Image is one image on each kind of node.
type Image struct {
	Target  explain.Subject `json:"target"`
	Verdict verdict.Verdict `json:"verdict"`
	Error   report.Text     `json:"error,omitempty"` // it could not be read, and has no rows
	Rows    []Row           `json:"rows,omitempty"`
}

// Row is an image on one kind of node.
type Row struct {
	Count  int           `json:"count"`
	Nodes  []report.Text `json:"nodes,omitempty"`
	Driver report.Text   `json:"driver_version"`
	GPU    report.Text   `json:"gpu"`
	*explain.Answer
}

// NewReport begins a report that has no image yet.
func NewReport(file string, fleet *Fleet) *Report {
	r := &Report{
		Format: Format, Verdict: verdict.WillWork, Serving: cudart.Branches(),
		fleet: fleet, minorOnly: map[int]bool{},
	}
	r.Fleet.File = report.Text(file)
	r.Fleet.Unit = fleet.Unit
	r.Fleet.Count = fleet.Count
	return r
}

// Add judges one more image. It is read once, however many hosts are asked about.
func (r *Report) Add(q *explain.Question) error {
	q.Config.Audit = false // that this machine only audits says nothing about the fleet
	img := Image{
		Target:  explain.Subject{Kind: q.Target.Kind, Name: report.Text(q.Target.Name)},
		Verdict: verdict.WillWork,
	}
	for _, kind := range r.fleet.Kinds {
		answer, err := ask(q, kind)
		if err != nil {
			return err
		}
		row := Row{Count: kind.Count, Driver: report.Text(kind.Driver), GPU: report.Text(kind.GPU), Answer: answer}
		for _, name := range kind.Nodes {
			row.Nodes = append(row.Nodes, report.Text(name))
		}
		img.Rows = append(img.Rows, row)
		img.Verdict = img.Verdict.And(answer.Verdict)
	}
	if err := r.narrowBranches(q); err != nil {
		return err
	}
	r.Images = append(r.Images, img)
	r.Verdict = r.Verdict.And(img.Verdict)
	return nil
}

// AddUnread counts an image that could not be read, so that the others are still judged.
func (r *Report) AddUnread(name string, err error) {
	r.Images = append(r.Images, Image{
		Target:  explain.Subject{Name: report.Text(name)},
		Verdict: verdict.CouldNotTell, Error: report.Text(err.Error()),
	})
	r.Verdict = r.Verdict.And(verdict.CouldNotTell)
	r.giveUpBranches(name + " could not be read")
}

// ask answers "could not tell" for a kind of node that cudafit cannot make a host of.
func ask(q *explain.Question, kind Kind) (*explain.Answer, error) {
	var why error
	switch {
	case kind.GPU == "":
		why = errors.New("no label names the GPU; NVIDIA's GPU feature discovery sets nvidia.com/gpu.product")
	case kind.Driver == "":
		why = errors.New("no label names the driver; run NVIDIA's GPU feature discovery, or add --driver")
	case kind.Arch != "" && kind.Arch != runtime.GOARCH:
		why = fmt.Errorf("its processor is %s, and cudafit here can judge only images for %s",
			kind.Arch, runtime.GOARCH)
	default:
		h, err := hostOf(kind)
		if err == nil {
			return q.Ask(h)
		}
		why = err
		if flagErr, ok := errors.AsType[*whatif.FlagError](err); ok { // here the file is at fault
			why = flagErr.Err
		}
	}
	return &explain.Answer{Verdict: verdict.CouldNotTell, Summary: report.Text(why.Error()), WhatIf: true}, nil
}

// hostOf goes by the compute capability for a model that is newer than cudafit, as the hook would on that node.
func hostOf(kind Kind) (*host.Host, error) {
	name := kind.GPU
	_, known := gpu.Find(name)
	byCapability := !known && kind.Capability != 0
	if byCapability {
		name = kind.Capability.String()
	}
	hosts, err := whatif.Hosts([]string{kind.Driver}, []string{name})
	if err != nil {
		return nil, err
	}
	if byCapability {
		// The word GeForce in it rules out a compat, and a label has hyphens for spaces.
		hosts[0].GPUs[0].Model = strings.ReplaceAll(kind.GPU, "-", " ")
	}
	return hosts[0], nil
}

// narrowBranches drops from Serving the branches under which this image is not sure to work everywhere.
func (r *Report) narrowBranches(q *explain.Question) error {
	serving := []int{}
	for _, branch := range r.Serving {
		serves, err := r.serves(q, branch)
		if err != nil || r.Incomplete != "" {
			return err
		}
		if serves {
			serving = append(serving, branch)
		}
	}
	r.setBranches(serving)
	return nil
}

func (r *Report) serves(q *explain.Question, branch int) (bool, error) {
	for _, kind := range r.fleet.WithDriver(strconv.Itoa(branch)).Kinds {
		answer, err := ask(q, kind)
		switch {
		case err != nil:
			return false, err
		case answer.Host == nil:
			r.giveUpBranches("some nodes could not be judged")
			return false, nil
		case answer.Verdict != verdict.WillWork:
			return false, nil
		case answer.Runtime != nil && answer.Runtime.Verdict != cudart.Supported:
			r.minorOnly[branch] = true
		}
	}
	return true, nil
}

func (r *Report) giveUpBranches(why string) {
	r.Incomplete = report.Text(why)
	r.setBranches([]int{})
}

func (r *Report) setBranches(serving []int) {
	r.Serving = serving
	r.Oldest, r.OldestInFull = 0, 0
	for _, branch := range slices.Backward(serving) {
		r.Oldest = branch
		if !r.minorOnly[branch] {
			r.OldestInFull = branch
		}
	}
}
