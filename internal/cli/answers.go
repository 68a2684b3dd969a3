package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/hookflag"
	"cudafit/internal/config"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/hookspec"
)

func answerCommands() []*cli.Command {
	return []*cli.Command{explainCommand(), doctorCommand(), logCommand(), runCommand(), envCommand()}
}

func jsonFlag() cli.Flag {
	return &cli.BoolFlag{Name: "json", Usage: "print JSON", DisableDefaultText: true}
}

// settingFlags gives a command --config, --driver-root and those of the hook's flags that it names.
func settingFlags(names ...string) []cli.Flag {
	var flags []cli.Flag
	for _, flag := range hookspec.Flags {
		if name := hookflag.Name(flag); name == "config" || name == "driver-root" || slices.Contains(names, name) {
			flags = append(flags, hookflag.Define(flag))
		}
	}
	return flags
}

// settingsOf reads the settings as the hook does. The command's flags override hookArgs.
func settingsOf(c *cli.Context, hookArgs []string, ignore ...string) (config.Config, error) {
	args := slices.Clone(hookArgs)
	for _, flag := range hookspec.Flags {
		name := hookflag.Name(flag)
		isSetting := flag.Key != "" || name == "config"
		if !isSetting || slices.Contains(ignore, name) {
			continue
		}
		for _, value := range hookflag.Values(c, flag) {
			if hookflag.IsPath(flag) && value != "" {
				absolute, err := filepath.Abs(value)
				if err != nil {
					return config.Config{}, fmt.Errorf("%s %s: %w", flag.Name, value, err)
				}
				value = absolute
			}
			args = append(args, flag.Name+"="+value)
		}
	}
	return hookspec.Parse(args).Settings()
}

func usage(c *cli.Context, problem string) error {
	return errors.New(problem + "; see " + c.Command.HelpName + " --help")
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("write JSON: %w", err)
	}
	return nil
}

// exitWith ends a command that has printed its verdict.
func exitWith(v verdict.Verdict) error {
	if v == verdict.WillWork {
		return nil
	}
	return cli.Exit("", v.ExitCode())
}
