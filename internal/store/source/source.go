// Package source reads what `cudafit compat add` is given: a package, an archive, a directory or an image.
package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"cudafit/internal/rootfs"
	"cudafit/internal/source/image"
	"cudafit/internal/source/target"
	"cudafit/internal/store/manage"
	"cudafit/internal/store/stage"
)

// Reader gives the function that copies the libraries of the source called name.
func Reader(name string, progress *image.Progress) manage.Reader {
	return func(ctx context.Context, area *stage.Area) (manage.Source, error) {
		r := reader{ctx: ctx, area: area, progress: progress}
		return r.read(name)
	}
}

type reader struct {
	ctx      context.Context
	area     *stage.Area
	progress *image.Progress
}

func (r reader) read(name string) (manage.Source, error) {
	info, err := os.Stat(name)
	switch {
	case strings.HasPrefix(name, "docker://"): // whatever file has that name
		return r.tree(name)
	case strings.HasPrefix(name, "http://"), strings.HasPrefix(name, "https://"):
		return manage.Source{}, errors.New("cudafit downloads only images; save the file, and give its path")
	case name == "-", err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return manage.Source{}, errors.New("a pipe or a device cannot be a source; save it to a file first")
	case err != nil && looksLikePackage(name):
		return manage.Source{}, errors.Unwrap(err)
	case err != nil || info.IsDir():
		return r.tree(name)
	}
	source, err := r.file(name, info.Size())
	if errors.Is(err, errImageArchive) {
		return r.tree(name)
	}
	return source, err
}

// looksLikePackage keeps a mistyped path from being sent to a registry as an image's name.
func looksLikePackage(name string) bool {
	switch filepath.Ext(name) {
	case ".deb", ".rpm", ".conda", ".bz2", ".zip", ".run":
		return true
	}
	return false
}

// tree reads a directory or an image, which it finds as explain does.
func (r reader) tree(name string) (manage.Source, error) {
	t, err := target.Open(r.ctx, name)
	if err != nil {
		return manage.Source{}, errors.Unwrap(err) // the caller names the source
	}
	defer t.Close()
	source := manage.Source{Kind: manage.Image, Name: name}
	if _, err := os.Stat(name); err == nil && t.Kind != target.Registry {
		source.Name, err = filepath.Abs(name)
		if err != nil {
			return source, err
		}
	}
	switch {
	case t.Kind == target.Rootfs:
		source.Kind = manage.Directory
	case t.Root != nil: // only an image has none yet
		return source, errors.New("it is a container, and nothing of a container's enters the store; name its image")
	}
	t.Watch = func(rootfs.Node, io.Reader) error { return context.Cause(r.ctx) }
	if err := t.Unpack(r.progress); err != nil {
		return source, err
	}
	if err := r.area.OfferTree(r.ctx, t.Root); err != nil {
		return source, err
	}
	return source, t.Err()
}

// file reads a package or a tar archive, which it tells apart by their content.
func (r reader) file(name string, size int64) (manage.Source, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return manage.Source{}, err
	}
	file, err := os.Open(absolute)
	if err != nil {
		return manage.Source{}, errors.Unwrap(err)
	}
	defer file.Close()
	defer r.progress.Clear()
	content := io.NewSectionReader(file, 0, size)
	head := make([]byte, len(debMagic))
	if _, err := content.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return manage.Source{}, err
	}
	source := manage.Source{Name: absolute}
	switch magic := string(head); {
	case image.IsSquashed(file):
		return source, errImageArchive
	case magic == debMagic:
		source.Kind, err = manage.Deb, r.deb(content)
	case strings.HasPrefix(magic, rpmMagic):
		source.Kind, err = manage.RPM, r.rpm(content)
	case strings.HasPrefix(magic, zipMagic):
		source.Kind, err = manage.Conda, r.conda(content)
	default:
		source.Kind, err = manage.Tar, r.tar(content, size)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return source, errCutShort
	}
	if err != nil {
		return source, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(file, 0, size))
	source.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return source, err
}

var errCutShort = errors.New("it is cut short; download it again")

// counted shows the progress through r, and ends it when the command is interrupted.
func (r reader) counted(content io.Reader, size int64) io.Reader {
	return r.progress.Count(stage.Until(r.ctx, content), "unpacking", size)
}

func damaged(err error) error {
	return fmt.Errorf("it is damaged or cut short (%w); download it again", err)
}
