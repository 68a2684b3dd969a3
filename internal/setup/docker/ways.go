package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
)

const dockerGPUs = "--gpus, and a compose file's device reservations"

// Ways has --gpus, NVIDIA's runtimes and the CDI devices.
func (s *Settings) Ways(routes []engine.Route, devices []engine.Device) []engine.Way {
	hookFrom := func(runtime string) string {
		path := s.runtimes[runtime].Path
		if isNVIDIARuntime(path) {
			path, _ = s.belowNVIDIA() // Routes reports settings that cannot be read
		}
		return engine.From(routes, path)
	}
	everyone := hookFrom(s.defaultRuntime)
	ways := s.gpusFlag(everyone, devices)
	for _, name := range s.config.Names(dockerRuntimes) {
		program := s.runtimes[name].Path
		if script, err := loadRuntimeScript(s.Draft, program); err == nil { // routes reports one that cannot be read
			program = cmp.Or(script.runtime, program)
		}
		if isNVIDIARuntime(program) {
			ways = append(ways, engine.NewWay(s.Draft, "--runtime="+name, hookFrom(name), "that runtime is not wrapped"))
		}
	}
	for _, owner := range s.Host.RootlessOwners(machine.Docker) {
		way := engine.Way{Name: "the rootless daemon of the user " + owner, Answer: engine.LeftOut,
			Why: "it has settings of its own", Fix: rootlessAdvice}
		if owner == strconv.Itoa(os.Geteuid()) || !s.flags.runs {
			way.Answer = engine.NotServed
		}
		ways = append(ways, way)
	}
	return append(ways, engine.DeviceWays(s.Draft, everyone, devices)...)
}

// gpusFlag follows dockerd: it tries the CDI device first, where it can, and then NVIDIA's prestart hook.
func (s *Settings) gpusFlag(everyone string, devices []engine.Device) []engine.Way {
	gpu, hasSpec := engine.NVIDIADevice(devices)
	byCDI := hasSpec && s.gpusAreCDI()
	if !byCDI && s.Host.FindProgram(machine.NVIDIARuntimeHook) == "" {
		if s.hasAMD() {
			return []engine.Way{{Name: dockerGPUs, Answer: engine.Unsupported, Why: amdKeepsGPUs}}
		}
		if s.release.Before(29, 2) {
			const why = "before release 29.2 Docker refuses it without NVIDIA's toolkit; use --device"
			return []engine.Way{{Name: dockerGPUs, Answer: engine.Unsupported, Why: why}}
		}
		return []engine.Way{engine.RefusedWay(s.Draft, dockerGPUs, "Docker finds neither NVIDIA's toolkit nor a CDI spec that it would use")}
	}
	if byCDI && gpu.Hooked {
		return []engine.Way{engine.NewWay(s.Draft, dockerGPUs, gpu.File, "")}
	}
	way := engine.NewWay(s.Draft, dockerGPUs, everyone, "the default runtime "+s.defaultRuntime+" is not wrapped")
	containers, err := s.containers()
	if everyone == "" || err != nil { // only root may list them, and the next container does not depend on it
		return []engine.Way{way}
	}
	var older []string
	for _, c := range containers {
		if c.asksForGPUs() && c.Runtime == stockRuntime {
			older = append(older, c.id)
		}
	}
	if len(older) == 0 {
		return []engine.Way{way}
	}
	return []engine.Way{way, {
		Name: "the existing containers " + strings.Join(older, ", "), Answer: engine.LeftOut,
		Why: "a container keeps the runtime that it was made with, and theirs is " + stockRuntime,
		Fix: "make them again, as with: docker compose up --force-recreate",
	}}
}

// CheckDaemon asks the daemon itself, since a reload changes its settings and leaves no other trace.
func (s *Settings) CheckDaemon(daemon *machine.Process, _ []engine.Route) (engine.Daemon, error) {
	if info, err := s.Host.Stat(placeholderPath); err == nil && info.ModTime().After(daemon.Started) {
		return engine.NeedsRestart(s.Draft, "it started before "+placeholderPath+" was written"), nil
	}
	info, err := askDocker(daemon)
	if err != nil {
		return engine.Daemon{}, err
	}
	if s.config.Raw(dockerCDI) == "true" && s.release.From(25, 0) && len(info.CDISpecDirs) == 0 {
		return engine.NeedsRestart(s.Draft, "it runs with CDI switched off"), nil
	}
	for _, name := range s.config.Names(dockerRuntimes) {
		path := s.runtimes[name].Path
		loaded := info.Runtimes[name].Path == path && (name != s.defaultRuntime || name == info.DefaultRuntime)
		if isRuntimeScript(path) && !loaded {
			return engine.Daemon{Stale: "it has not loaded the runtime " + path, Fix: reloadDocker}, nil
		}
	}
	return engine.Daemon{}, nil
}

type dockerInfo struct {
	DefaultRuntime string
	Runtimes       map[string]dockerRuntime
	CDISpecDirs    []string
}

// askDocker is only for a daemon that runs: under systemd, to connect would start one.
func askDocker(daemon *machine.Process) (dockerInfo, error) {
	socket := "/run/docker.sock"
	for _, arg := range daemon.Arguments() {
		if _, path, ok := strings.Cut(arg, "unix://"); ok && path != "" && !strings.Contains(arg, "containerd") {
			socket = path
		}
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	var info dockerInfo
	response, err := client.Get("http://docker/info")
	if errors.Is(err, os.ErrPermission) {
		return info, fmt.Errorf("ask dockerd at %s: %w", socket, os.ErrPermission)
	}
	if err != nil {
		return info, fmt.Errorf("ask dockerd: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return info, fmt.Errorf("ask dockerd at %s: %s", socket, response.Status)
	}
	return info, json.NewDecoder(response.Body).Decode(&info)
}
