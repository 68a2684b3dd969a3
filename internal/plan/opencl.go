package plan

import (
	"path"
	"slices"

	"cudafit/internal/config"
	"cudafit/internal/driver"
	"cudafit/internal/elfinfo/shim"
	"cudafit/internal/rootfs"
)

// openCLName, in the tmpfs, holds the host's OpenCL library and the host's compilers, and nothing else.
const openCLName = ".opencl"

// addOpenCL has a shim answer for the host's OpenCL, which would otherwise get the compat's compilers.
func (p *planner) addOpenCL() {
	if p.OpenCL != nil {
		lib := library{Library: *p.OpenCL, needed: p.Supplying, isShim: true}
		lib.File = rootfs.Node{}
		p.libraries = append(p.libraries, lib)
	}
}

// shimFile is the shim under a name in the tmpfs, with all that it leads to.
func (p *planner) shimFile(name string) File {
	for _, lib := range append(slices.Clone(p.HostSet.Libraries), *p.OpenCL) {
		at := path.Join(openCLName, lib.SONAME)
		switch mounted, isMounted := p.mountedAt(library{Library: lib}); {
		case lib.Stem != driver.OpenCL && lib.Stem != driver.NVVM && lib.Stem != driver.PTXJIT:
		case isMounted && p.Method == config.AutoMethod && !p.Foreign && !p.OpenCLNamed && p.inOwnDir(): // nothing will cover it
			p.addLink(at, mounted)
		default:
			p.addFile(File{Name: at, Root: p.HostSet.Root, Source: lib.File})
		}
	}
	dir := path.Join(p.Tmpfs, openCLName)
	return File{Name: name, Data: shim.Library(p.OpenCL.SONAME, path.Join(dir, p.OpenCL.SONAME), dir)}
}
