package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cudafit/internal/bundle"
	"cudafit/internal/report"
	"cudafit/internal/report/match"
	"cudafit/internal/source/image"
)

// The labels in which the kubelet and nerdctl keep a container's names.
const (
	namespaceLabel = "io.kubernetes.pod.namespace"
	podLabel       = "io.kubernetes.pod.name"
	containerLabel = "io.kubernetes.container.name"
	nerdctlLabel   = "nerdctl/name"
)

// containerd is asked through ctr, which comes with it.
type containerd struct{ client client }

// newContainerd looks for the socket itself: ctr waits ten seconds for one that is not there, and does
// not know where k3s and RKE2 have theirs.
func newContainerd() (Engine, error) {
	program, err := exec.LookPath("ctr")
	if err != nil {
		return nil, err
	}
	sockets := []string{"/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"}
	if address := os.Getenv("CONTAINERD_ADDRESS"); address != "" {
		sockets = []string{strings.TrimPrefix(address, "unix://")}
	}
	for _, socket := range sockets {
		if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
			return containerd{client{program, "--address", socket, "--connect-timeout", "5s"}}, nil
		}
	}
	return nil, fmt.Errorf("containerd has no socket at %s; name it in CONTAINERD_ADDRESS", sockets[0])
}

func (containerd) Name() string { return Containerd }

// namespaces gives a client for each. Docker's own is left to Docker, which has the names.
func (c containerd) namespaces(ctx context.Context) ([]containerd, error) {
	list := os.Getenv("CONTAINERD_NAMESPACE")
	if list == "" {
		var err error
		list, err = c.client.ask(ctx, "namespaces", "list", "--quiet")
		if err != nil {
			return nil, err
		}
	}
	var clients []containerd
	for namespace := range strings.FieldsSeq(list) {
		if namespace != "moby" {
			clients = append(clients, containerd{c.client.with("--namespace", namespace)})
		}
	}
	return clients, nil
}

func (c containerd) Image(ctx context.Context, reference string) (*Image, error) {
	namespaces, err := c.namespaces(ctx)
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces {
		if found, err := namespace.imageHere(ctx, reference); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

// imageHere looks in one namespace. Its layers are read from the store where they lie, and not copied.
func (c containerd) imageHere(ctx context.Context, reference string) (*Image, error) {
	list, err := c.client.ask(ctx, "images", "list", equals("name", reference), equals("name", inFull(reference)))
	if err != nil {
		return nil, err
	}
	_, rows, _ := strings.Cut(list, "\n") // REF TYPE DIGEST SIZE ...
	fields := strings.Fields(rows)
	if len(fields) < 3 {
		return nil, nil
	}
	digest, err := v1.NewHash(fields[2])
	if err != nil {
		return nil, fmt.Errorf("the answer of ctr cannot be read: %w", err)
	}
	blobs, err := c.client.ask(ctx, "content", "list", "--quiet")
	if err != nil {
		return nil, err
	}
	present := strings.Fields(blobs)
	top := v1.Descriptor{MediaType: types.MediaType(fields[1]), Digest: digest}
	img, err := image.FromBlobs(top, func(blob v1.Hash) (io.ReadCloser, error) {
		if !slices.Contains(present, blob.String()) {
			return nil, fs.ErrNotExist
		}
		return c.client.stream(ctx, "content", "get", blob.String()), nil
	})
	if errors.Is(err, image.ErrIncomplete) { // as with discard_unpacked_layers, which managed clusters set
		return nil, fmt.Errorf("%w: containerd has not kept its layers", image.ErrIncomplete)
	}
	if err != nil {
		return nil, fmt.Errorf("containerd: %w", err)
	}
	open := func(*image.Progress) (*image.Image, error) { return img, nil }
	return &Image{Engine: Containerd, Layers: img.Layers(), Open: open}, nil
}

// inFull spells "cuda:13" as containerd stores it: docker.io/library/cuda:13.
func inFull(reference string) string {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return reference
	}
	if rest, onHub := strings.CutPrefix(parsed.Name(), name.DefaultRegistry+"/"); onHub {
		return "docker.io/" + rest
	}
	return parsed.Name()
}

// equals is a filter of ctr's. Of several, any may match.
func equals(field, value string) string { return field + "==" + strconv.Quote(value) }

func (c containerd) Containers(ctx context.Context, typed string) ([]*Container, error) {
	last := path.Base(match.Bare(typed))
	query := []string{"containers", "list", "--quiet", "id~=" + strconv.Quote("^"+regexp.QuoteMeta(last))}
	for _, label := range []string{podLabel, containerLabel, nerdctlLabel} {
		query = append(query, equals("labels."+strconv.Quote(label), last))
	}
	namespaces, err := c.namespaces(ctx)
	if err != nil {
		return nil, err
	}
	var containers []*Container
	for _, namespace := range namespaces {
		ids, err := namespace.client.ask(ctx, query...)
		if err != nil {
			return nil, err
		}
		for id := range strings.FieldsSeq(ids) {
			info, err := askJSON[containerInfo](ctx, namespace.client, "containers", "info", id)
			if err != nil {
				return nil, err
			}
			if info.Labels["io.cri-containerd.kind"] != "sandbox" {
				containers = append(containers, namespace.container(info))
			}
		}
	}
	return containers, nil
}

// containerInfo is a part of what `ctr containers info` prints.
type containerInfo struct {
	ID, Image string
	CreatedAt time.Time
	Labels    map[string]string
	Spec      bundle.Spec
}

// container takes the files from the image, as the kubelet does for each start.
func (c containerd) container(info containerInfo) *Container {
	return &Container{
		Engine: Containerd, Created: info.CreatedAt, Spec: info.Spec,
		Names: report.Container{
			ID:        report.Text(info.ID),
			Name:      report.Text(cmp.Or(info.Labels[containerLabel], info.Labels[nerdctlLabel])),
			Pod:       report.Text(info.Labels[podLabel]),
			Namespace: report.Text(info.Labels[namespaceLabel]),
			Image:     report.Text(info.Image),
		},
		Open: func(ctx context.Context) (Opener, error) {
			found, err := c.imageHere(ctx, info.Image)
			if err != nil {
				return nil, err
			}
			if found == nil {
				return nil, fmt.Errorf("%w: containerd no longer has it", image.ErrIncomplete)
			}
			return found.Open, nil
		},
	}
}
