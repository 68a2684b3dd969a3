// Package machine is the host as setup sees it: its files, its engines' programs and their daemons.
package machine

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// ReadFile reads one of the host's files.
func (h Host) ReadFile(path string) ([]byte, error) {
	place, err := h.Locate(path)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(place)
}

// IsMissing reports whether an error means that there is no such file.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// Entries lists one of the host's directories, which need not exist.
func (h Host) Entries(dir string) ([]fs.DirEntry, error) {
	place, err := h.Locate(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(place)
	if IsMissing(err) {
		return nil, nil
	}
	return entries, err
}

// Host is the machine whose engines are meant. Its zero value is this one, as root sees it.
type Host struct {
	// Root is a directory that stands for /. No link leads out of it, and none of its programs is run.
	Root string
	// User is set for an ordinary user, whose podman has settings of its own.
	User *User
	// PodmanConf and PodmanOverride are podman's CONTAINERS_CONF and CONTAINERS_CONF_OVERRIDE.
	PodmanConf, PodmanOverride string

	Releases map[Name]Release // known without asking the program
}

// User is an ordinary user, and where that user's files are.
type User struct {
	ID                    int
	ConfigHome, StateHome string
}

// ThisHost is this machine, as the calling user sees it.
func ThisHost() Host {
	h := Host{PodmanConf: pathVariable("CONTAINERS_CONF"), PodmanOverride: pathVariable("CONTAINERS_CONF_OVERRIDE")}
	if os.Geteuid() != 0 {
		home := cmp.Or(pathVariable("HOME"), "/nonexistent")
		h.User = &User{
			ID:         os.Geteuid(),
			ConfigHome: cmp.Or(pathVariable("XDG_CONFIG_HOME"), filepath.Join(home, ".config")),
			StateHome:  cmp.Or(pathVariable("XDG_STATE_HOME"), filepath.Join(home, ".local/state")),
		}
	}
	return h
}

func pathVariable(name string) string {
	value := os.Getenv(name)
	if absolute, err := filepath.Abs(value); value != "" && err == nil {
		return absolute
	}
	return value
}

// Of is the host as an engine sees it. One with a daemon has only root's settings, of which a user may still
// see a draft.
func (h Host) Of(engine Name) Host {
	if engine.HasDaemon() {
		h.User = nil
	}
	return h
}

// Locate follows the links in one of the host's paths, which need not exist.
func (h Host) Locate(path string) (string, error) {
	return securejoin.SecureJoin(cmp.Or(h.Root, "/"), path)
}

// Stat describes one of the host's files.
func (h Host) Stat(path string) (os.FileInfo, error) {
	place, err := h.Locate(path)
	if err != nil {
		return nil, err
	}
	return os.Stat(place)
}

// IsProgram reports whether path could be run.
func (h Host) IsProgram(path string) bool {
	info, err := h.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// FindProgram looks where a user or a service would. It gives "" for a program that is not installed.
func (h Host) FindProgram(name string, moreDirs ...string) string {
	dirs := append([]string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}, moreDirs...)
	if h.Root == "" {
		dirs = append(filepath.SplitList(os.Getenv("PATH")), dirs...)
	}
	for _, dir := range dirs {
		if path := filepath.Join(dir, name); filepath.IsAbs(path) && h.IsProgram(path) {
			return path
		}
	}
	return ""
}
