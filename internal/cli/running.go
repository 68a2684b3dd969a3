package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/driver"
	"cudafit/internal/explain/upgrade"
	"cudafit/internal/host"
	"cudafit/internal/report"
	"cudafit/internal/report/match"
	"cudafit/internal/source/running"
	"cudafit/internal/source/target"
)

func runRunning(c *cli.Context) error {
	newDriver, err := oneDriver(c)
	if err != nil {
		return err
	}
	h, err := thisHost(c)
	if err != nil {
		return err
	}
	listing, err := running.List()
	if err != nil {
		return err
	}
	if c.Args().Present() {
		listing, err = onlyNamed(listing, c.Args().Slice())
	}
	if err != nil {
		return err
	}

	judged := upgrade.NewReport(h, newDriver, listing.Hidden)
	for _, container := range listing.Containers {
		err := addContainer(c, judged, container, h.Release)
		if err != nil && !container.Ended() {
			judged.AddUnread(container.Names, container.Pid, err)
		}
	}
	if !c.Bool("json") {
		judged.Print(table.For(c.App.Writer))
	} else if err := printJSON(c.App.Writer, judged); err != nil {
		return err
	}
	return exitWith(judged.Verdict)
}

func thisHost(c *cli.Context) (*host.Host, error) {
	settings, err := settingsOf(c, nil)
	if err != nil {
		return nil, err
	}
	return host.Read(settings.DriverRoot)
}

func onlyNamed(all running.Listing, names []string) (running.Listing, error) {
	var named running.Listing
	for _, name := range names {
		meant := match.Best(all.Containers, name, func(c *running.Container) report.Container { return c.Names })
		if len(meant) == 0 && all.Hidden > 0 {
			return named, fmt.Errorf("%s: no such container of this user's is running; run cudafit as root", name)
		}
		if len(meant) == 0 {
			return named, fmt.Errorf("%s: no such container is running", name)
		}
		for _, c := range meant {
			if !slices.Contains(named.Containers, c) {
				named.Containers = append(named.Containers, c)
			}
		}
	}
	return named, nil
}

// addContainer passes over one that has no GPU.
func addContainer(c *cli.Context, judged *upgrade.Report, container *running.Container, now driver.Release) error {
	gpus, err := container.GPUs()
	if err != nil || !gpus.Any() {
		return err
	}
	t, err := target.Restarted(container, now)
	if err != nil {
		return err
	}
	defer t.Close()
	q, err := newQuestion(c, t)
	if err != nil {
		return err
	}
	defer closeQuestion(q)
	return judged.Add(container.Names, container.Pid, q)
}

// asRestarted prepares a target for a question about another host: a container is judged without the
// libraries that this host's driver has put into it.
func asRestarted(c *cli.Context, t *target.Target) error {
	if t.Kind != target.Process && t.Kind != target.Container {
		return nil
	}
	var current driver.Release
	h, err := thisHost(c)
	switch {
	case err == nil:
		current = h.Release
	case !errors.Is(err, host.ErrNoDriver):
		return err
	}
	if err := t.AsRestarted(current); err != nil {
		return fmt.Errorf("%s: %w", t.Name, err)
	}
	return nil
}
