// Package assess says whether stored sets load, and whether they can run on this host.
package assess

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/elfinfo"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
	"cudafit/internal/store/manage"
	"cudafit/internal/survey"
)

// Answer says whether a set can run on this host.
type Answer string

// The answers.
const (
	Yes     Answer = "yes"
	No      Answer = "no"
	Unknown Answer = "unknown"
)

// Status is what this host makes of a stored set.
type Status struct {
	CanRun Answer      `json:"can_run"`
	Reason reason.Code `json:"reason,omitempty"`
	Detail string      `json:"detail"`
}

// Load tries the libcuda in dir in the jail, and nowhere else. If that says nothing about the library,
// it warns and gives 0.
func Load(prober *probe.Prober, dir string, warn func(string)) (driver.CUDA, error) {
	root, err := rootfs.Open(dir)
	if err != nil {
		return 0, err
	}
	defer root.Close()
	libcuda, err := root.Stat(driver.LibcudaSONAME)
	if err != nil {
		return 0, err
	}
	version, err := probe.Version(prober.Load(root, libcuda, probe.Request{}))
	if probe.Inconclusive(err) {
		warn("libcuda was not loaded, so only its name and headers were checked: " + err.Error())
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	return version, loadOthers(prober, root, libcuda, warn)
}

// loadOthers tries the rest of a set. One that CUDA can do without is only named.
func loadOthers(prober *probe.Prober, root *rootfs.Root, libcuda rootfs.Node, warn func(string)) error {
	_, release := driver.SplitName(libcuda.Name())
	for _, member := range driver.Members[1:] {
		file, err := root.Stat(member.SONAME(release))
		if err != nil {
			continue
		}
		_, err = prober.Load(root, file, probe.Request{OpenOnly: true})
		switch {
		case err == nil || probe.Inconclusive(err):
		case !errors.Is(err, probe.ErrCrash) && needsMoreThanGlibc(root, file): // the jail has little else
		case member.Core(release):
			return fmt.Errorf("%s cannot load: %w", file.Name(), err)
		default:
			warn(file.Name() + " cannot load, and whatever uses it will fail: " + err.Error())
		}
	}
	return root.Err()
}

func needsMoreThanGlibc(root *rootfs.Root, library rootfs.Node) bool {
	file, err := root.Open(library)
	if err != nil {
		return false
	}
	defer file.Close()
	needed, _ := elfinfo.Needed(file, library.Size) // what cannot be read needs nothing
	return slices.ContainsFunc(needed, func(name string) bool {
		stem, _, _ := strings.Cut(name, ".so")
		return !strings.HasPrefix(stem, "ld-") && !slices.Contains([]string{"libc", "libm", "libdl", "librt", "libpthread"}, stem)
	})
}

// Sets gives the status of each entry of the store that the settings name.
func Sets(entries []manage.Entry, settings config.Config, prober *probe.Prober) []Status {
	if len(entries) == 0 {
		return nil
	}
	h, err := host.Read(settings.DriverRoot)
	var s *survey.Survey
	if err == nil {
		defer h.Close()
		s, err = surveyNeedy(h, settings, prober)
	}
	statuses := make([]Status, len(entries))
	for i, entry := range entries {
		switch damage := entry.Verify(); {
		case damage != nil:
			statuses[i] = Status{No, reason.Broken, "it is damaged: " + damage.Error() + "; add it again, or remove it"}
		case s == nil || s.Choice.Reasons == nil:
			statuses[i] = Status{CanRun: Unknown, Detail: err.Error()}
		default:
			statuses[i] = statusOf(entry, s)
		}
	}
	return statuses
}

// surveyNeedy asks the hook's own code about a container that has all GPUs, no files, and a runtime
// newer than any. So there is no second copy of the rules.
func surveyNeedy(h *host.Host, settings config.Config, prober *probe.Prober) (*survey.Survey, error) {
	machine, err := rootfs.Open("/")
	if err != nil {
		return nil, err
	}
	defer machine.Close()
	settings.CompatDirs = nil
	process := loader.Process{Cwd: "/", UID: uint32(os.Geteuid())}
	process.Env = []string{cudart.RequireVariable + "=cuda>=99.0"}
	s, err := survey.Take(survey.Input{
		Root: rootfs.Empty(), Process: process,
		Host: h, GPUs: h.GPUs, Machine: machine,
		Settings: settings, Policy: config.Needed, Prober: prober,
	})
	return &s, err
}

func statusOf(entry manage.Entry, s *survey.Survey) Status {
	i := slices.IndexFunc(s.Sets, func(set discover.Found) bool {
		return filepath.Base(filepath.Dir(set.Dir)) == string(entry.Release)
	})
	if i < 0 {
		return Status{CanRun: Unknown, Detail: cmp.Or(strings.Join(s.Warnings, "; "), "the hook does not find it in "+entry.Dir)}
	}
	hostCUDA := s.Facts.Host.CUDA
	switch why := s.Choice.Reasons[i]; {
	case why.None() && hostCUDA == 0:
		return Status{CanRun: Yes, Detail: "for containers with a CUDA runtime, since the host has no libcuda"}
	case why.None():
		return Status{CanRun: Yes, Detail: "for containers whose runtime is newer than CUDA " + hostCUDA.String()}
	case why.Code == reason.Outranked:
		return Status{Yes, why.Code, "but containers get the newer " + string(s.Winner().Release)}
	default:
		return Status{No, why.Code, why.Detail}
	}
}
