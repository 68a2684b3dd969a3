package cdigen

import (
	"cmp"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cdi"
	"cudafit/internal/hookspec"
)

func patchCommand() *cli.Command {
	return &cli.Command{
		Name:      "patch",
		Usage:     "add the hook to an NVIDIA spec",
		ArgsUsage: "FILE",
		Description: "Removes nothing from FILE, which may be YAML or JSON, and can be repeated.\n" +
			"For a spec of " + cdi.KindNVIDIA + " in " + cdi.LastingDir + " or " + cdi.VolatileDir +
			", the patch and\n" +
			"--remove hold for all of that kind there, and for those that NVIDIA's tools write later:\n\n" +
			"  cudafit-cdi-gen patch /var/run/cdi/nvidia.yaml",
		HideHelpCommand: true,
		Flags: append([]cli.Flag{
			&cli.BoolFlag{
				Name: "remove", DisableDefaultText: true,
				Usage: "take the hook out",
			},
			&cli.StringFlag{
				Name: "output", Aliases: []string{"o"}, TakesFile: true, DefaultText: "FILE",
				Usage: "write to `PATH`, or to standard output for -",
			},
		}, hookFlags(hookspec.DefaultStage)...),
		Action: patch,
	}
}

func patch(c *cli.Context) error {
	if err := refuseFlags(c, "format", "kind", "extra", "if-gpu"); err != nil {
		return err
	}
	if c.NArg() != 1 {
		return fmt.Errorf("patch takes one file; see %s --help", c.Command.HelpName)
	}
	file := c.Args().First()
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	output := cmp.Or(given(c, "output"), file)
	inUse, _ := keeper(c).InEngineDir(output)
	followed := inUse && cdi.HasForeignSpec([]cdi.SpecFile{{Path: file, Text: text}})
	if c.Bool("remove") {
		return unpatch(c, file, text, output, followed)
	}
	hook, err := hookFrom(c)
	if err != nil {
		return err
	}
	patched, err := cdi.Patch(text, hook)
	if err != nil {
		return fmt.Errorf("left %s as it is: %w", file, err)
	}
	if err := deliver(c, output, patched); err != nil {
		return err
	}
	if followed {
		startFollowing(c, hook, "")
	}
	return nil
}

// unpatch ends the following too, which would otherwise patch the file again at once.
func unpatch(c *cli.Context, file string, text []byte, output string, followed bool) error {
	restored, err := cdi.Unpatch(text)
	if err != nil {
		return fmt.Errorf("left %s as it is: %w", file, err)
	}
	if followed {
		if err := keeper(c).Stop(); err != nil {
			tell(c, "the patch may come back at the next boot or refresh: "+err.Error())
		}
	}
	return deliver(c, output, restored)
}
