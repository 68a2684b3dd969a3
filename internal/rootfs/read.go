package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs/mount"
)

// ErrNotRegular is the error for reading a FIFO, a device, a directory or a file of the kernel's.
var ErrNotRegular = errors.New("not a regular file")

// Open opens a regular file for reading.
func (r *Root) Open(n Node) (*os.File, error) {
	if !n.IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: n.Path, Err: ErrNotRegular}
	}
	if r.tree != nil {
		return r.tree.Open(n)
	}
	fd, err := r.reopen(n)
	if err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // it only spares Go a try at polling the file
	return os.NewFile(uintptr(fd), n.Path), nil
}

// maxTries bounds how often a file that keeps being replaced is looked up again.
const maxTries = 8

// leaseWait is how long a file's lease holder, which the first open has told to let go, gets for that.
const leaseWait = time.Second

// reopen opens the pinned file itself, not its name. O_NONBLOCK keeps a lease that another
// container holds on the file from stalling the open for the kernel's 45 seconds.
func (r *Root) reopen(n Node) (int, error) {
	handle, err := r.pin(n)
	if err != nil {
		return -1, err
	}
	defer unix.Close(handle)
	for waited := time.Duration(0); ; waited += 5 * time.Millisecond {
		fd, err := unix.Open(mount.Path(handle), unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err == nil {
			return fd, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || waited >= leaseWait || r.tolerant {
			return -1, r.fail("open", n.Path, err)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// Read returns the content of a regular file of at most limit bytes.
func (r *Root) Read(n Node, limit int64) ([]byte, error) {
	if n.IsRegular() && n.Size > limit {
		return nil, fmt.Errorf("%w: %s is larger than %d KiB", ErrLimit, n.Path, limit>>10)
	}
	f, err := r.Open(n)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, n.Size)
	_, err = io.ReadFull(f, data)
	if errors.Is(err, io.EOF) { // it has been emptied since it was looked up
		err = ErrChanged
	}
	if err != nil {
		return nil, r.fail("read", n.Path, err)
	}
	return data, nil
}

// ReadFile is Stat and then Read.
func (r *Root) ReadFile(unsafePath string, limit int64) ([]byte, error) {
	_, data, err := r.StatAndRead(unsafePath, limit)
	return data, err
}

// StatAndRead returns a file's content with the Node that it came from. It tries again if the file
// is replaced in between, as the start of another container on the same rootfs may do.
func (r *Root) StatAndRead(unsafePath string, limit int64) (Node, []byte, error) {
	for tries := 1; ; tries++ {
		n, err := r.Stat(unsafePath)
		if err != nil {
			return Node{}, nil, err
		}
		data, err := r.Read(n, limit)
		if !errors.Is(err, ErrChanged) || tries == maxTries {
			return n, data, err
		}
	}
}

// Readlink returns the target of a symbolic link.
func (r *Root) Readlink(n Node) (string, error) {
	if r.tree != nil {
		return r.tree.Readlink(n)
	}
	fd, err := r.pin(n)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(fd, "", target)
	if err != nil {
		return "", r.fail("readlink", n.Path, err)
	}
	return string(target[:size]), nil
}
