package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// calls reports whether one of the files that a draft changes called the hook at that very path.
func calls(d *txn.Draft, hook string) bool {
	named := regexp.MustCompile(`["' ]` + regexp.QuoteMeta(hook))
	return slices.ContainsFunc(d.Changes(), func(f *txn.File) bool { return named.MatchString(f.Old.Text) })
}

// IsAnothers reports whether a removal would undo the set-up of another copy of cudafit than the one with that hook.
func IsAnothers(d *txn.Draft, hook string) bool {
	return !calls(d, hook) && slices.ContainsFunc(d.Changes(), func(f *txn.File) bool {
		return strings.Contains(f.Old.Text, "/"+hookspec.Program) || strings.Contains(f.Old.Text, "PATH=/usr/sbin:")
	})
}

// HoldsHook reports whether the engine's daemon may go on calling a hook that a removal has taken out of its files:
// containerd keeps its base spec in memory.
func HoldsHook(d *txn.Draft, hook string) bool {
	if !d.Engine.RunsContainerd() {
		return false
	}
	return slices.ContainsFunc(d.Changes(), func(f *txn.File) bool {
		return f.ReadAtStart() && strings.Contains(f.Old.Text, `"`+hook+`"`)
	})
}

// Restart restarts an engine's daemon, if systemd runs it. Containers live through that.
func Restart(ctx context.Context, h machine.Host, name machine.Name) error {
	if _, err := os.Stat("/run/systemd/system"); h.Root != "" || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	out, err := exec.CommandContext(ctx, "systemctl", "try-restart", h.Unit(name)+".service").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", h.RestartCommand(name), err, strings.TrimSpace(string(out)))
	}
	return nil
}
