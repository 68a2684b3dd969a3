package machine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// RancherDir is where k3s or RKE2 keeps its files.
func RancherDir(engine Name) string { return "/var/lib/rancher/" + string(engine) }

// Name is an engine, as the command line spells it.
type Name string

// The engines.
const (
	Podman     Name = "podman"
	CRIO       Name = "crio"
	Containerd Name = "containerd"
	Docker     Name = "docker"
	K3s        Name = "k3s"
	RKE2       Name = "rke2"
	Enroot     Name = "enroot"
)

// Names lists the engines.
var Names = []Name{Podman, CRIO, Containerd, Docker, K3s, RKE2, Enroot}

// RunsContainerd reports whether the engine is containerd, or has one of its own.
func (n Name) RunsContainerd() bool { return n == Containerd || n == K3s || n == RKE2 }

// HasDaemon is false for the engines that each user runs, with settings of their own.
func (n Name) HasDaemon() bool { return n != Podman && n != Enroot }

// ServesKubernetes reports whether the engine takes NRI plugins, which can add the hook too.
func (n Name) ServesKubernetes() bool { return n == CRIO || n.RunsContainerd() }

// RestartCommand is what makes an engine's daemon read its settings anew.
func (h Host) RestartCommand(name Name) string { return "systemctl restart " + h.Unit(name) }

// Unit names the systemd unit of an engine's daemon.
func (h Host) Unit(name Name) string {
	unit := string(name)
	if name == K3s || name == RKE2 {
		if _, err := h.Stat(RancherDir(name) + "/server"); err != nil {
			unit += "-agent"
		} else if name == RKE2 {
			unit += "-server"
		}
	}
	return unit
}

// Program is where an engine is installed, or empty.
func (h Host) Program(engine Name) string {
	if engine == Docker {
		return h.FindProgram("dockerd") // the client alone runs no container here
	}
	return h.FindProgram(string(engine), "/opt/bin", "/opt/rke2/bin") // k3s and RKE2, where /usr is read-only
}

// Release is an engine's version. Its zero value is unknown, and is neither before nor from any other.
type Release struct{ Major, Minor int }

// From reports whether the release is that one or a later one.
func (r Release) From(major, minor int) bool {
	return r.Major > major || r.Major == major && r.Minor >= minor
}

// Before reports whether it is known to be an earlier one.
func (r Release) Before(major, minor int) bool { return r != Release{} && !r.From(major, minor) }

var releaseForm = regexp.MustCompile(`\sv?(\d{1,4})\.(\d{1,4})\.\d`)

// Release asks an engine's program. Where that fails, callers do what is safe for every release.
func (h Host) Release(engine Name) Release {
	out, err := h.Ask(engine, "--version")
	if err != nil {
		return h.Releases[engine]
	}
	return parseRelease(out)
}

// ErrCannotAsk means that the engine is not installed, or is that of a Root.
var ErrCannotAsk = errors.New("the engine's program cannot be run")

// Ask runs an engine's program: the one that its daemon was started from, since a host may have several.
func (h Host) Ask(engine Name, args ...string) (string, error) {
	program := h.Program(engine)
	if daemon, _ := h.Daemon(engine); daemon != nil { // without /proc, the PATH will do
		started, _ := os.Readlink(daemon.path("exe")) // only root may read it
		if started = strings.TrimSuffix(started, " (deleted)"); filepath.Base(started) == daemon.Name && h.IsProgram(started) {
			program = started
		}
	}
	if h.Root != "" || program == "" {
		return "", ErrCannotAsk
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, args...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		lines := strings.Split(strings.TrimSpace(string(failed.Stderr)), "\n")
		err = fmt.Errorf("%w: %s", err, lines[len(lines)-1])
	}
	return string(out), err
}

func parseRelease(text string) Release {
	match := releaseForm.FindStringSubmatch(text)
	if match == nil {
		return Release{}
	}
	major, _ := strconv.Atoi(match[1]) // both are a few digits
	minor, _ := strconv.Atoi(match[2])
	return Release{major, minor}
}

// Programs of NVIDIA's container toolkit.
const (
	NVIDIARuntimeHook = "nvidia-container-runtime-hook"
	NVIDIACDIHook     = "nvidia-cdi-hook"
	nvidiaCTK         = "nvidia-ctk"
)

// HasToolkit does not go by nvidia-cdi-hook, for which setup may have written a placeholder.
func (h Host) HasToolkit() bool {
	return h.FindProgram(NVIDIARuntimeHook) != "" || h.FindProgram(nvidiaCTK) != ""
}
