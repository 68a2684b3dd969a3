package hooksd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/cyphar/filepath-securejoin/pathrs-lite"
	"golang.org/x/sys/unix"

	"cudafit/internal/cdi"
	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// NamedKinds lists those of the kinds that a container of any user's podman may name.
func NamedKinds(d *txn.Draft, kinds []string) ([]string, error) {
	var named []string
	databases, err := podmanDatabases(d)
	for _, db := range databases {
		text, err := db.read(d.Host)
		if err != nil {
			d.Notef("warning: could not look for containers that name a device of cudafit's: %v", err)
		}
		named = append(named, kindsIn(text, kinds)...)
	}
	return named, err
}

func kindsIn(text []byte, kinds []string) []string {
	return slices.DeleteFunc(slices.Clone(kinds), func(kind string) bool {
		byFlag := kind == cdi.KindNVIDIA && bytes.Contains(text, []byte(`"gpus":[`)) // podman 6 resolves it late
		return !byFlag && !bytes.Contains(text, []byte(kind+"="))
	})
}

// podmanDatabases lists those of root and of each user. Both of podman's formats hold a container's settings
// as plain JSON, so a search finds a device's name. It may also find that of a container that is gone.
func podmanDatabases(d *txn.Draft) ([]database, error) {
	stores := []database{{path: "/var/lib/containers/storage"}}
	if conf, err := txn.New(d.Host, machine.Podman).Parse(podmanSystemDir+"/storage.conf", confedit.TOML); err == nil {
		var graphRoot string
		if txn.Get(conf, confedit.Key{"storage", "graphroot"}, &graphRoot) == nil && graphRoot != "" {
			stores = append(stores, database{path: graphRoot})
		}
	}
	passwd, err := d.Host.ReadFile("/etc/passwd")
	if err != nil && !machine.IsMissing(err) {
		return nil, err
	}
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 {
			store := database{path: fields[5] + "/.local/share/containers/storage"}
			if _, err := fmt.Sscan(fields[2]+" "+fields[3], &store.uid, &store.gid); err == nil {
				stores = append(stores, store)
			}
		}
	}
	var all []database
	for _, store := range stores {
		for _, name := range []string{"/db.sql", "/libpod/bolt_state.db"} {
			all = append(all, database{store.path + name, store.uid, store.gid})
		}
	}
	return all, nil
}

// database is a place where a user's podman may keep its containers.
type database struct {
	path     string
	uid, gid int
}

// maxDatabaseSize is that of some ten thousand containers. A user's file can be anything.
const maxDatabaseSize = 256 << 20

// read has only the rights of the database's user, on a thread that ends with it.
func (db database) read(h machine.Host) (text []byte, err error) {
	root, err := os.OpenFile(cmp.Or(h.Root, "/"), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread()
		if os.Geteuid() == 0 {
			err = errors.Join(unix.Setgroups(nil), unix.Setfsgid(db.gid), unix.Setfsuid(db.uid))
		}
		if err == nil || db.uid == 0 {
			text, err = readDatabase(root, db.path)
		}
	})
	thread.Wait()
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0 { // nor can that user's podman read it
		return nil, nil
	}
	return text, err
}

func readDatabase(root *os.File, path string) ([]byte, error) {
	// A handle opens nothing, so a link to a device or a pipe does no harm.
	handle, err := pathrs.OpenatInRoot(root, path)
	if machine.IsMissing(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxDatabaseSize {
		return nil, fmt.Errorf("%s is no database of a likely size", path)
	}
	file, err := pathrs.Reopen(handle, os.O_RDONLY|unix.O_NONBLOCK) // a lease would hold it up
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxDatabaseSize))
}
