package plan

import (
	"path"
	"slices"
	"strings"

	"cudafit/internal/discover"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

const (
	// filesDir, in the tmpfs, holds the supplied tools and data files under their usual paths.
	filesDir = "files"
	varRun   = "/var/run"
)

// Paths lists the paths in a container that Make must know about, beyond the inventory.
func Paths(inventory *discover.Inventory, supply host.Supply) []string {
	paths := []string{InfoDir, DriverDir, spareDir, loader.CachePath, loader.ConfPath, loader.DropIn}
	waysBack, _ := inventory.Root.Glob(FirstDir + "/lib*") // the root's Err keeps an I/O error
	paths = append(paths, waysBack[:min(len(waysBack), discover.MaxCopies)]...)
	if inventory.Search.Musl != nil {
		paths = append(paths, loader.MuslPath())
	}
	if inventory.Search.Nix {
		paths = append(paths, loader.NixDir)
	}
	if len(supply.Files) > 0 {
		paths = append(paths, host.FirmwareDir, varRun)
	}
	for _, file := range supply.Files {
		paths = append(paths, file.Path)
		switch {
		case path.Dir(file.Path) == host.ToolDir:
			paths = append(paths, loadersFor(file)...)
		case file.File.IsSocket():
			paths = append(paths, "/var"+file.Path)
		}
	}
	if supply.Params != nil {
		paths = append(paths, rootfs.DriverParams)
	}
	for _, drm := range supply.DRMLinks {
		paths = append(paths, path.Join(host.DRMLinkDir, drm.Name), path.Join(host.DRMLinkDir, drm.Target))
	}
	p := planner{Input: Input{Inventory: inventory}}
	libraryDir, _ := p.libraryDir(inventory.Search.Defaults)
	for _, plugin := range supply.Links {
		paths = append(paths, path.Join(libraryDir, plugin.Name))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// loadersFor lists the loader that a tool asks for, and then where an image has its own.
func loadersFor(tool host.SuppliedFile) []string {
	if !path.IsAbs(tool.Interpreter) {
		return nil
	}
	name := path.Base(tool.Interpreter)
	return []string{tool.Interpreter, "/lib64/" + name, "/lib/" + name}
}

// nodeOf is a directory that was searched, or else the nearest above it that exists.
func (p *planner) nodeOf(unsafePath string, dir *discover.Dir) rootfs.Node {
	if dir != nil {
		return dir.Node
	}
	if site, known := p.Sites[unsafePath]; known {
		return site.Dir
	}
	return p.Inventory.Root.Top()
}

// supplyFiles shows the driver's tools and data files in the tmpfs, and leads their usual paths there:
// by a link where the image has nothing, and by a mount, as NVIDIA's toolkit does, where it has a file of its own.
func (p *planner) supplyFiles() {
	// One link serves all firmware, so that no release's name stays in the rootfs.
	linkFirmware := !p.Sites[host.FirmwareDir].Resolves
	for _, file := range p.Supply.Files {
		name := filesDir + file.Path
		if file.Data != nil {
			p.addFile(File{Name: name, Data: file.Data})
		} else {
			p.addFile(File{Name: name, Root: file.Root, Source: file.File})
		}
		if linkFirmware && strings.HasPrefix(file.Path, host.FirmwareDir+"/") {
			p.linkIfFree(host.FirmwareDir, path.Join(p.Tmpfs, filesDir, host.FirmwareDir))
			continue
		}
		if !p.writeVendorFile(file) {
			p.lead(file.Path, name)
		}
		switch {
		case path.Dir(file.Path) == host.ToolDir:
			p.lendLoader(file)
		case file.File.IsSocket() && !p.Sites[varRun].Entry.IsLink(): // the libraries connect to /var/run
			p.lead("/var"+file.Path, name)
		}
	}
	libraryDir, _ := p.libraryDir(p.Inventory.Search.Defaults)
	for _, plugin := range p.Supply.Links {
		p.linkIfFree(path.Join(libraryDir, plugin.Name), path.Join(p.Tmpfs, plugin.Target))
	}
	p.coverParams()
	for _, drm := range p.Supply.DRMLinks { // only those of the container's own nodes
		if p.Sites[path.Join(host.DRMLinkDir, drm.Target)].Resolves {
			p.linkIfFree(path.Join(host.DRMLinkDir, drm.Name), drm.Target)
		}
	}
}

// coverParams keeps the driver's libraries from making nodes for GPUs that the container was not given.
func (p *planner) coverParams() {
	file := p.Sites[rootfs.DriverParams].Entry
	if file.Path == rootfs.DriverParams && !file.IsLink() && !file.IsDir() {
		p.addFile(File{Name: ".params", Data: p.Supply.Params})
		p.mountOn(file.Node, ".params")
	}
}

// writeVendorFile makes OpenCL's vendor file an ordinary one, and reports whether it is. Many entrypoints
// write it themselves, which would fail on a mount or through a link into the tmpfs.
func (p *planner) writeVendorFile(file host.SuppliedFile) bool {
	if path.Ext(file.Path) != ".icd" || file.Data == nil {
		return false
	}
	site := p.Sites[file.Path]
	if site.Resolves && site.File.Size > 0 {
		// One that only has room for the SONAME names no directory, and so is as good as the host's.
		return site.File.Size <= int64(len(file.Data))+1
	}
	if site.Resolves && p.canReplace(file.Path) { // an empty file, which the OpenCL loader passes over
		p.write(Write{Path: path.Dir(file.Path) + "/cudafit.icd", Link: path.Join(p.Tmpfs, filesDir, file.Path), Optional: true})
		return true
	}
	if site.Exists() || !p.canReplace(file.Path) {
		return false
	}
	p.write(Write{Path: file.Path, Data: file.Data, Optional: true})
	return true
}

// linkIfFree makes a link where there is nothing, or only one of cudafit's.
func (p *planner) linkIfFree(at, target string) {
	site := p.Sites[at]
	switch {
	case site.Entry.Link == target || (site.Exists() && !isOwn(site.Entry.Link)):
	case p.writable(site.Dir):
		p.write(Write{Path: at, Link: target, Was: site.Entry.Link, Optional: true})
	default:
		p.Warnings = append(p.Warnings, "left out: "+at+" cannot be written")
	}
}

// lead makes a path give the tmpfs's file of the given name. A file that is mounted there is the user's choice,
// and stays.
func (p *planner) lead(at, name string) {
	switch site := p.Sites[at]; {
	case !site.Exists() || isOwn(site.Entry.Link):
		p.linkIfFree(at, path.Join(p.Tmpfs, name))
	case !site.Entry.IsDir() && p.Owned[site.Entry.Mount] && site.Entry.Mount == site.Dir.Mount:
		p.mountOn(site.Entry.Node, name)
	}
}

// lendLoader lets the image's own loader answer for one that only the host has. NVIDIA builds its
// tools for any glibc.
func (p *planner) lendLoader(tool host.SuppliedFile) {
	loaders := loadersFor(tool)
	i := slices.IndexFunc(loaders, func(at string) bool { return p.Sites[at].Resolves })
	if i > 0 {
		p.linkIfFree(loaders[0], loaders[i])
	}
}
