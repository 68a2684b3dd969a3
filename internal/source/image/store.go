package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const (
	maxJSON    = 16 << 20
	maxIndexes = 64
)

// ErrIncomplete means that a part of the image is not in its archive or store.
var ErrIncomplete = errors.New("the image is incomplete")

var errNoImage = errors.New("it holds no image: it has neither manifest.json nor index.json")

// store opens the files of an archive or a layout, and gives their sizes.
type store func(name string) (io.ReadCloser, int64, error)

// stored is one image of a store.
type stored struct {
	names  []string
	config string
	layers []string
}

func fromStore(s store, name string) (*Image, error) {
	var images []stored
	var err error
	switch {
	case s.has("manifest.json") && s.has("version"): // skopeo's dir: and podman's docker-dir
		var manifest v1.Manifest
		manifest, err = decode[v1.Manifest](s, "manifest.json")
		images = []stored{storedAs(manifest, nil, func(digest v1.Hash) string { return digest.Hex })}
	case s.has("manifest.json"):
		images, err = s.dockerImages()
	case s.has("index.json"):
		budget := maxIndexes
		images, err = s.ociImages("index.json", nil, &budget)
	default:
		err = errNoImage
	}
	if err != nil {
		return nil, err
	}
	chosen, err := pick(images, name)
	if err != nil {
		return nil, err
	}
	return s.open(chosen)
}

// FromBlobs reads the image that top describes from a store that holds blobs by their digests, as
// containerd's does. open gives fs.ErrNotExist for a blob that is not there.
func FromBlobs(top v1.Descriptor, open func(digest v1.Hash) (io.ReadCloser, error)) (*Image, error) {
	s := store(func(name string) (io.ReadCloser, int64, error) {
		blob, err := open(v1.Hash{Algorithm: path.Base(path.Dir(name)), Hex: path.Base(name)})
		return blob, 0, err
	})
	budget := maxIndexes
	images, err := s.described(top, nil, &budget)
	if err != nil {
		return nil, err
	}
	chosen, err := pick(images, "")
	if err != nil {
		return nil, err
	}
	return s.open(chosen)
}

// open makes sure that every layer is there before any is read.
func (s store) open(chosen stored) (*Image, error) {
	config, err := decode[v1.ConfigFile](s, chosen.config)
	if err != nil {
		return nil, err
	}
	var layers []layer
	for _, file := range chosen.layers {
		blob, size, err := s.need(file)
		if err != nil {
			return nil, err
		}
		blob.Close()
		layers = append(layers, layer{size: size, open: func() (io.ReadCloser, error) {
			blob, _, err := s.need(file)
			return blob, err
		}})
	}
	return newImage(&config, layers)
}

func (s store) has(name string) bool {
	file, _, err := s(name)
	if err == nil {
		file.Close()
	}
	return !errors.Is(err, fs.ErrNotExist)
}

func (s store) need(name string) (io.ReadCloser, int64, error) {
	file, size, err := s(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %s is missing", ErrIncomplete, name)
	}
	return file, size, err
}

// document is one of the JSON files that describe an image.
type document interface {
	tarball.Manifest | v1.IndexManifest | v1.Manifest | v1.ConfigFile
}

func decode[T document](s store, name string) (value T, err error) {
	file, _, err := s.need(name)
	if err != nil {
		return value, err
	}
	defer file.Close()
	if err := json.NewDecoder(io.LimitReader(file, maxJSON)).Decode(&value); err != nil {
		return value, fmt.Errorf("%s is corrupt: %v", name, err) //nolint:errorlint // its EOF is not the archive's
	}
	return value, nil
}

func (s store) dockerImages() ([]stored, error) {
	manifest, err := decode[tarball.Manifest](s, "manifest.json")
	var images []stored
	for _, d := range manifest {
		images = append(images, stored{names: d.RepoTags, config: d.Config, layers: d.Layers})
	}
	return images, err
}

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

// ociImages lists this platform's images in an index and in those below it.
func (s store) ociImages(file string, names []string, budget *int) ([]stored, error) {
	*budget--
	if *budget < 0 {
		return nil, fmt.Errorf("it has more than %d indexes", maxIndexes)
	}
	index, err := decode[v1.IndexManifest](s, file)
	if err != nil {
		return nil, err
	}
	var images []stored
	for _, d := range index.Manifests {
		if d.Platform != nil && !d.Platform.Satisfies(platform) {
			continue
		}
		own := slices.Clone(names)
		for _, key := range []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"} {
			if d.Annotations[key] != "" {
				own = append(own, d.Annotations[key])
			}
		}
		below, err := s.described(d, own, budget)
		if err != nil {
			return nil, err
		}
		images = append(images, below...)
	}
	return images, nil
}

// described lists the images that a descriptor stands for: one, or those of an index.
func (s store) described(d v1.Descriptor, names []string, budget *int) ([]stored, error) {
	if d.MediaType.IsIndex() {
		return s.ociImages(blobPath(d.Digest), names, budget)
	}
	manifest, err := decode[v1.Manifest](s, blobPath(d.Digest))
	if err != nil {
		return nil, err
	}
	return []stored{storedAs(manifest, append(names, d.Digest.String()), blobPath)}, nil
}

func storedAs(manifest v1.Manifest, names []string, fileOf func(v1.Hash) string) stored {
	found := stored{names: names, config: fileOf(manifest.Config.Digest)}
	for _, layer := range manifest.Layers {
		found.layers = append(found.layers, fileOf(layer.Digest))
	}
	return found
}

// pick finds the image of the given name, or the only one.
func pick(images []stored, name string) (stored, error) {
	var known []string
	var matching []stored
	for _, img := range images {
		known = append(known, img.names[:min(len(img.names), 1)]...)
		named := slices.ContainsFunc(img.names, func(own string) bool {
			return own == name || strings.HasSuffix(own, "/"+name) || strings.HasSuffix(own, ":"+name)
		})
		seen := slices.ContainsFunc(matching, func(other stored) bool { return other.config == img.config })
		if (name == "" || named) && !seen {
			matching = append(matching, img)
		}
	}
	list := cmp.Or(strings.Join(known, ", "), "none with a name")
	switch {
	case len(images) == 0:
		return stored{}, fmt.Errorf("it holds no image for %s", platform)
	case len(matching) == 0:
		return stored{}, fmt.Errorf("it holds no image named %s, but %s", name, list)
	case len(matching) > 1:
		return stored{}, fmt.Errorf("it holds several images (%s); name one as PATH:NAME", list)
	}
	return matching[0], nil
}
