package ldcache

import (
	"slices"
)

// edit is a cache with another table, before it is written.
type edit struct {
	*Cache
	// rows is the new table. A number below count is a row of the old one, and the rest are added.
	rows         []uint32
	added        []entry
	addedStrings []byte // their offsets go on from those of the old strings
}

// Add returns a cache in which each entry of first comes before all others of its name, and each of last
// after them unless it is there already. No entry is dropped. If that is so already, the cache itself comes back.
func (c *Cache) Add(first, last []Entry) *Cache {
	ed := &edit{Cache: c, rows: make([]uint32, 0, c.count+len(first)+len(last))}
	for i := range c.count {
		if c.valid(c.entry(i)) {
			ed.rows = append(ed.rows, uint32(i))
		}
	}
	for _, e := range last {
		if _, end, at := ed.find(e); at < 0 {
			ed.rows = slices.Insert(ed.rows, end, ed.newRow(e))
		}
	}
	for _, e := range first {
		start, _, at := ed.find(e)
		if at < 0 {
			ed.rows = slices.Insert(ed.rows, start, ed.newRow(e))
			continue
		}
		row := ed.rows[at]
		copy(ed.rows[start+1:], ed.rows[start:at])
		ed.rows[start] = row
	}
	if ed.changesNothing() {
		return c
	}
	edited, err := Parse(ed.encode())
	if err != nil {
		panic("ldcache: an edit gave a cache that cannot be read") // FuzzEdit holds that it does not
	}
	return edited
}

// find gives the rows that have e's name, and the one among them that is e, or -1.
func (ed *edit) find(e Entry) (start, end, at int) {
	start, _ = slices.BinarySearchFunc(ed.rows, []byte(e.Name), func(row uint32, name []byte) int {
		return compareNames(name, ed.text(ed.entryOf(row).name))
	})
	at = -1
	for end = start; end < len(ed.rows); end++ {
		row := ed.entryOf(ed.rows[end])
		if string(ed.text(row.name)) != e.Name {
			break
		}
		plain := row.flags == nativeFlags() && ed.conditionsOf(ed.rows[end]) == conditions{}
		if at < 0 && plain && string(ed.text(row.path)) == e.Path {
			at = end
		}
	}
	return start, end, at
}

func (ed *edit) newRow(e Entry) uint32 {
	store := func(text string) uint32 {
		offset := len(ed.strings) + len(ed.addedStrings)
		ed.addedStrings = append(append(ed.addedStrings, text...), 0)
		return uint32(offset)
	}
	ed.added = append(ed.added, entry{flags: nativeFlags(), name: store(e.Name), path: store(e.Path)})
	return uint32(ed.count + len(ed.added) - 1)
}

func (ed *edit) entryOf(row uint32) entry {
	if added := int(row) - ed.count; added >= 0 {
		return ed.added[added]
	}
	return ed.entry(int(row))
}

// conditions is the rest of a row of the new layout: the OS version and the hwcaps that it asks for.
type conditions [newEntry - oldEntry]byte

func (ed *edit) conditionsOf(row uint32) conditions {
	if int(row) >= ed.count || ed.layout == layoutOld {
		return conditions{}
	}
	return conditions(ed.row(int(row))[oldEntry:])
}

func (ed *edit) text(offset uint32) []byte {
	if added := int(offset) - len(ed.strings); added >= 0 {
		return textAt(ed.addedStrings, uint32(added))
	}
	return textAt(ed.strings, offset)
}

func (ed *edit) changesNothing() bool {
	return len(ed.added) == 0 && len(ed.rows) == ed.count && slices.IsSorted(ed.rows)
}
