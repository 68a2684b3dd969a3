package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/bundle"
	"cudafit/internal/driver"
	"cudafit/internal/report"
	"cudafit/internal/report/match"
	"cudafit/internal/source/image"
	"cudafit/internal/source/local"
	"cudafit/internal/source/running"
)

// candidate is a container that a name may mean. It runs here, or an engine keeps it, or both.
type candidate struct {
	names   report.Container
	running *running.Container
	kept    *local.Container
}

// findContainer gives nil if the name means none.
func (s *search) findContainer(ctx context.Context, name string) (*candidate, error) {
	listing, err := running.List()
	if err != nil {
		return nil, err
	}
	kept, troubles := local.FindContainers(ctx, s.engines, name)
	s.note(troubles...)
	return choose(join(listing.Containers, kept), name)
}

// join makes one candidate of each id. An engine's names count, since it knows of a renaming.
func join(live []*running.Container, kept []*local.Container) []*candidate {
	var candidates []*candidate
	for _, c := range live {
		candidates = append(candidates, &candidate{names: c.Names, running: c})
	}
	for _, c := range kept {
		i := slices.IndexFunc(candidates, func(other *candidate) bool { return other.names.ID == c.Names.ID })
		if i < 0 {
			candidates = append(candidates, &candidate{names: c.Names, kept: c})
			continue
		}
		candidates[i].kept = c
		if c.Names.Name != "" {
			candidates[i].names = c.Names
		}
	}
	return candidates
}

// choose finds the one container that name means.
func choose(candidates []*candidate, name string) (*candidate, error) {
	meant := match.Best(candidates, name, func(c *candidate) report.Container { return c.names })
	meant = slices.DeleteFunc(slices.Clone(meant), func(c *candidate) bool {
		return slices.ContainsFunc(meant, func(other *candidate) bool { return other.replaces(c) })
	})
	switch len(meant) {
	case 0:
		return nil, nil
	case 1:
		return meant[0], nil
	}
	var labels []string
	for _, c := range meant {
		label := match.Label(c.names)
		if c.kept != nil {
			label += " (" + c.kept.Engine + ")"
		}
		labels = append(labels, label)
	}
	return nil, fmt.Errorf("it may mean %d containers, so name one by its id: %s",
		len(meant), strings.Join(labels, ", "))
}

// replaces reports whether c is a later start of a pod's container. The kubelet keeps the one before.
func (c *candidate) replaces(old *candidate) bool {
	if c.names.Pod == "" || match.FullName(c.names) != match.FullName(old.names) || old.running != nil {
		return false
	}
	return c.running != nil || c.kept.Created.After(old.kept.Created)
}

// openContainer looks into a container that runs. One that does not, or that is another user's or another
// machine's, is judged by what its engine hands out.
func (t *Target) openContainer(ctx context.Context, c *candidate) error {
	if c.running != nil {
		err := t.openProcess(c.running.Pid)
		if err == nil || c.kept == nil {
			return err
		}
	}
	open, err := c.kept.Open(ctx)
	if errors.Is(err, image.ErrIncomplete) {
		t.warn(fmt.Sprintf("%s: %v, so the registry's is judged", c.names.Image, err))
		err = t.pull(ctx, string(c.names.Image))
		open = t.openImage
	}
	if err != nil {
		return err
	}
	t.Kind, t.openImage, t.kept = Container, open, c.kept
	t.warn("the container does not run, or not where this user can look into it, so its next start is judged")
	return nil
}

// takeKept makes the unpacked files the container that its engine would start.
func (t *Target) takeKept() error {
	if t.kept.Spec.Process.Cwd == "" {
		return errors.New(t.kept.Engine + " does not say how the container is started")
	}
	t.takeSpec(&bundle.Container{Spec: t.kept.Spec})
	t.Image = string(t.kept.Names.Image)
	t.Supplied = true
	if t.Nodes != nil && !t.Nodes.Any() { // an engine adds a GPU only when it starts the container
		t.Nodes = nil
	}
	v, err := t.newView("")
	if err != nil {
		return err
	}
	v.add(graft{point: "/", root: t.Root, base: "/"})
	if err := t.mountAll(v, t.kept.Spec.Mounts, "/"); err != nil {
		return err
	}
	return t.setUser(t.kept.User)
}

// AsRestarted turns a container into its next start under another driver. It leaves other targets as they
// are, and comes before Unpack. current is the host's release now, or empty if there is none: the engine
// will not bring those files again.
//
// In a running container the host's libraries, and cudafit's mounts, cover what the image holds. So its
// bundle is read in place of its process.
func (t *Target) AsRestarted(current driver.Release) error {
	t.replaced = current
	if t.Kind != Process {
		return nil
	}
	listing, err := running.List()
	if err != nil {
		return err
	}
	for _, c := range listing.Containers {
		if c.Holds(t.pid) && c.Bundle != nil {
			return t.restart(c)
		}
	}
	return nil
}

// Restarted opens the next start of a running container, as AsRestarted does.
func Restarted(c *running.Container, current driver.Release) (*Target, error) {
	if c.Bundle == nil {
		return nil, c.Err
	}
	t := &Target{Name: "pid:" + strconv.Itoa(c.Pid), replaced: current}
	if err := t.restart(c); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

func (t *Target) restart(c *running.Container) error {
	nodes, err := c.GPUs()
	if err == nil {
		err = t.openSpec(c.Bundle, c.View, c.Dir)
	}
	if err != nil {
		return err
	}
	t.Kind, t.Nodes, t.Supplied = Container, &nodes, true
	if err := t.forgetDropIns(c); err != nil {
		t.warn("a compat that NVIDIA's hooks have enabled is taken to stay so, though they will decide anew: " + err.Error())
	}
	return nil
}
