package cli

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"cudafit/internal/launch/enroot"
)

func enrootCommand() *cli.Command {
	return &cli.Command{
		Name:      "enroot-hook",
		Usage:     "serve a container of enroot or pyxis; enroot runs this",
		ArgsUsage: "-- [HOOK-FLAG...]",
		Description: "Runs the hook on the container that enroot is starting, if that has a GPU.\n" +
			`"cudafit setup enroot" switches it on.`,
		Action: runEnrootHook,
	}
}

func runEnrootHook(c *cli.Context) error {
	container, err := enroot.Read(os.LookupEnv)
	if err != nil || !container.HasGPU {
		return err
	}
	err = container.Fit(c.Args().Slice())
	if errors.Is(err, enroot.ErrRefused) {
		return cli.Exit("", 1) // the hook has said why
	}
	if err != nil { // enroot gives up on a hook that fails
		notify(c, err.Error()+"; the container starts without cudafit")
	}
	return nil
}
