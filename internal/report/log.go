package report

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cudafit/internal/paths"
)

const (
	logName = "decisions.jsonl"
	// RotatedSuffix ends the name of the log's older half. It is no number and no date, so that
	// logrotate neither writes that file nor loses one of its own to it.
	RotatedSuffix = ".older"
)

// Paths lists where this user's log may be, best first. configured is the log_file setting.
func Paths(configured string) []string {
	var files []string
	if configured != "" {
		files = append(files, configured)
	}
	for _, dir := range paths.LogDirs() {
		files = append(files, filepath.Join(dir, logName))
	}
	return files
}

// Append adds a record to the first of Paths that can be written. The log and its older half
// together stay near maxBytes.
//
// Writers take no lock: each appends its line with one write, which the kernel keeps whole, and a
// writer that was overtaken by a rotation lands in the older half.
func Append(configured string, maxBytes int64, r Record) error {
	var errs []error
	for _, path := range Paths(configured) {
		err := makeDir(filepath.Dir(path), path == configured)
		if err == nil {
			err = appendLine(path, maxBytes/2, r.Line())
		}
		if err == nil {
			return nil
		}
		errs = append(errs, err)
		r.Warn("could not write the log: " + err.Error())
	}
	return fmt.Errorf("write the decision log: %w", errors.Join(errs...))
}

// makeDir trusts the directory that the settings name. A default one may lie where all can write.
func makeDir(dir string, configured bool) error {
	if configured {
		return os.MkdirAll(dir, 0o755)
	}
	return paths.MakeOwn(dir)
}

func appendLine(path string, rotateAt int64, line []byte) error {
	// O_NONBLOCK: a FIFO in the log's place must not hold up a start.
	const flags = unix.O_RDWR | unix.O_APPEND | unix.O_CREAT | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Open(path, flags, 0o640)
	if err != nil {
		return &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if st.Size > 0 && torn(fd, st.Size) {
		line = append([]byte("\n"), line...)
	}
	if n, err := unix.Write(fd, line); n < len(line) {
		if err == nil {
			err = unix.ENOSPC
		}
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	if st.Size+int64(len(line)) >= rotateAt {
		rotate(path, fd, st.Ino)
	}
	return nil
}

// torn reports whether a full disk or a crash left the last line unfinished. Another writer's line
// can look so for a moment, but then the size moves on.
func torn(fd int, size int64) bool {
	var last [1]byte
	if n, _ := unix.Pread(fd, last[:], size-1); n != 1 || last[0] == '\n' {
		return false
	}
	var st unix.Stat_t
	_ = unix.Fchown(fd, -1, -1) // it changes nothing, but takes the lock that a writer holds
	return unix.Fstat(fd, &st) == nil && st.Size == size
}

// rotate renames the file that fd has open, unless another writer is doing so or has. If it fails
// the line is still written, and the next writer tries again.
func rotate(path string, fd int, ino uint64) {
	if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return
	}
	var now unix.Stat_t
	if unix.Lstat(path, &now) == nil && now.Ino == ino {
		_ = unix.Rename(path, path+RotatedSuffix)
	}
}
