// Package hookflag offers the hook's flags on the command lines of the other programs.
package hookflag

import (
	"strings"

	"github.com/urfave/cli/v2"

	"cudafit/internal/hookspec"
)

func repeatable(flag hookspec.Flag) bool {
	return flag.Key == "compat_dirs" || flag.Key == "image_policy"
}

// Name is a flag's name without its dashes.
func Name(flag hookspec.Flag) string { return strings.TrimPrefix(flag.Name, "--") }

// IsPath reports whether the flag's value names a file or a directory.
func IsPath(flag hookspec.Flag) bool { return flag.Value == "DIR" || flag.Value == "FILE" }

// Define declares the flag for a command.
func Define(flag hookspec.Flag) cli.Flag {
	if flag.Value == "" {
		return &cli.BoolFlag{Name: Name(flag), Usage: flag.Usage, DisableDefaultText: true}
	}
	usage := strings.Replace(flag.Usage, flag.Value, "`"+flag.Value+"`", 1)
	if repeatable(flag) {
		return &cli.StringSliceFlag{Name: Name(flag), Usage: usage, TakesFile: IsPath(flag)}
	}
	return &cli.StringFlag{Name: Name(flag), Usage: usage, TakesFile: IsPath(flag)}
}

// Values lists what the command line gave the flag. A switch gives true or false.
func Values(c *cli.Context, flag hookspec.Flag) []string {
	switch name := Name(flag); {
	case !c.IsSet(name):
		return nil
	case repeatable(flag):
		return c.StringSlice(name)
	default:
		return []string{c.String(name)}
	}
}
