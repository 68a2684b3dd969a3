// Package bundle reads what a runtime tells a hook about a container, and gets into its mounts.
package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/hookspec"
	"cudafit/internal/loader"
)

// State is what the runtime writes to a hook's standard input.
type State struct {
	specs.State
	Root string `json:"root"` // crun's addition
}

// Spec is the part of config.json that matters here. The rest, the seccomp profile above all, is
// not decoded, since every container on the host pays for this.
type Spec struct {
	Root    specs.Root `json:"root"`
	Process struct {
		Args     []string   `json:"args"`
		Env      []string   `json:"env"`
		Cwd      string     `json:"cwd"`
		User     specs.User `json:"user"`
		Terminal bool       `json:"terminal"`
	} `json:"process"`
	Mounts      []specs.Mount     `json:"mounts"`
	Hooks       specs.Hooks       `json:"hooks"`
	Annotations map[string]string `json:"annotations"`
	Linux       struct {
		Devices    []specs.LinuxDevice    `json:"devices"`
		Namespaces []specs.LinuxNamespace `json:"namespaces"`
		MountLabel string                 `json:"mountLabel"`
		Resources  struct {
			Devices []specs.LinuxDeviceCgroup `json:"devices"`
			Memory  struct{ Limit int64 }     `json:"memory"`
			Pids    struct{ Limit int64 }     `json:"pids"`
		} `json:"resources"`
	} `json:"linux"`
}

// Container is one that is being started.
type Container struct {
	State State
	Spec  Spec
	// SpecErr is why Spec is empty. At createContainer a user namespace can hide the bundle.
	SpecErr error
	// RuntimePID is that of the runtime which has started the hook, or 0.
	RuntimePID int
}

// Read reads the state from r, and then the bundle that it names.
func Read(r io.Reader, runtimePID int) (*Container, error) {
	c := &Container{RuntimePID: runtimePID}
	text, err := io.ReadAll(r)
	if err == nil {
		c.State, err = decodeState(text)
	}
	if err != nil {
		return c, fmt.Errorf("read the container's state from standard input: %w", err)
	}
	if c.State.Bundle == "/" && !c.Inside() { // inside, the runtime has another number in /proc
		c.State.Bundle = cmp.Or(c.bundleOfRuntime(), "/")
	}
	if !filepath.IsAbs(c.State.Bundle) {
		return c, errors.New("the container's state names no bundle")
	}
	c.Spec, c.SpecErr = ReadSpec(c.State.Bundle)
	return c, nil
}

// bundleOfRuntime reads the bundle from the runtime's command line. crun 1.8 gives its working
// directory as the bundle, and loses that when it prepares devices for a user namespace.
func (c *Container) bundleOfRuntime() string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(c.RuntimePID) + "/cmdline") // without it there is no better answer
	args := strings.Split(string(text), "\x00")
	for i, arg := range args {
		if dir, ok := strings.CutPrefix(arg, "--bundle="); ok {
			return dir
		}
		if (arg == "--bundle" || arg == "-b") && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

// ReadSpec reads a bundle's config.json. The root's path comes back absolute if bundle is.
func ReadSpec(bundle string) (Spec, error) {
	file := filepath.Join(bundle, "config.json")
	text, err := ReadRecord(file, 0)
	if err != nil {
		return Spec{}, err
	}
	spec, err := decodeSpec(text)
	if err != nil {
		return Spec{}, fmt.Errorf("read %s: %w", file, err)
	}
	if spec.Root.Path == "" {
		return Spec{}, fmt.Errorf("%s names no root", file)
	}
	if !filepath.IsAbs(spec.Root.Path) {
		spec.Root.Path = filepath.Join(bundle, spec.Root.Path)
	}
	return spec, nil
}

// LoaderProcess describes the container's first program.
func (s Spec) LoaderProcess() loader.Process {
	user := s.Process.User
	p := loader.Process{
		Env: s.Process.Env, Cwd: s.Process.Cwd,
		UID: user.UID, GIDs: append([]uint32{user.GID}, user.AdditionalGids...),
	}
	if len(s.Process.Args) > 0 {
		p.Program = s.Process.Args[0]
		p.Args = s.Process.Args[1:]
	}
	return p
}

// MountPoints lists where the spec mounts something.
func (s Spec) MountPoints() []string {
	points := make([]string, len(s.Mounts))
	for i, m := range s.Mounts {
		points[i] = m.Destination
	}
	return points
}

// HasHookArg reports whether any of the container's hooks is given the argument.
func (s Spec) HasHookArg(arg string) bool {
	return slices.ContainsFunc(hookspec.BeforeStart(s.Hooks), func(hook specs.Hook) bool {
		return slices.Contains(hook.Args, arg)
	})
}

func (s Spec) hasNamespace(kind specs.LinuxNamespaceType) bool {
	return slices.ContainsFunc(s.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
}
