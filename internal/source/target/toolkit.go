package target

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"cudafit/internal/source/running"
)

// compatDropIns are the files by which NVIDIA's CDI hook puts a compat into the loader's cache.
const compatDropIns = "/etc/ld.so.conf.d/00-compat-*.conf"

// forgetDropIns hides those that the hook has written for the present driver, where the next start lacks them.
// Nothing removes them, so a container keeps its own over a restart. A pod's is made anew from the image.
func (t *Target) forgetDropIns(c *running.Container) error {
	if c.Names.Pod == "" {
		return nil
	}
	dropIns, err := t.Root.Glob(compatDropIns)
	if err != nil {
		return err
	}
	for _, dropIn := range dropIns {
		shipped, err := t.imageHas(c, dropIn)
		if err != nil {
			return err
		}
		if !shipped {
			t.view.cover(dropIn)
		}
	}
	return nil
}

// imageHas looks for a file in the layers below a container's own.
func (t *Target) imageHas(c *running.Container, unsafePath string) (bool, error) {
	layers, err := c.Layers()
	if err != nil {
		return false, err
	}
	for _, dir := range layers {
		if !path.IsAbs(dir) {
			return false, fmt.Errorf("its layer %s is not to be found", dir)
		}
		layer, err := t.view.open(dir)
		if err != nil {
			return false, err
		}
		file, err := layer.Stat(unsafePath)
		if !errors.Is(err, fs.ErrNotExist) {
			return file.IsRegular(), err // a whiteout is a device
		}
	}
	return false, nil
}
