// Package nri is the program nri-plugin. It adds the hook to a node's GPU containers through
// the Node Resource Interface of containerd and CRI-O, and serves the node's metrics.
package nri

import (
	"cmp"
	"fmt"
	"log/slog"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/containerd/nri/pkg/api"
	"github.com/urfave/cli/v2"

	"cudafit/internal/cli/hookflag"
	"cudafit/internal/hookspec"
	"cudafit/internal/nri/metrics"
	"cudafit/internal/report"
	"cudafit/internal/store"
)

// App describes the program. Its man page is made from this.
func App() *cli.App {
	return &cli.App{
		Name:  "nri-plugin",
		Usage: "add cudafit's hook to the GPU containers of a Kubernetes node",
		Description: "Connects to containerd or CRI-O through NRI, and again whenever the runtime restarts. " +
			"Containers that may have a GPU get the hook at createRuntime; " +
			"while the plugin is down they start without it. " +
			"The pod annotations cudafit.policy and cudafit.policy/container.NAME set the policy.\n\n" +
			"  nri-plugin --install-dir /opt/cudafit --audit",
		HideHelpCommand:           true,
		DisableSliceFlagSeparator: true,
		Flags:                     slices.Concat(ownFlags(), storeFlags(), hookFlags()),
		Action:                    run,
	}
}

func ownFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "socket", Value: api.DefaultSocketPath, Usage: "the runtime's NRI socket is at `PATH`"},
		&cli.StringFlag{
			Name: "index", Value: "90",
			Usage: "run in place `NN`, from 00 to 99, among the runtime's plugins",
		},
		&cli.StringFlag{
			Name: "install-dir",
			Usage: "copy the hook, the probe and the settings to the node's `DIR`, " +
				"which must have the same path here; without it the hook beside this program is used",
		},
		&cli.StringFlag{Name: "config", Usage: "give the hook the settings in `FILE`"},
		&cli.StringFlag{
			Name: "metrics-address", Value: "127.0.0.1:9477",
			Usage: "serve /metrics, /healthz and /readyz at `HOST:PORT`; empty for none",
		},
	}
}

// hookFlags are the hook's flags that override a setting. The plugin hands them on.
func hookFlags() []cli.Flag {
	var flags []cli.Flag
	for _, flag := range hookspec.Flags {
		if flag.Key != "" {
			flag.Usage = "for the hook: " + flag.Usage
			flags = append(flags, hookflag.Define(flag))
		}
	}
	return flags
}

func run(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unexpected argument %q; see %s --help", c.Args().First(), c.App.Name)
	}
	if err := api.CheckPluginIndex(c.String("index")); err != nil {
		return fmt.Errorf("--index: %w", err)
	}
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	log := slog.New(slog.NewTextHandler(c.App.ErrWriter, nil))
	entry, settings, err := prepareHook(ctx, c, log)
	if err != nil {
		return err
	}
	stored := metrics.Store{Dir: cmp.Or(settings.CompatStore, store.DefaultDir), Images: c.StringSlice("compat-image")}
	if c.Bool("prune-compat") {
		go keepStore(ctx, stored, c.String("compat-staging"), log)
	}
	p := newPlugin(entry, log)
	if address := c.String("metrics-address"); address != "" {
		decisions := metrics.Follow(ctx, report.Paths(settings.LogFile)[0], log)
		server, err := serve(address, p, decisions, stored)
		if err != nil {
			return err
		}
		defer server.Close() //nolint:errcheck // the program is ending
	}
	log.Info("started", "version", c.App.Version, "hook", strings.Join(entry.Args, " "))
	p.stayConnected(ctx, c.String("socket"), c.String("index"))
	log.Info("stopped; the hook stays in place for the containers that name it")
	return nil
}
