// Package engine is what setup asks of each engine's package, and the answers that they give.
package engine

import (
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// DefaultSpecDirs are where every engine looks for CDI specs. A device in a later one holds.
var DefaultSpecDirs = []string{cdi.LastingDir, cdi.VolatileDir}

// Options say how to set an engine up.
type Options struct {
	Hook hookspec.Entry
	// CDI chooses CDI devices, which a container asks for, over a hook that runs for every container.
	CDI bool
	// Config is the engine's main file of settings, if not its usual one.
	Config string
	// HooksDir is a hooks.d directory to use, whatever the engine's settings say.
	HooksDir string
}

// Settings is an engine's files, as read.
type Settings interface {
	// AddHook gives the engine the hook in its usual way.
	AddHook(o Options) error
	// EnableCDI has the engine read CDI specs.
	EnableCDI() error
	// CDISwitchedOff reports whether the engine reads none.
	CDISwitchedOff() bool
	// CDIDirs lists where it looks for them.
	CDIDirs() []string
	// Routes lists the files from which it gets the hook, other than CDI specs.
	Routes() ([]Route, error)
	// Ways says for each way to ask it for a GPU whether that gets the hook.
	Ways(routes []Route, devices []Device) []Way
	// RemoveStrays takes out what is plainly setup's and yet in no journal: lines that the user or another
	// tool has copied, or everything if the journal was lost.
	RemoveStrays() error
	// Finish is the last step of a set-up and of a removal.
	Finish() error
	// Advice says what to do so that the engine reads the changed files.
	Advice(removed bool) string
	// CheckDaemon says whether the running daemon does what the files say.
	CheckDaemon(daemon *machine.Process, routes []Route) (Daemon, error)
}

// Via is a way for an engine to get a hook.
type Via string

// By CDI, a container gets the hook if it asks for the device. By the others, every container does.
const (
	ViaHooksD   Via = "hooks.d"
	ViaBaseSpec Via = "base_runtime_spec"
	ViaWrapper  Via = "wrapper"
	ViaCDI      Via = "cdi"
)

// Route is a file that gives an engine the hook, whether setup, a package or the user wrote it.
type Route struct {
	Via   Via
	File  string
	Kind  string // of a CDI spec
	Stage string
	Hook  string   // the path that the file names
	Flags []string // the hook's arguments
	// Missing is a program that the file calls and that cannot be run, or empty.
	Missing string
}

// NewRoute describes a hook that a file holds.
func NewRoute(d *txn.Draft, via Via, file string, hook specs.Hook, stage string) Route {
	route := Route{Via: via, File: file, Stage: stage, Hook: hook.Path, Flags: hookspec.ArgumentsOf(hook)}
	if !d.Host.IsProgram(hook.Path) {
		route.Missing = hook.Path
	}
	return route
}

// From gives file if it is one of the routes, and otherwise nothing.
func From(routes []Route, file string) string {
	if slices.ContainsFunc(routes, func(route Route) bool { return route.File == file }) {
		return file
	}
	return ""
}

// ShellWords quotes words for a script.
func ShellWords(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}
