package plan

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"cudafit/internal/rootfs"
)

// Plan lists the changes in the order in which they are made. Writes come first, and have no effect
// on what the loader finds until the mounts follow.
type Plan struct {
	Writes []Write
	// Tmpfs is where the one file system is mounted that holds Files and Links. It is empty if there
	// is nothing to do, not even a place for DecisionFile.
	Tmpfs  string
	Files  []File
	Links  []Link
	Mounts []Mount
	// Decision is the name of DecisionFile in the tmpfs.
	Decision string

	Actions  []string // the plan in words
	Warnings []string // what had to be left out
}

// Write makes one entry in the container's own files. Only cudafit's own links and the loader's files are replaced.
type Write struct {
	Path     string
	Link     string // a link with this text
	Was      string // in place of cudafit's link with this text; without Link that is only removed
	Data     []byte // or a file with this content
	Dir      bool   // or a directory
	Optional bool   // its failure is only worth a warning
}

// File is a file in the tmpfs: a read-only bind mount of Source, which lies in Root, or else Data.
type File struct {
	Name   string
	Root   *rootfs.Root
	Source rootfs.Node
	Data   []byte
}

// Link is a symbolic link in the tmpfs.
type Link struct{ Name, Target string }

// Mount shows a part of the tmpfs elsewhere: on the image's file or link Target, or else on cudafit's
// own directory Dir, which is made if need be.
type Mount struct {
	Name   string
	Target rootfs.Node
	Dir    string
}

// String gives one line for each change, in the order in which they are made.
func (p Plan) String() string {
	var text strings.Builder
	for _, w := range p.Writes {
		fmt.Fprintln(&text, w)
	}
	if p.Tmpfs != "" {
		fmt.Fprintln(&text, "tmpfs", p.Tmpfs)
	}
	for _, file := range p.Files {
		at := path.Join(p.Tmpfs, file.Name)
		if file.Root == nil {
			fmt.Fprintf(&text, "  write %s (%d bytes)\n", at, len(file.Data))
		} else {
			fmt.Fprintf(&text, "  bind %s from %s\n", at, file.Root.HostPath(file.Source.Path))
		}
	}
	for _, link := range p.Links {
		fmt.Fprintf(&text, "  link %s -> %s\n", path.Join(p.Tmpfs, link.Name), link.Target)
	}
	for _, m := range p.Mounts {
		fmt.Fprintf(&text, "mount %s from %s\n", cmp.Or(m.Dir, m.Target.Path), path.Join(p.Tmpfs, m.Name))
	}
	return text.String()
}

func (w Write) String() string {
	switch {
	case w.Dir:
		return "mkdir " + w.Path
	case w.Link != "":
		return fmt.Sprintf("link %s -> %s", w.Path, w.Link)
	case w.Data != nil:
		return fmt.Sprintf("write %s (%d bytes)", w.Path, len(w.Data))
	}
	return "remove " + w.Path
}
