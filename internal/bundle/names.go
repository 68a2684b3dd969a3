package bundle

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
	"golang.org/x/sys/unix"

	"cudafit/internal/report"
)

// maxEngineRecord bounds what is read for the sake of a name. podman's list takes some 600 bytes for
// each container of the host.
const maxEngineRecord = 8 << 20

// Names identifies the container for the log. Docker and podman put no name into the spec, so under
// them it reads one file of the engine's: call it once, and only for a container with a GPU. A name
// that the hook cannot learn is left out.
func (c *Container) Names() report.Container {
	names := c.annotatedNames()
	if names.Name != "" || names.Pod != "" {
		return names
	}
	var name, image string
	if c.Annotation("io.container.manager") == "libpod" {
		name, image = c.podmanNames()
	} else {
		name, image = c.dockerNames()
	}
	if name != "" {
		names.Name, names.Image = report.Text(name), report.Text(image)
	}
	return names
}

// annotatedNames takes the names from the annotations that the container's engine writes itself.
func (c *Container) annotatedNames() report.Container {
	text := func(keys ...string) report.Text { return report.Text(c.Annotation(keys...)) }
	// CRI-O copies the kubelet's labels into the spec.
	labelled := report.Container{
		ID:        report.Text(c.State.ID),
		Name:      text("io.kubernetes.container.name"),
		Pod:       text("io.kubernetes.pod.name"),
		Namespace: text("io.kubernetes.pod.namespace"),
		Image:     text("io.kubernetes.cri-o.ImageName", "io.kubernetes.cri-o.Image"),
	}
	if c.underCRIO() {
		// A CRI client need set no labels, but CRI-O's own name is always
		// k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT, and Kubernetes allows no underscore in these.
		if parts := strings.Split(c.Annotation("io.kubernetes.cri-o.Name"), "_"); len(parts) == 6 {
			labelled.Name = report.Text(parts[1])
			labelled.Pod = report.Text(parts[2])
			labelled.Namespace = report.Text(parts[3])
		}
		return labelled
	}
	if !c.underContainerd() && labelled.Pod != "" {
		return labelled
	}
	return report.Container{
		ID:        labelled.ID,
		Name:      text("io.kubernetes.cri.container-name", "nerdctl/name", "io.kubernetes.container.name"),
		Pod:       text("io.kubernetes.cri.sandbox-name"),
		Namespace: text("io.kubernetes.cri.sandbox-namespace"),
		Image:     text("io.kubernetes.cri.image-name"),
	}
}

// podmanNames reads the list of containers/storage. The bundle is DRIVER-containers/ID/userdata, and
// the list lies in DRIVER-containers; containers made with --rm have a list of their own.
func (c *Container) podmanNames() (name, image string) {
	store, ok := strings.CutSuffix(filepath.Clean(c.State.Bundle), "/"+c.State.ID+"/userdata")
	if !ok {
		return "", ""
	}
	for _, list := range []string{"volatile-containers.json", "containers.json"} {
		text, err := ReadRecord(filepath.Join(store, list), unix.O_NOFOLLOW)
		if err != nil {
			continue
		}
		// Each entry begins with its id. To find that spares parsing all the others.
		start := bytes.Index(text, []byte(`{"id":"`+c.State.ID+`"`))
		if start < 0 {
			continue
		}
		entry := text[start:]
		metadata := gjson.GetBytes(entry, "metadata").Str // JSON within a string
		return gjson.GetBytes(entry, "names.0").Str, gjson.Get(metadata, "image-name").Str
	}
	return "", ""
}

// dockerNames reads dockerd's record of the container. Its directory, DATA-ROOT/containers/ID, also
// holds the files that dockerd mounts into /etc. A user's own mount cannot stand in for one of those,
// since it is given before the id exists.
func (c *Container) dockerNames() (name, image string) {
	for _, m := range c.Spec.Mounts {
		dir := filepath.Dir(m.Source)
		if !strings.HasPrefix(m.Destination, "/etc/") || !strings.HasSuffix(dir, "/containers/"+c.State.ID) {
			continue
		}
		text, err := ReadRecord(filepath.Join(dir, "config.v2.json"), unix.O_NOFOLLOW)
		if err != nil || gjson.GetBytes(text, "ID").Str != c.State.ID {
			return "", ""
		}
		return strings.TrimPrefix(gjson.GetBytes(text, "Name").Str, "/"), gjson.GetBytes(text, "Config.Image").Str
	}
	return "", ""
}

// ReadRecord reads a file of an engine's or a runtime's, with more flags for open(2). Any user may have made it, so it
// waits for no FIFO and no lease. It takes no lock: engines replace their records by renaming.
func ReadRecord(path string, flags int) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|flags, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxEngineRecord {
		return nil, fmt.Errorf("%s is no regular file of up to %d MiB", path, maxEngineRecord>>20)
	}
	text := make([]byte, info.Size())
	_, err = io.ReadFull(file, text)
	return text, err
}
