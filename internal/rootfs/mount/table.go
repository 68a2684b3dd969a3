package mount

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// Entry is one line of mountinfo.
type Entry struct {
	Parent uint64
	Device string // major:minor, which tells one file system from another
	Type   string
	Shared bool // a mount made on it would also appear in its peers
}

// Table holds a namespace's mounts by id.
type Table map[uint64]Entry

// ReadTable reads the mounts that the calling thread sees.
func ReadTable() (Table, error) {
	text, err := os.ReadFile("/proc/thread-self/mountinfo")
	return ParseTable(string(text)), err
}

// ParseTable reads mountinfo's format. The kernel escapes spaces and newlines in paths, so a
// hostile name cannot add a field or a line.
func ParseTable(text string) Table {
	table := Table{}
	for line := range strings.Lines(text) {
		fields := strings.Split(line, " ")
		if len(fields) < 8 {
			continue
		}
		id, idErr := strconv.ParseUint(fields[0], 10, 64)
		parent, parentErr := strconv.ParseUint(fields[1], 10, 64)
		tags := fields[6:]
		end := slices.Index(tags, "-")
		if idErr != nil || parentErr != nil || end < 0 || end+1 == len(tags) {
			continue
		}
		shared := slices.ContainsFunc(tags[:end], func(tag string) bool { return strings.HasPrefix(tag, "shared:") })
		table[id] = Entry{Parent: parent, Device: fields[2], Type: tags[end+1], Shared: shared}
	}
	return table
}

// OwnTmpfs reports whether id is a tmpfs that is mounted nowhere but below the mount top. Until a
// container's root is pivoted its namespace still holds the host's mounts, so this tells a tmpfs
// made for the container from a volume that happens to be one.
func (t Table) OwnTmpfs(id, top uint64) bool {
	if t[id].Type != "tmpfs" {
		return false
	}
	for other, entry := range t {
		if entry.Device == t[id].Device && !t.below(other, top) {
			return false
		}
	}
	return true
}

func (t Table) below(id, top uint64) bool {
	for range len(t) {
		entry, known := t[id]
		if !known || entry.Parent == id {
			return false
		}
		id = entry.Parent
		if id == top {
			return true
		}
	}
	return false
}
