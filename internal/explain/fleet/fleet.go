// Package fleet reads a list of GPU nodes, and judges images against each kind of node in it.
package fleet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
)

// maxSize leaves room for the JSON of 5,000 nodes, which is as many as Kubernetes supports.
const maxSize = 512 << 20

// Unit is what a fleet's counts count.
type Unit string

// The units. nvidia-smi prints a line for each GPU, so nodes can be counted only where the file tells them apart.
const (
	Nodes Unit = "nodes"
	GPUs  Unit = "gpus"
)

// Fleet is the kinds of node, by driver and then by GPU.
type Fleet struct {
	Unit  Unit
	Count int // of all; a node with two models of GPU is of two kinds, and is counted once here
	Kinds []Kind
}

// Kind is a driver with a model of GPU. Either is empty where the file does not say.
type Kind struct {
	Driver, GPU string
	Capability  gpu.Capability // 0 if the file does not say
	Arch        string         // the processor, as Go and Kubernetes name it; empty if the file does not say
	Count       int
	Nodes       []string // those of them that have a name
}

// sighting is one GPU, or one node's GPUs, as a file lists them.
type sighting struct {
	driver, gpu, arch string
	capability        gpu.Capability
	node              node
	count             int
}

// node tells one from another. The zero value means that the file does not.
type node struct {
	name   string
	number int // keeps apart those without a name, or with the same
}

// Read takes the CSV of nvidia-smi, or the JSON of `kubectl get nodes`.
func Read(r io.Reader) (*Fleet, error) {
	// PowerShell's > writes UTF-16, and spreadsheets put a byte order mark before UTF-8.
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSize {
		return nil, fmt.Errorf("it is larger than %d MiB, and no list of nodes", maxSize>>20)
	}
	read := readTable
	switch start := bytes.TrimSpace(text); {
	case len(start) == 0:
		return nil, errors.New("it is empty")
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return nil, errors.New("it is a workbook or a zip file; save the sheet as CSV")
	case bytes.HasPrefix(start, []byte("apiVersion:")):
		return nil, errors.New("it is YAML; save it with kubectl get nodes -o json")
	case start[0] == '{':
		read = readNodes
	case bytes.Contains(start, []byte(`"apiVersion"`)):
		return nil, errors.New("it has other text before kubectl's JSON; save only the standard output")
	}
	sightings, err := read(text)
	if err != nil {
		return nil, err
	}
	return group(sightings), nil
}

func group(sightings []sighting) *Fleet {
	fleet := &Fleet{Unit: Nodes}
	if slices.ContainsFunc(sightings, func(s sighting) bool { return s.node == node{} }) {
		fleet.Unit = GPUs
	}
	seen, seenNodes := map[sighting]bool{}, map[node]bool{}
	for _, s := range sightings {
		if fleet.Unit == Nodes && seen[s] {
			continue // another GPU of the same node
		}
		if fleet.Unit == GPUs || !seenNodes[s.node] {
			fleet.Count += s.count
		}
		seen[s], seenNodes[s.node] = true, true
		kind := Kind{Driver: s.driver, GPU: s.gpu, Capability: s.capability, Arch: s.arch, Count: s.count}
		if s.node.name != "" {
			kind.Nodes = []string{s.node.name}
		}
		fleet.add(kind)
	}
	fleet.sort()
	return fleet
}

func (f *Fleet) add(kind Kind) {
	i := slices.IndexFunc(f.Kinds, func(known Kind) bool {
		return known.Driver == kind.Driver && strings.EqualFold(known.GPU, kind.GPU) && known.Arch == kind.Arch
	})
	if i < 0 {
		f.Kinds = append(f.Kinds, kind)
		return
	}
	f.Kinds[i].Count += kind.Count
	f.Kinds[i].Nodes = append(f.Kinds[i].Nodes, kind.Nodes...)
}

func (f *Fleet) sort() {
	slices.SortFunc(f.Kinds, func(a, b Kind) int {
		byRelease := driver.Release(a.Driver).Compare(driver.Release(b.Driver))
		return cmp.Or(byRelease, cmp.Compare(a.GPU, b.GPU), cmp.Compare(a.Arch, b.Arch))
	})
	for i := range f.Kinds {
		slices.Sort(f.Kinds[i].Nodes)
		f.Kinds[i].Nodes = slices.Compact(f.Kinds[i].Nodes)
	}
}

// WithDriver is the fleet after every node has been given the driver.
func (f *Fleet) WithDriver(version string) *Fleet {
	after := &Fleet{Unit: f.Unit, Count: f.Count}
	for _, kind := range f.Kinds {
		kind.Driver, kind.Nodes = version, slices.Clone(kind.Nodes)
		after.add(kind)
	}
	after.sort()
	return after
}
