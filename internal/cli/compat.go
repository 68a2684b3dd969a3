package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/table"
	"cudafit/internal/config"
	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/source/image"
	"cudafit/internal/store"
	"cudafit/internal/store/assess"
	"cudafit/internal/store/manage"
	"cudafit/internal/store/source"
)

// compatFormat is the version of the JSON that the compat commands print.
const compatFormat = 1

const compatHelp = `A container whose CUDA runtime is newer than the host's driver gets a set from the store,
read-only, unless its image has one that suffices. Other containers are left as they are.

  cudafit compat add 13.0
  cudafit compat list`

const compatAddHelp = `SOURCE is a CUDA version, for which the release that suits this host is taken from NVIDIA's image.
Or it is NVIDIA's cuda-compat deb, rpm or tar archive, a conda package, a directory, or an
image: a reference, an OCI layout or what docker save wrote. The libraries are under NVIDIA's
licence, which you accept by using them. cudafit ships none.

The set must be whole, of one release and for this architecture. On any error the store stays as
it was. The limits are 1 GiB for a library, 4 GiB for all, and 8 GiB for an unpacked archive.

  cudafit compat add 13.0
  cudafit compat add cuda-compat-13-0_580.95.05-1_amd64.deb
  cudafit compat add docker://nvidia/cuda:13.0.2-base-ubuntu24.04
  cudafit compat add /usr/local/cuda-13.0/compat`

const compatListHelp = `It compares each file with its digest, and judges each release by the hook's own rules.

  cudafit compat list
  cudafit compat list --json`

const compatRemoveHelp = `Running containers keep the files until they stop. The disk space is free after that.

  cudafit compat remove 580.95.05`

func compatCommands() []*cli.Command {
	flags := func(own ...cli.Flag) []cli.Flag {
		return slices.Concat(own, []cli.Flag{jsonFlag()}, settingFlags("compat-store"))
	}
	boolean := func(name, usage string) cli.Flag {
		return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
	}
	return []*cli.Command{{
		Name:        "compat",
		Usage:       "keep cuda-compat sets on this host, for images whose CUDA is newer than its driver",
		Description: compatHelp,
		Subcommands: []*cli.Command{
			{
				Name: "add", ArgsUsage: "SOURCE", Description: compatAddHelp, Action: compatAdd,
				Usage: "check a cuda-compat set and put it into the store",
				Flags: flags(boolean("replace", "take these files if the store has others of the same release")),
			},
			{
				Name: "list", Description: compatListHelp, Action: compatList,
				Usage: "show the stored releases, and whether each can run on this host",
				Flags: flags(),
			},
			{
				Name: "remove", ArgsUsage: "RELEASE...", Description: compatRemoveHelp, Action: compatRemove,
				Usage: "take releases out of the store",
				Flags: flags(boolean("force", "remove a release that a program outside any container has loaded")),
			},
		},
	}}
}

// compatReport is the JSON of every compat command.
type compatReport[T any] struct {
	Format   int    `json:"format"`
	Store    string `json:"store"`
	Releases []T    `json:"releases"`
}

// storedRelease is a set in the store, and what this host makes of it.
type storedRelease struct {
	Outcome manage.Outcome `json:"outcome,omitempty"` // of add
	manage.Manifest
	Path string `json:"path"`
	assess.Status
}

// openStore gives the store that the settings name. It speaks on standard error.
func openStore(c *cli.Context) (manage.Store, config.Config, error) {
	settings, err := settingsOf(c, nil)
	say := func(text string) { fmt.Fprintln(c.App.ErrWriter, report.Text(text)) }
	return manage.Store{Dir: cmp.Or(settings.CompatStore, store.DefaultDir), Say: say}, settings, err
}

func compatAdd(c *cli.Context) error {
	if c.NArg() != 1 {
		return usage(c, "add takes one SOURCE")
	}
	s, settings, err := openStore(c)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	prober := &probe.Prober{Timeout: probe.PatientTimeout}
	defer prober.Close()
	_, terminal := table.Terminal(c.App.ErrWriter)
	name, err := sourceOf(c.Args().First(), settings, s.Say)
	if err != nil {
		return err
	}
	results, err := s.Add(ctx, manage.Addition{
		Name:    name,
		Read:    source.Reader(name, &image.Progress{Out: c.App.ErrWriter, Terminal: terminal}),
		Load:    func(dir string) (driver.CUDA, error) { return assess.Load(prober, dir, s.Say) },
		Replace: c.Bool("replace"),
	})
	if err != nil {
		return err
	}
	stored, err := storedReleases(s.Dir, settings, prober)
	if err != nil {
		return err
	}
	added := []storedRelease{}
	for _, result := range results {
		if i := slices.IndexFunc(stored, func(r storedRelease) bool { return r.Release == result.Release }); i >= 0 {
			stored[i].Outcome = result.Outcome
			added = append(added, stored[i])
		}
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, compatReport[storedRelease]{compatFormat, s.Dir, added})
	}
	for _, release := range added {
		fmt.Fprintln(c.App.Writer, report.Text(release.headline(s.Dir)))
		fmt.Fprintln(c.App.Writer, report.Text("can run on this host: "+string(release.CanRun)+", "+release.Detail))
	}
	return nil
}

var versionForm = regexp.MustCompile(`^\d\d(\.\d)?$`)

// sourceOf turns a CUDA version into NVIDIA's image with the release that gives it to this host. Any other
// argument is a source itself.
func sourceOf(arg string, settings config.Config, say func(string)) (string, error) {
	cuda, err := driver.ParseCUDA(strings.TrimSpace(arg))
	if err != nil || !versionForm.MatchString(strings.TrimSpace(arg)) {
		return arg, nil
	}
	h, err := host.Read(settings.DriverRoot)
	if err != nil {
		return "", fmt.Errorf("the release for CUDA %s depends on the host's driver: %w; name an image in its place", cuda, err)
	}
	defer h.Close()
	if own := cudart.OfBranch(h.Release.Branch()); own >= cuda {
		return "", fmt.Errorf("this host's driver %s gives CUDA %s itself, so CUDA %s needs no compat", h.Release, own, cuda)
	}
	remedy := h.ForPrediction(h.GPUs).Remedy(cuda)
	if !remedy.Exists() {
		return "", errors.New(remedy.Text)
	}
	reference := "nvidia/cuda:" + remedy.Compat.Tag
	say(fmt.Sprintf("taking %s for driver %s on %s from NVIDIA's image %s",
		cudart.Package(remedy.Compat.Note().CUDA), h.Release, runtime.GOARCH, reference))
	say("its libraries are under NVIDIA's licence, which you accept by using them: https://docs.nvidia.com/cuda/eula")
	return "docker://" + reference, nil
}

func (r storedRelease) headline(dir string) string {
	name := "release " + string(r.Release) + " (CUDA " + cmp.Or(r.CUDAVersion, "unknown") + ")"
	switch r.Outcome {
	case manage.Added:
		return "added " + name + " to " + dir
	case manage.Replaced:
		return "replaced " + name + " in " + dir
	}
	return name + " is already in " + dir
}

func storedReleases(dir string, settings config.Config, prober *probe.Prober) ([]storedRelease, error) {
	entries, err := manage.List(dir)
	if err != nil {
		return nil, err
	}
	releases := []storedRelease{}
	for i, status := range assess.Sets(entries, settings, prober) {
		releases = append(releases, storedRelease{Manifest: entries[i].Manifest, Path: entries[i].Dir, Status: status})
	}
	return releases, nil
}

func compatList(c *cli.Context) error {
	if c.Args().Present() {
		return usage(c, "list takes no argument")
	}
	s, settings, err := openStore(c)
	if err != nil {
		return err
	}
	prober := &probe.Prober{Timeout: probe.PatientTimeout}
	defer prober.Close()
	releases, err := storedReleases(s.Dir, settings, prober)
	switch {
	case err != nil:
		return err
	case c.Bool("json"):
		return printJSON(c.App.Writer, compatReport[storedRelease]{compatFormat, s.Dir, releases})
	case len(releases) == 0:
		fmt.Fprintln(c.App.Writer, report.Text(s.Dir+" holds no release; see cudafit compat add --help"))
		return nil
	}
	tones := map[assess.Answer]table.Tone{assess.Yes: table.Good, assess.No: table.Bad, assess.Unknown: table.Wary}
	rows := [][]table.Cell{table.Bold.Row("RELEASE", "CUDA", "SIZE", "FROM", "CAN RUN", "WHY")}
	for _, release := range releases {
		var size int64
		for _, file := range release.Files {
			size += file.Size
		}
		row := table.Plain.Row(string(release.Release), cmp.Or(release.CUDAVersion, "?"),
			fmt.Sprintf("%.0f MB", float64(size)/1e6), cmp.Or(string(release.Source.Kind), "?"))
		row = append(row, tones[release.CanRun].Of(string(release.CanRun)), table.Plain.Of(release.Detail))
		rows = append(rows, row)
	}
	table.For(c.App.Writer).Print(rows...)
	return nil
}

func compatRemove(c *cli.Context) error {
	if !c.Args().Present() {
		return usage(c, "remove takes a RELEASE, as cudafit compat list shows it")
	}
	var releases []driver.Release
	for _, arg := range c.Args().Slice() {
		release, err := driver.ParseRelease(strings.TrimSpace(arg))
		if err != nil {
			return fmt.Errorf("%w; cudafit compat list shows the releases", err)
		}
		releases = append(releases, release)
	}
	s, _, err := openStore(c)
	if err != nil {
		return err
	}
	removed, err := s.Remove(c.Context, releases, c.Bool("force"))
	if err != nil {
		return err
	}
	if c.Bool("json") {
		return printJSON(c.App.Writer, compatReport[manage.Manifest]{compatFormat, s.Dir, removed})
	}
	for _, set := range removed {
		fmt.Fprintln(c.App.Writer, report.Text("removed release "+string(set.Release)+" from "+s.Dir))
	}
	return nil
}
