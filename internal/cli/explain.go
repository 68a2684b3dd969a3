package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/explain"
	"cudafit/internal/explain/contents"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/host"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
	"cudafit/internal/source/image"
	"cudafit/internal/source/target"
)

func explainCommand() *cli.Command {
	return withRollout(&cli.Command{
		Name:      "explain",
		Usage:     "say which libcuda a container gets, and whether CUDA will work in it",
		ArgsUsage: "TARGET",
		Description: "TARGET is a rootfs, a bundle, the pid of a running container, a docker or OCI archive\n" +
			"(- for standard input), an OCI layout, or an image reference with its tag.\n" +
			"The exit code is 0 for will work, 1 for will not work, and 2 for could not tell.\n\n" +
			"Examples:\n" +
			"   cudafit explain vllm/vllm-openai:latest\n" +
			"   cudafit explain app.tar --driver 535,580 --gpu t4,h100,rtx-4090\n" +
			"   cudafit explain app.tar --driver 535 --gpu a100 --stored 580",
		Flags: slices.Concat(explainFlags(),
			settingFlags("method", "policy", "strict", "compat-dir", "compat-store", "cache-dir")),
		Action: runExplain,
	})
}

func explainFlags() []cli.Flag {
	return []cli.Flag{
		jsonFlag(),
		&cli.StringSliceFlag{
			Name:  "driver",
			Usage: "judge for a host with driver `VERSION`, such as 535 or 535.183.01; several give a matrix",
		},
		&cli.StringSliceFlag{
			Name:  "gpu",
			Usage: "with --driver: that host's GPU is a `MODEL`, such as t4, rtx-4090 or sm_90; several give a matrix",
		},
		&cli.StringSliceFlag{
			Name:  "stored",
			Usage: "that host's compat store holds `RELEASE`, such as 580 or 13.0, or none (default: as this host's)",
		},
		&cli.BoolFlag{
			Name:               "legacy-hook",
			Usage:              "the container is started through NVIDIA's legacy hook, as by docker run --gpus",
			DisableDefaultText: true,
		},
		&cli.StringSliceFlag{
			Name:  "symbol",
			Usage: "say which libraries offer the driver entry point `NAME`; may be repeated",
		},
		&cli.BoolFlag{Name: "verify", Usage: "run cuInit with each library on the real GPUs", DisableDefaultText: true},
		&cli.GenericFlag{
			Name:  "env",
			Value: &variableList{},
			Usage: "the container also has the variable `NAME=VALUE`; may be repeated",
		},
	}
}

var (
	symbolForm   = regexp.MustCompile(`^[A-Za-z_]\w{0,127}$`)
	variableForm = regexp.MustCompile(`^[A-Za-z_]\w*=`)
)

func checkExplainUsage(c *cli.Context) error {
	switch {
	case c.NArg() != 1:
		return usage(c, "name one TARGET: a rootfs, a bundle, a pid, an archive, a layout or an image")
	case c.IsSet("gpu") && !c.IsSet("driver"):
		return usage(c, "--gpu describes a what-if host, and needs --driver")
	case c.IsSet("stored") && !c.IsSet("driver"):
		return usage(c, "--stored describes a what-if host, and needs --driver")
	case c.Bool("verify") && c.IsSet("driver"):
		return usage(c, "--verify needs this host's GPUs, and cannot go with --driver")
	}
	for _, symbol := range c.StringSlice("symbol") {
		if !symbolForm.MatchString(symbol) {
			return fmt.Errorf("--symbol: %q is not a name such as cuMemAlloc", symbol)
		}
	}
	return nil
}

// variableList is the value of --env. urfave/cli's own lists split at commas, and
// NVIDIA_REQUIRE_CUDA is full of those.
type variableList []string

func (v *variableList) String() string { return "" }

func (v *variableList) Set(setting string) error {
	if !variableForm.MatchString(setting) {
		return errors.New("it is not NAME=VALUE")
	}
	*v = append(*v, setting)
	return nil
}

// hostsFor reads this host, or makes up those that were asked about.
func hostsFor(c *cli.Context, driverRoot string) ([]*host.Host, error) {
	if c.IsSet("driver") {
		return whatif.Hosts(c.StringSlice("driver"), c.StringSlice("gpu"))
	}
	h, err := host.Read(driverRoot)
	if errors.Is(err, host.ErrNoDriver) {
		err = fmt.Errorf("%w; to ask about another host, add --driver VERSION --gpu MODEL", err)
	}
	return []*host.Host{h}, err
}

func runExplain(c *cli.Context) error {
	if err := checkExplainUsage(c); err != nil {
		return err
	}
	// The host's libraries are loaded in the open, so a bundle has no say in where they are.
	own, err := settingsOf(c, nil)
	if err != nil {
		return err
	}
	hosts, hostErr := hostsFor(c, own.DriverRoot)
	if hostErr != nil && !errors.Is(hostErr, host.ErrNoDriver) {
		return hostErr
	}
	t, err := target.Open(c.Context, c.Args().First())
	if err != nil {
		return err
	}
	defer t.Close()
	if hostErr != nil { // a mistake in the target comes first, and a long download not at all
		return hostErr
	}
	if c.IsSet("driver") {
		if err := asRestarted(c, t); err != nil {
			return err
		}
	}
	q, err := newQuestion(c, t)
	if err != nil {
		return err
	}
	defer closeQuestion(q)
	return answer(c, q, hosts)
}

// newQuestion unpacks a target, and adds what the flags and the settings say about it.
func newQuestion(c *cli.Context, t *target.Target) (*explain.Question, error) {
	own, err := settingsOf(c, nil)
	if err != nil {
		return nil, err
	}
	q := &explain.Question{
		Target: t, Verify: c.Bool("verify"), Symbols: c.StringSlice("symbol"), Finder: &contents.Finder{},
	}
	if c.IsSet("legacy-hook") {
		q.LegacyHook = new(c.Bool("legacy-hook"))
	}
	if c.IsSet("stored") {
		q.Store, err = whatif.Store(c.StringSlice("stored"))
		if err != nil {
			return nil, err
		}
	}
	t.Watch = q.Finder.Watch
	_, terminal := table.Terminal(c.App.ErrWriter)
	if err := t.Unpack(&image.Progress{Out: c.App.ErrWriter, Terminal: terminal}); err != nil {
		return nil, fmt.Errorf("%s: %w", t.Name, err)
	}
	t.Process.Env = append(t.Process.Env, *c.Generic("env").(*variableList)...)
	settings, err := settingsOf(c, t.HookArgs, "verify")
	if err != nil {
		return nil, fmt.Errorf("the bundle's entry for cudafit's hook: %w", err)
	}
	settings.CacheDir = own.CacheDir
	if settings.DriverRoot != own.DriverRoot && !c.IsSet("driver") {
		t.Warnings = append(t.Warnings,
			"the bundle's hook has the driver root "+settings.DriverRoot+"; to judge by it, name it with --driver-root")
	}
	q.Config = settings
	q.Machine, err = rootfs.Open("/")
	if err != nil {
		return nil, err
	}
	q.Prober = &probe.Prober{Path: probe.Locate(), Timeout: probe.PatientTimeout}
	return q, nil
}

func closeQuestion(q *explain.Question) {
	q.Prober.Close()
	q.Machine.Close()
}

func answer(c *cli.Context, q *explain.Question, hosts []*host.Host) error {
	var answers []*explain.Answer
	for _, h := range hosts {
		answer, err := q.Ask(h)
		if err != nil {
			return fmt.Errorf("%s: %w", q.Target.Name, err)
		}
		answers = append(answers, answer)
	}
	report := explain.NewReport(q.Target, answers)
	if !c.Bool("json") {
		report.Print(table.For(c.App.Writer), explain.Columns{Init: q.Verify, Symbols: q.Symbols})
	} else if err := printJSON(c.App.Writer, report); err != nil {
		return err
	}
	return exitWith(report.Verdict)
}
