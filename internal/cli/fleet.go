package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/explain/fleet"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/source/target"
)

func runFleet(c *cli.Context) error {
	names := c.Args().Slice()
	switch {
	case len(names) == 0:
		return usage(c, "name the images to judge against the fleet")
	case c.String("fleet") == "-" && slices.Contains(names, "-"):
		return usage(c, "standard input cannot hold both the fleet and an image")
	}
	nodes, err := readFleet(c.String("fleet"))
	if err != nil {
		return err
	}
	newDriver, err := oneDriver(c)
	if err != nil {
		return err
	}
	if newDriver != "" {
		nodes = nodes.WithDriver(newDriver)
	}

	judged := fleet.NewReport(c.String("fleet"), nodes)
	for _, name := range names {
		err := addImage(c, judged, name)
		if err != nil && len(names) == 1 {
			return err
		}
		if err != nil {
			judged.AddUnread(name, err)
		}
	}
	if !c.Bool("json") {
		judged.Print(table.For(c.App.Writer))
	} else if err := printJSON(c.App.Writer, judged); err != nil {
		return err
	}
	return exitWith(judged.Verdict)
}

func readFleet(path string) (*fleet.Fleet, error) {
	file := os.Stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--fleet: %w", err)
		}
		defer opened.Close()
		file = opened
	}
	nodes, err := fleet.Read(file)
	if err != nil {
		return nil, fmt.Errorf("--fleet %s: %w", path, err)
	}
	return nodes, nil
}

// oneDriver is the value of --driver, or empty without that flag.
func oneDriver(c *cli.Context) (string, error) {
	drivers := c.StringSlice("driver")
	switch len(drivers) {
	case 0:
		return "", nil
	case 1:
		_, err := whatif.Hosts(drivers, nil)
		return strings.TrimSpace(drivers[0]), err
	}
	return "", usage(c, "with --fleet or --running, name one --driver")
}

// addImage has one image open at a time, since each takes memory and room in TMPDIR.
func addImage(c *cli.Context, judged *fleet.Report, name string) error {
	t, err := target.Open(c.Context, name)
	if err != nil {
		return err
	}
	defer t.Close()
	if err := asRestarted(c, t); err != nil {
		return err
	}
	q, err := newQuestion(c, t)
	if err != nil {
		return err
	}
	defer closeQuestion(q)
	if err := judged.Add(q); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
