package target

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/report/match"
	"cudafit/internal/source/image"
	"cudafit/internal/source/local"
)

var (
	// referenceForm has a tag, a digest or a registry's host.
	referenceForm = regexp.MustCompile(`[:@]|^([^/]+\.[^/]+|localhost)/`)
	// containerForm is an id, a name, or NAMESPACE/POD/NAME or a part of that.
	containerForm = regexp.MustCompile(`^\w[\w.-]*(/[\w.-]+){0,2}$`)
)

// prefixes name the one store to look in, as skopeo and kubectl spell it. CRI-O shares podman's.
var prefixes = []struct{ prefix, engine string }{
	{"containers-storage:", local.Podman},
	{"docker-daemon:", local.Docker},
	{"containerd://", local.Containerd},
}

// search looks for a name that is no file: among the containers, in the engines' stores, and in a registry.
type search struct {
	engines  []local.Engine
	local    bool            // containers and stores may be looked at
	registry bool            // a registry may be asked
	troubles []local.Trouble // of engines that could not say whether they have it
}

// newSearch also gives the name without its prefix.
func newSearch(name string) (*search, string, error) {
	for _, p := range prefixes {
		if rest, found := strings.CutPrefix(name, p.prefix); found {
			engine, err := local.Named(p.engine)
			return &search{engines: []local.Engine{engine}, local: true}, rest, err
		}
	}
	allowed, err := local.Allowed()
	s := &search{engines: local.Installed(allowed), local: len(allowed) > 0}
	if strings.HasPrefix(name, "cri-o://") {
		return s, match.Bare(name), err
	}
	s.registry = referenceForm.MatchString(name) // so a mistyped path stays a missing file
	return s, name, err
}

func (s *search) note(troubles ...local.Trouble) {
	for _, trouble := range troubles {
		if !slices.ContainsFunc(s.troubles, func(known local.Trouble) bool { return known.Engine == trouble.Engine }) {
			s.troubles = append(s.troubles, trouble)
		}
	}
}

// explain adds to the reason why nothing was found that the search was not complete.
func (s *search) explain(err error) error {
	for _, trouble := range s.troubles {
		err = fmt.Errorf("%w; %w", err, trouble)
	}
	return err
}

// openNamed goes in the order of `docker inspect` and `docker run`. missing is the error for a name that
// could only have been a file or a process.
func (t *Target) openNamed(ctx context.Context, missing error) error {
	s, name, err := newSearch(t.Name)
	if err != nil {
		return err
	}
	if s.local && containerForm.MatchString(name) {
		container, err := s.findContainer(ctx, name)
		if err != nil {
			return err
		}
		if container != nil {
			return t.openContainer(ctx, container)
		}
	}
	images, troubles := local.FindImages(ctx, s.engines, name)
	s.note(troubles...)
	switch {
	case len(images) > 0:
		t.Image = name
		t.takeLocal(images)
		return nil
	case s.registry:
		return t.pullInstead(ctx, name, s)
	case name != t.Name && len(s.troubles) > 0:
		return s.troubles[0]
	case name != t.Name:
		missing = errors.New("no such container or image")
	case s.local:
		missing = fmt.Errorf("%w, and no such container or local image", missing)
	}
	if name == t.Name && !pidForm.MatchString(name) {
		missing = fmt.Errorf("%w; if it is a registry's image, give its tag, as in %s:latest", missing, name)
	}
	return s.explain(missing)
}

// takeLocal takes the first engine's image, and speaks up if another has a different one of that name.
func (t *Target) takeLocal(images []*local.Image) {
	first := images[0]
	t.Kind, t.openImage = Kind(first.Engine), first.Open
	for _, p := range prefixes {
		differs := func(other *local.Image) bool {
			return other.Engine == p.engine && !slices.Equal(other.Layers, first.Layers)
		}
		if slices.ContainsFunc(images, differs) {
			t.warn(fmt.Sprintf("this is the image of %s; %s has another of the same name, which is %s%s",
				first.Engine, p.engine, p.prefix, t.Name))
		}
	}
}

// pullInstead asks the registry for what no engine could give.
func (t *Target) pullInstead(ctx context.Context, name string, s *search) error {
	if err := t.pull(ctx, name); err != nil {
		return s.explain(err)
	}
	for _, trouble := range s.troubles {
		if errors.Is(trouble, image.ErrIncomplete) {
			t.warn(trouble.Error() + ", so the registry's is judged")
		}
	}
	return nil
}
