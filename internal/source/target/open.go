package target

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/rootfs"
	"cudafit/internal/source/image"
)

var (
	pidForm = regexp.MustCompile(`^(pid:)?([0-9]+)$`)
	// pathForm is what no image reference looks like.
	pathForm = regexp.MustCompile(`^[/.~]|/$|\.(tar|tgz|gz|zst|xz|oci|json|sif|sqsh|squashfs)(:[^/]*)?$`)
	// fileTransports are skopeo's words for an image in a file.
	fileTransports = []string{"oci", "oci-archive", "docker-archive"}
)

// open takes the name for a file if there is one, then for a process, and only then for what an engine or
// a registry may know.
func (t *Target) open(ctx context.Context) error {
	if reference, ok := strings.CutPrefix(t.Name, "docker://"); ok {
		return t.pull(ctx, reference)
	}
	if t.Name == "-" {
		return t.openArchive(os.Stdin, "")
	}
	name, surelyFile := t.Name, false
	if transport, rest, _ := strings.Cut(name, ":"); rest != "" && slices.Contains(fileTransports, transport) {
		name, surelyFile = rest, true
	}
	info, statErr := os.Stat(name)
	if statErr == nil {
		return t.openPath(name, info, "")
	}
	if match := pidForm.FindStringSubmatch(name); match != nil && !surelyFile {
		return t.openNumber(ctx, match[2])
	}
	if file, tag, ok := strings.Cut(name, ":"); ok { // PATH:NAME
		info, err := os.Stat(file)
		isArchive := err == nil && !info.IsDir() && (surelyFile || pathForm.MatchString(file))
		if isArchive || (err == nil && info.IsDir() && isLayout(file)) {
			return t.openPath(file, info, tag)
		}
	}
	if surelyFile || pathForm.MatchString(name) || name == "" {
		return errors.Unwrap(statErr)
	}
	return t.openNamed(ctx, errors.Unwrap(statErr))
}

// openNumber opens a process. One short id in 300 is all digits too, but longer than any pid; a pid whose
// process has ended must not be taken for the beginning of an id.
func (t *Target) openNumber(ctx context.Context, digits string) error {
	const shortID = 12
	if digits == t.Name && len(digits) >= shortID {
		return t.openNamed(ctx, errNoProcess)
	}
	pid, err := strconv.Atoi(digits)
	if err != nil {
		return errNoProcess
	}
	return t.openProcess(pid)
}

func (t *Target) openPath(name string, info fs.FileInfo, tag string) error {
	name, err := filepath.Abs(name)
	switch {
	case err != nil:
		return err
	case !info.IsDir() && filepath.Base(name) == "config.json":
		return t.openBundle(filepath.Dir(name))
	case !info.IsDir():
		file, err := os.Open(name)
		if err != nil {
			return errors.Unwrap(err)
		}
		return t.openArchive(file, tag)
	case isLayout(name):
		t.Kind = Layout
		return t.hold(image.OpenLayout(name, tag))
	case holds(name, "config.json") && !isRootfs(name):
		return t.openBundle(name)
	}
	t.Kind, t.Supplied, t.Doubtful = Rootfs, true, !isRootfs(name)
	t.Root, err = rootfs.Open(name)
	if err == nil {
		t.closers = append(t.closers, t.Root.Close)
	}
	return err
}

func holds(dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

func isRootfs(dir string) bool {
	return holds(dir, "usr", "lib", "etc", "nix") && (!holds(dir, "rootfs") || !holds(dir, "config.json"))
}

func isLayout(dir string) bool {
	return holds(dir, "oci-layout", "index.json", "manifest.json") && !isRootfs(dir) && !holds(dir, "config.json")
}

func (t *Target) openArchive(file *os.File, tag string) error {
	t.Kind = Archive
	return t.hold(image.OpenArchive(file, tag))
}

func (t *Target) pull(ctx context.Context, reference string) error {
	t.Kind = Registry
	t.Image = reference
	return t.hold(image.Pull(ctx, reference))
}

func (t *Target) hold(img *image.Image, err error) error {
	if err != nil {
		return err
	}
	t.openImage = func(*image.Progress) (*image.Image, error) { return img, nil }
	t.closers = append(t.closers, img.Close)
	return nil
}
