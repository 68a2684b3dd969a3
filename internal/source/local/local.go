// Package local finds images and containers in the stores of podman, Docker and containerd.
//
// It runs each engine's own client and changes nothing. The client knows where its store or daemon is, so
// DOCKER_HOST, Docker's contexts, rootless podman and CONTAINERD_ADDRESS count as they do in the shell.
package local

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"cudafit/internal/bundle"
	"cudafit/internal/report"
	"cudafit/internal/source/image"
)

// Variable lists the engines that may be asked, in their order, or is "none".
const Variable = "CUDAFIT_ENGINE"

// The engines' names.
const (
	Podman     = "podman"
	Docker     = "docker"
	Containerd = "containerd"
)

// Engine is one store.
type Engine interface {
	Name() string
	// Image gives nil if the store has none of that name.
	Image(ctx context.Context, name string) (*Image, error)
	// Containers lists those that name may mean, running or not. It may list others too.
	Containers(ctx context.Context, name string) ([]*Container, error)
}

// Opener reads an image, which may take long. progress may be nil.
type Opener func(progress *image.Progress) (*image.Image, error)

// Image is one in an engine's store.
type Image struct {
	Engine string
	// Layers are the digests of the layers' contents. Ids differ from engine to engine; these do not.
	Layers []string
	Open   Opener
}

// Container is one that an engine keeps.
type Container struct {
	Engine  string
	Names   report.Container
	Created time.Time
	// Spec has the process, the mounts and the annotations, but no root.
	Spec bundle.Spec
	User string // USER[:GROUP], where the engine has left it to the image's files; else Spec has the ids
	// Open gives the files that the next start would find.
	Open func(ctx context.Context) (Opener, error)
}

// Allowed lists the engines that may be asked without being named.
func Allowed() ([]string, error) {
	all := []string{Podman, Docker, Containerd}
	setting := strings.ToLower(strings.TrimSpace(os.Getenv(Variable)))
	switch setting {
	case "":
		return all, nil
	case "none":
		return nil, nil
	}
	names := strings.Fields(strings.ReplaceAll(setting, ",", " "))
	for _, name := range names {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("%s: unknown engine %q; use none, or some of %s",
				Variable, name, strings.Join(all, ", "))
		}
	}
	return names, nil
}

// Installed gives those of the named engines whose client is on PATH.
func Installed(names []string) []Engine {
	var engines []Engine
	for _, name := range names {
		if engine, err := Named(name); err == nil {
			engines = append(engines, engine)
		}
	}
	return engines
}

// Named gives one engine, or says why it is not to be had.
func Named(name string) (Engine, error) {
	if name == Containerd {
		return newContainerd()
	}
	program, err := exec.LookPath(name)
	if err != nil {
		return nil, err
	}
	return dockerLike{name: name, client: client{program}}, nil
}
