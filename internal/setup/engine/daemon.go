package engine

import (
	"fmt"

	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// Daemon says why an engine's running daemon does not do what its files say. It is empty if the daemon does,
// or if none runs.
type Daemon struct{ Stale, Fix string }

// NeedsRestart describes a daemon that only a restart brings up to date.
func NeedsRestart(d *txn.Draft, why string) Daemon {
	return Daemon{Stale: why, Fix: d.Host.RestartCommand(d.Engine)}
}

// StartedBefore is for files that a daemon reads only as it starts.
func StartedBefore(d *txn.Draft, daemon *machine.Process, paths []string) Daemon {
	for _, path := range paths {
		if info, err := d.Host.Stat(path); err == nil && info.ModTime().After(daemon.Started) {
			return NeedsRestart(d, "it started before "+path+" was written")
		}
	}
	return Daemon{}
}

// NothingToRestart is the advice after a change that the engine sees by itself.
const NothingToRestart = "nothing needs a restart"

// RestartAdvice is the advice after a change that the daemon reads only as it starts.
func RestartAdvice(d *txn.Draft) string {
	return fmt.Sprintf("restart %s for this to take effect: %s", d.Engine, d.Host.RestartCommand(d.Engine))
}
