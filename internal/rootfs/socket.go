package rootfs

import (
	"errors"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs/mount"
)

// Listener connects to a socket, and hangs up without a word. It reports whether somebody listens, and gives that
// process's id, which is 0 if it lies outside this pid namespace.
func (r *Root) Listener(socket Node) (pid int, listening bool) {
	if tree, isView := r.tree.(Sockets); isView {
		return tree.Listener(socket)
	}
	if r.tree != nil {
		return 0, false
	}
	handle, err := r.pin(socket)
	if err != nil {
		return 0, false
	}
	defer unix.Close(handle)
	for _, kind := range []int{unix.SOCK_SEQPACKET, unix.SOCK_STREAM} {
		pid, err = connect(mount.Path(handle), kind)
		if !errors.Is(err, unix.EPROTOTYPE) {
			break
		}
	}
	return pid, !errors.Is(err, unix.ECONNREFUSED)
}

func connect(name string, kind int) (pid int, err error) {
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: name}); err != nil {
		return 0, err
	}
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Pid), nil
}

// Sockets is a Tree whose sockets can be reached.
type Sockets interface {
	Listener(socket Node) (pid int, listening bool)
}
