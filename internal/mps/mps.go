// Package mps finds out what a container has of NVIDIA's Multi-Process Service.
package mps

import (
	"cmp"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"cudafit/internal/choose"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

const (
	variable   = "CUDA_MPS_PIPE_DIRECTORY"
	usualDir   = "/tmp/nvidia-mps"
	maxOfProc  = 1 << 20
	serverTime = 500 * time.Millisecond
)

// Find looks at a process's MPS directory. Under `cudafit run`, which has no volumes, every directory is shared.
func Find(root *rootfs.Root, p loader.Process, inContainer bool) choose.MPS {
	shared := func(n rootfs.Node) bool { return !inContainer || n.Mount != root.Top().Mount }
	dir, err := root.Stat(p.Abs(cmp.Or(p.Getenv(variable), usualDir)))
	if err != nil {
		return choose.MPS{}
	}
	control, err := root.Stat(dir.Path + "/control")
	if err != nil || !control.IsSocket() || !shared(control) {
		return choose.MPS{Shared: inContainer && shared(dir)}
	}
	pid, listening := root.Listener(control)
	if !listening { // NVIDIA's runtime mounts such a leftover into every container
		return choose.MPS{Shared: inContainer && p.Getenv(variable) != ""}
	}
	return choose.MPS{Shared: true, Serving: true, Release: releaseOf(pid)}
}

// releaseOf is the release of the libcuda that a process has loaded, or else the one that its loader would take:
// the daemon that listens loads none itself, and starts a server that does. It is empty if that cannot be learnt.
func releaseOf(pid int) driver.Release {
	dir := "/proc/" + strconv.Itoa(pid)
	for line := range strings.Lines(readProc(dir + "/maps")) {
		stem, release := driver.SplitName(path.Base(strings.TrimSuffix(strings.TrimSpace(line), " (deleted)")))
		if stem == driver.Libcuda && release != "" {
			return release
		}
	}
	root, err := rootfs.Open(dir + "/root")
	if err != nil {
		return ""
	}
	defer root.Close()
	root.SetDeadline(time.Now().Add(serverTime))
	server := loader.Process{Cwd: "/", Env: strings.Split(readProc(dir+"/environ"), "\x00")}
	inventory, err := discover.Scan(root, server, discover.Options{})
	if libcuda, found := inventory.Resolve(driver.LibcudaSONAME); found && err == nil {
		return libcuda.Release
	}
	return ""
}

// readProc gives nothing for a process that has ended or is another user's.
func readProc(name string) string {
	file, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxOfProc)) // a part may do
	return string(text)
}
