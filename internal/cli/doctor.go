package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/doctor"
	"cudafit/internal/probe"
	"cudafit/internal/setup/machine"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:  "doctor",
		Usage: "say whether the next GPU container gets cudafit, and how to fix what is wrong with this host",
		Description: `It checks the driver, the GPUs, the settings and the CDI specs, and for each installed engine
every way to ask for a GPU. It changes nothing. The exit code is 1 after a failure, such as an
engine that is not set up, 2 if a check could not be made, and otherwise 0, also after a warning.

Examples:
   sudo cudafit doctor
   sudo cudafit doctor --engine docker --json`,
		Flags: append([]cli.Flag{
			jsonFlag(),
			&cli.StringSliceFlag{
				Name: "engine", DefaultText: "each one that is installed",
				Usage: "check only `ENGINE`: podman, crio, containerd, k3s, rke2, docker or none; may be repeated",
			},
			&cli.StringSliceFlag{
				Name: "cdi-dir", DefaultText: "/etc/cdi and /var/run/cdi", TakesFile: true,
				Usage: "check the CDI specs in `DIR`; may be repeated",
			},
			pathFlag("root", "check the engines and CDI specs of the system whose / is `DIR`", ""),
		}, settingFlags()...),
		HideHelpCommand: true,
		Action:          runDoctor,
	}
}

func runDoctor(c *cli.Context) error {
	if c.Args().Present() {
		return usage(c, "doctor takes no argument")
	}
	host, err := engineHost(c)
	if err != nil {
		return err
	}
	only, err := namedEngines(c.StringSlice("engine"))
	if err != nil {
		return err
	}
	in := doctor.Input{
		Engines: host, Only: only, SpecDirs: c.StringSlice("cdi-dir"),
		Prober: &probe.Prober{Path: probe.Locate(), Timeout: probe.PatientTimeout},
	}
	defer in.Prober.Close()
	in.Config, in.ConfigErr = settingsOf(c, nil)
	if host.Root == "" && in.ConfigErr == nil {
		in.Log, in.ConfigErr = findLog(c)
	}
	report := doctor.Examine(in)
	if !c.Bool("json") {
		report.Print(table.For(c.App.Writer))
	} else if err := printJSON(c.App.Writer, report); err != nil {
		return err
	}
	return exitWith(report.Verdict)
}

// namedEngines is nil without the flag, and empty for "none".
func namedEngines(values []string) ([]machine.Name, error) {
	if len(values) == 0 {
		return nil, nil
	}
	names := []machine.Name{}
	for _, value := range values {
		name := machine.Name(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(value)), "-", ""))
		switch {
		case name == "none" || slices.Contains(names, name):
		case slices.Contains(machine.Names, name):
			names = append(names, name)
		default:
			return nil, fmt.Errorf("--engine: %q is none of podman, crio, containerd, k3s, rke2, docker and none", value)
		}
	}
	return names, nil
}
