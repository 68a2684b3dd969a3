package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"

	backend "github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/squashfs"
	"github.com/sylabs/sif/v2/pkg/sif"

	"cudafit/internal/rootfs"
)

// IsSquashed reports whether a file is a squashfs, as enroot makes them, or Apptainer's SIF around one.
func IsSquashed(file io.ReaderAt) bool { return hasAt(file, 0, "hsqs") || isSIF(file) }

func isSIF(file io.ReaderAt) bool { return hasAt(file, 32, "SIF_MAGIC") }

func hasAt(file io.ReaderAt, offset int64, magic string) bool {
	found := make([]byte, len(magic))
	_, err := file.ReadAt(found, offset)
	return err == nil && string(found) == magic
}

// squashed is a file system that is read as an image of one layer.
type squashed struct {
	*squashfs.FileSystem
	budget int64 // of bytes that a pass may yet unpack
}

// openSquashed reads such a file, and mounts nothing.
func openSquashed(file *os.File) (*Image, error) {
	img := &Image{closer: file}
	if err := guarded(func() error { return img.readSquashed(file) }); err != nil {
		file.Close()
		return nil, err
	}
	return img, nil
}

// guarded is for the library, which trusts the offsets in a file.
func guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its squashfs is corrupt: %v", cause)
		}
	}()
	return read()
}

func (img *Image) readSquashed(file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	var offset int64
	if err == nil && isSIF(file) {
		offset, size, err = partitionOf(file)
	}
	if err != nil {
		return err
	}
	open := func() (squashed, error) { // each pass has its own, since one that was given up may still be reading
		system, err := squashfs.Read(backend.New(file, true), size, offset, 0)
		if err != nil {
			return squashed{}, fmt.Errorf("its squashfs is corrupt or cut short: %w", err)
		}
		system.SetCacheSize(16 << 20)
		return squashed{system, freeOfRatio + maxRatio*size}, nil
	}
	img.layers = []layer{{open: func() (io.ReadCloser, error) {
		reader, writer := io.Pipe()
		go func() {
			writer.CloseWithError(guarded(func() error {
				s, err := open()
				if err != nil {
					return err
				}
				archive := tar.NewWriter(writer)
				if err := s.pack(archive, "."); err != nil {
					return err
				}
				return archive.Close()
			}))
		}()
		return reader, nil
	}}}
	s, err := open()
	if err == nil {
		img.Config.Env, err = s.environment(isSIF(file))
	}
	return err
}

func partitionOf(file *os.File) (offset, size int64, err error) {
	container, err := sif.LoadContainer(file, sif.OptLoadWithCloseOnUnload(false))
	if err != nil {
		return 0, 0, fmt.Errorf("its SIF header is corrupt or cut short: %w", err)
	}
	partition, err := container.GetDescriptor(sif.WithPartitionType(sif.PartPrimSys))
	if err != nil {
		return 0, 0, errors.New("it has no system partition; of an OCI-SIF, name the image that it was made from")
	}
	kind, _, arch, err := partition.PartitionMetadata()
	switch {
	case err != nil:
		return 0, 0, err
	case kind != sif.FsSquash:
		return 0, 0, fmt.Errorf("its file system is %s, and only squashfs is read", kind)
	case arch != runtime.GOARCH && arch != "unknown":
		return 0, 0, fmt.Errorf("the image is for %s, and cudafit here can judge only %s", arch, platform)
	}
	return partition.Offset(), partition.Size(), nil
}

// squashEntry is what the library's directory entries can do.
type squashEntry interface {
	fs.FileInfo
	Open() (filesystem.File, error)
}

// pack writes a directory's tree as a tar archive.
func (s *squashed) pack(archive *tar.Writer, dir string) error {
	entries, err := s.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("its squashfs is corrupt or cut short: %w", err)
	}
	for _, listed := range entries {
		e := listed.(squashEntry)
		stat := e.Sys().(*squashfs.StatT)
		header := &tar.Header{
			Name: path.Join(dir, e.Name()), Mode: int64(e.Mode().Perm()), Uid: int(stat.UID), Gid: int(stat.GID),
		}
		switch {
		case e.IsDir():
			header.Typeflag = tar.TypeDir
		case e.Mode()&fs.ModeSymlink != 0:
			header.Typeflag, header.Linkname = tar.TypeSymlink, stat.LinkTarget
		case e.Mode().IsRegular():
			header.Typeflag, header.Size = tar.TypeReg, e.Size()
		default:
			header.Typeflag = tar.TypeFifo // no library is any of the others either
		}
		s.budget -= header.Size + 512
		if s.budget < 0 || len(header.Name) > 4096 || path.Dir(header.Name) != dir || header.Name == dir {
			return fmt.Errorf("%w: its squashfs has a loop, or unpacks to more than %d times its size", rootfs.ErrLimit, maxRatio)
		}
		err := archive.WriteHeader(header)
		switch {
		case err != nil:
		case e.IsDir():
			err = s.pack(archive, header.Name)
		case header.Size > 0:
			err = copyEntry(archive, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyEntry(to io.Writer, e squashEntry) error {
	content, err := e.Open()
	if err == nil {
		_, err = io.CopyBuffer(to, io.LimitReader(content, e.Size()), make([]byte, min(e.Size(), 1<<20)))
	}
	return err
}
