package running

import (
	"errors"
	"os"
	"path"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Layers lists the directories that hold the container's image, topmost first. View goes before them.
func (c *Container) Layers() ([]string, error) {
	table, err := os.Open(procPath(c.Pid, "mountinfo"))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	roots, err := mountinfo.GetMountsFromReader(table, mountinfo.SingleEntryFilter("/"))
	if err != nil {
		return nil, err
	}
	if len(roots) == 0 || roots[0].FSType != "overlay" {
		return nil, errors.New("its root is no overlay of the image's layers")
	}
	return lowerDirs(roots[0].VFSOptions), nil
}

// lowerDirs reads an overlay's options. They must fit a page, so for an image of many layers each engine
// names them relative to its store, in which the upper directory is STORE/ID/NAME.
func lowerDirs(options string) []string {
	var lower []string
	var store string
	for option := range strings.SplitSeq(options, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "lowerdir", "lowerdir+":
			lower = append(lower, strings.FieldsFunc(value, func(r rune) bool { return r == ':' })...)
		case "upperdir":
			store = path.Dir(path.Dir(value))
		}
	}
	for i, dir := range lower {
		if !path.IsAbs(dir) {
			lower[i] = path.Join(store, dir)
		}
	}
	return lower
}
