package rig

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Variables that say where things are.
const (
	// CacheVariable names the directory for what is fetched or compiled once.
	CacheVariable = "CUDAFIT_TEST_CACHE"
	// ToolsVariable names the prefix that .ci/run installs tools into.
	ToolsVariable = "CUDAFIT_TEST_TOOLS"
	// BinVariable names a directory of cudafit's programs to test in place of a fresh build.
	BinVariable = "CUDAFIT_TEST_BIN"
	// UnitVariable, if set, has a test skip that would fetch something.
	UnitVariable = "CUDAFIT_TEST_UNIT"
)

const runcModule = "github.com/opencontainers/runc@v1.5.3"

// CacheDir holds what is fetched or compiled once, and the rigs, which hard-link to it.
func (o Owner) CacheDir() string {
	dir := cmp.Or(os.Getenv(CacheVariable), "/var/tmp/cudafit-test-"+strconv.Itoa(os.Geteuid()))
	o.Must(os.MkdirAll(dir, 0o755))
	var st unix.Stat_t
	if o.Must(unix.Lstat(dir, &st)); int(st.Uid) != os.Geteuid() {
		o.Fail(errors.New(dir + " belongs to another user; name another directory in " + CacheVariable))
	}
	return dir
}

// ToolsDir is where .ci/run installs what Debian does not have.
func ToolsDir() string { return cmp.Or(os.Getenv(ToolsVariable), "/var/tmp/cudafit-tools") }

// Tool finds a program, or skips. A name with a slash is a path below ToolsDir.
func (o Owner) Tool(name string) string {
	path, ok := findTool(name)
	if !ok {
		o.Missing(name + " (.ci/run installs it)")
	}
	return path
}

func findTool(name string) (string, bool) {
	tries := []string{ToolsDir() + "/bin/" + name, name, "/usr/sbin/" + name, "/sbin/" + name}
	if strings.Contains(name, "/") && !filepath.IsAbs(name) {
		tries = []string{ToolsDir() + "/" + name}
	}
	for _, try := range tries {
		if path, err := exec.LookPath(try); err == nil {
			return path, true
		}
	}
	return "", false
}

// Once returns the cache's directory of the given name, which fill makes the first time.
func (o Owner) Once(name string, fill func(dir string)) string {
	dir := filepath.Join(o.CacheDir(), name)
	done := dir + ".done"
	if _, err := os.Stat(done); err == nil {
		return dir
	}
	defer o.lock(dir)()
	if _, err := os.Stat(done); err != nil {
		o.Must(os.RemoveAll(dir))
		fill(dir)
		o.WriteFile(done, "")
	}
	return dir
}

func (o Owner) lock(dir string) (unlock func()) {
	o.Must(os.MkdirAll(filepath.Dir(dir), 0o755))
	file, err := os.Create(dir + ".lock")
	o.Must(err)
	o.Must(unix.Flock(int(file.Fd()), unix.LOCK_EX))
	return func() { _ = file.Close() }
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// Runc is the machine's runc, or else one that is built for the purpose.
func (o Owner) Runc() string {
	if path, ok := findTool("runc"); ok {
		return path
	}
	return o.Once("runc-"+digest(runcModule), func(dir string) {
		o.Sh("env", "GOBIN="+dir, "CGO_ENABLED=1", "go", "install", runcModule)
	}) + "/runc"
}

// Repository is the top of the source tree.
func (o Owner) Repository() string {
	return filepath.Dir(strings.TrimSpace(o.Sh("go", "env", "GOMOD")))
}

// built holds the programs that this process has brought up to date.
var built = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Program returns one of cudafit's programs, built from the present source, with the others beside
// it, where every user can run them.
func (o Owner) Program(name string) string {
	if dir := os.Getenv(BinVariable); dir != "" {
		return filepath.Join(dir, name)
	}
	built.Lock()
	defer built.Unlock()
	if path, ok := built.paths[name]; ok {
		return path
	}
	repository := o.Repository()
	dir := filepath.Join(o.CacheDir(), "bin-"+digest(repository))
	defer o.lock(dir)()
	o.Sh("env", "CGO_ENABLED=0", "go", "build", "-C", repository, "-trimpath",
		"-o", dir+"/", "./cmd/oci-hook", "./cmd/cuda-probe", "./cmd/"+name)
	built.paths[name] = filepath.Join(dir, name)
	return built.paths[name]
}

// Compile compiles C source with cc, once, and returns the shared result.
func (o Owner) Compile(source string, flags ...string) string {
	return o.CompileWith(cmp.Or(os.Getenv("CC"), "cc"), source, flags...)
}

// CompileWith is Compile with another compiler.
func (o Owner) CompileWith(compiler, source string, flags ...string) string {
	return o.Once("cc/"+digest(append([]string{compiler, source}, flags...)...), func(dir string) {
		o.WriteFile(dir+"/in.c", source)
		o.Sh(append([]string{o.Tool(compiler), "-O1", dir + "/in.c", "-o", dir + "/out"}, flags...)...)
	}) + "/out"
}

// PeerVariable names NVIDIA's nvidia-cdi-hook, with nvidia-ctk and nvidia-container-runtime beside it, to run in
// place of their stand-ins.
const PeerVariable = "CUDAFIT_TEST_NVIDIA_HOOK"
