package discover

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"cudafit/internal/loader"
)

// systemPrefixes are on every PATH, and are no toolkit or environment.
var systemPrefixes = []string{"/", "/usr", "/usr/local"}

// searchInstallations visits the compat and stubs directories of CUDA toolkits and of conda and pixi
// environments. They need not be on the loader's path yet: an entrypoint or an RPATH can put them there.
func (s *Scanner) searchInstallations() {
	p := s.inv.Process
	for _, toolkit := range slices.Concat(s.glob("/usr/local/cuda*"), named(p, "CUDA_HOME", "CUDA_PATH")) {
		s.toolkit(toolkit)
	}
	for _, prefix := range named(p, "CONDA_PREFIX") {
		s.activate(prefix + "/cuda-compat")
	}
	s.deriving = true
	for _, prefix := range append(named(p, "CONDA_PREFIX", "MAMBA_ROOT_PREFIX"), "/opt/conda") {
		s.conda(prefix)
	}
	for _, dir := range p.List("PATH") {
		s.prefixOnPath(path.Dir(path.Clean(p.Abs(dir))))
	}
	if strings.Contains(p.Program, "/") { // /opt/env/bin/python needs no PATH
		s.prefixOnPath(path.Dir(path.Dir(p.Abs(p.Program))))
	}
	for _, dir := range p.List("CUDAFIT_COMPAT_DIRS") {
		dir = strings.TrimSpace(dir)
		if dir != "" {
			s.name(p.Abs(dir))
		}
	}
}

// named lists the directories that the given variables name.
func named(p loader.Process, variables ...string) []string {
	var dirs []string
	for _, variable := range variables {
		if dir := p.Getenv(variable); dir != "" {
			dirs = append(dirs, p.Abs(dir))
		}
	}
	return dirs
}

// prefixOnPath searches the installation whose bin directory is on PATH.
func (s *Scanner) prefixOnPath(prefix string) {
	switch {
	case slices.Contains(systemPrefixes, prefix):
	case path.Base(prefix) == ".pixi": // pixi's own program; the environments are the project's
		s.environments(prefix + "/envs")
		s.environments(s.inv.Process.Abs(".pixi/envs"))
	case s.isConda(prefix):
		s.activate(prefix + "/cuda-compat")
		s.conda(prefix)
	default:
		s.toolkit(prefix)
	}
}

func (s *Scanner) isConda(prefix string) bool {
	return s.root.Exists(prefix+"/conda-meta") || s.root.Exists(prefix+"/cuda-compat") || s.root.Exists(prefix+"/envs")
}

// conda searches an environment, and all those that `conda activate` can reach from it.
func (s *Scanner) conda(prefix string) {
	if !s.environment(prefix) {
		return
	}
	if envs := path.Dir(prefix); path.Base(envs) == "envs" {
		prefix = path.Dir(envs)
		s.environment(prefix)
	}
	s.environments(prefix + "/envs")
	s.environments(cmp.Or(s.inv.Process.Getenv("HOME"), "/root") + "/.conda/envs")
}

func (s *Scanner) environments(unsafeDir string) {
	if dir, first := s.firstVisit("envs", unsafeDir); first {
		for _, prefix := range s.glob(dir + "/*") {
			s.environment(prefix)
		}
	}
}

// environment reports whether there is a directory at prefix.
func (s *Scanner) environment(unsafePrefix string) bool {
	prefix, first := s.firstVisit("conda", unsafePrefix)
	if first {
		s.compat(prefix + "/cuda-compat")
		s.stubs(prefix)
	}
	return prefix != "" || first
}

// firstVisit resolves a path, and reports whether it has yet to be searched as the given kind of thing.
func (s *Scanner) firstVisit(kind, unsafePath string) (resolved string, first bool) {
	node, err := s.root.Stat(unsafePath)
	if !s.ok(err) {
		return "", false
	}
	first = !s.prefixes[kind+node.Path]
	s.prefixes[kind+node.Path] = true
	return strings.TrimSuffix(node.Path, "/"), first
}

// toolkitOf strips lib64/libcudart.so, or targets/x86_64-linux/lib/libcudart.so, from a path.
func toolkitOf(library string) string {
	toolkit := path.Dir(path.Dir(library))
	if targets := path.Dir(toolkit); path.Base(targets) == "targets" {
		return path.Dir(targets)
	}
	return toolkit
}

func (s *Scanner) toolkit(unsafePath string) {
	toolkit, first := s.firstVisit("toolkit", unsafePath)
	if !first {
		return
	}
	// Orin has a build of its own where the package serves two boards. The other one only loses.
	ours, other := unsafePath+"/compat", toolkit+"/compat_orin"
	if s.options.Orin && s.root.Exists(other) {
		ours, other = other, ours
	}
	s.activate(ours)
	if dir := s.visit(other); dir != nil {
		dir.OtherBoard = true
	}
	s.stubs(toolkit)
}

func (s *Scanner) stubs(prefix string) {
	for _, lib := range slices.Concat([]string{"lib64", "lib"}, loader.CUDATargets()) {
		s.visit(path.Join(prefix, "/", lib, stubsDir))
	}
}

// compat takes a compat directory, and the lib.real in which NGC images keep its files.
func (s *Scanner) compat(unsafePath string) []*Dir {
	dir := s.visit(unsafePath)
	if dir == nil {
		return nil
	}
	if !dir.Compat {
		dir.Guess = Guess{unsafePath, s.deriving}
	}
	dir.Compat = true
	s.visit(unsafePath + "/lib")
	files := s.visit(unsafePath + "/lib.real")
	if files == nil {
		return []*Dir{dir}
	}
	files.Compat = true
	files.Guess = Guess{unsafePath + "/lib.real", dir.Guess.Derived}
	return []*Dir{dir, files}
}

// name is compat for a directory that a setting names.
func (s *Scanner) name(unsafePath string) {
	for _, dir := range s.compat(unsafePath) {
		dir.Active = true
		dir.Named = true
	}
}

// activate is compat for a directory that the image uses.
func (s *Scanner) activate(unsafePath string) {
	for _, dir := range s.compat(unsafePath) {
		dir.Active = true
	}
}

func (s *Scanner) glob(pattern string) []string {
	matches, err := s.root.Glob(pattern)
	s.ok(err)
	return matches
}
