// Package deb writes the Debian package.
package deb

import (
	"bytes"
	"crypto/md5"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cudafit/packaging/files"
	"cudafit/packaging/payload"
)

//go:embed preinst postinst prerm postrm
var scripts embed.FS

//go:embed lintian-overrides
var overrides []byte

// notOwned begins the directories that preinst makes, and that the archive leaves out. dpkg deletes a package's
// empty directories along with it, and CRI-O never watches hooks.d again once that has been deleted.
const notOwned = payload.SystemPrefix + "/share/containers/"

// Build returns the package's file name and content.
func Build(p *payload.Payload) (name string, content []byte, err error) {
	version, revision := p.PackageVersion()
	version += "-" + revision
	changelog := fmt.Sprintf("%s (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n",
		payload.Name, version, p.Version, p.Maintainer, p.Time.UTC().Format(time.RFC1123Z))
	list := append(slices.Clone(p.Files),
		payload.File{Path: "/usr/share/doc/cudafit/changelog.Debian.gz", Data: payload.Gzip([]byte(changelog))},
		payload.File{Path: "/usr/share/lintian/overrides/cudafit", Data: overrides})
	controlList, err := controlFiles(p, version, list)
	if err != nil {
		return "", nil, err
	}
	control, controlErr := tarball(controlList, p.Time)
	data, dataErr := tarball(list, p.Time)
	if err := errors.Join(controlErr, dataErr); err != nil {
		return "", nil, err
	}

	format := []byte("2.0\n")
	archive := bytes.NewBufferString("!<arch>\n")
	addMember(archive, "debian-binary", format, p.Time)
	addMember(archive, "control.tar.gz", control, p.Time)
	addMember(archive, "data.tar.gz", data, p.Time)
	if p.Sign != nil { // as debsigs does, for debsig-verify
		signature, err := p.Sign(slices.Concat(format, control, data))
		if err != nil {
			return "", nil, err
		}
		addMember(archive, "_gpgorigin", signature, p.Time)
	}
	return fmt.Sprintf("%s_%s_%s.deb", payload.Name, version, p.Arch), archive.Bytes(), nil
}

func controlFiles(p *payload.Payload, version string, list []payload.File) ([]payload.File, error) {
	var sums, conffiles []byte
	kib := len(payload.Directories(list))
	for _, file := range list {
		kib += (len(file.Data) + 1023) / 1024
		if file.Kind == payload.Config {
			conffiles = fmt.Appendln(conffiles, file.Path)
		} else if file.Kind != payload.Link {
			sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(file.Data), file.Path[1:])
		}
	}
	control := fmt.Appendf(nil, `Package: %s
Version: %s
Architecture: %s
Maintainer: %s
Installed-Size: %d
Depends: libc6 (>= %s)
Section: admin
Priority: optional
Description: %s
 %s
`, payload.Name, version, p.Arch, p.Maintainer, kib, payload.GlibcFloor, payload.Summary,
		strings.NewReplacer("\n\n", "\n .\n ", "\n", "\n ").Replace(payload.Description))

	all := []payload.File{
		{Path: "/control", Data: control}, {Path: "/conffiles", Data: conffiles}, {Path: "/md5sums", Data: sums},
	}
	for _, name := range []string{"preinst", "postinst", "prerm", "postrm"} {
		body, err := scripts.ReadFile(name)
		if err != nil {
			return nil, err
		}
		script := files.Script(p.Prefix, string(body))
		all = append(all, payload.File{Path: "/" + name, Kind: payload.Program, Data: []byte(script)})
	}
	return all, nil
}

// tarball uses gzip, which every dpkg reads.
func tarball(list []payload.File, at time.Time) ([]byte, error) {
	dirs := slices.DeleteFunc(append([]string{""}, payload.Directories(list)...), func(dir string) bool {
		return strings.HasPrefix(dir+"/", notOwned)
	})
	return payload.Tarball(dirs, list, at)
}

// addMember appends a file to an ar archive, as deb(5) describes it.
func addMember(archive *bytes.Buffer, name string, data []byte, at time.Time) {
	fmt.Fprintf(archive, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", name, at.Unix(), 0, 0, 0o100644, len(data))
	archive.Write(data)
	if len(data)%2 == 1 {
		archive.WriteByte('\n')
	}
}
