// Package running finds the containers that run on this host.
//
// It asks /proc and no engine, so it sees those of every engine and of every user alike, also while a
// daemon is down. A container's first process is one whose mounts are not its parent's, and that parent,
// the monitor, leads to the bundle.
package running

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/bundle"
	"cudafit/internal/driver"
	"cudafit/internal/hookspec"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
)

// Container is one that runs.
type Container struct {
	Names report.Container // without a bundle, the id is "pid:N"
	Pid   int              // of its first process

	// Bundle is what it was started from, or nil for the reason in Err. The spec's paths, and Dir, are as the
	// monitor sees them: View goes before them.
	Bundle    *bundle.Container
	Err       error
	Dir, View string

	processes []process
}

// Listing is what could be seen of the host.
type Listing struct {
	Containers []*Container
	Hidden     int // containers of other users, which only root may look into
}

// task is a first process that a directory of bundles names. A false shim's directory speaks for no other's.
type task struct {
	dir string
	pid int
}

type scan struct {
	ownMounts string
	tasks     map[task]string // containerd's bundles, by their first process
	listed    map[string]bool // the directories that tasks was filled from
}

// List finds all containers but the sandboxes of pods, in the order of their pids.
func List() (Listing, error) {
	s := &scan{tasks: map[task]string{}, listed: map[string]bool{}}
	processes, err := readProcesses()
	if err == nil {
		s.ownMounts, err = os.Readlink("/proc/self/ns/mnt")
	}
	if err != nil {
		return Listing{}, fmt.Errorf("list the running containers: %w", err)
	}
	var listing Listing
	members := map[string][]process{}
	containers := map[string]*Container{}
	for _, pid := range slices.Sorted(maps.Keys(processes)) {
		p := processes[pid]
		parent := processes[p.parent]
		if errors.Is(p.err, fs.ErrPermission) && parent.isMonitor() {
			listing.Hidden++
		}
		if p.err != nil || p.mounts == s.ownMounts {
			continue
		}
		members[p.mounts] = append(members[p.mounts], p)
		// The child of `docker exec` looks like a first process too, but no bundle names it.
		known := containers[p.mounts]
		if p.mounts == parent.mounts || (known != nil && known.Bundle != nil) || !parent.sharesPIDs() {
			continue
		}
		c := &Container{Pid: pid, Names: report.Container{ID: report.Text("pid:" + strconv.Itoa(pid))}}
		c.Err = s.readBundle(c, parent)
		if known == nil || !errors.Is(c.Err, ErrNoBundle) {
			containers[p.mounts] = c
		}
	}
	for mounts, c := range containers {
		c.processes = members[mounts]
		if !c.isSandbox() {
			listing.Containers = append(listing.Containers, c)
		}
	}
	slices.SortFunc(listing.Containers, func(a, b *Container) int { return cmp.Compare(a.Pid, b.Pid) })
	return listing, nil
}

func readProcesses() (map[int]process, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	processes := map[int]process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		p, err := readProcess(pid)
		switch {
		case err == nil:
			processes[pid] = p
		case !ended(err):
			return nil, err
		}
	}
	return processes, nil
}

// Holds reports whether the process is one of the container's.
func (c *Container) Holds(pid int) bool {
	return slices.ContainsFunc(c.processes, func(p process) bool { return p.pid == pid })
}

// Ended reports whether the container has gone since it was listed.
func (c *Container) Ended() bool {
	_, err := os.Readlink(procPath(c.Pid, "ns/mnt"))
	return ended(err)
}

func (c *Container) isSandbox() bool {
	return c.Bundle != nil &&
		c.Bundle.Annotation("io.kubernetes.cri.container-type", "io.kubernetes.cri-o.ContainerType") == "sandbox"
}

// GPUs lists the GPUs that the container was given to use. One that merely sees the host's devices, as a
// privileged container and a desktop's sandbox do, has none unless it has the driver's libraries too.
func (c *Container) GPUs() (bundle.Nodes, error) {
	var nodes bundle.Nodes
	root, err := rootfs.Open(procPath(c.Pid, "root"))
	if err != nil {
		return nodes, err
	}
	defer root.Close()
	nodes.AddFromDev(root)
	if !nodes.Any() || c.wasGivenGPU() || slices.ContainsFunc(c.processes, process.hasLoadedLibcuda) {
		return nodes, root.Err()
	}
	return bundle.Nodes{}, root.Err()
}

func (c *Container) wasGivenGPU() bool {
	if c.Bundle == nil {
		return !errors.Is(c.Err, ErrNoBundle) // an engine's container that cannot be read must not go unmentioned
	}
	spec := c.Bundle.Spec
	if !c.Bundle.Privileged() && !spec.BindsDev() {
		return true
	}
	byHook := slices.ContainsFunc(hookspec.BeforeStart(spec.Hooks), func(hook specs.Hook) bool {
		return hookspec.Supplies(hook) || hookspec.IsNVIDIAs(hook)
	})
	byMount := slices.ContainsFunc(spec.Mounts, func(m specs.Mount) bool {
		const onGKE = "/usr/local/nvidia"
		return strings.HasPrefix(path.Base(m.Destination), driver.Libcuda) || strings.HasPrefix(m.Destination, onGKE)
	})
	return byHook || byMount
}
