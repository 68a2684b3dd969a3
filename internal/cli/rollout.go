package cli

import (
	"github.com/urfave/cli/v2"

	"cudafit/internal/explain/whatif"
)

const rolloutHelp = `

TARGET may also be a container's name or id, a pod, or an image in the store of podman, Docker or
containerd. These come before a registry. To look in one place only, write containers-storage:NAME
(podman), docker-daemon:NAME, containerd://NAME or docker://NAME (the registry), or set CUDAFIT_ENGINE
to podman, docker, containerd or none.

Which of the running containers would this driver break, and which would it mend?
   cudafit explain --running --driver 595.45.04

Do these images work on every node, and which is the oldest driver that would serve all?
   kubectl get nodes -o json >fleet.json
   nvidia-smi --query-gpu=name,driver_version --format=csv >>fleet.csv    # or this, from each node
   cudafit explain --fleet fleet.json train:7 serve:2`

// withRollout gives explain its questions about many containers and many hosts.
func withRollout(command *cli.Command) *cli.Command {
	command.Description += rolloutHelp
	command.Flags = append(command.Flags,
		&cli.StringFlag{
			Name: "fleet", TakesFile: true,
			Usage: "judge each TARGET on the nodes in `FILE`: nvidia-smi's CSV or kubectl's JSON; - for standard input",
		},
		&cli.BoolFlag{
			Name: "running", DisableDefaultText: true,
			Usage: "judge all running GPU containers, or the named ones; with --driver, also after that upgrade",
		},
	)
	explainOne := command.Action
	command.Action = func(c *cli.Context) error {
		mode, run := "fleet", runFleet
		if c.Bool("running") {
			mode, run = "running", runRunning
		} else if !c.IsSet("fleet") {
			return explainOne(c)
		}
		for _, other := range []string{"fleet", "gpu", "symbol", "verify"} {
			if other != mode && c.IsSet(other) {
				return usage(c, "--"+other+" cannot go with --"+mode)
			}
		}
		if c.IsSet("stored") && mode == "running" && !c.IsSet("driver") {
			return usage(c, "--stored describes a what-if host, and needs --driver")
		}
		// A mistake here would otherwise be blamed on each image or container in turn.
		if _, err := whatif.Store(c.StringSlice("stored")); err != nil {
			return err
		}
		return run(c)
	}
	return command
}
