// Package logreader reads the decision log, across its rotations.
package logreader

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"cudafit/internal/report"

	"github.com/tidwall/gjson"
)

// maxLine is above the size of any record that Line gives.
const maxLine = 1 << 20

// numberedSuffix ends the name of logrotate's newest file, and of the older half that release 0.1 left.
const numberedSuffix = ".1"

// Entry is one line of the log.
type Entry struct {
	// Record holds what this release understands of the line. If its Format is above the constant
	// Format, a field may be missing or mean something else.
	report.Record
	Raw []byte // the line as it was written, without its end
}

// ParseLine reads one line of the log. It refuses what is no record, such as a torn line.
func ParseLine(line []byte) (Entry, bool) {
	var entry Entry
	var head struct{ Format int }
	if json.Unmarshal(line, &head) != nil || head.Format < 1 {
		return Entry{}, false
	}
	if err := json.Unmarshal(line, &entry.Record); err != nil && head.Format <= report.Format {
		return Entry{}, false
	}
	entry.Format = head.Format
	entry.Raw = bytes.Clone(bytes.TrimSpace(line))
	return entry, true
}

// Files lists the files that may hold records of the log at path. The last is the one that is written.
func Files(path string) []string {
	return []string{path + numberedSuffix, path + report.RotatedSuffix, path}
}

// Reader reads a log from its oldest record on, each record once, whether the hook rotates it or
// logrotate does. The log need not exist yet.
type Reader struct {
	Skipped int // lines that were no records

	path      string
	files     []*logFile
	truncated *bookmark // in what the log held before it was last emptied
}

// logFile stays open, so that it can be read to its end after a rotation has unlinked it.
type logFile struct {
	*os.File
	info fs.FileInfo // as of this poll
	// mayBeCopy marks a file that was first seen under logrotate's name.
	mayBeCopy bool
	mark      *bookmark // nil until the file has a whole line
}

// bookmark says how far a run of lines has been read. The run is known by its beginning, which holds a
// record's time, and not by its file: logrotate's copytruncate moves it to a new file and starts
// another in the old one.
type bookmark struct {
	head   string
	offset int64 // of the first line not yet read
}

// New makes a reader of the log at path and of its older files.
func New(path string) *Reader { return &Reader{path: path} }

// Close releases the files.
func (r *Reader) Close() {
	for _, file := range r.files {
		file.Close()
	}
	r.files = nil
}

// Poll hands visit each record written since the last call. A line that is still unfinished waits
// for a later call.
func (r *Reader) Poll(visit func(Entry)) error {
	present, openErr := r.openAll()
	errs := []error{openErr}
	// Copies come last here, since they look for their bookmarks among those of the others.
	for _, copies := range []bool{false, true} {
		for _, file := range r.files {
			if file.mayBeCopy == copies {
				errs = append(errs, r.findPlace(file))
			}
		}
	}
	r.sortOldestFirst(present[r.path])
	for _, file := range r.files {
		errs = append(errs, r.drain(file, visit))
	}
	if openErr == nil {
		r.keepOnly(slices.Collect(maps.Values(present)))
	}
	return errors.Join(errs...)
}

// Follow polls until ctx ends, and then returns nil.
func (r *Reader) Follow(ctx context.Context, interval time.Duration, visit func(Entry)) error {
	for {
		if err := r.Poll(visit); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

// openAll holds the files that are there now, and returns them by name.
func (r *Reader) openAll() (map[string]*logFile, error) {
	present := map[string]*logFile{}
	var errs []error
	// The newest is opened first: if it is renamed in between, it is seen twice and not missed.
	for _, path := range slices.Backward(Files(r.path)) {
		file, err := openLog(path)
		switch {
		case err == nil:
			file.mayBeCopy = path == r.path+numberedSuffix
			present[path] = r.hold(file)
		case !errors.Is(err, fs.ErrNotExist):
			errs = append(errs, err)
		}
	}
	return present, errors.Join(errs...)
}

func openLog(path string) (*logFile, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO must not block
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return &logFile{File: file, info: info}, nil
}

func (r *Reader) hold(file *logFile) *logFile {
	for _, held := range r.files {
		if os.SameFile(held.info, file.info) {
			file.Close()
			return held
		}
	}
	r.files = append(r.files, file)
	return file
}

func (r *Reader) keepOnly(present []*logFile) {
	r.files = slices.DeleteFunc(r.files, func(file *logFile) bool {
		gone := !slices.Contains(present, file)
		if gone {
			file.Close()
		}
		return gone
	})
}

// sortOldestFirst goes by the time of each file's first record, since with two rotators at work the
// names do not tell. current, which may be nil, is the file that is being written.
func (r *Reader) sortOldestFirst(current *logFile) {
	slices.SortStableFunc(r.files, func(a, b *logFile) int {
		switch current {
		case a:
			return 1
		case b:
			return -1
		}
		return a.began().Compare(b.began())
	})
}

// began is the time of the first record, or failing that of the last change.
func (f *logFile) began() time.Time {
	if f.mark != nil {
		if first := gjson.Get(f.mark.head, "time").Time(); !first.IsZero() {
			return first
		}
	}
	return f.info.ModTime()
}

// findPlace gives a file the bookmark of the lines that it holds now.
func (r *Reader) findPlace(file *logFile) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	file.info = info
	head, err := file.head()
	if err != nil {
		return err
	}
	if file.mark != nil {
		// A copy is shorter than its original while it is being made.
		shrunk := !file.mayBeCopy && info.Size() < file.mark.offset
		if file.mark.head == head && !shrunk {
			return nil
		}
		r.truncated, file.mark = file.mark, nil
	}
	if head == "" {
		return nil
	}
	if file.mayBeCopy {
		file.mark = r.bookmarkOf(head)
	}
	if file.mark == nil {
		file.mark = &bookmark{head: head}
	}
	return nil
}

func (r *Reader) bookmarkOf(head string) *bookmark {
	if r.truncated != nil && r.truncated.head == head {
		return r.truncated
	}
	for _, file := range r.files {
		if file.mark != nil && file.mark.head == head {
			return file.mark
		}
	}
	return nil
}

// head is the file's first line, or enough of it to tell it from any other. It is empty until then.
func (f *logFile) head() (string, error) {
	var start [512]byte
	n, err := f.ReadAt(start[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", err
	}
	if end := bytes.IndexByte(start[:n], '\n'); end >= 0 {
		return string(start[:end+1]), nil
	}
	if n < len(start) {
		return "", nil
	}
	return string(start[:]), nil
}

func (r *Reader) drain(file *logFile, visit func(Entry)) error {
	mark := file.mark
	if mark == nil || file.info.Size() <= mark.offset {
		return nil
	}
	left := file.info.Size() - mark.offset
	lines := bufio.NewReaderSize(io.NewSectionReader(file, mark.offset, left), int(min(left+1, maxLine)))
	overlong := false // the beginning of this line did not fit the buffer
	for {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		mark.offset += int64(len(line))
		ended := err == nil
		if entry, ok := ParseLine(line); ok {
			visit(entry)
		} else if ended && (overlong || len(bytes.TrimSpace(line)) > 0) {
			r.Skipped++
		}
		overlong = !ended
	}
}
