package bundle

import "golang.org/x/sys/unix"

// Tell writes a line to the container's standard error, if that can be done at once and does no harm.
//
// The descriptor is duplicated. To open it again by its path would fail on a socket, and in a file the container
// would write over the line. A terminal is left alone: it becomes the container's only after the hooks.
func (c *Container) Tell(inside bool, line string) {
	pid := c.State.Pid
	if inside {
		pid = c.RuntimePID // the container's first process has started the hook
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, unix.Stderr, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	_, noTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
	// The descriptor's flags are the container's too, so it cannot be made non-blocking. A pipe that has room
	// takes up to a page at once.
	ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}
	_, err = unix.Poll(ready, 0)
	if err == nil && ready[0].Revents == unix.POLLOUT && noTerminal != nil && !c.Spec.Process.Terminal {
		_, _ = unix.Write(fd, []byte(line)) // the log has it too
	}
}
