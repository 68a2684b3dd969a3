package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/history"
	"cudafit/internal/cli/table"
	"cudafit/internal/paths"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/report/match"
	"cudafit/internal/source/local"
)

const followInterval = 200 * time.Millisecond

const logHelp = `CONTAINER is an id or its beginning, a container's name, a pod, or NAMESPACE/POD. Its last decision
is shown in full, and gives the exit code: 0 for will work, 1 for will not work, 2 for could not tell.

What did this container get, and why?
   cudafit log train

After a week in audit mode: which images would cudafit fix, change, leave alone, or be of no help to?
   cudafit log --summary --since 7d`

func logCommand() *cli.Command {
	toggle := func(name, usage string, aliases ...string) cli.Flag {
		return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
	}
	return &cli.Command{
		Name:        "log",
		Usage:       "show the hook's recent decisions, one container's, or a summary by image",
		ArgsUsage:   "[CONTAINER]",
		Description: logHelp,
		Flags: append([]cli.Flag{
			toggle("summary", "count the starts of each image by what cudafit did, or would do in audit mode"),
			toggle("json", "print the records as they are logged, one a line; or the summary"),
			toggle("follow", "go on showing decisions as they are made", "f"),
			&cli.UintFlag{Name: "lines", Aliases: []string{"n"}, Value: 20, Usage: "show the last `N` decisions"},
			toggle("all", "show every decision that the log still holds"),
			&cli.StringFlag{Name: "since", Usage: "leave out decisions before `TIME`, such as 12h, 7d or 2026-05-31"},
			&cli.StringFlag{Name: "log-file", Usage: "read the log from `FILE`", TakesFile: true},
		}, settingFlags()...),
		Action: runLog,
	}
}

func runLog(c *cli.Context) error {
	switch {
	case c.NArg() > 1:
		return usage(c, "name at most one container")
	case c.Bool("summary") && c.Bool("follow"):
		return usage(c, "--summary cannot go with --follow")
	}
	path, err := findLog(c)
	if err != nil {
		return err
	}
	reader := logreader.New(path)
	defer reader.Close()
	entries, err := readLog(c, reader, path)
	if err != nil {
		return err
	}
	name := c.Args().First()
	if name != "" {
		entries, name, err = entriesOf(c, entries, name)
	}
	if err != nil {
		return err
	}

	view := &history.View{Printer: table.For(c.App.Writer), JSON: c.Bool("json")}
	switch {
	case c.Bool("follow"):
		return follow(c, reader, view, recent(c, entries), name)
	case len(entries) == 0 && name != "":
		return fmt.Errorf("%s has no decision for %q%s; one is logged only for a container with a GPU, "+
			"and cudafit doctor checks the set-up", path, name, inPeriod(c))
	case c.Bool("summary") && view.JSON:
		return printJSON(c.App.Writer, history.Summarize(counted(c, entries)))
	case len(entries) == 0:
		fmt.Fprintln(c.App.ErrWriter, "cudafit: no decision has been logged in", report.Text(path+inPeriod(c)))
	case c.Bool("summary"):
		history.Summarize(counted(c, entries)).Print(view.Printer)
	case name == "":
		view.List(recent(c, entries)...)
	default:
		last := entries[len(entries)-1]
		view.Detail(recent(c, entries), last)
		return exitWith(history.Verdict(last))
	}
	return nil
}

// findLog takes the first log that exists: the configured one, this user's, and then the system's.
func findLog(c *cli.Context) (string, error) {
	settings, err := settingsOf(c, nil)
	if err != nil && c.Command.Name == "log" { // the hook, too, goes on with the settings that are sound
		notify(c, err.Error())
	}
	if c.IsSet("log-file") {
		if !logExists(settings.LogFile) && !c.Bool("follow") {
			return "", fmt.Errorf("%s: no such file", settings.LogFile)
		}
		return settings.LogFile, nil
	}
	files := report.Paths(settings.LogFile)
	files = append(files, filepath.Join(paths.SystemLog, filepath.Base(files[len(files)-1])))
	if settings.LogFile != "" && (os.Geteuid() == 0 || logExists(settings.LogFile)) {
		return settings.LogFile, nil
	}
	return files[max(slices.IndexFunc(files, logExists), 0)], nil
}

func logExists(path string) bool {
	return slices.ContainsFunc(logreader.Files(path), func(file string) bool {
		_, err := os.Stat(file)
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// readLog reads what has been logged so far, from --since on.
func readLog(c *cli.Context, reader *logreader.Reader, path string) (entries []logreader.Entry, err error) {
	var since time.Time
	if c.IsSet("since") {
		since, err = history.ParseSince(c.String("since"), time.Now())
	}
	if err != nil {
		return nil, fmt.Errorf("--since: %w", err)
	}
	err = reader.Poll(func(e logreader.Entry) {
		if !e.Time.Before(since) {
			entries = append(entries, e)
		}
	})
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%s: permission denied; run cudafit log as root", path)
	}
	if reader.Skipped > 0 {
		fmt.Fprintf(c.App.ErrWriter, "cudafit: passed over %d damaged line(s) in %s\n",
			reader.Skipped, report.Text(path))
	}
	return entries, err
}

func inPeriod(c *cli.Context) string {
	if c.IsSet("since") {
		return " since " + c.String("since")
	}
	return ""
}

// entriesOf keeps one container's entries. A name that the log lacks is looked up in the engines: the
// container may have been renamed, or started by a hook that did not learn its name. It is then known by its id.
func entriesOf(c *cli.Context, all []logreader.Entry, name string) (entries []logreader.Entry, knownAs string, err error) {
	logged := func(e logreader.Entry) report.Container { return e.Container }
	entries = match.Best(all, name, logged)
	if len(entries) > 0 || len(all) == 0 {
		return entries, name, nil
	}
	allowed, err := local.Allowed()
	if err != nil {
		return nil, "", err
	}
	containers, troubles := local.FindContainers(c.Context, local.Installed(allowed), name)
	for _, container := range containers {
		id := string(container.Names.ID)
		entries = match.Best(all, id, logged)
		if len(entries) > 0 && match.Exactly(container.Names, name) {
			return entries, id, nil
		}
	}
	for _, trouble := range troubles {
		fmt.Fprintln(c.App.ErrWriter, "cudafit: an engine could not be asked for the name:",
			report.Text(trouble.Error()))
	}
	return nil, name, nil
}

// recent is as many of the last entries as are to be listed.
func recent(c *cli.Context, entries []logreader.Entry) []logreader.Entry {
	if c.Bool("all") || (c.IsSet("since") && !c.IsSet("lines")) {
		return entries
	}
	shown := int(min(c.Uint("lines"), uint(len(entries))))
	return entries[len(entries)-shown:]
}

// counted is what a summary is made of: all entries, unless a number is asked for.
func counted(c *cli.Context, entries []logreader.Entry) []logreader.Entry {
	if c.IsSet("lines") {
		return recent(c, entries)
	}
	return entries
}

func follow(c *cli.Context, reader *logreader.Reader, view *history.View, past []logreader.Entry, name string) error {
	ctx, stop := signal.NotifyContext(c.Context, os.Interrupt, syscall.SIGTERM)
	defer stop()
	view.List(past...)
	return reader.Follow(ctx, followInterval, func(e logreader.Entry) {
		if match.Loosely(e.Container, name) {
			view.List(e)
		}
	})
}
