package host

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"cudafit/internal/atomicfile"
	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/paths"
	"cudafit/internal/rootfs"
)

const (
	cacheFormat = 1
	cacheFile   = "host.json"
	// maxLoads bounds the loads that are remembered. The oldest is forgotten first.
	maxLoads = 64
)

// Cache keeps what loading libraries has shown, while the driver stays the same. It is only a saving:
// one that is missing, stale or corrupt costs a probe, and changes no answer. It holds no failure.
type Cache struct {
	Format int         `json:"format"`
	Key    string      `json:"key"`
	CUDA   driver.CUDA `json:"cuda,omitempty"`
	// Brands and Capabilities are NVML's answers, by minor number.
	Brands       map[int]driver.Brand   `json:"brands"`
	Capabilities map[int]gpu.Capability `json:"capabilities,omitempty"`
	// Loads are the keys of the compat libraries that loaded, and answered as their notes say.
	Loads []string `json:"loads,omitempty"`

	dir     string
	changed bool
}

// OpenCache returns what dir, or else this user's cache directory, holds about the present driver.
func (h *Host) OpenCache(dir string) *Cache {
	if dir == "" {
		dir = paths.CacheDir()
	}
	c := &Cache{
		Format: cacheFormat, Key: h.cacheKey(), dir: dir,
		Brands: map[int]driver.Brand{}, Capabilities: map[int]gpu.Capability{},
	}
	// gjson, since encoding/json takes longer to set itself up than the hook has for all its facts.
	data, err := os.ReadFile(filepath.Join(dir, cacheFile))
	stored := gjson.ParseBytes(data)
	current := stored.Get("format").Int() == cacheFormat && stored.Get("key").Str == c.Key
	if err != nil || !gjson.Valid(stored.Raw) || !current {
		return c
	}
	if version := driver.CUDA(stored.Get("cuda").Int()); version.Valid() {
		c.CUDA = version
	}
	for minor, brand := range stored.Get("brands").ForEach {
		c.Brands[int(minor.Int())] = driver.Brand(brand.Int())
	}
	for minor, capability := range stored.Get("capabilities").ForEach {
		c.Capabilities[int(minor.Int())] = gpu.Capability(capability.Int())
	}
	for _, key := range stored.Get("loads").Array() {
		c.Loads = append(c.Loads, key.Str)
	}
	return c
}

// cacheKey changes with the driver's release, its files and the GPUs.
func (h *Host) cacheKey() string {
	words := []string{string(h.Release)}
	for _, card := range h.GPUs {
		words = append(words, strconv.Itoa(card.Minor), card.Bus, card.Model)
	}
	var files []rootfs.Node
	if h.Set != nil {
		nvml, _ := h.NVML() // none is an identity too
		files = []rootfs.Node{h.Set.Libcuda(), nvml}
	}
	for _, file := range files {
		words = append(words, fmt.Sprint(file.ID.Dev, file.ID.Ino, file.Size, file.Modified))
	}
	return strings.Join(words, " ")
}

// SetCUDA records the host's cuDriverGetVersion.
func (c *Cache) SetCUDA(version driver.CUDA) {
	c.CUDA = version
	c.changed = true
}

// SetGPU records NVML's answer for one GPU.
func (c *Cache) SetGPU(minor int, brand driver.Brand, capability gpu.Capability) {
	c.Brands[minor] = brand
	c.Capabilities[minor] = capability
	c.changed = true
}

// LoadKey names a libcuda by its build id, its size and its note. It is empty without a build id.
//
// An image can forge all three. It then wins what its note alone would win it where there is no
// probe, since only a load that agreed with the note is ever remembered.
func LoadKey(buildID string, size int64, note driver.Note) string {
	if buildID == "" {
		return ""
	}
	return fmt.Sprint(buildID, " ", size, int(note.CUDA), note.Branches, note.Brands)
}

// Remembers reports whether a library with this key has loaded here, and answered as its note says.
func (c *Cache) Remembers(key string) bool { return key != "" && slices.Contains(c.Loads, key) }

// Remember records such a load.
func (c *Cache) Remember(key string) {
	if key != "" && !c.Remembers(key) {
		c.Loads = append(c.Loads[max(len(c.Loads)+1-maxLoads, 0):], key)
		c.changed = true
	}
}

// Save writes what was learnt. It must not be called from inside a container's namespaces.
func (c *Cache) Save() error {
	if c == nil || !c.changed {
		return nil
	}
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if err := paths.MakeOwn(c.dir); err != nil {
		return err
	}
	return atomicfile.WriteVolatile(filepath.Join(c.dir, cacheFile), data, 0o644)
}
