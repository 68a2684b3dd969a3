// Package unstarted gives the tests of single packages a container that is never started. Its files are
// real and its mounts are only said to be, so it needs no root, no runtime and no build of cudafit.
package unstarted

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cudafit/internal/config"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
	"cudafit/internal/survey"
	"cudafit/tests/rig"
)

// The ids of the mounts that are the container's own.
const (
	RootMount = 1
	DevMount  = 2
)

// Container is a rig whose image is a glibc's directories and nothing else, on a host with rig.Mid.
type Container struct {
	*rig.Rig
	Settings  config.Config
	Supplying bool
	ReadOnly  bool     // the rootfs lies on a read-only mount
	Volumes   []string // the paths that count as mount points, after "/" and "/dev"
}

// New makes a container.
func New(tb testing.TB) *Container {
	owner := rig.For(tb)
	r := &rig.Rig{Owner: owner, Work: owner.TempDir(), Env: map[string]string{}, GPUs: []int{0}}
	r.LibDir = "/usr/lib/" + loader.Multiarch()
	r.Rootfs = r.Work + "/rootfs"
	r.Write(r.LibDir+"/libc.so.6", "")
	r.Write("/dev/null", "")
	r.Link("usr/lib", "/lib")
	r.Write(loader.ConfPath, "include /etc/ld.so.conf.d/*.conf\n")
	r.Host(rig.Mid)
	return &Container{Rig: r, Settings: config.Config{
		Method: config.AutoMethod, Policy: config.Auto, CacheDir: r.Work + "/cache", CompatStore: r.Work + "/store",
	}}
}

// MountHostFiles gives the container the host's libraries and their links, as NVIDIA's tools do.
func (c *Container) MountHostFiles() {
	for _, m := range c.Inject() {
		c.Put(m.Source, m.Destination)
		c.Volumes = append(c.Volumes, m.Destination)
	}
	var listed []ldcache.Entry
	for _, lib := range rig.Core {
		listed = append(listed, ldcache.Entry{Name: lib[1], Path: c.LibDir + "/" + lib[1]})
	}
	if len(c.GPUs) > 0 && !c.Unlinked {
		c.Write(loader.CachePath, string(new(ldcache.Cache).Add(listed, nil).Bytes()))
	}
}

// Root is the container's tree.
func (c *Container) Root() *rootfs.Root {
	root, err := rootfs.Virtual(tree{c})
	c.Must(err)
	return root
}

// Process is the container's first program.
func (c *Container) Process() loader.Process {
	p := loader.Process{Program: "sh", Cwd: "/"}
	for name, value := range c.Env {
		p.Env = append(p.Env, name+"="+value)
	}
	return p
}

// Survey surveys the container. No library is loaded, so the notes decide.
func (c *Container) Survey() (*survey.Survey, error) {
	h, err := host.Read(c.DriverRoot)
	c.Must(err)
	c.Cleanup(h.Close)
	machine, err := rootfs.Open("/")
	c.Must(err)
	c.Cleanup(machine.Close)
	s, err := survey.Take(survey.Input{
		Root: c.Root(), Process: c.Process(), MountPoints: c.Volumes, Host: h, GPUs: h.GPUs, Machine: machine,
		Settings: c.Settings, Policy: c.Settings.Policy, Supplying: c.Supplying,
		Prober: &probe.Prober{Off: "the container is never started"},
	})
	return &s, err
}

type tree struct{ *Container }

func (t tree) Entry(p string) (rootfs.Node, error) {
	var st unix.Stat_t
	if err := unix.Lstat(t.Path(p), &st); err != nil {
		return rootfs.Node{}, &fs.PathError{Op: "lstat", Path: p, Err: err}
	}
	node := rootfs.Node{Path: p, ID: rootfs.ID{Dev: st.Dev, Ino: st.Ino}, Mode: st.Mode, Size: st.Size}
	for i, point := range slices.Concat([]string{"", "/dev"}, t.Volumes) {
		if strings.HasPrefix(p+"/", point+"/") {
			node.Mount = uint64(RootMount + i)
		}
	}
	node.Traits.ReadOnly = t.ReadOnly && node.Mount == RootMount
	return node, nil
}

func (t tree) Readlink(n rootfs.Node) (string, error) { return os.Readlink(t.Path(n.Path)) }

func (t tree) Open(n rootfs.Node) (*os.File, error) { return os.Open(t.Path(n.Path)) }

func (t tree) List(dir rootfs.Node, keep func([]byte) bool) (names []string, total int, err error) {
	entries, err := os.ReadDir(t.Path(path.Clean(dir.Path)))
	for _, entry := range entries {
		if keep([]byte(entry.Name())) {
			names = append(names, entry.Name())
		}
	}
	return names, len(entries), err
}
