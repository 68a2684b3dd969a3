package rootfs

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Exposed names the first part of a path, or of a link in it, that somebody else can write or replace. It is
// empty if there is none, or if the path leads nowhere. Root and user are nobody else. Parts for which isOwn
// holds are passed over.
func (r *Root) Exposed(unsafePath string, user uint32, isOwn func(Node) bool) string {
	at := r.top
	for links, rest := 0, unsafePath; rest != "" && links <= maxLinks; {
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		entry, err := r.Entry(at, name)
		switch {
		case err != nil:
			return ""
		case !isOwn(entry.Node) && r.isOthers(entry.Node, user, strings.Trim(rest, "/") == ""):
			return entry.Path
		case entry.IsLink():
			links++
			rest = entry.Link + "/" + rest
			if path.IsAbs(entry.Link) {
				at = r.top
			}
		default:
			at = entry.Node
		}
	}
	return ""
}

func (r *Root) isOthers(n Node, user uint32, last bool) bool {
	// In a user namespace root shows as nobody, and so does the owner of the top.
	trusted := func(id uint32) bool { return id == 0 || id == user || id == r.top.UID }
	// A group with the user's number is that user's own. In a sticky directory nobody can replace another's entry.
	open := n.Mode&0o002 != 0 || (n.Mode&0o020 != 0 && !trusted(n.GID))
	sticky := n.IsDir() && n.Mode&unix.S_ISVTX != 0 && !last
	return !trusted(n.UID) || (open && !sticky && !n.IsLink())
}

// CheckGuarded makes sure that nobody but root and its owner can write or replace a directory, or what is below it
// at the given paths. A directory that is yet to be made is judged by the nearest above it.
func (r *Root) CheckGuarded(dir string, below ...string) error {
	owner := uint32(os.Geteuid())
	if node, err := r.Stat(dir); err == nil {
		owner = node.UID
	}
	for _, p := range append([]string{dir}, below...) {
		if part := r.Exposed(p, owner, func(Node) bool { return false }); part != "" {
			return fmt.Errorf("%s is refused, since other users can write or replace %s; "+
				"run chown root: and chmod go-w on that, or choose another place", dir, r.HostPath(part))
		}
	}
	return nil
}

// CheckGuarded is Root.CheckGuarded for a directory of this machine.
func CheckGuarded(dir string) error {
	machine, err := Open("/")
	if err != nil {
		return err
	}
	defer machine.Close()
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	return machine.CheckGuarded(absolute)
}
