package local

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/report"
	"cudafit/internal/report/match"
	"cudafit/internal/source/image"
)

// dockerLike is Docker, or podman, whose client answers in the same way.
type dockerLike struct {
	name   string
	client client
}

func (d dockerLike) Name() string { return d.name }

func (d dockerLike) Image(ctx context.Context, name string) (*Image, error) {
	found, err := askJSON[[]struct {
		ID     string
		RootFS struct{ Layers []string }
	}](ctx, d.client, "image", "inspect", "--", name)
	if err != nil && !meansNoImage(err.Error()) {
		return nil, err
	}
	if len(found) == 0 {
		return nil, nil
	}
	return &Image{
		Engine: d.name, Layers: found[0].RootFS.Layers,
		Open: func(progress *image.Progress) (*image.Image, error) {
			saved := d.client.stream(ctx, "image", "save", found[0].ID) // the tag may move meanwhile
			defer saved.Close()
			return image.FromSaved(saved, d.name, progress)
		},
	}, nil
}

// meansNoImage goes by the words, since the exit code is the same for a daemon that is down.
func meansNoImage(message string) bool {
	for _, words := range []string{"no such image", "image not known", "invalid reference", "must be lowercase"} {
		if strings.Contains(strings.ToLower(message), words) {
			return true
		}
	}
	return false
}

func (d dockerLike) Containers(ctx context.Context, name string) ([]*Container, error) {
	list, err := d.client.ask(ctx, "ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Names}}")
	if err != nil {
		return nil, err
	}
	var containers []*Container
	for line := range strings.Lines(list) {
		id, names, _ := strings.Cut(strings.TrimSpace(line), " ")
		if !match.Loosely(report.Container{ID: report.Text(id), Name: ownName(names)}, name) {
			continue
		}
		found, err := askJSON[[]inspected](ctx, d.client, "container", "inspect", id)
		if err != nil {
			return nil, err
		}
		for _, details := range found {
			containers = append(containers, d.container(details))
		}
	}
	return containers, nil
}

// ownName passes over the names such as "web/db" that Docker lists for a --link.
func ownName(names string) report.Text {
	for name := range strings.SplitSeq(names, ",") {
		if !strings.Contains(name, "/") {
			return report.Text(name)
		}
	}
	return ""
}

// inspected is a part of what `docker container inspect` prints.
type inspected struct {
	ID, Name string
	Created  time.Time
	Path     string
	Args     []string
	Config   struct {
		Image, User, WorkingDir string
		Env                     []string
		Annotations             map[string]string // podman's place for them
	}
	HostConfig struct {
		Annotations map[string]string // Docker's
	}
	Mounts []struct{ Source, Destination string }
}

func (d dockerLike) container(details inspected) *Container {
	c := &Container{
		Engine: d.name, Created: details.Created, User: details.Config.User,
		Names: report.Container{
			ID:    report.Text(details.ID),
			Name:  report.Text(strings.TrimPrefix(details.Name, "/")),
			Image: report.Text(details.Config.Image),
		},
	}
	c.Spec.Process.Args = append([]string{details.Path}, details.Args...)
	c.Spec.Process.Env = details.Config.Env
	c.Spec.Process.Cwd = cmp.Or(details.Config.WorkingDir, "/")
	c.Spec.Annotations = map[string]string{}
	maps.Copy(c.Spec.Annotations, details.Config.Annotations)
	maps.Copy(c.Spec.Annotations, details.HostConfig.Annotations)
	for _, m := range details.Mounts {
		mount := specs.Mount{Source: m.Source, Destination: m.Destination, Type: "tmpfs"}
		if strings.HasPrefix(m.Source, "/") {
			mount.Type = "bind"
		}
		c.Spec.Mounts = append(c.Spec.Mounts, mount)
	}
	// Engines list the mounts in no order, and make them from the top down.
	slices.SortFunc(c.Spec.Mounts, func(a, b specs.Mount) int { return strings.Compare(a.Destination, b.Destination) })
	// The export has what the container has written, such as a later `pip install`, and streams by in one piece.
	c.Open = func(ctx context.Context) (Opener, error) {
		img := image.FromTar(func() (io.ReadCloser, error) {
			return d.client.stream(ctx, "container", "export", details.ID), nil
		})
		return func(*image.Progress) (*image.Image, error) { return img, nil }, nil
	}
	return c
}
