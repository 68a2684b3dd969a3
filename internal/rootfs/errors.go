package rootfs

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

var (
	// ErrLimit marks input past one of the stated limits. The caller gives up on the whole image.
	ErrLimit = errors.New("limit exceeded")
	// ErrChanged means that a path no longer leads to the file that was examined.
	ErrChanged = errors.New("changed while it was in use")
)

// deadEnds are the answers that say something about a path, and that the container's loader would
// get too. EINVAL is for a name with a NUL in it, and EXDEV for one of /proc's magic links.
var deadEnds = []unix.Errno{
	unix.ENOENT,
	unix.ENOTDIR,
	unix.ELOOP,
	unix.ENAMETOOLONG,
	unix.EACCES,
	unix.EINVAL,
	unix.EXDEV,
}

// Fatal tells a lookup or a read that could not be carried out from one that found nothing. To pass
// over the first kind would be to overlook a library, or to take a file for empty. So every error of
// the kernel's is fatal unless it is known to be a dead end.
func Fatal(err error) bool {
	changed := errors.Is(err, ErrChanged) || errors.Is(err, io.ErrUnexpectedEOF)
	return changed || errors.Is(err, ErrLimit) || isIOError(err)
}

func isIOError(err error) bool {
	errno, fromKernel := errors.AsType[unix.Errno](err)
	return fromKernel && !slices.Contains(deadEnds, errno)
}

// Err returns the first I/O error that a lookup, a listing or a read of this tree has met. Exists and
// its like can only say no, so whoever acts on their answers asks here first.
func (r *Root) Err() error { return r.failure }

// Tolerate runs reads whose failures the caller deals with, and keeps those out of Err. They wait for no lease.
func (r *Root) Tolerate(read func()) {
	defer func(failure error, tolerant bool) { r.failure, r.tolerant = failure, tolerant }(r.failure, r.tolerant)
	r.tolerant = true
	read()
}

// IsLeased reports whether a file could not be opened because somebody holds a lease on it. Any container
// that runs as root can take one on a file of the host's that it has been given.
func IsLeased(err error) bool { return errors.Is(err, unix.EWOULDBLOCK) }

// fail describes an error, and keeps it for Err if it is an I/O error.
func (r *Root) fail(op, path string, err error) error {
	failure := &fs.PathError{Op: op, Path: path, Err: err}
	if isIOError(err) && r.failure == nil {
		r.failure = failure
	}
	return failure
}
