package running

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"cudafit/internal/bundle"
)

// The names of the monitors that need more than a look at their command line.
const (
	conmon = "conmon"          // podman's and CRI-O's
	shim   = "containerd-shim" // containerd's and Docker's
)

// ErrNoBundle means that nothing leads from a container's process to its bundle. So it is with enroot and
// Apptainer, which have none, and with a runtime that was started by hand and has detached.
var ErrNoBundle = errors.New("no engine that cudafit knows runs it, so its image cannot be told from the host's files")

// readBundle finds what the container's first process was started from.
func (s *scan) readBundle(c *Container, monitor process) error {
	// Rootless podman mounts a rootfs in a namespace of its own, where its monitors are too.
	if monitor.mounts != s.ownMounts {
		c.View = procPath(monitor.pid, "root")
	}
	id, dir, err := s.locate(c, monitor)
	if err != nil {
		return err
	}
	// Any user can start a process that looks like a monitor, with a link to a file that only root may read.
	if info, err := os.Lstat(c.View + dir + "/config.json"); err == nil && !info.Mode().IsRegular() {
		return ErrNoBundle
	}
	spec, err := bundle.ReadSpec(c.View + dir)
	if err != nil {
		return fmt.Errorf("its bundle cannot be read: %w", err)
	}
	spec.Root.Path = strings.TrimPrefix(spec.Root.Path, c.View)
	c.Dir = dir
	c.Bundle = &bundle.Container{Spec: spec}
	c.Bundle.State.ID, c.Bundle.State.Bundle = id, c.View+dir
	c.Names = c.Bundle.Names()
	return nil
}

func (s *scan) locate(c *Container, monitor process) (id, dir string, err error) {
	if !monitor.isMonitor() {
		return "", "", ErrNoBundle
	}
	cwd, cwdErr := os.Readlink(procPath(monitor.pid, "cwd"))
	line, lineErr := os.ReadFile(procPath(monitor.pid, "cmdline"))
	if err := errors.Join(cwdErr, lineErr); err != nil {
		return "", "", err
	}
	if monitor.name == shim {
		dir, err = s.taskOf(c, cwd)
		return path.Base(dir), dir, err
	}
	args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
	id, dir = args[len(args)-1], option(args, "-b", "--bundle")
	startedIt := slices.Contains(args, "run")
	if monitor.name == conmon {
		id = option(args, "-c", "--cid")
		startedIt = !slices.Contains(args, "-e") && !slices.Contains(args, "--exec")
	}
	if !startedIt {
		return "", "", ErrNoBundle
	}
	if !path.IsAbs(dir) {
		dir = cwd // a runtime changes to its bundle
	}
	return id, dir, nil
}

// taskOf finds a bundle of containerd's. One shim serves a whole pod, from the directory
// STATE/PLUGIN/NAMESPACE/ID of its sandbox, and each bundle names its first process in init.pid.
func (s *scan) taskOf(c *Container, shimDir string) (string, error) {
	namespace := path.Base(path.Dir(shimDir))
	tasks := path.Join(shimDir, "../../../io.containerd.runtime.v2.task", namespace)
	if !s.listed[c.View+tasks] {
		if err := s.listTasks(c.View, tasks); err != nil {
			return "", err
		}
		s.listed[c.View+tasks] = true
	}
	dir, found := s.tasks[task{c.View + tasks, c.Pid}]
	if !found {
		return "", ErrNoBundle
	}
	return dir, nil
}

func (s *scan) listTasks(view, tasks string) error {
	entries, err := os.ReadDir(view + tasks)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		dir := path.Join(tasks, entry.Name())
		// A task that is being made or removed has none, and a process that only looks like a shim may have anything.
		text, _ := bundle.ReadRecord(view+dir+"/init.pid", syscall.O_NOFOLLOW)
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			s.tasks[task{view + tasks, pid}] = dir
		}
	}
	return nil
}
