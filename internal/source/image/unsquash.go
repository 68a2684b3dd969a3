package image

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"runtime/debug"
	"strings"

	backend "github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem"
	"github.com/diskfs/go-diskfs/filesystem/squashfs"
	"github.com/sylabs/sif/v2/pkg/sif"

	"golang.org/x/sys/unix"

	"cudafit/internal/rootfs"
)

// ServeUnsquash does the work of the process that reads a squashfs and exits, if this is one. A program that opens
// archives calls it first.
func ServeUnsquash() {
	if os.Args[0] != unsquashName || len(os.Args) != 2 {
		return
	}
	debug.SetMemoryLimit(unsquashMemory / 4)
	_ = unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: unsquashMemory, Max: unsquashMemory}) // a lower one will do
	out := bufio.NewWriterSize(os.Stdout, 1<<20)
	if err := cmp.Or(writeUnsquashed(out, os.Stdin, os.Args[1]), out.Flush()); err != nil {
		fmt.Fprint(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// squashed is a file system on one pass through it.
type squashed struct {
	*squashfs.FileSystem
	budget int64 // of bytes that may yet be unpacked
}

func writeUnsquashed(out io.Writer, file *os.File, as string) error {
	size, err := file.Seek(0, io.SeekEnd)
	var offset int64
	if err == nil && isSIF(file) {
		whole := size
		if offset, size, err = partitionOf(file); err == nil && offset+size > whole {
			err = errors.New("it is cut short")
		}
	}
	if err != nil {
		return err
	}
	system, err := squashfs.Read(backend.New(file, true), size, offset, 0)
	if err != nil {
		return fmt.Errorf("its squashfs is corrupt or cut short: %w", err)
	}
	system.SetCacheSize(16 << 20)
	s := squashed{system, freeOfRatio + maxRatio*size}
	if as == asVariables {
		env, err := s.environment(isSIF(file))
		fmt.Fprint(out, strings.Join(env, "\n"))
		return err
	}
	archive := tar.NewWriter(out)
	if err := s.pack(archive, "."); err != nil {
		return err
	}
	return archive.Close()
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
