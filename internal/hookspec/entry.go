// Package hookspec is the one description of cudafit's hook entry: how an engine's configuration or a
// CDI spec calls the hook, which arguments it takes, and how to know such an entry among others.
package hookspec

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"cudafit/internal/paths"
)

const (
	// Program is the hook's file name.
	Program = "oci-hook"
	// DefaultStage works under every engine. At createContainer a user namespace can hide the bundle
	// and the log from the hook, and its threads count against the container's limits.
	DefaultStage = "createRuntime"
	// Path is the entry's environment, which is never empty: runc 1.1 would otherwise hand the hook
	// the container's.
	Path = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
)

// Marks are variables in an entry's environment that say who wrote it. The hook does not read them.
const (
	SetupMark = "WRITTEN_BY=cudafit-setup"
	NRIMark   = "CUDAFIT_ADDED_BY=nri-plugin"
	// markPrefix begins NRIMark and the marks of a patched CDI spec.
	markPrefix = "CUDAFIT_"
)

// Stages are those at which the hook works, in the order in which a runtime runs them.
var Stages = []string{"prestart", DefaultStage, "createContainer"}

// Entry says how to call the hook.
type Entry struct {
	Path       string   // absolute
	Stage      string   // DefaultStage if empty
	DriverRoot string   // absolute; if empty, the hook goes by its settings
	Args       []string // more arguments
}

// Locate finds the hook that belongs to the running program.
func Locate() string { return paths.Program(Program, unix.F_OK) }

// Check says why no runtime could use the entry.
func (e Entry) Check() error {
	switch {
	case !filepath.IsAbs(e.Path):
		return fmt.Errorf("the hook's path %q is not absolute", e.Path)
	case e.DriverRoot != "" && !filepath.IsAbs(e.DriverRoot):
		return fmt.Errorf("the driver root %q is not an absolute path", e.DriverRoot)
	case e.Stage != "" && !slices.Contains(Stages, e.Stage):
		return fmt.Errorf("unknown stage %q; use one of %s", e.Stage, strings.Join(Stages, ", "))
	}
	return nil
}

// OCI is the entry as a runtime spec holds it, and the stage to put it in. first are arguments that
// go before all others.
func (e Entry) OCI(first ...string) (hook specs.Hook, stage string) {
	args := append([]string{filepath.Base(e.Path)}, first...)
	if e.DriverRoot != "" {
		args = append(args, "--driver-root", e.DriverRoot)
	}
	return specs.Hook{Path: e.Path, Args: append(args, e.Args...), Env: []string{Path}}, cmp.Or(e.Stage, DefaultStage)
}

// IsOurs reports whether an entry calls cudafit's hook, whoever wrote it. Other projects have a
// program called oci-hook too, so the name alone is not enough.
func IsOurs(hook specs.Hook) bool {
	marked := slices.ContainsFunc(hook.Env, func(setting string) bool {
		return setting == SetupMark || strings.HasPrefix(setting, markPrefix)
	})
	if marked || Supplies(hook) {
		return true
	}
	dir, name := filepath.Split(hook.Path)
	if name != Program {
		return false
	}
	inOurDirectory := slices.Contains(strings.Split(dir, "/"), "cudafit")
	return inOurDirectory || unix.Access(dir+paths.Probe, unix.F_OK) == nil
}

// Supplies reports whether an entry has the hook supply the whole driver.
func Supplies(hook specs.Hook) bool { return slices.Contains(hook.Args, SupplyFlag) }

// ArgumentsOf is an entry's command line without the program's name.
func ArgumentsOf(hook specs.Hook) []string { return hook.Args[min(1, len(hook.Args)):] }

// BeforeStart lists the entries that run before a container's program, in their order.
func BeforeStart(hooks specs.Hooks) []specs.Hook {
	//nolint:staticcheck // prestart is deprecated, and still in use
	return slices.Concat(hooks.Prestart, hooks.CreateRuntime, hooks.CreateContainer)
}
