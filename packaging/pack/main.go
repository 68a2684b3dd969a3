// Command pack builds cudafit's packages, or installs their files. The Makefile runs it.
package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"cudafit/internal/atomicfile"
	"cudafit/packaging/deb"
	"cudafit/packaging/payload"
	"cudafit/packaging/rpm"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run() error {
	var b payload.Build
	flag.StringVar(&b.Version, "version", "", "the version of the programs")
	flag.StringVar(&b.Bin, "bin", "bin", "where the programs are; for packages, in its linux-ARCH")
	flag.StringVar(&b.Arch, "arch", runtime.GOARCH, "the architecture of the programs to install")
	flag.StringVar(&b.Prefix, "prefix", payload.SystemPrefix, "where to install")
	flag.StringVar(&b.Maintainer, "maintainer", "", "NAME <ADDRESS>, for the packages")
	flag.StringVar(&b.Go, "go", "go", "the go command")
	epoch := flag.Int64("time", 0, "the date of all files, in seconds since 1970")
	dest := flag.String("dest", "", "the directory for the packages, or DESTDIR")
	key := flag.String("sign-key", "", "sign the packages with this key of gpg's")
	withTar := flag.Bool("tar", false, "also write a tar archive for each architecture")
	others := flag.String("with", "", "the names of other files in that directory, which get checksums too")
	flag.Parse()
	b.Time = time.Unix(*epoch, 0)

	action := map[string]func(*payload.Payload, string) error{
		"install":   (*payload.Payload).Install,
		"uninstall": (*payload.Payload).Uninstall,
	}[flag.Arg(0)]
	switch {
	case flag.Arg(0) == "packages" && flag.NArg() > 1:
		return writePackages(b, flag.Args()[1:], release{*dest, *key, *withTar, strings.Fields(*others)})
	case action == nil:
		return errors.New("usage: pack [FLAG...] install | uninstall | packages ARCH [ARCH...]")
	}
	p, err := payload.Collect(b)
	if err != nil {
		return err
	}
	return action(p, *dest)
}

// release says where packages go, and with what.
type release struct {
	dir, key string
	tar      bool
	others   []string
}

// writePackages writes a deb and an rpm for each architecture, and their checksums.
func writePackages(b payload.Build, arches []string, r release) error {
	dir, key := r.dir, r.key
	builds := []func(*payload.Payload) (string, []byte, error){deb.Build, rpm.Build}
	if r.tar {
		builds = append(builds, archive)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if key != "" {
		b.Sign = func(data []byte) ([]byte, error) { return sign(key, data) }
	}
	var sums []byte
	bin := b.Bin
	for _, arch := range arches {
		b.Arch = arch
		b.Bin = filepath.Join(bin, "linux-"+arch)
		p, err := payload.Collect(b)
		if err != nil {
			return err
		}
		for _, build := range builds {
			name, content, err := build(p)
			if err == nil {
				err = atomicfile.WriteVolatile(filepath.Join(dir, name), content, 0o644)
			}
			if err != nil {
				return err
			}
			fmt.Println(filepath.Join(dir, name))
			sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
		}
	}
	for _, name := range r.others {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(content), name)
	}
	if err := atomicfile.WriteVolatile(filepath.Join(dir, "SHA256SUMS"), sums, 0o644); err != nil || key == "" {
		return err
	}
	signature, err := sign(key, sums, "--armor")
	if err != nil {
		return err
	}
	return atomicfile.WriteVolatile(filepath.Join(dir, "SHA256SUMS.asc"), signature, 0o644)
}

// archive is for a host without a package manager, to be unpacked in /usr/local. It lists no directories, so that
// those of the host keep their modes, and one that is a link stays one.
func archive(system *payload.Payload) (name string, content []byte, err error) {
	b := system.Build
	b.Prefix = "/usr/local"
	p, err := payload.Collect(b)
	if err != nil {
		return "", nil, err
	}
	for i := range p.Files {
		p.Files[i].Path = strings.TrimPrefix(p.Files[i].Path, b.Prefix)
	}
	content, err = payload.Tarball(nil, p.Files, p.Time)
	return fmt.Sprintf("%s-%s-linux-%s.tar.gz", payload.Name, p.Version, p.Arch), content, err
}

// sign leaves the key to gpg, which may have it in an agent or on a card.
func sign(key string, data []byte, flags ...string) ([]byte, error) {
	args := []string{"--detach-sign", "--digest-algo", "SHA256", "--local-user", key, "--output", "-"}
	gpg := exec.Command("gpg", append(args, flags...)...)
	gpg.Stdin = bytes.NewReader(data)
	gpg.Stderr = os.Stderr
	signature, err := gpg.Output()
	if err != nil {
		return nil, fmt.Errorf("sign with the key %s: gpg: %w", key, err)
	}
	return signature, nil
}
