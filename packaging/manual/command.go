// Package manual writes man pages and shell completions from the programs' own flags.
package manual

import (
	"cmp"
	"regexp"
	"strings"

	"cudafit/internal/hookspec"

	"github.com/urfave/cli/v2"
)

// Command is a program or one of its subcommands.
type Command struct {
	Name        string
	Path        string // the words that lead to it, such as "cudafit setup"
	Summary     string
	Arguments   string
	Description string
	Flags       []Flag
	Commands    []Command
}

// Flag is one option of a command.
type Flag struct {
	Names   []string // with their dashes
	Value   string   // what its value is called; empty for a switch
	Usage   string
	Default string
}

var (
	helpFlag    = Flag{Names: []string{"--help", "-h"}, Usage: "show help"}
	versionFlag = Flag{Names: []string{"--version"}, Usage: "print the version"}
	placeholder = regexp.MustCompile("`([^`]+)`")
	choiceList  = regexp.MustCompile(`^[a-z][\w-]*(\|[a-z][\w-]*)+$`)
)

// FromApp describes a program that is installed under the given name.
func FromApp(name string, app *cli.App) Command {
	c := fromCommand("", &cli.Command{
		Name: name, Usage: app.Usage, ArgsUsage: app.ArgsUsage, Description: app.Description,
		Flags: app.Flags, Subcommands: app.Commands,
	})
	c.Flags = append(c.Flags, versionFlag)
	return c
}

func fromCommand(parent string, from *cli.Command) Command {
	c := Command{
		Name: from.Name, Path: strings.TrimSpace(parent + " " + from.Name), Summary: from.Usage,
		Arguments: strings.TrimSpace(from.ArgsUsage), Description: from.Description,
	}
	for _, flag := range from.VisibleFlags() {
		c.Flags = append(c.Flags, fromFlag(flag))
	}
	c.Flags = append(c.Flags, helpFlag)
	for _, sub := range from.VisibleCommands() {
		c.Commands = append(c.Commands, fromCommand(c.Path, sub))
	}
	return c
}

func fromFlag(from cli.Flag) Flag {
	var f Flag
	for _, name := range from.Names() {
		f.Names = append(f.Names, "--"[:min(len(name), 2)]+name)
	}
	doc, ok := from.(cli.DocGenerationFlag)
	if !ok {
		return f
	}
	f.Usage = strings.ReplaceAll(doc.GetUsage(), "`", "")
	if doc.TakesValue() {
		f.Value, f.Default = "VALUE", strings.Trim(doc.GetDefaultText(), `"`)
		if quoted := placeholder.FindStringSubmatch(doc.GetUsage()); quoted != nil {
			f.Value = quoted[1]
		}
	}
	return f
}

// Hook describes the hook, which reads its flags without a library.
func Hook(name string) Command {
	c := Command{
		Name: name, Path: name, Arguments: "< STATE",
		Summary: "give a GPU container the newest CUDA driver libraries that work on this host",
		Description: "An OCI runtime starts this hook at prestart, createRuntime or createContainer, with the " +
			"container's state on standard input. It leaves a container without a GPU untouched.\n\n" +
			"If the hook fails, the container starts as it would without the hook, and the log says why. " +
			"An unknown argument only adds a warning to the log.",
	}
	for _, flag := range hookspec.Flags {
		c.Flags = append(c.Flags, Flag{Names: []string{flag.Name}, Value: flag.Value, Usage: flag.Usage})
	}
	return c
}

// All lists the command and all below it.
func (c Command) All() []Command {
	all := []Command{c}
	for _, sub := range c.Commands {
		all = append(all, sub.All()...)
	}
	return all
}

// Synopsis is what follows the command's name.
func (c Command) Synopsis() string {
	if len(c.Commands) > 0 {
		return "[OPTION...] " + cmp.Or(c.Arguments, "[COMMAND]")
	}
	return strings.TrimSpace("[OPTION...] " + c.Arguments)
}

// Choices are the words of an argument that is written as one|two.
func (c Command) Choices() []string { return choices(c.Arguments) }

// TakesFiles reports whether an argument may be a path.
func (c Command) TakesFiles() bool {
	return c.Arguments != "" && len(c.Commands) == 0 && c.Choices() == nil
}

// Choices are the words of a value that is written as one|two.
func (f Flag) Choices() []string { return choices(f.Value) }

func choices(text string) []string {
	if !choiceList.MatchString(text) {
		return nil
	}
	return strings.Split(text, "|")
}
