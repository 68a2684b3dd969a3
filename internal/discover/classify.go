package discover

import (
	"errors"
	"path"
	"slices"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/elfinfo"
	"cudafit/internal/rootfs"
)

// minDriverSize is below any real libcuda's size, and above that of the stub and of most proxies.
const minDriverSize = 8 << 20

// file says what a file is, as far as its name and its headers show.
func (s *Scanner) file(node rootfs.Node, stem string) *File {
	if file, known := s.files[node.Path]; known {
		return file
	}
	file := &File{Node: node}
	s.files[node.Path] = file
	_, file.Release = driver.SplitName(path.Base(node.Path))
	if node.IsRegular() && node.Size == 0 {
		file.Kind = Empty
		return file
	}
	if node.IsRegular() && stem != driver.Libcuda && (s.options.Checked || s.nameSaysAll(file)) {
		return file
	}

	info, err := driver.Inspect(s.root, node)
	file.SONAME = info.SONAME
	file.Note = driver.ParseNote(info.Note)
	file.BuildID = info.BuildID
	file.Forwards = info.Forwards
	switch {
	case errors.Is(err, elfinfo.ErrForeign):
		file.Kind = Foreign
	case errors.Is(err, rootfs.ErrNotRegular):
		file.Kind = Broken
		file.Flaw = rootfs.ErrNotRegular.Error()
	case !s.ok(err):
		file.Kind = Broken
		file.Flaw = err.Error()
	case info.Note == "":
		file.Kind = kindWithoutNote(file, stem)
	}
	return file
}

// nameSaysAll reports whether a library need not be opened, which is slow on a cold disk. It is one of the
// forty that a host mounts into each container, or belongs to a libcuda that is too old to win.
func (s *Scanner) nameSaysAll(file *File) bool {
	if file.Release == "" || s.options.HostRelease == "" {
		return false
	}
	if file.Release == s.options.HostRelease {
		return file.Mount != s.root.Top().Mount
	}
	libcuda := s.files[path.Join(path.Dir(file.Path), driver.Libcuda+"."+string(file.Release))]
	return libcuda != nil && libcuda.Kind == Driver && file.Release.Compare(s.options.HostRelease) < 0
}

func kindWithoutNote(file *File, stem string) Kind {
	_, isMember := driver.MemberOf(stem)
	switch {
	case isMember && stem != driver.Libcuda:
		return Driver
	case strings.Contains(file.Path, "/"+stubsDir+"/"):
		return Stub
	case file.Release != "" || path.Base(file.Path) == driver.LibcudaSONAME+".1": // Jetson's and WSL2's name
		return Driver
	case stem == driver.Libcuda:
		return Unknown
	case file.Forwards:
		return Proxy
	case stem == driver.NVML:
		return Unknown
	}
	return Stub
}

// refine uses a directory's other files to tell those that were copied with their links resolved.
func refine(dir *Dir) {
	_, hasJIT := dir.Copy(driver.PTXJIT + ".1")
	ownDriver := slices.ContainsFunc(dir.Copies, func(c Copy) bool {
		return c.Stem == driver.Libcuda && c.Kind == Driver && c.Mount == dir.Mount && path.Dir(c.Path) == dir.Path
	})
	for _, c := range dir.Copies {
		if c.Release != "" || (c.Kind != Driver && !c.MayBeProxy()) {
			continue
		}
		twin := slices.IndexFunc(dir.Copies, func(other Copy) bool {
			return other.Stem == c.Stem && other.Release != "" && other.Size == c.Size && other.Kind == Driver
		})
		large := c.Size >= minDriverSize
		switch {
		case twin >= 0 && (c.Kind == Driver || large || sameBuild(c.File, dir.Copies[twin].File)):
			c.Release = dir.Copies[twin].Release
			c.Kind = Driver
		case c.Stem == driver.Libcuda && hasJIT && large:
			c.Kind = Driver
		case c.Stem != driver.Libcuda && ownDriver && !dir.Compat: // part of a whole driver
			c.Kind = Driver
		}
	}
}

func sameBuild(a, b *File) bool {
	return a.Same(b.Node) || (a.BuildID != "" && a.BuildID == b.BuildID)
}
