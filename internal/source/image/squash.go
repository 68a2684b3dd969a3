package image

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// IsSquashed reports whether a file is a squashfs, as enroot makes them, or Apptainer's SIF around one.
func IsSquashed(file io.ReaderAt) bool { return hasAt(file, 0, "hsqs") || isSIF(file) }

func isSIF(file io.ReaderAt) bool { return hasAt(file, 32, "SIF_MAGIC") }

func hasAt(file io.ReaderAt, offset int64, magic string) bool {
	found := make([]byte, len(magic))
	_, err := file.ReadAt(found, offset)
	return err == nil && string(found) == magic
}

// openSquashed reads such a file as an image of one layer, and mounts nothing.
func openSquashed(file *os.File) (*Image, error) {
	img := &Image{closer: file, layers: []layer{{open: func() (io.ReadCloser, error) { return unsquash(file, asTar) }}}}
	variables, err := unsquash(file, asVariables)
	var text []byte
	if err == nil {
		defer variables.Close()
		text, err = io.ReadAll(variables)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	img.Config.Env = slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return line == "" })
	return img, nil
}

// The library believes the sizes that a file claims, so it runs in a process of its own with little memory. That is
// this program under another name, with the file as its input.
const (
	unsquashName       = "cudafit-unsquash"
	unsquashMemory     = 512 << 20
	asTar, asVariables = "tar", "variables"
)

// unsquashing is that process's output. It ends with the process's failure, if it had one.
type unsquashing struct {
	io.ReadCloser
	cmd    *exec.Cmd
	stderr bytes.Buffer
	end    error
}

func unsquash(file *os.File, as string) (io.ReadCloser, error) {
	u := &unsquashing{cmd: &exec.Cmd{Path: "/proc/self/exe", Args: []string{unsquashName, as}, Stdin: file}}
	u.cmd.Stderr = &u.stderr
	var err error
	if u.ReadCloser, err = u.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	return u, u.cmd.Start()
}

func (u *unsquashing) Read(buffer []byte) (n int, err error) {
	if u.end != nil {
		return 0, u.end
	}
	if n, u.end = u.ReadCloser.Read(buffer); errors.Is(u.end, io.EOF) && u.cmd.Wait() != nil {
		u.end = errors.New("its squashfs is corrupt")
		if u.cmd.ProcessState.ExitCode() == 1 { // and no crash
			u.end = errors.New(u.stderr.String())
		}
	}
	return n, u.end
}

func (u *unsquashing) Close() error {
	_ = u.cmd.Process.Kill() // it may have ended
	_ = u.cmd.Wait()
	return nil
}
