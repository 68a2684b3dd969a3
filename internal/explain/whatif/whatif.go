// Package whatif makes up hosts and stores that are not at hand. They are values like the real ones, without files.
package whatif

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xrash/smetrics"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/rootfs"
)

// AnyGPU stands for the card where none is named.
const AnyGPU = "data-center GPU"

// Hosts makes a host of each driver with each GPU. A driver is a release or a branch, and a GPU a
// model or a compute capability.
func Hosts(drivers, gpus []string) ([]*host.Host, error) {
	cards := []driver.GPU{{Model: AnyGPU}}
	if len(gpus) > 0 {
		cards = nil
	}
	for _, name := range gpus {
		card, err := parseGPU(name)
		if err != nil {
			return nil, &FlagError{"--gpu", err}
		}
		cards = append(cards, card)
	}
	var hosts []*host.Host
	for _, text := range drivers {
		release, cuda, err := parseDriver(text)
		if err != nil {
			return nil, &FlagError{"--driver", err}
		}
		for _, card := range cards {
			hosts = append(hosts, madeUp(release, cuda, card))
		}
	}
	return hosts, nil
}

// FlagError is a value of which no host can be made.
type FlagError struct {
	Flag string
	Err  error
}

func (e *FlagError) Error() string { return e.Flag + ": " + e.Err.Error() }

// parseRelease also takes a branch, as "535" or "R535".
func parseRelease(text string) (driver.Release, error) {
	text = strings.TrimSpace(text)
	branch, err := strconv.ParseUint(strings.TrimLeft(text, "Rr"), 10, 16)
	if err == nil && branch >= 100 {
		return driver.Release(strconv.Itoa(int(branch))), nil
	}
	return driver.ParseRelease(text)
}

func parseDriver(text string) (driver.Release, driver.CUDA, error) {
	release, err := parseRelease(text)
	if err != nil {
		return "", 0, fmt.Errorf("%w, or a branch such as 535", err)
	}
	branch := release.Branch()
	if branch > NewestBranch() && branch < 1000 {
		return release, cudart.OfBranch(NewestBranch()), nil
	}
	if cuda := cudart.OfBranch(branch); cuda != 0 {
		return release, cuda, nil
	}
	nearest := slices.MinFunc(cudart.Branches(), func(a, b int) int {
		return cmp.Compare(max(a-branch, branch-a), max(b-branch, branch-b))
	})
	return "", 0, fmt.Errorf("%q is no driver version that cudafit knows: "+
		"Linux has no branch %d with CUDA 9 or later; the nearest is %d", text, branch, nearest)
}

// NewestBranch is the last that cudafit knows.
func NewestBranch() int { return slices.Max(cudart.Branches()) }

func parseGPU(name string) (driver.GPU, error) {
	name = strings.TrimSpace(name)
	if name == "" {
		return driver.GPU{}, errors.New("it needs a model, " + gpuExamples)
	}
	if capability := gpu.Parse(name); capability.Architecture() != "" {
		return driver.GPU{Model: capability.String(), Capability: capability}, nil
	}
	model, found := gpu.Find(name)
	if !found {
		return driver.GPU{}, unknownGPU(name)
	}
	// The product line in the name decides on forward compatibility, so it must stand there as a word.
	if !strings.Contains(name, model.Name) || !strings.Contains(name, " ") {
		name = model.Name
	}
	return driver.GPU{Model: name, Capability: model.Capability}, nil
}

const gpuExamples = "such as T4, H100 or \"RTX 4090\", or a compute capability such as sm_90"

// unknownGPU suggests the names that are fewest keystrokes away, the newest GPUs first.
func unknownGPU(name string) error {
	const mostSuggestions = 4
	var known []string
	for _, model := range gpu.Models() {
		known = append(known, model.Name)
	}
	key := gpu.Key(name)
	if capability := gpu.Parse(name); capability != 0 {
		known, key = nil, gpu.Key(capability.String())
		for _, capability := range gpu.Capabilities() {
			known = append(known, capability.String())
		}
	}
	distance := func(other string) int {
		if slices.Contains(strings.Fields(gpu.Key(other)), key) { // "RTX 6000" is part of several names
			return 0
		}
		return smetrics.WagnerFischer(key, gpu.Key(other), 1, 1, 1)
	}
	slices.Reverse(known)
	slices.SortStableFunc(known, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	least := distance(known[0])
	if least > 2 || 2*least > len(key) {
		return fmt.Errorf("%q is no GPU that cudafit knows; name a model %s", name, gpuExamples)
	}
	near := slices.DeleteFunc(known, func(other string) bool { return distance(other) > least })
	return fmt.Errorf("%q is no GPU that cudafit knows; did you mean %s?",
		name, strings.Join(near[:min(len(near), mostSuggestions)], " or "))
}

// Store makes the compat store of a what-if host from releases, branches, CUDA versions or
// names such as cuda-compat-13-0. "none" is a store that holds nothing.
func Store(names []string) ([]driver.Set, error) {
	sets := []driver.Set{}
	for _, name := range names {
		if strings.TrimSpace(name) == "none" {
			continue
		}
		release := storedRelease(name)
		known := cudart.Compats("")
		i := slices.IndexFunc(known, func(compat cudart.Compat) bool { return compat.Branch == release.Branch() })
		if i < 0 {
			return nil, fmt.Errorf("--stored: %q is no cuda-compat release that cudafit knows, such as 580 or 13.0; "+
				"add it to a store and name that with --compat-store", name)
		}
		set := *madeUp(release, cudart.OfBranch(release.Branch()), driver.GPU{}).Set
		set.Note = known[i].Note()
		sets = append(sets, set)
	}
	return sets, nil
}

func storedRelease(name string) driver.Release {
	version := strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(name), "cuda-compat-"), "-", ".")
	if release, err := parseRelease(version); err == nil {
		return release
	}
	for _, branch := range cudart.Branches() {
		if cudart.OfBranch(branch).String() == version {
			return driver.Release(strconv.Itoa(branch))
		}
	}
	return ""
}

// madeUp is a host that is not at hand: a release, its CUDA version and one GPU, but no files.
func madeUp(release driver.Release, cuda driver.CUDA, card driver.GPU) *host.Host {
	nowhere := rootfs.Empty()
	libcuda := rootfs.Node{Path: driver.Libcuda + "." + string(release), ID: rootfs.ID{Dev: ^uint64(0)}}
	return &host.Host{
		Root: nowhere, Platform: driver.Linux, Release: release, GPUs: []driver.GPU{card},
		Set: &driver.Set{
			Root: nowhere, Dir: "/", Release: release, Note: driver.Note{CUDA: cuda},
			Libraries: []driver.Library{{Stem: driver.Libcuda, SONAME: driver.LibcudaSONAME, File: libcuda}},
		},
	}
}

// Is reports whether a host has been made up.
func Is(h *host.Host) bool { return h.Set != nil && !h.Set.HasFiles() }
