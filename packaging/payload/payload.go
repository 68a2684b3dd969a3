// Package payload is the one list of what cudafit installs. The deb, the rpm and "make install" all take it.
package payload

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"cudafit/internal/config"
	"cudafit/packaging/files"
)

// What the packages say of themselves.
const (
	Name        = "cudafit"
	Summary     = "Newest working CUDA driver libraries for every GPU container"
	Description = `cudafit is an OCI hook. When a GPU container starts, it compares the CUDA
forward compatibility libraries in the image with the host's driver, and makes
the newest set that works on this host the only one that the container loads.

Podman and CRI-O use the hook as soon as it is installed. The package also
writes CDI specs, sets up other engines, and explains each choice.`
	// SystemPrefix is the prefix of the packages.
	SystemPrefix = "/usr"
	// HooksDir is where podman and CRI-O look for hooks, below that prefix.
	HooksDir = "share/containers/oci/hooks.d"
	// GlibcFloor is RHEL 8's glibc, the oldest that the probe is tested with.
	GlibcFloor = "2.28"
)

// Programs are the files in libexec/cudafit. The one other, cudafit, is in bin.
var Programs = []string{"cdi-gen", "cuda-probe", "nri-plugin", "oci-hook", "oci-runtime"}

// Kind is how a file is treated.
type Kind int

// The kinds.
const (
	Data Kind = iota
	Program
	Config // the operator's changes outlive an upgrade
	Doc
	Licence
	Link // its Data is its target
)

// File is one installed file.
type File struct {
	Path string
	Kind Kind
	Data []byte
}

// Mode is the file's permissions.
func (f File) Mode() fs.FileMode {
	switch f.Kind {
	case Program:
		return 0o755
	case Link:
		return 0o777
	default:
		return 0o644
	}
}

// Build says what to make a payload of. The working directory must be the top of the source tree.
type Build struct {
	Version    string
	Arch       string // as GOARCH
	Bin        string // holds the built programs
	Prefix     string
	Maintainer string
	Time       time.Time
	Go         string // the go command
	// Sign makes a detached OpenPGP signature. It is nil for packages that are not to be signed.
	Sign func(data []byte) ([]byte, error)
}

// Payload is the files of one build.
type Payload struct {
	Build
	// Files are sorted by path. So the hook is in place before the hooks.d file that names it, and
	// stays until after it when the list is removed backwards.
	Files []File
	// Licences is an SPDX expression for all the code in the programs.
	Licences string

	err error
}

var (
	versionForm = regexp.MustCompile(`^\d+(\.\d+)*([-~+][0-9A-Za-z.+~]+)?$`)
	// prefixForm leaves out what JSON, a unit or a shell script would need quoted.
	prefixForm = regexp.MustCompile(`^/[\pL\pN_./+@=,~-]*$`)
)

// Collect reads and makes all the files.
func Collect(b Build) (*Payload, error) {
	if !versionForm.MatchString(b.Version) {
		return nil, fmt.Errorf("the version %q is not like 1.2.3 or 1.2.3-rc1", b.Version)
	}
	if !prefixForm.MatchString(b.Prefix) {
		return nil, fmt.Errorf("PREFIX %q is not an absolute path of letters, digits and _ . / + @ = , ~ -", b.Prefix)
	}
	b.Prefix = strings.TrimSuffix(path.Clean(b.Prefix), "/")
	p := &Payload{Build: b}

	p.addFile("bin/cudafit", Program, filepath.Join(b.Bin, "cudafit"))
	for _, name := range Programs {
		p.addFile("libexec/cudafit/"+name, Program, filepath.Join(b.Bin, name))
	}
	p.add("bin/cudafit-cdi-gen", Link, []byte("../libexec/cudafit/cdi-gen"), nil)

	p.addText(HooksDir+"/zz-cudafit.json", Data)
	p.addText("share/selinux/packages/cudafit.cil", Data)
	p.addText("libexec/cudafit/99-cudafit.sh", Program)
	p.addText("lib/udev/rules.d/90-cudafit.rules", Data)
	for _, unit := range []string{"service", "path", "timer"} {
		p.addText("lib/systemd/system/cudafit-cdi."+unit, Data)
	}
	p.addText("lib/systemd/system/cudafit-nvidia-cdi.path", Data)
	p.addText("lib/systemd/system/cudafit-nvidia-cdi.service", Data)
	p.addText("lib/systemd/system/nvidia-cdi-refresh.service.d/50-cudafit.conf", Data)
	p.add("lib/systemd/system/multi-user.target.wants/cudafit-cdi.service", Link,
		[]byte("../cudafit-cdi.service"), nil)

	if strings.HasPrefix(b.Prefix+"/", SystemPrefix+"/") {
		p.addText(config.DefaultPath, Config)
	} else { // the programs read no other place, so this one is only an example
		p.addText("share/doc/cudafit/config.toml", Doc)
	}
	p.addManuals()
	p.addDocs()
	p.addLicences()

	slices.SortFunc(p.Files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return p, p.err
}

// add takes a path below the prefix, or an absolute one, and the error from making its data.
func (p *Payload) add(at string, kind Kind, data []byte, err error) {
	if !path.IsAbs(at) {
		at = p.Prefix + "/" + at
	}
	p.Files = append(p.Files, File{at, kind, data})
	p.err = errors.Join(p.err, err)
}

// addDocs keeps the layout of the source tree, so that the links between the pages hold.
func (p *Payload) addDocs() {
	const dir = "share/doc/cudafit/"
	for _, name := range []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"} {
		p.addFile(dir+name, Doc, name)
	}
	err := filepath.WalkDir("docs", func(source string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			p.addFile(dir+source, Doc, source)
		}
		return err
	})
	p.err = errors.Join(p.err, err)
}

func (p *Payload) addFile(at string, kind Kind, source string) {
	data, err := os.ReadFile(source)
	p.add(at, kind, data, err)
}

func (p *Payload) addText(at string, kind Kind) {
	p.add(at, kind, []byte(files.Text(path.Base(at), p.Prefix)), nil)
}

// PackageVersion is the version and revision for dpkg and rpm, which both sort 1.0~rc1 before 1.0.
func (p *Payload) PackageVersion() (version, revision string) {
	return strings.ReplaceAll(p.Version, "-", "~"), "1"
}

// Directories lists every directory above the files, parents first.
func Directories(list []File) []string {
	var dirs []string
	for _, file := range list {
		for dir := path.Dir(file.Path); dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// OwnDirectories lists the directories that hold only cudafit's files, parents first.
func (p *Payload) OwnDirectories() []string {
	return slices.DeleteFunc(Directories(p.Files), func(dir string) bool {
		belowPrefix := strings.TrimPrefix(dir+"/", p.Prefix+"/")
		return strings.HasPrefix(p.Prefix+"/", dir+"/") || !slices.Contains(strings.Split(belowPrefix, "/"), Name)
	})
}

// Gzip compresses as Debian asks for documents: at the best level, with no name and no time.
func Gzip(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression) // the level is valid
	_, _ = w.Write(data)                                    // a buffer takes all
	_ = w.Close()
	return out.Bytes()
}
