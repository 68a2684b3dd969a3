// Package host reads the facts of the machine: its kernel driver, its GPUs and the driver's files.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// operatorRoot is where the GPU operator's driver container shows its files.
const operatorRoot = "/run/nvidia/driver"

// ErrNoDriver means that the machine runs no NVIDIA kernel driver.
var ErrNoDriver = errors.New("no NVIDIA kernel driver is loaded")

// Host is the machine's driver.
type Host struct {
	Root     *rootfs.Root // where the driver's files are
	ProcDir  string       // /proc/driver/nvidia, or what stands for it
	DevDir   string       // /dev, or what stands for it
	Platform driver.Platform
	Orin     bool
	NvGPU    bool           // a Jetson up to Orin, which needs a compat that is built for it
	Release  driver.Release // of the kernel driver; unknown on WSL2 and some Jetsons
	GPUs     []driver.GPU   // in the order of their PCI addresses, which is NVML's
	Set      *driver.Set    // the libraries that match the kernel driver; nil if there are none
	Missing  error          // why Set is nil
}

// Read looks at the machine as it is now. driverRoot is where the driver's files are; its
// proc/driver/nvidia and dev stand for the machine's where they exist. Without one, the GPU
// operator's is tried after "/".
func Read(driverRoot string) (*Host, error) {
	h, err := read(cmp.Or(driverRoot, "/"))
	if err != nil || driverRoot != "" || h.Set != nil {
		return h, err
	}
	other, err := read(operatorRoot)
	if err != nil { // most hosts have none, and h.Missing says what is wrong with this one
		return h, nil
	}
	if other.Set == nil {
		other.Close()
		return h, nil
	}
	h.Close()
	return other, nil
}

func read(driverRoot string) (*Host, error) {
	root, err := rootfs.Open(driverRoot)
	if err != nil {
		return nil, fmt.Errorf("driver root: %w", err)
	}
	h := &Host{Root: root, Platform: driver.Linux}
	h.ProcDir = h.standIn("/proc/driver/nvidia")
	h.DevDir = h.standIn("/dev")
	if err := h.readDriver(); err != nil {
		root.Close()
		return nil, err
	}
	if err := root.Err(); err != nil { // a library may have been overlooked
		root.Close()
		return nil, fmt.Errorf("driver root: %w", err)
	}
	return h, nil
}

// Close releases the driver root.
func (h *Host) Close() { h.Root.Close() }

// standIn is the driver root's version of a path of the kernel's, if it has one. An empty dev is
// only a mount point, as a driver that is packed like a root file system has.
func (h *Host) standIn(p string) string {
	own := h.Root.HostPath(p)
	if own == p {
		return p
	}
	if _, err := os.Stat(own); err != nil {
		return p
	}
	if p == "/dev" {
		if entries, err := os.ReadDir(own); err == nil && len(entries) == 0 {
			return p
		}
	}
	return own
}

// readDriver finds the platform, the kernel driver and its libraries.
func (h *Host) readDriver() error {
	banner, bannerErr := os.ReadFile(h.ProcDir + "/version")
	if bannerErr == nil {
		h.Release, bannerErr = ParseBanner(string(banner))
	}
	if bannerErr == nil {
		h.Set, h.Missing = h.findSet()
	}

	var err error
	switch {
	case h.isTegra():
		h.Platform = driver.Jetson
		err = h.readBoard()
	case bannerErr == nil:
		return h.readGPUs()
	case !errors.Is(bannerErr, fs.ErrNotExist):
		return fmt.Errorf("kernel driver's version: %w", bannerErr)
	case unix.Access(h.DevDir+"/dxg", unix.F_OK) == nil:
		h.Platform = driver.WSL
	default:
		return fmt.Errorf("%w: %s/version is missing", ErrNoDriver, h.ProcDir)
	}
	h.Set, h.Missing = h.findSet()
	return err
}

// ParseBanner finds the release in /proc/driver/nvidia/version, of the open module or the closed.
func ParseBanner(banner string) (driver.Release, error) {
	line, _, _ := strings.Cut(banner, "\n")
	for word := range strings.FieldsSeq(line) {
		if release, err := driver.ParseRelease(word); err == nil {
			return release, nil
		}
	}
	return "", fmt.Errorf("no driver version in %q", line)
}

// readGPUs leaves out a card that cannot be read, as one that has fallen off the bus cannot. A
// container that gets it has an unknown GPU, on which no compat wins.
func (h *Host) readGPUs() error {
	buses, err := os.ReadDir(h.ProcDir + "/gpus")
	if rootfs.Fatal(err) {
		return fmt.Errorf("list the GPUs: %w", err)
	}
	for _, bus := range buses {
		text, err := os.ReadFile(filepath.Join(h.ProcDir, "gpus", bus.Name(), "information"))
		if gpu, ok := ParseInformation(string(text)); err == nil && ok {
			gpu.Bus = bus.Name()
			h.GPUs = append(h.GPUs, gpu)
		}
	}
	return nil
}

// ParseInformation reads a GPU's information file. An excluded card does not count.
func ParseInformation(text string) (gpu driver.GPU, usable bool) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch key {
		case "Model":
			gpu.Model = value
		case "GPU UUID":
			if !strings.Contains(value, "?") { // so it is shown until the card is first used
				gpu.UUID = value
			}
		case "Device Minor":
			minor, err := strconv.Atoi(value)
			gpu.Minor, usable = minor, err == nil
		case "GPU Excluded", "Blacklisted":
			if value == "Yes" {
				return driver.GPU{}, false
			}
		}
	}
	return gpu, usable
}

// Select returns the GPUs with the given minor numbers.
func (h *Host) Select(minors []int) []driver.GPU {
	var gpus []driver.GPU
	for _, minor := range minors {
		if i := slices.IndexFunc(h.GPUs, func(gpu driver.GPU) bool { return gpu.Minor == minor }); i >= 0 {
			gpus = append(gpus, h.GPUs[i])
		} else if h.Platform == driver.Linux {
			gpus = append(gpus, driver.GPU{Minor: minor})
		}
	}
	return gpus
}
