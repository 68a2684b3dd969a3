package loader

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/rootfs"
)

// Process is what the loader's search depends on in the program that will be started.
type Process struct {
	Program string   // as given to exec; it may be looked up on PATH
	Args    []string // those after it
	Env     []string
	Cwd     string
	UID     uint32
	GIDs    []uint32
}

// Getenv returns a variable's value. The last setting counts, as it does for runtimes.
func (p Process) Getenv(name string) string {
	for _, setting := range slices.Backward(p.Env) {
		if value, ok := strings.CutPrefix(setting, name); ok && strings.HasPrefix(value, "=") {
			return value[1:]
		}
	}
	return ""
}

// Abs anchors a relative path at the working directory. It keeps "..", which only the kernel can
// resolve rightly.
func (p Process) Abs(unsafePath string) string {
	if path.IsAbs(unsafePath) {
		return unsafePath
	}
	const pathMax = 4096 // no runtime can change to a longer one
	return strings.TrimSuffix(p.Cwd[:min(len(p.Cwd), pathMax)], "/") + "/" + unsafePath
}

// CanRead reports whether the mode bits of n let the process read it.
func (p Process) CanRead(n rootfs.Node) bool {
	switch {
	case p.UID == 0:
		return true
	case p.UID == n.UID:
		return n.Mode&0o400 != 0
	case slices.Contains(p.GIDs, n.GID):
		return n.Mode&0o040 != 0
	}
	return n.Mode&0o004 != 0
}

// LookPath finds a program as execvp would.
func (p Process) LookPath(root *rootfs.Root, unsafeName string) (rootfs.Node, bool) {
	tries := []string{unsafeName}
	if !strings.Contains(unsafeName, "/") {
		tries = nil
		for _, dir := range p.List("PATH") {
			tries = append(tries, path.Join(dir, unsafeName))
		}
		tries = append(tries, "/usr/local/bin/"+unsafeName, "/usr/bin/"+unsafeName, "/bin/"+unsafeName)
	}
	for _, try := range tries {
		if file, err := root.Stat(p.Abs(try)); err == nil && file.IsRegular() {
			return file, true
		}
	}
	return rootfs.Node{}, false
}

// maxListItems bounds what is looked at of a variable such as PATH.
const maxListItems = 64

// List gives the items of a variable that colons part.
func (p Process) List(name string) []string {
	items := strings.SplitN(p.Getenv(name), ":", maxListItems+1)
	return slices.DeleteFunc(items[:min(len(items), maxListItems)], func(item string) bool { return item == "" })
}

// origin is what $ORIGIN means in the first program: the directory of its file.
func (p Process) origin(root *rootfs.Root) []string {
	if file, found := p.LookPath(root, p.Program); found {
		return []string{path.Dir(file.Path)}
	}
	return nil
}
