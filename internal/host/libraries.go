package host

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"cudafit/internal/driver"
	"cudafit/internal/elfinfo"
	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
	"cudafit/internal/rootfs"
)

// libraryDirs are the places in a driver root where systems keep the driver's libraries.
func libraryDirs() []string {
	multiarch := "/usr/lib/" + loader.Multiarch()
	bottlerocket := "/" + strings.Replace(loader.Multiarch(), "-", "-bottlerocket-", 1) + "/sys-root"
	return append(loader.SystemDirs(),
		multiarch+"/nvidia/current",                        // Debian's own packages
		"/home/kubernetes/bin/nvidia/lib64",                // GKE
		"/var/lib/nvidia/lib64", "/usr/local/nvidia/lib64", // COS
		loader.NixDir,
		"/usr/local/glibc/usr/lib", "/usr/local/glibc/lib", "/usr/local/lib", // Talos
		"/usr/lib/nvidia/tesla", bottlerocket+"/usr/lib/nvidia/tesla",
		"/opt/nvidia/current/usr/lib64", // Flatcar
		"/",
	)
}

func jetsonDirs() []string {
	multiarch := "/usr/lib/" + loader.Multiarch()
	return []string{
		multiarch + "/nvidia",
		multiarch + "/tegra",
		"/opt/nvidia/l4t-gpu-libs/nvgpu",
		"/opt/nvidia/l4t-gpu-libs/openrm",
		multiarch,
	}
}

// WSLDir is where WSL2 shows Windows's driver.
const WSLDir = "/usr/lib/wsl/lib"

// findSet goes by the kernel driver's release and not by links: after an upgrade on disk the links
// lead to libraries that the running module would refuse.
func (h *Host) findSet() (*driver.Set, error) {
	dirs, release := libraryDirs(), h.Release
	switch h.Platform {
	case driver.WSL:
		dirs, release = []string{WSLDir}, ""
	case driver.Jetson:
		dirs, release = jetsonDirs(), ""
	case driver.Linux:
	}
	if set := firstSet(h.Root, dirs, release); set != nil {
		return set, nil
	}
	cached := h.cachedDirs()
	if h.Platform == driver.Linux {
		if set := firstSet(h.Root, cached, release); set != nil {
			return set, nil
		}
		if set, err := h.apptainerSet(); set != nil || err != nil {
			return set, err
		}
		if other := firstSet(h.Root, append(dirs, cached...), ""); other != nil && other.Release != "" {
			return nil, h.otherRelease(other.Dir, other.Release)
		}
	}
	return nil, &Lack{
		fmt.Sprintf("no usable %s.%s under %s", driver.Libcuda, fileVersion(release), h.Root.HostPath("/")),
		"install the driver's libraries, or name their place with --driver-root",
	}
}

// Lack is why a host has no set of libraries, and what to do about it.
type Lack struct{ Cause, Fix string }

func (l *Lack) Error() string { return l.Cause + "; " + l.Fix }

func fileVersion(release driver.Release) string {
	if release == "" {
		return "1"
	}
	return string(release)
}

// cachedDirs asks the host's loader cache. A missing or corrupt one names nothing, and a failed
// read stays in the root's Err.
func (h *Host) cachedDirs() []string {
	data, _ := h.Root.ReadFile(loader.CachePath, ldcache.MaxSize)
	cache, err := ldcache.Parse(data)
	if err != nil {
		return nil
	}
	var dirs []string
	for entry := range cache.Entries(func(name []byte) bool { return string(name) == driver.LibcudaSONAME }) {
		dirs = append(dirs, path.Dir(entry.Path))
		if file, err := h.Root.Stat(entry.Path); err == nil {
			dirs = append(dirs, path.Dir(file.Path))
		}
	}
	return dirs
}

func firstSet(root *rootfs.Root, dirs []string, release driver.Release) *driver.Set {
	for _, dir := range dirs {
		if set := SetIn(root, dir, release); set != nil {
			return set
		}
	}
	return nil
}

// SetIn returns the libraries of the given release that lie in dir, or nil without a sound libcuda.
// With no release it takes what libcuda.so.1 leads to. It is for a set that is known to match the
// kernel driver, which need not be whole: an installation may leave out the compilers.
func SetIn(root *rootfs.Root, dir string, release driver.Release) *driver.Set {
	libcuda, err := root.Stat(path.Join(dir, driver.Libcuda+"."+fileVersion(release)))
	if err != nil {
		return nil
	}
	info, err := inspect(root, libcuda)
	if err != nil {
		return nil
	}
	if release == "" {
		_, release = driver.SplitName(path.Base(libcuda.Path))
	}
	set := &driver.Set{Root: root, Dir: path.Dir(libcuda.Path), Release: release, Note: driver.ParseNote(info.Note)}
	set.Libraries = []driver.Library{{Stem: driver.Libcuda, SONAME: driver.LibcudaSONAME, File: libcuda}}
	dirs := slices.Compact([]string{set.Dir, dir})
	if path.Base(set.Dir) == "current" { // Debian keeps some members two levels up
		dirs = append(dirs, path.Dir(path.Dir(set.Dir)))
	}
	for _, member := range driver.Members[1:] {
		file, err := findMember(root, dirs, member, release)
		if rootfs.Fatal(err) {
			return nil
		}
		if err == nil {
			set.Libraries = append(
				set.Libraries,
				driver.Library{Stem: member.Stem, SONAME: member.SONAME(release), File: file},
			)
		}
	}
	return set
}

func findMember(root *rootfs.Root, dirs []string, member driver.Member, release driver.Release) (rootfs.Node, error) {
	for _, dir := range dirs {
		for _, name := range slices.Compact([]string{member.Stem + "." + string(release), member.SONAME(release)}) {
			file, err := root.Stat(path.Join(dir, name))
			if rootfs.Fatal(err) {
				return file, err
			}
			if err != nil || !file.IsRegular() || file.Size == 0 {
				continue
			}
			if _, own := driver.SplitName(path.Base(file.Path)); own == "" || release == "" || own == release {
				return file, nil
			}
		}
	}
	return rootfs.Node{}, fs.ErrNotExist
}

// NVML finds the management library that matches the kernel driver.
func (h *Host) NVML() (rootfs.Node, bool) {
	lib, ok := h.Companion(driver.NVML)
	return lib.File, ok
}

// Companion finds the host's library with the given stem, which must be one of driver.Companions.
func (h *Host) Companion(stem string) (driver.Library, bool) {
	companion, known := driver.CompanionOf(stem)
	if h.Set == nil || !known {
		return driver.Library{}, false
	}
	file, err := findMember(h.Root, h.driverDirs(), companion, h.Set.Release)
	return driver.Library{Stem: stem, SONAME: companion.SONAME(""), File: file}, err == nil
}

// driverDirs are where the driver's libraries are, beside the set.
func (h *Host) driverDirs() []string {
	dirs := []string{h.Set.Dir, h.Set.Dir + "/vdpau"}
	if path.Base(h.Set.Dir) == "current" { // Debian keeps some two levels up
		dirs = append(dirs, path.Dir(path.Dir(h.Set.Dir)))
	}
	return dirs
}

// inspect reads a library's headers, unless another container holds a lease on it: then its name must do.
func inspect(root *rootfs.Root, file rootfs.Node) (info elfinfo.Info, err error) {
	root.Tolerate(func() { info, err = driver.Inspect(root, file) })
	switch {
	case rootfs.IsLeased(err):
		return elfinfo.Info{}, nil
	case rootfs.Fatal(err): // so that the root's Err has it
		return driver.Inspect(root, file)
	}
	return info, err
}
