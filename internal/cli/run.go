package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/launch"
	"cudafit/internal/report"
)

// The exit codes of a shell for a command that it cannot start.
const (
	cannotExecute = 126
	notFound      = 127
)

// envFormat is the version of env's JSON.
const envFormat = 1

func launchFlags(own ...cli.Flag) []cli.Flag {
	shared := []cli.Flag{
		&cli.BoolFlag{
			Name: "preload", DisableDefaultText: true,
			Usage: "also preload the winner, which beats any RPATH and any later export",
		},
		&cli.BoolFlag{
			Name: "verbose", Aliases: []string{"v"}, DisableDefaultText: true,
			Usage: "show the choice on standard error",
		},
	}
	settings := settingFlags("policy", "strict", "audit", "verify", "compat-dir", "compat-store", "cache-dir")
	return slices.Concat(own, shared, settings)
}

func runCommand() *cli.Command {
	return &cli.Command{
		Name:      "run",
		Usage:     "run a command with the newest CUDA driver libraries that work here",
		ArgsUsage: "-- COMMAND [ARGUMENT...]",
		Description: "It chooses among the host's driver and every compat on the loader's path, under CUDA_HOME,\n" +
			"in a toolkit or in conda, and then becomes COMMAND. It needs no root and no namespace.\n\n" +
			"  srun cudafit run -- python train.py\n" +
			"  apptainer exec --nv -B /usr/bin/cudafit,/usr/libexec/cudafit image.sif cudafit run -- python train.py",
		Flags:  launchFlags(),
		Action: runRun,
	}
}

func runRun(c *cli.Context) error {
	if !c.Args().Present() {
		return usage(c, "name the command to run")
	}
	argv := c.Args().Slice()
	program, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return startError(argv[0], errors.Unwrap(err))
	}
	settings, err := settingsOf(c, nil)
	if err != nil {
		return err
	}
	began := time.Now()
	request := launch.Request{Config: settings, Env: os.Environ(), Program: program, Preload: c.Bool("preload")}
	result, err := launch.Prepare(request)
	if err := result.Log(request, began, err); err != nil && c.Bool("verbose") { // a job may have nowhere to write
		notify(c, err.Error())
	}
	tell(c, result)
	if err != nil && settings.Strict && !settings.Audit {
		return cli.Exit("strict refuses the start: "+err.Error(), verdict.WillNotWork.ExitCode())
	}
	if err != nil {
		notify(c, err.Error()+"; the command runs as it would without cudafit")
	}
	env := result.Apply(os.Environ())
	err = syscall.Exec(program, argv, env)
	if errors.Is(err, syscall.ENOEXEC) { // as execvp treats a script without #!
		err = syscall.Exec("/bin/sh", append([]string{"sh", program}, argv[1:]...), env)
	}
	return startError(argv[0], err)
}

func startError(command string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return cli.Exit(command+": command not found", notFound)
	}
	return cli.Exit(command+": "+err.Error(), cannotExecute)
}

// notify keeps to standard error, since standard output is the command's or the shell's.
func notify(c *cli.Context, message string) {
	fmt.Fprintln(c.App.ErrWriter, "cudafit:", report.Text(message))
}

// tell gives the result's notices, and with --verbose all of it.
func tell(c *cli.Context, result launch.Result) {
	verbose := c.Bool("verbose")
	if verbose && result.Host != nil {
		p := table.For(c.App.ErrWriter)
		p.Print(table.Plain.Row("Host", explain.DescribeHost(result.Host)))
		explain.PrintDecision(p, result.Decision)
	}
	for _, notice := range result.Notices {
		notify(c, notice)
	}
	if !verbose {
		return
	}
	for _, warning := range result.Warnings {
		notify(c, string(warning))
	}
	if result.Skipped != "" {
		notify(c, result.Skipped+", so nothing is changed")
	}
}

func envCommand() *cli.Command {
	shell := &cli.StringFlag{Name: "shell", Value: "sh", Usage: "write for `SHELL`: sh, fish or csh"}
	return &cli.Command{
		Name:        "env",
		Usage:       "print the variables that run would set, for a shell",
		Description: `Use it as: eval "$(cudafit env)"`,
		Flags:       launchFlags(jsonFlag(), shell),
		Action:      runEnv,
	}
}

type envReport struct {
	Format int               `json:"format"`
	Env    map[string]string `json:"env"`
	report.Decision
}

func runEnv(c *cli.Context) error {
	if c.Args().Present() {
		return usage(c, "env takes no argument")
	}
	if _, err := launch.Script(c.String("shell"), nil); err != nil {
		return fmt.Errorf("--shell: %w", err)
	}
	settings, err := settingsOf(c, nil)
	if err != nil {
		return err
	}
	result, err := launch.Prepare(launch.Request{Config: settings, Env: os.Environ(), Preload: c.Bool("preload")})
	willNotWork := result.Host != nil && result.Outcome.Fails()
	tell(c, result)
	if err != nil && willNotWork {
		return cli.Exit(err.Error(), verdict.WillNotWork.ExitCode())
	}
	if err != nil {
		return err
	}
	if c.Bool("json") {
		r := envReport{Format: envFormat, Env: map[string]string{}, Decision: result.Decision}
		for _, change := range result.Changes {
			r.Env[change.Name] = change.Value
		}
		return printJSON(c.App.Writer, r)
	}
	script, err := launch.Script(c.String("shell"), result.Changes)
	fmt.Fprint(c.App.Writer, script)
	return err
}
