// Package mirrors reads where Docker, podman, CRI-O and containerd are told to pull from, and whom to trust there.
package mirrors

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/pelletier/go-toml/v2"
)

// Settings finds the engines' files. Root goes before the system's paths, and Home is the user's.
type Settings struct{ Root, Home string }

// Sources lists where to ask for an image, in order. The last is its own registry.
func (s Settings) Sources(ref name.Reference) ([]name.Reference, error) {
	registry := ref.Context().RegistryStr()
	if registry == name.DefaultRegistry {
		registry = hub
	}
	repository := registry + "/" + ref.Context().RepositoryStr()
	docker, dockerErr := s.ofDocker(repository)
	containers, containersErr := s.ofContainers(repository)
	containerd, containerdErr := s.ofContainerd(repository)
	var sources []name.Reference
	for _, place := range slices.Concat(docker, containers, containerd) {
		var options []name.Option
		place, plainHTTP := strings.CutPrefix(strings.TrimPrefix(place, "https://"), "http://")
		if plainHTTP {
			options = append(options, name.Insecure)
		}
		separator := ":"
		if _, byDigest := ref.(name.Digest); byDigest {
			separator = "@"
		}
		mirror, err := name.ParseReference(place+separator+ref.Identifier(), options...)
		if err != nil {
			return nil, fmt.Errorf("an engine's settings name the mirror %s: %w", place, err)
		}
		sources = append(sources, mirror)
	}
	return append(sources, ref), errors.Join(dockerErr, containersErr, containerdErr)
}

const hub = "docker.io"

// at puts a repository, without its registry, at a mirror's address.
func at(mirror, repository string) string {
	_, rest, _ := strings.Cut(repository, "/")
	return strings.TrimSuffix(strings.TrimSuffix(mirror, "/"), "/v2") + "/" + rest
}

// read decodes a file. One that is missing, or that is not this user's to read, says nothing.
func read(file string, decode func([]byte) error) error {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); err == nil && len(text) > 0 {
		err = decode(text)
	}
	if err != nil {
		return fmt.Errorf("read the registry mirrors in %s: %w", file, err)
	}
	return nil
}

func (s Settings) ofDocker(repository string) (places []string, err error) {
	if !strings.HasPrefix(repository, hub+"/") {
		return nil, nil
	}
	for _, file := range []string{s.Home + "/.config/docker/daemon.json", s.Root + "/etc/docker/daemon.json"} {
		var settings struct {
			Mirrors []string `json:"registry-mirrors"`
		}
		err = errors.Join(err, read(file, func(text []byte) error { return json.Unmarshal(text, &settings) }))
		for _, mirror := range settings.Mirrors {
			places = append(places, at(mirror, repository))
		}
	}
	return places, err
}

type location struct {
	Location string
	Insecure bool
}

// ofContainers takes the entry of registries.conf with the longest prefix, and of those the last.
func (s Settings) ofContainers(repository string) (places []string, err error) {
	var longest string
	for _, dir := range []string{s.Root + "/etc/containers", s.Home + "/.config/containers"} {
		dropIns, _ := filepath.Glob(dir + "/registries.conf.d/*.conf") // the pattern is well formed
		for _, file := range append([]string{dir + "/registries.conf"}, dropIns...) {
			var settings struct {
				Registry []struct {
					location
					Prefix string
					Mirror []location
				}
			}
			err = errors.Join(err, read(file, func(text []byte) error { return toml.Unmarshal(text, &settings) }))
			for _, entry := range settings.Registry {
				prefix := cmp.Or(entry.Prefix, entry.Location)
				if !strings.HasPrefix(repository+"/", prefix+"/") || len(prefix) < len(longest) {
					continue
				}
				longest, places = prefix, nil
				for _, mirror := range append(entry.Mirror, entry.location) {
					place := cmp.Or(mirror.Location, prefix) + strings.TrimPrefix(repository, prefix)
					if mirror.Insecure {
						place = "http://" + place
					}
					places = append(places, place)
				}
			}
		}
	}
	return places, err
}

// ofContainerd reads hosts.toml, whose hosts count in the order in which they stand.
func (s Settings) ofContainerd(repository string) (places []string, err error) {
	registry, _, _ := strings.Cut(repository, "/")
	for _, dir := range []string{registry, "_default"} {
		err = read(s.Root+"/etc/containerd/certs.d/"+dir+"/hosts.toml", func(text []byte) error {
			var settings struct{ Host map[string]struct{} }
			err := toml.Unmarshal(text, &settings)
			inOrder := func(a, b string) int { return bytes.Index(text, []byte(a)) - bytes.Index(text, []byte(b)) }
			for _, host := range slices.SortedFunc(maps.Keys(settings.Host), inOrder) {
				places = append(places, at(host, repository))
			}
			return err
		})
		if err != nil || places != nil {
			break
		}
	}
	return places, err
}

// Authorities are the system's, and those that an engine trusts for a registry.
func (s Settings) Authorities(registry string) (*x509.CertPool, error) {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	for _, dir := range []string{
		s.Root + "/etc/docker", s.Root + "/etc/containers", s.Root + "/etc/containerd",
		s.Home + "/.config/docker", s.Home + "/.config/containers",
	} {
		files, _ := filepath.Glob(filepath.Join(dir, "certs.d", registry, "*.crt")) // a registry's name is no bad pattern
		for _, file := range files {
			err = errors.Join(err, read(file, func(text []byte) error {
				pool.AppendCertsFromPEM(text)
				return nil
			}))
		}
	}
	return pool, err
}
