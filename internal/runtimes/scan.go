package runtimes

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
)

// scanner knows where toolkits, conda and pip put a runtime below a prefix. It reads no directory
// twice for one purpose, since a site-packages or a conda lib has thousands of entries.
type scanner struct {
	root      *rootfs.Root
	listsLeft int
	seen      map[rootfs.ID]bool  // library directories
	packages  map[string][]string // the names of interest in each site-packages, by its path
	found     []cudart.Runtime
	use       cudart.Use // of what is being added
}

func newScanner(root *rootfs.Root, lists int) *scanner {
	return &scanner{root: root, listsLeft: lists, seen: map[rootfs.ID]bool{}, packages: map[string][]string{}}
}

// list returns the names in a directory that keep accepts. One that is missing or past a limit has
// none, and root.Err keeps an I/O error.
func (s *scanner) list(unsafeDir string, keep func(name []byte) bool) (rootfs.Node, []string) {
	dir, err := s.root.Stat(unsafeDir)
	if err != nil {
		return dir, nil
	}
	return dir, s.names(dir, keep)
}

func (s *scanner) names(dir rootfs.Node, keep func(name []byte) bool) []string {
	if s.listsLeft == 0 {
		return nil
	}
	s.listsLeft--
	names, _, err := s.root.List(dir, keep)
	if err != nil {
		return nil
	}
	return names[:min(len(names), maxNames)]
}

func (s *scanner) prefix(unsafeDir string) {
	s.libraries(unsafeDir + "/lib")
	// The system's lib64 is large, the loader's path covers it, and pip installs elsewhere.
	if unsafeDir != "/" && unsafeDir != "/usr" {
		s.libraries(unsafeDir + "/lib64")
	}
}

// libraries takes the runtimes in a library directory, and in the Pythons below it.
func (s *scanner) libraries(unsafeDir string) {
	if s.listsLeft == 0 {
		return
	}
	dir, err := s.root.Stat(unsafeDir)
	if err != nil || s.seen[dir.ID] {
		return
	}
	s.seen[dir.ID] = true
	for _, name := range s.names(dir, func(name []byte) bool { return isRuntime(name) || isPython(name) }) {
		entry := path.Join(dir.Path, name)
		if isRuntime([]byte(name)) {
			s.add(entry)
			continue
		}
		s.sitePackages(entry + "/site-packages")
		s.sitePackages(entry + "/dist-packages")
	}
}

// isRuntime also takes the names that auditwheel gives, such as libcudart-d0da41ae.so.11.0.
func isRuntime(name []byte) bool {
	return bytes.HasPrefix(name, []byte("libcudart.")) || bytes.HasPrefix(name, []byte("libcudart-"))
}

func isPython(name []byte) bool { return bytes.HasPrefix(name, []byte("python")) }

// wheelRecord begins the name of the runtime wheel's metadata, which ends in ".dist-info".
const wheelRecord = "nvidia_cuda_runtime"

// sitePackages looks where NVIDIA's wheels, PyTorch and auditwheel put the runtime.
func (s *scanner) sitePackages(unsafeDir string) {
	if s.listsLeft == 0 {
		return
	}
	dir, names := s.packageNames(unsafeDir)
	for _, name := range names {
		switch {
		case name == "nvidia":
			// The runtime is in cuda_runtime up to CUDA 12, and in cu13 from then on.
			vendor, wheels := s.list(dir+"/nvidia", func(name []byte) bool {
				return string(name) == "cuda_runtime" || bytes.HasPrefix(name, []byte("cu1"))
			})
			for _, wheel := range wheels {
				s.libraries(path.Join(vendor.Path, wheel, "lib"))
			}
		case name == "torch":
			s.libraries(dir + "/torch/lib")
		case strings.HasSuffix(name, ".libs"):
			s.libraries(dir + "/" + name)
		}
	}
}

// packageNames returns a site-packages' own path, and the names in it that tell of a runtime.
func (s *scanner) packageNames(unsafeDir string) (string, []string) {
	if names, known := s.packages[unsafeDir]; known {
		return unsafeDir, names
	}
	dir, err := s.root.Stat(unsafeDir)
	if err != nil {
		return "", nil
	}
	names, known := s.packages[dir.Path]
	if !known {
		names = s.names(dir, func(name []byte) bool {
			hasLibs := string(name) == "nvidia" || string(name) == "torch" || bytes.HasSuffix(name, []byte(".libs"))
			return hasLibs || bytes.HasPrefix(name, []byte(wheelRecord))
		})
		s.packages[dir.Path] = names
	}
	return dir.Path, names
}

// add reads a libcudart's version from the name of the file that it leads to, or from the wheel that
// installed it. Where only a major version is to be had, it counts as that major's first.
func (s *scanner) add(unsafePath string) {
	file, err := s.root.Stat(unsafePath)
	if err != nil || !file.IsRegular() {
		return
	}
	_, number, _ := strings.Cut(path.Base(file.Path), ".so.")
	version, err := driver.ParseCUDA(number)
	if err != nil {
		return
	}
	runtime := cudart.Runtime{
		CUDA: cmp.Or(s.wheelVersion(file.Path, version.Major()), version), Source: file.Path, Use: s.use,
		Program: s.programOf(path.Dir(file.Path)),
	}
	if s.use == cudart.OnPath && s.inEnvironment(file.Path) {
		runtime.Use = cudart.Installed
	}
	s.keep(runtime)
}

// keep adds a runtime. Past the limit it takes the place of the oldest, so that no number of those hides a need.
func (s *scanner) keep(runtime cudart.Runtime) {
	if slices.ContainsFunc(s.found, func(known cudart.Runtime) bool { return known.Source == runtime.Source }) {
		return
	}
	s.found = append(s.found, runtime)
	slices.SortStableFunc(s.found, func(a, b cudart.Runtime) int { return cmp.Compare(b.CUDA, a.CUDA) })
	s.found = s.found[:min(len(s.found), maxRuntimes)]
}

// inEnvironment reports whether pip or conda has installed a library.
func (s *scanner) inEnvironment(library string) bool {
	return isWheels(path.Dir(library)) || s.root.Exists(path.Dir(path.Dir(library))+"/conda-meta")
}

func isWheels(dir string) bool {
	return strings.Contains(dir, "-packages/") || strings.HasSuffix(dir, ".libs") || strings.HasSuffix(dir, "/torch/lib") ||
		path.Base(path.Dir(path.Dir(dir))) == "nvidia"
}

// programOf gives the directory of the program whose own runtime lies in dir, as ollama's do in ollama/cuda_v12 and
// ollama/cuda_v13. It is empty for a runtime of the system, a toolkit, an environment or a wheel.
func (s *scanner) programOf(dir string) string {
	if isWheels(dir) || strings.Contains(dir, "/targets/") || strings.HasPrefix(dir, "/usr/local/cuda") ||
		slices.Contains(loader.SystemDirs(), dir) {
		return ""
	}
	home := strings.TrimSuffix(strings.TrimSuffix(dir, "/lib64"), "/lib")
	shared := []string{"/", "/opt", "/usr", "/usr/local", "/usr/lib", "/usr/local/lib", "/home", "/root", "/srv"}
	switch parent := path.Dir(home); {
	case s.root.Exists(home + "/conda-meta"), slices.Contains(shared, home):
		return ""
	case slices.Contains(shared, parent) || path.Base(parent) == "envs" || s.root.Exists(home+"/bin"):
		return home
	default:
		return parent
	}
}

// wheelVersion reads a name such as nvidia_cuda_runtime_cu12-12.8.90.dist-info, since the wheel's
// library is only called libcudart.so.12. It is 0 for a library of no such wheel.
func (s *scanner) wheelVersion(library string, major int) driver.CUDA {
	vendor := path.Dir(path.Dir(path.Dir(library)))
	if path.Base(vendor) != "nvidia" {
		return 0
	}
	var newest driver.CUDA
	_, names := s.packageNames(path.Dir(vendor))
	for _, name := range names {
		_, number, _ := strings.Cut(name, "-")
		parts := strings.SplitN(number, ".", 3)
		if len(parts) < 3 || !strings.HasPrefix(name, wheelRecord) || !strings.HasSuffix(name, ".dist-info") {
			continue
		}
		if version, err := driver.ParseCUDA(parts[0] + "." + parts[1]); err == nil && version.Major() == major {
			newest = max(newest, version)
		}
	}
	return newest
}
