package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"cudafit/internal/hookspec"
	"cudafit/internal/report"
	"cudafit/internal/setup"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	allEngines    = "all"
	installedHook = "/usr/libexec/cudafit/" + hookspec.Program
)

const engineChoice = "name one of podman, crio, containerd, k3s, rke2, docker, enroot or all"

func setupCommands() []*cli.Command {
	command := func(name machine.Name, usage string, flags ...cli.Flag) *cli.Command {
		return &cli.Command{
			Name: string(name), Usage: usage, HideHelpCommand: true, Flags: append(setupFlags(), flags...),
			Action: func(c *cli.Context) error { return runSetup(c, name) },
		}
	}
	useCDI := func() cli.Flag {
		return switchFlag("cdi", "put the hook into the GPUs' CDI devices, and run it for no other container")
	}
	config := func(usual string) cli.Flag {
		return pathFlag("engine-config", "the engine's settings are in `FILE`", usual)
	}
	hooksDir := func() cli.Flag {
		return pathFlag("hooks-dir", "put the hook's file into `DIR`", "one that the engine reads")
	}
	const rancherConfig = "/var/lib/rancher/%s/agent/etc/containerd/config.toml"
	return []*cli.Command{{
		Name:  "setup",
		Usage: "give a container engine the hook, or take it away",
		Description: `After this, the commands, compose files and pods that you already have get the hook.
It changes only what the hook needs in the engine's settings, all or nothing, and says what to restart.
Run again, it replaces what it did before. Run by an ordinary user, it sets up that user's podman or enroot.
After --remove, every container that exists still starts.

Examples:
   cudafit setup docker --dry-run
   sudo cudafit setup docker && sudo systemctl reload docker && sudo cudafit doctor --engine docker
   sudo cudafit setup all --remove`,
		HideHelpCommand: true,
		Flags:           setupFlags(),
		Subcommands: []*cli.Command{
			command(machine.Podman, "add the hook to podman's hooks.d, for root and rootless users", useCDI(), hooksDir()),
			command(machine.CRIO, "add the hook to CRI-O's hooks.d", useCDI(), hooksDir(), config("/etc/crio/crio.conf")),
			command(machine.Containerd, "add the hook to the base_runtime_spec of containerd's CRI",
				useCDI(), config("/etc/containerd/config.toml")),
			command(machine.K3s, "add the hook to the containerd of k3s, by a drop-in",
				useCDI(), config(fmt.Sprintf(rancherConfig, machine.K3s))),
			command(machine.RKE2, "add the hook to the containerd of RKE2, by a drop-in",
				useCDI(), config(fmt.Sprintf(rancherConfig, machine.RKE2))),
			command(machine.Docker, "give the hook to --gpus, --runtime=nvidia, compose files and CDI devices",
				config("/etc/docker/daemon.json")),
			command(machine.Enroot, "add the hook to the hooks.d of enroot, which Slurm's pyxis uses too", hooksDir()),
			command(allEngines, "set up every installed engine; with --remove, undo all that setup did",
				switchFlag("uninstall", "with --remove: leave nothing that calls the hook, which is about to be deleted"),
				switchFlag("restart", "with --uninstall: have systemd restart a containerd that holds the hook in memory")),
		},
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return fmt.Errorf("unknown engine %q; %s", c.Args().First(), engineChoice)
			}
			return errors.New("setup needs an engine; " + engineChoice)
		},
	}}
}

func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

func pathFlag(name, usage, usual string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, DefaultText: usual, TakesFile: true}
}

func setupFlags() []cli.Flag {
	return []cli.Flag{
		switchFlag("dry-run", "show the changes as a diff, and make none"),
		switchFlag("remove", "undo the set-up"),
		&cli.StringFlag{
			Name: "stage", Usage: "call the hook at `STAGE`: " + strings.Join(hookspec.Stages, ", "),
			DefaultText: hookspec.DefaultStage,
		},
		pathFlag("hook-path", "call the hook at `FILE`", "the one installed with this program"),
		pathFlag("driver-root", "tell the hook that the driver's files are under `DIR`", ""),
		pathFlag("root", "work on the system whose / is `DIR`; every other path is then one of that system", ""),
	}
}

// setupRequest is a command line of setup.
type setupRequest struct {
	host           machine.Host
	options        engine.Options
	removal        setup.Removal
	dryRun, remove bool
	restart        bool
	said           map[string]bool // under "all": the notes so far, which engines share
}

// whereSet finds the level that has a flag, which may stand on either side of the engine's name.
func whereSet(c *cli.Context, name string) *cli.Context {
	levels := c.Lineage()
	return levels[max(0, slices.IndexFunc(levels, func(level *cli.Context) bool { return level.IsSet(name) }))]
}

// absoluteFlag refuses an empty value: an unset variable in a script must not turn a scratch root into the real one.
func absoluteFlag(c *cli.Context, name string) (string, error) {
	c = whereSet(c, name)
	switch {
	case !c.IsSet(name):
		return "", nil
	case c.String(name) == "":
		return "", fmt.Errorf("--%s is empty", name)
	}
	return filepath.Abs(c.String(name))
}

// engineHost is this machine, or the system under --root.
func engineHost(c *cli.Context) (machine.Host, error) {
	root, err := absoluteFlag(c, "root")
	if err != nil || root == "" || root == "/" {
		return machine.ThisHost(), err
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return machine.Host{}, fmt.Errorf("--root: %s is not a directory", root)
	}
	return machine.Host{Root: root}, nil
}

func readSetupRequest(c *cli.Context) (setupRequest, error) {
	r := setupRequest{dryRun: whereSet(c, "dry-run").Bool("dry-run"), remove: whereSet(c, "remove").Bool("remove")}
	r.options.CDI, r.restart = c.Bool("cdi"), c.Bool("restart")
	r.options.Hook.Stage = whereSet(c, "stage").String("stage")
	var errs [5]error
	r.host, errs[0] = engineHost(c)
	r.options.Hook.Path, errs[1] = absoluteFlag(c, "hook-path")
	r.options.Hook.DriverRoot, errs[2] = absoluteFlag(c, "driver-root")
	r.options.Config, errs[3] = absoluteFlag(c, "engine-config")
	r.options.HooksDir, errs[4] = absoluteFlag(c, "hooks-dir")
	if err := cmp.Or(errs[:]...); err != nil {
		return r, err
	}
	if r.host.Root != "" {
		r.options.Hook.Path = cmp.Or(r.options.Hook.Path, installedHook)
	}
	r.options.Hook.Path = cmp.Or(r.options.Hook.Path, hookspec.Locate())
	r.removal = setup.Removal{Config: r.options.Config, Shared: c.Command.Name == allEngines}
	if c.Bool("uninstall") {
		r.removal.Uninstalling = r.options.Hook.Path
	}
	switch {
	case c.Bool("uninstall") && !r.remove:
		return r, errors.New("--uninstall goes only with --remove")
	case r.restart && !c.Bool("uninstall"):
		return r, errors.New("--restart goes only with --uninstall")
	case r.options.CDI && r.options.HooksDir != "":
		return r, errors.New("--cdi writes no file of hooks.d, so it does not go with --hooks-dir")
	case c.Args().Present():
		return r, fmt.Errorf("unexpected argument %q; name one engine, or all", c.Args().First())
	}
	return r, nil
}

func runSetup(c *cli.Context, name machine.Name) error {
	r, err := readSetupRequest(c)
	if err != nil {
		return err
	}
	if name != allEngines {
		return r.run(c, name)
	}
	names := slices.DeleteFunc(slices.Clone(machine.Names), func(name machine.Name) bool { return !r.concerns(name) })
	if len(names) == 0 {
		return errors.New("found no engine to set up; name one to set it up all the same")
	}
	var failed []string
	r.said = map[string]bool{}
	for _, name := range names {
		if err := r.run(c, name); err != nil { // the others still get their turn
			fmt.Fprintf(c.App.ErrWriter, "%s: %s: %s\n", c.App.Name, name, report.Text(err.Error()))
			failed = append(failed, string(name))
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("left as it was: %s", strings.Join(failed, ", "))
	}
	if len(r.said) == 0 && r.removal.Uninstalling == "" {
		fmt.Fprintln(c.App.Writer, "nothing to remove")
	}
	return nil
}

// concerns reports whether "all" means this engine. One that has been uninstalled may still be set up.
func (r setupRequest) concerns(name machine.Name) bool {
	if r.host.User != nil && name.HasDaemon() {
		return false
	}
	return r.remove || r.host.Program(name) != "" && (!name.RunsContainerd() || !setup.Check(r.host, name).NoCRI)
}

// apply makes the changes, unless this is a dry run. It gives nil where an uninstallation has none of its own to
// make, and then takes no lock, whose directory may be read-only.
func (r setupRequest) apply(ctx context.Context, name machine.Name) (*txn.Draft, error) {
	makeDraft := func() (*txn.Draft, error) {
		if r.remove {
			return setup.Remove(r.host, name, r.removal)
		}
		return setup.Setup(r.host, name, r.options)
	}
	hook := r.removal.Uninstalling
	if hook != "" {
		if draft, err := makeDraft(); err == nil && (!draft.Changed() || setup.IsAnothers(draft, hook)) {
			return nil, nil
		}
	}
	if r.dryRun {
		return makeDraft()
	}
	interrupted := txn.Interrupted(r.host) // then there is no telling what a daemon has read
	draft, err := txn.Apply(r.host, name, makeDraft)
	if err == nil && r.restart && (setup.HoldsHook(draft, hook) || interrupted && name == machine.Containerd) {
		if err := setup.Restart(ctx, r.host, name); err != nil {
			draft.Notef("warning: %v", err)
		}
	}
	return draft, err
}

func (r setupRequest) run(c *cli.Context, name machine.Name) error {
	draft, err := r.apply(c.Context, name)
	if errors.Is(err, os.ErrPermission) && os.Geteuid() != 0 {
		return fmt.Errorf("%w; run this as root", err)
	}
	if err != nil || draft == nil {
		return err
	}
	all := r.said != nil
	lines := draft.Summary()
	switch {
	case !draft.Changed() && r.remove && all:
		if r.host.Program(name) == "" {
			return nil
		}
	case !draft.Changed() && r.remove:
		lines = []string{"nothing to remove"}
	case !draft.Changed():
		lines = []string{"already set up; nothing to change"}
	case r.dryRun:
		fmt.Fprint(c.App.Writer, draft.Diff())
		lines = []string{"dry run: nothing was changed"}
	}
	for _, note := range draft.Notes {
		if !r.said[note] {
			lines = append(lines, note)
		}
	}
	for _, line := range lines {
		fmt.Fprintf(c.App.Writer, "%s: %s\n", name, report.Text(line))
		if all {
			r.said[line] = true
		}
	}
	return nil
}
