// Package docker sets up dockerd.
package docker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/devices"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	defaultDataRoot = "/var/lib/docker"
	reloadDocker    = "systemctl reload docker"
	// stockRuntime is Docker's usual default. It is the one name that daemon.json may not define.
	stockRuntime = "runc"
	// stockAlias is Docker's other name for that runtime, which daemon.json may define from release 25. A
	// container keeps the name of the runtime that it was made with, and this one still resolves after cudafit
	// has gone.
	stockAlias = "io.containerd.runc.v2"
	// ownRuntime serves for older releases.
	ownRuntime = "cudafit"
)

var (
	dockerCDI      = confedit.Key{"features", "cdi"}
	dockerDefault  = confedit.Key{"default-runtime"}
	dockerRuntimes = confedit.Key{"runtimes"}
)

// Settings is the settings of dockerd. It has none for hooks: it takes them from CDI specs, or a wrapper adds
// them on the way to the runtime.
type Settings struct {
	*txn.Draft
	release        machine.Release
	config         txn.Document
	specDirs       []string
	dataRoot       string
	flags          flags
	defaultRuntime string
	runtimes       map[string]dockerRuntime
	reloadWillDo   bool // the daemon need not be restarted
}

type dockerRuntime struct {
	Path string // empty for a shim
}

// Read reads daemon.json, or the file config, and dockerd's flags.
func Read(d *txn.Draft, config string) (*Settings, error) {
	flags, err := readFlags(d)
	if err == nil && config == "" {
		config, err = flags.configFile()
	}
	if err != nil {
		return nil, err
	}
	doc, err := d.Parse(config, confedit.JSON)
	if err != nil {
		return nil, err
	}
	s := &Settings{Draft: d, release: d.Host.Release(machine.Docker), config: doc, flags: flags}
	var features map[string]bool
	err = cmp.Or(
		txn.Get(doc, dockerCDI.Parent(), &features),
		txn.Get(doc, confedit.Key{"cdi-spec-dirs"}, &s.specDirs),
		txn.Get(doc, confedit.Key{"data-root"}, &s.dataRoot),
		txn.Get(doc, dockerDefault, &s.defaultRuntime),
		txn.Get(doc, dockerRuntimes, &s.runtimes))
	if err != nil {
		return nil, err
	}
	if s.specDirs == nil {
		s.specDirs = flags.values("--cdi-spec-dir")
	}
	if s.specDirs == nil {
		s.specDirs = engine.DefaultSpecDirs
	}
	s.dataRoot = cmp.Or(s.dataRoot, flags.value("--data-root"), defaultDataRoot)
	s.defaultRuntime = cmp.Or(s.defaultRuntime, flags.value("--default-runtime"), stockRuntime)
	return s, nil
}

// EnableCDI is needed from Docker 25 to 28.1, and does no harm in other releases.
func (s *Settings) EnableCDI() error {
	switch {
	case s.flags.value("--feature") == "":
		return s.Set(s.config, txn.Edit{Key: dockerCDI, New: "true"})
	case s.CDISwitchedOff():
		return fmt.Errorf("%s has --feature, so daemon.json cannot switch CDI on; add --feature cdi=true there, "+
			"restart Docker, and run this again", s.flags.source("--feature"))
	}
	return nil
}

// CDISwitchedOff goes by the setting, the flag and the release.
func (s *Settings) CDISwitchedOff() bool {
	setting := s.config.Raw(dockerCDI)
	for _, feature := range s.flags.values("--feature") {
		if name, value, _ := strings.Cut(feature, "="); name == "cdi" {
			setting = cmp.Or(value, "true")
		}
	}
	return setting == "false" || s.release.Before(25, 0) || setting == "" && s.release.Before(28, 2)
}

// CDIDirs is cdi-spec-dirs.
func (s *Settings) CDIDirs() []string { return s.specDirs }

// gpusAreCDI reports whether --gpus asks for nvidia.com/gpu. Docker tries that only if it finds this program.
func (s *Settings) gpusAreCDI() bool {
	return s.release.From(29, 2) && s.Host.FindProgram(machine.NVIDIACDIHook) != ""
}

// AddHook writes the CDI specs, and wraps the runtimes for containers that ask for no CDI device.
func (s *Settings) AddHook(o engine.Options) error {
	if err := s.checkServable(); err != nil {
		return err
	}
	s.Verify = s.validate
	before, err := Read(txn.New(s.Host, machine.Docker), o.Config)
	if err != nil {
		return err
	}
	if err := devices.Add(s.Draft, s, o.Hook); err != nil {
		return err
	}
	if err := s.wrapRuntimes(o.Hook); err != nil {
		return err
	}
	if err := s.getBelowNVIDIA(o.Hook); err != nil {
		return err
	}
	// The daemon reloads its runtimes. It looks at CDI and for NVIDIA's programs only as it starts.
	s.reloadWillDo = s.release != machine.Release{} && (!before.CDISwitchedOff() || s.release.Before(25, 0))
	if s.Host.HasToolkit() {
		if s.release != (machine.Release{}) && !s.reloadWillDo {
			s.Notef("for --gpus and --runtime=nvidia a reload will do, which stops no container: %s", reloadDocker)
		}
		return nil
	}
	return s.addPlaceholder(o.Hook)
}

// Advice prefers a reload, which stops no container.
func (s *Settings) Advice(removed bool) string {
	switch {
	case removed: // it loses the hook as soon as its scripts change
		return engine.NothingToRestart
	case s.reloadWillDo:
		return "reload docker for this to take effect, which stops no container: " + reloadDocker
	}
	return engine.RestartAdvice(s.Draft)
}

const rootlessAdvice = "cudafit does not set up rootless Docker; use rootless podman, or start the command with \"cudafit run\""

// checkServable refuses a daemon that the settings would not reach, or would harm.
func (s *Settings) checkServable() error {
	rootless := s.Host.RootlessOwners(machine.Docker)
	switch {
	case slices.Contains(rootless, strconv.Itoa(os.Geteuid())), len(rootless) > 0 && !s.flags.runs && len(s.flags.next) == 0:
		return errors.New(rootlessAdvice)
	case strings.HasPrefix(s.config.File.Path, "/var/snap/"):
		return errors.New("the snap of Docker cannot run a hook of the host's; install Docker from a deb or an rpm")
	case s.flags.value("--add-runtime") != "":
		return fmt.Errorf("%s has --add-runtime, and dockerd takes runtimes from there or from %s, not from both; "+
			`move them into that file's "runtimes", restart Docker, and run this again`,
			s.flags.source("--add-runtime"), s.config.File.Path)
	case len(rootless) > 0:
		s.Notef("warning: the user %s runs a daemon of their own: %s", strings.Join(rootless, ", "), rootlessAdvice)
	}
	return nil
}
