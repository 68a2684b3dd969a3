package image

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"cudafit/internal/source/image/mirrors"
	"cudafit/internal/version"
)

// Pull asks the engines' mirrors and then the registry for an image, with the credentials of `docker login` or `podman login`.
func Pull(ctx context.Context, reference string) (*Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, errors.New("it is no file, and no valid image reference such as registry/name:tag")
	}
	home, _ := os.UserHomeDir() // without one there are only the system's settings
	settings := mirrors.Settings{Home: home}
	sources, err := settings.Sources(ref)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, source := range sources {
		registry := source.Context().RegistryStr()
		authorities, err := settings.Authorities(registry)
		if err != nil {
			return nil, err
		}
		connections, err := newTransport(authorities)
		if err != nil {
			return nil, err
		}
		img, err := pull(source, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithTransport(connections),
			remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("cudafit/"+version.Version))
		if err == nil {
			return img, nil
		}
		failures = append(failures, registryError(registry, err))
	}
	return nil, errors.Join(failures...)
}

func pull(ref name.Reference, options ...remote.Option) (*Image, error) {
	img, err := remote.Image(ref, options...)
	if err != nil {
		return nil, err
	}
	config, err := img.ConfigFile()
	if err != nil {
		return nil, err
	}
	blobs, err := img.Layers()
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, blob := range blobs {
		size, err := blob.Size()
		if err != nil {
			return nil, err
		}
		layers = append(layers, layer{open: blob.Compressed, size: size})
	}
	return newImage(config, layers)
}

// registryError names the cause in a person's words.
func registryError(registry string, err error) error {
	status := 0
	if refusal, refused := errors.AsType[*transport.Error](err); refused {
		status = refusal.StatusCode
	}
	network, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case status == http.StatusNotFound:
		return fmt.Errorf("image not found: the registry %s has no such name or tag", registry)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("the registry %s denies access: the image does not exist, or needs docker login %[1]s",
			registry)
	case status == 0 && unreachable:
		return fmt.Errorf("the registry %s cannot be reached: %w", registry, network)
	case strings.Contains(err.Error(), "no child with platform"):
		return fmt.Errorf("the image has no build for %s", platform)
	}
	return err
}
