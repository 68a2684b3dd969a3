package host

import (
	"fmt"
	"os"
	"path"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// apptainerDir is where the option --nv of Apptainer and Singularity binds the host's libraries. It
// takes their names from the host's loader cache, so most have no release in them.
const apptainerDir = "/.singularity.d/libs"

// apptainerSet returns the driver that Apptainer has bound, or nil and no error outside Apptainer.
func (h *Host) apptainerSet() (*driver.Set, error) {
	set := SetIn(h.Root, apptainerDir, "")
	if set == nil {
		return nil, nil
	}
	mountinfo, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	// The host's cache leads to what is installed, which after an upgrade is not what the kernel runs.
	for _, lib := range set.Libraries {
		release := boundRelease(string(mountinfo), h.Root.HostPath(lib.File.Path))
		if release != "" && release != h.Release {
			return nil, h.otherRelease(apptainerDir, release)
		}
	}
	set.Release = h.Release
	for _, member := range driver.Members {
		if member.ABI != "" {
			continue
		}
		// This one's SONAME holds the release, so it could not be looked for without.
		file, err := findMember(h.Root, []string{apptainerDir}, member, h.Release)
		if rootfs.Fatal(err) {
			return nil, err
		}
		if err == nil {
			lib := driver.Library{Stem: member.Stem, SONAME: member.SONAME(h.Release), File: file}
			set.Libraries = append(set.Libraries, lib)
		}
	}
	return set, nil
}

// boundRelease gives the release in the name of the file that is mounted at a path, or else in that
// path. mountinfo shows a bind's source by its real name, as the root of the mount.
func boundRelease(mountinfo, at string) driver.Release {
	const rootField, pointField = 3, 4
	name := at
	for line := range strings.Lines(mountinfo) {
		fields := strings.Fields(line)
		if len(fields) > pointField && fields[pointField] == at { // a later mount covers an earlier
			name = strings.TrimSuffix(fields[rootField], "//deleted")
		}
	}
	_, release := driver.SplitName(path.Base(name))
	return release
}

// otherRelease is the error for libraries that the running kernel module would refuse.
func (h *Host) otherRelease(dir string, release driver.Release) error {
	return &Lack{
		fmt.Sprintf("the kernel runs driver %s, but the libraries in %s are %s", h.Release, h.Root.HostPath(dir), release),
		"reboot or reload the kernel module",
	}
}
