package payload

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"time"
)

// Tarball is a compressed archive of directories and files that belong to root.
func Tarball(dirs []string, list []File, at time.Time) ([]byte, error) {
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	w := tar.NewWriter(zipped)
	var err error
	add := func(header tar.Header, data []byte) {
		header.Name = "." + header.Name
		header.Size = int64(len(data))
		header.ModTime = at
		header.Uname = "root"
		header.Gname = "root"
		header.Format = tar.FormatGNU
		headerErr := w.WriteHeader(&header)
		_, dataErr := w.Write(data)
		err = errors.Join(err, headerErr, dataErr)
	}
	for _, dir := range dirs {
		add(tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}, nil)
	}
	for _, file := range list {
		mode := int64(file.Mode())
		if file.Kind == Link {
			add(tar.Header{Typeflag: tar.TypeSymlink, Name: file.Path, Mode: mode, Linkname: string(file.Data)}, nil)
		} else {
			add(tar.Header{Typeflag: tar.TypeReg, Name: file.Path, Mode: mode}, file.Data)
		}
	}
	err = errors.Join(err, w.Close(), zipped.Close())
	return out.Bytes(), err
}
