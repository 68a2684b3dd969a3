package jail

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"cudafit/internal/elfinfo"
	"cudafit/internal/rootfs/mount"
)

const (
	libDir      = "/lib"
	loaderPath  = "/lib/ld.so"
	programPath = "/cuda-probe"
	// scaffold is where the new root is built. Any directory would do, and this one always exists.
	scaffold = "/dev"
)

// glibc is all that a libcuda links to.
var glibc = []string{"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}

// helpers are what the rest of a set links to besides, and what a host may lack.
var helpers = []string{"libutil.so.1", "libgcc_s.so.1"}

// item is something that the jail holds. It is mounted there, unless it has no type and is copied.
type item struct {
	path string
	fd   int
	stat unix.Stat_t
}

// contents are the items of a jail, opened before the scaffold hides any.
type contents struct {
	items []item
	fds   []int
}

// enterRoot builds the jail's root and moves into it. It returns the groups that own the GPU's nodes.
func enterRoot(spec Spec) (groups []uint32, err error) {
	var c contents
	defer func() {
		for _, fd := range c.fds {
			unix.Close(fd)
		}
	}()
	if err := c.gather(spec); err != nil {
		return nil, err
	}
	unix.Umask(0o022) // the thread has its own since it left the mount namespace
	if err := unix.Mount("cudafit", scaffold, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755,size=256m"); err != nil {
		return nil, os.NewSyscallError("mount tmpfs", err)
	}
	for _, it := range c.items {
		if err := it.install(); err != nil {
			return nil, fmt.Errorf("put %s into the jail: %w", it.path, err)
		}
		if it.kind() == unix.S_IFCHR && it.stat.Gid != 0 {
			groups = append(groups, it.stat.Gid)
		}
	}
	if spec.GPU != nil {
		if err := ownProc(); err != nil {
			return nil, err
		}
	}
	err = unix.Mount("", scaffold, "", unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, "")
	if err != nil {
		return nil, os.NewSyscallError("seal the jail", err)
	}
	return groups, os.NewSyscallError("chroot", unix.Chroot(scaffold))
}

func (c *contents) open(hostPath string, flags int) (it item, err error) {
	it.fd, err = unix.Open(hostPath, flags|unix.O_CLOEXEC, 0)
	if err == nil {
		c.fds = append(c.fds, it.fd)
		err = unix.Fstat(it.fd, &it.stat)
	}
	if err != nil {
		return item{}, &fs.PathError{Op: "open", Path: hostPath, Err: err}
	}
	return it, nil
}

func (c *contents) add(jailPath, hostPath string) (item, error) {
	it, err := c.open(hostPath, unix.O_PATH)
	it.path = jailPath
	if err == nil {
		c.items = append(c.items, it)
	}
	return it, err
}

func (c *contents) gather(spec Spec) error {
	program, err := c.open(spec.Program, unix.O_RDONLY)
	if err != nil {
		return err
	}
	c.addOpen(programPath, program.fd)
	c.addOpen(Library, spec.Library)
	if err := c.addGlibc(program, spec.Helpers); err != nil {
		return err
	}
	if spec.GPU != nil {
		c.addGPU(spec.GPU)
	}
	return nil
}

// addOpen finds the file at fd in this mount namespace, since only a mount of its own can be bound.
// The name is the image's to change, so the result counts only if it is the same file. Otherwise,
// or if the jail's user could not read it, the file is copied.
func (c *contents) addOpen(jailPath string, fd int) {
	var it item
	var want unix.Stat_t
	name, err := os.Readlink(mount.Path(fd))
	if err == nil {
		it, err = c.open(name, unix.O_PATH|unix.O_NOFOLLOW)
	}
	sameFile := err == nil && unix.Fstat(fd, &want) == nil && it.stat.Dev == want.Dev && it.stat.Ino == want.Ino
	if !sameFile || want.Mode&0o004 == 0 {
		it = item{fd: fd}
	}
	it.path = jailPath
	c.items = append(c.items, it)
}

// addGlibc takes the probe's own loader, and the libraries that lie beside its file.
func (c *contents) addGlibc(program item, withHelpers bool) error {
	interpreter, err := elfinfo.Interpreter(descriptor(program.fd), program.stat.Size)
	if err != nil {
		return fmt.Errorf("the probe: %w", err)
	}
	loader, err := c.add(loaderPath, interpreter)
	if err != nil {
		return fmt.Errorf("the probe needs glibc: %w", err)
	}
	file, err := os.Readlink(mount.Path(loader.fd))
	for i := 0; i < len(glibc) && err == nil; i++ {
		_, err = c.add(path.Join(libDir, glibc[i]), path.Join(path.Dir(file), glibc[i]))
	}
	for i := 0; i < len(helpers) && withHelpers; i++ {
		_, _ = c.add(path.Join(libDir, helpers[i]), path.Join(path.Dir(file), helpers[i]))
	}
	return err
}

// addGPU adds what exists. If cuInit needs something that does not, it says so itself.
func (c *contents) addGPU(gpu *GPU) {
	_, _ = c.add("/proc/driver/nvidia", gpu.ProcDir)
	for _, node := range gpu.Nodes {
		_, _ = c.add("/dev/"+path.Base(node), node)
	}
	same := []string{"/dev/null", "/proc/devices", "/sys/module/nvidia", "/sys/module/nvidia_uvm"}
	for _, bus := range gpu.Buses {
		same = append(same, "/sys/bus/pci/devices/"+bus)
	}
	for _, p := range same {
		_, _ = c.add(p, p)
	}
}

// ownProc spares the jail a real /proc, which some hosts forbid and which shows much of the host.
// cuInit fails unless it can name its threads there; in a pid namespace of their own they have the
// lowest ids. It also looks there for a gap in its address space, and names a socket after ns/pid.
func ownProc() error {
	for id := 1; id <= 2*maxThreads; id++ {
		dir := scaffold + "/proc/self/task/" + strconv.Itoa(id)
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Symlink("/dev/null", dir+"/comm")); err != nil {
			return err
		}
	}
	return errors.Join(
		os.WriteFile(scaffold+"/proc/self/maps", []byte(addressSpace), 0o444),
		os.MkdirAll(scaffold+"/proc/1/ns", 0o755), os.WriteFile(scaffold+"/proc/1/ns/pid", nil, 0o444),
	)
}

// addressSpace is what cuInit is told of the probe's memory: the program at the bottom, and all else
// high up. It asks for the gap between them by a hint, so it cannot overwrite anything.
const addressSpace = "00010000-10000000 r-xp 00000000 00:00 0\n" + "c000000000-7ffffffff000 rw-p 00000000 00:00 0\n"

func (it item) kind() uint32 { return it.stat.Mode & unix.S_IFMT }

func (it item) install() error {
	target := scaffold + it.path
	err := os.MkdirAll(path.Dir(target), 0o755)
	switch {
	case err != nil:
		return err
	case it.kind() == 0:
		return copyFile(it.fd, target)
	case it.kind() == unix.S_IFDIR:
		err = unix.Mkdir(target, 0o755)
	default:
		err = unix.Mknod(target, unix.S_IFREG|0o444, 0)
	}
	if err == nil {
		err = unix.Mount(mount.Path(it.fd), target, "", unix.MS_BIND, "")
	}
	if err != nil || it.kind() == unix.S_IFCHR {
		return err
	}
	return mount.ReadOnly(target)
}

// descriptor reads a file that somebody else will close.
type descriptor int

func (d descriptor) ReadAt(p []byte, offset int64) (int, error) {
	n, err := unix.Pread(int(d), p, offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return max(n, 0), err
}

func copyFile(fd int, target string) error {
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, io.NewSectionReader(descriptor(fd), 0, 1<<62))
	return errors.Join(err, out.Close())
}
