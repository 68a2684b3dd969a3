package host

import (
	"bytes"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/driver"
	"cudafit/internal/elfinfo"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// Supply is all of the driver, beyond a set, that a container needs when no other tool mounts it.
type Supply struct {
	Root      *rootfs.Root // the tree that Libraries lie in
	Libraries []driver.Library
	Files     []SuppliedFile
	Links     []SuppliedLink
	// DRMLinks are udev's names in DRMLinkDir, by which graphics libraries get from a PCI address to a node.
	DRMLinks []SuppliedLink
	// Params, if not nil, is what the container is to read in rootfs.DriverParams.
	Params []byte
	// Gaps name what could not be read outside Root, whose Err has the rest. CUDA runs without all of it.
	Gaps []string
}

// SuppliedFile is a tool, a data file or a socket, and the path that it has in a container.
type SuppliedFile struct {
	Path string
	Root *rootfs.Root
	File rootfs.Node
	Data []byte // if not nil, the content to give it in place of File's
	// Interpreter is the loader that a tool asks for. NixOS and Talos point it at a glibc of their own.
	Interpreter string
}

// SuppliedLink is a further name for a library, below the container's library directory, or for a DRM node.
type SuppliedLink struct{ Name, Target string }

// Where a container gets things.
const (
	ToolDir     = "/usr/bin"
	FirmwareDir = "/lib/firmware/nvidia" // holds one directory for each release
	DRMLinkDir  = "/dev/dri/by-path"
)

var (
	tools = []string{
		"nvidia-smi", "nvidia-debugdump", "nvidia-persistenced", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server",
		"nvidia-imex", "nvidia-imex-ctl",
	}
	// dataFiles maps a path below /etc or a share directory to where a container gets it.
	dataFiles = [][2]string{
		{"glvnd/egl_vendor.d/10_nvidia.json", "/usr/share"},
		{"egl/egl_external_platform.d/09_nvidia_wayland2.json", "/usr/share"},
		{"egl/egl_external_platform.d/10_nvidia_wayland.json", "/usr/share"},
		{"egl/egl_external_platform.d/15_nvidia_gbm.json", "/usr/share"},
		{"egl/egl_external_platform.d/20_nvidia_xcb.json", "/usr/share"},
		{"egl/egl_external_platform.d/20_nvidia_xlib.json", "/usr/share"},
		{"vulkan/icd.d/nvidia_icd.json", "/etc"},
		{"vulkan/icd.d/nvidia_icd.x86_64.json", "/etc"},
		{"vulkan/icd.d/nvidia_icd.aarch64.json", "/etc"},
		{"vulkan/icd.d/nvidia_layers.json", "/etc"},
		{"vulkan/implicit_layer.d/nvidia_layers.json", "/etc"},
		{"OpenCL/vendors/nvidia.icd", "/etc"},
		{"nvidia/nvoptix.bin", "/usr/share"},
	}
	sockets = []string{"/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket"}
	// ownVersions are the stems of the driver's libraries whose file names need not carry its release.
	ownVersions = []string{
		"libnvidia-api.so", "libnvidia-egl-gbm.so", "libnvidia-egl-wayland.so", "libnvidia-egl-wayland2.so",
		"libnvidia-egl-xcb.so", "libnvidia-egl-xlib.so", driver.NVML, "libdxcore.so",
	}
	plugins = []SuppliedLink{
		{"gbm/nvidia-drm_gbm.so", "libnvidia-allocator.so.1"},
		{"libGLX_indirect.so.0", "libGLX_nvidia.so.0"},
		{"vdpau/libvdpau_nvidia.so.1", "libvdpau_nvidia.so.1"},
	}
)

// Supply lists what exists of the driver now. machine is the tree "/", where the daemons' sockets are.
func (h *Host) Supply(machine *rootfs.Root) Supply {
	s := Supply{Root: h.Root}
	if h.Set == nil {
		return s
	}
	s.Libraries = h.Libraries()
	for _, link := range plugins {
		if slices.ContainsFunc(s.Libraries, func(lib driver.Library) bool { return lib.SONAME == link.Target }) {
			s.Links = append(s.Links, link)
		}
	}
	prefix := path.Dir(h.Set.Dir) // an installation under one prefix keeps bin and share beside lib64
	for _, tool := range tools {
		s.add(h.Root, ToolDir+"/"+tool, tool, prefix+"/bin", "/usr/bin", "/usr/sbin", "/bin", "/usr/local/bin",
			"/run/current-system/sw/bin", "/usr/libexec/nvidia/tesla/bin", "/opt/bin", h.Set.Dir)
	}
	for _, file := range dataFiles {
		s.add(h.Root, file[1]+"/"+file[0], file[0], prefix+"/share", prefix+"/etc", prefix, "/etc", "/usr/share",
			"/usr/local/share", "/run/opengl-driver/share", "/run/opengl-driver/etc")
	}
	s.add(h.Root, "/usr/share/nvidia/nvoptix.bin", "nvoptix.bin", h.Set.Dir)
	s.addOpenCLVendor()
	s.addParams(h.ProcDir + "/params")
	for _, dir := range firmwareDirs(prefix) {
		images, _ := h.Root.Glob(dir + "/nvidia/" + string(h.Release) + "/*.bin*") // the host is within the limits
		for _, image := range images {
			s.add(h.Root, path.Join(FirmwareDir, string(h.Release), path.Base(image)), image, "/")
		}
	}
	for _, socket := range sockets {
		s.add(h.Root, socket, socket, "/", "/var")
		s.add(machine, socket, socket, "/")
	}
	s.noteGap(machine.Err())
	s.addDRMLinks(h.DevDir + "/dri/by-path")
	return s
}

// noteGap passes over an error which only says that the host has no such thing.
func (s *Supply) noteGap(err error) {
	if rootfs.Fatal(err) {
		s.Gaps = append(s.Gaps, "left out: "+err.Error())
	}
}

func (s *Supply) addDRMLinks(dir string) {
	links, err := os.ReadDir(dir)
	s.noteGap(err)
	for _, link := range links {
		target, err := os.Readlink(dir + "/" + link.Name())
		s.noteGap(err)
		if err == nil {
			s.DRMLinks = append(s.DRMLinks, SuppliedLink{link.Name(), "../" + path.Base(target)})
		}
	}
}

// addParams takes the kernel module's list of parameters, and switches off the one that has the driver's
// libraries make a node for every GPU. It adds nothing if the host shows no list with that one on.
func (s *Supply) addParams(file string) {
	params, err := os.ReadFile(file)
	s.noteGap(err)
	before, after, isOn := bytes.Cut(params, []byte("ModifyDeviceFiles: 1\n"))
	if err == nil && isOn {
		s.Params = slices.Concat(before, []byte("ModifyDeviceFiles: 0\n"), after)
	}
}

// addOpenCLVendor writes the file by which OpenCL finds the driver, which some hosts do not install.
func (s *Supply) addOpenCLVendor() {
	const vendorFile = "/etc/OpenCL/vendors/nvidia.icd"
	i := slices.IndexFunc(s.Libraries, func(lib driver.Library) bool { return lib.Stem == driver.OpenCL })
	if i >= 0 && !s.has(vendorFile) {
		s.Files = append(s.Files, SuppliedFile{Path: vendorFile, Data: []byte(s.Libraries[i].SONAME + "\n")})
	}
}

func (s *Supply) has(dest string) bool {
	return slices.ContainsFunc(s.Files, func(f SuppliedFile) bool { return f.Path == dest })
}

// firmwareDirs are in the order in which the kernel searches them, after that of a driver under one prefix.
func firmwareDirs(prefix string) []string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad address
	kernel := unix.ByteSliceToString(name.Release[:])
	return []string{
		prefix + "/firmware", "/lib/firmware/updates/" + kernel, "/lib/firmware/updates", "/lib/firmware/" + kernel,
		"/lib/firmware", "/usr/lib/firmware",
	}
}

// add takes the first of dirs that holds name, unless dest is served already.
func (s *Supply) add(root *rootfs.Root, dest, name string, dirs ...string) {
	if s.has(dest) {
		return
	}
	for _, dir := range dirs {
		file, err := root.Stat(path.Join(dir, name))
		if err != nil || (!file.IsRegular() && !file.IsSocket()) {
			continue
		}
		supplied := SuppliedFile{Path: dest, Root: root, File: file}
		root.Tolerate(func() { // a file that cannot be read, as one with a lease on it, is supplied as it is
			if ext := path.Ext(name); ext == ".json" || ext == ".icd" {
				if text, err := root.Read(file, loader.MaxTextSize); err == nil {
					supplied.Data = withoutDirs(text)
				}
			}
			if path.Dir(dest) == ToolDir {
				supplied.Interpreter = interpreterOf(root, file)
			}
		})
		s.Files = append(s.Files, supplied)
		return
	}
}

func interpreterOf(root *rootfs.Root, tool rootfs.Node) string {
	f, err := root.Open(tool)
	if err != nil {
		return ""
	}
	defer f.Close()
	interpreter, _ := elfinfo.Interpreter(f, tool.Size) // a script or a static program has none
	return interpreter
}

// withoutDirs cuts the host's directory from each library that a vendor file names, as those of
// Fedora and NixOS do, so that the container's loader searches for it.
func withoutDirs(text []byte) []byte {
	parts := bytes.Split(text, []byte(`"`))
	for i, part := range parts {
		name := part[bytes.LastIndexByte(part, '/')+1:]
		if bytes.HasPrefix(part, []byte("/")) && bytes.Contains(name, []byte(".so")) {
			parts[i] = name
		}
	}
	return append([]byte{}, bytes.Join(parts, []byte(`"`))...)
}

// Libraries lists all of the driver beyond a set. It takes every library that carries the kernel
// driver's release in its name, so that one which a later driver adds needs no change here.
func (h *Host) Libraries() []driver.Library {
	suffix := []byte(".so." + string(h.Set.Release))
	isDrivers := func(name []byte) bool {
		hasStem := func(stem string) bool { return bytes.HasPrefix(name, []byte(stem)) }
		return hasStem("lib") && (bytes.HasSuffix(name, suffix) || slices.ContainsFunc(ownVersions, hasStem))
	}
	rank := func(name string) int {
		if strings.HasSuffix(name, string(suffix)) {
			return 0
		}
		return len(name)
	}
	var libraries []driver.Library
	for _, name := range h.driverDirs() {
		dir, err := h.Root.Stat(name)
		if err != nil {
			continue
		}
		names, _, _ := h.Root.List(dir, isDrivers) // a failure stays in the root's Err
		// A release's own file goes first, and else the shortest name, which is the link to the file in use.
		slices.SortStableFunc(names, func(a, b string) int { return rank(a) - rank(b) })
		for _, name := range names {
			lib, ok := h.suppliedLibrary(dir, name)
			sameStem := func(other driver.Library) bool { return other.Stem == lib.Stem }
			if ok && !slices.ContainsFunc(libraries, sameStem) {
				libraries = append(libraries, lib)
			}
		}
	}
	return libraries
}

func (h *Host) suppliedLibrary(dir rootfs.Node, name string) (driver.Library, bool) {
	stem, _ := driver.SplitName(name)
	if member, ok := driver.MemberOf(stem); (ok && member.ABI != "") || strings.HasPrefix(stem, "libnvidia-gtk") {
		return driver.Library{}, false
	}
	file, err := h.Root.Stat(path.Join(dir.Path, name))
	if err != nil {
		return driver.Library{}, false
	}
	_, release := driver.SplitName(path.Base(file.Path))
	if companion, known := driver.CompanionOf(stem); known && release == h.Set.Release && file.IsRegular() && file.Size > 0 {
		return driver.Library{Stem: stem, SONAME: companion.SONAME(""), File: file}, true
	}
	info, err := inspect(h.Root, file)
	if own, _ := driver.SplitName(info.SONAME); own == stem && !strings.Contains(info.SONAME, "/") {
		name = info.SONAME
	}
	current := release == "" || release == h.Set.Release
	return driver.Library{Stem: stem, SONAME: name, File: file}, err == nil && current
}
