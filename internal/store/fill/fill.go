// Package fill is the program compat-fill, which the Helm chart runs inside each image that it lists.
//
// The kubelet pulls those images as it pulls any other, so every pull secret, mirror and credential
// provider of the cluster works. The program is static and is the container's only process: nothing
// of the image's is run. A pod without capabilities cannot make the jail, so libcuda is first loaded
// by the hook, when a container needs it.
package fill

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/urfave/cli/v2"

	"cudafit/internal/atomicfile"
	"cudafit/internal/report"
	"cudafit/internal/store"
	"cudafit/internal/store/manage"
)

// App describes the program.
func App() *cli.App {
	flags := []cli.Flag{
		&cli.StringFlag{Name: "compat-store", Value: store.DefaultDir, Usage: "the node's store is mounted at `DIR`"},
		&cli.StringFlag{Name: "staging", Usage: "hand the sets to the plugin through `DIR`, and touch no store"},
		&cli.StringFlag{Name: "image", Required: true, Usage: "the chart lists this container's image as `NAME`"},
	}
	root := &cli.StringFlag{Name: "root", Value: "/", Usage: "the image's files are in `DIR`"}
	return &cli.App{
		Name:  "compat-fill",
		Usage: "fill a Kubernetes node's compat store from the image that this runs in",
		Commands: []*cli.Command{
			{Name: "copy", ArgsUsage: "FILE", Usage: "copy this program to a shared volume", Action: copySelf},
			{Name: "add", Usage: "add the image's sets, and sleep", Flags: append(flags, root), Action: add},
			{Name: "check", Usage: "fail unless the store has the image's sets", Flags: flags, Action: check},
		},
	}
}

func copySelf(c *cli.Context) error {
	if c.NArg() != 1 {
		return errors.New("copy takes one FILE")
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return atomicfile.Write(c.Args().First(), program, 0o755)
}

func add(c *cli.Context) error {
	ctx, stop := signal.NotifyContext(c.Context, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	image := c.String("image")
	say := func(text string) { fmt.Fprintln(c.App.Writer, report.Text(text)) }
	fill := func(into manage.Store) error {
		into.Say = say
		results, err := into.Add(ctx, manage.Addition{Name: image, Read: manage.FromImage(image, c.String("root"))})
		for _, result := range results {
			say(fmt.Sprintf("release %s (CUDA %s): %s", result.Release, result.CUDAVersion, result.Outcome))
		}
		return err
	}
	var err error
	if c.IsSet("staging") {
		err = manage.Staging(c.String("staging")).Offer(ctx, fill)
	} else {
		err = fill(manage.Store{Dir: c.String("compat-store")})
	}
	if err != nil {
		return err
	}
	debug.FreeOSMemory()
	<-ctx.Done() // a DaemonSet starts a container again as soon as it ends
	return nil
}

func check(c *cli.Context) error {
	if c.IsSet("staging") && !manage.Staging(c.String("staging")).Taken() {
		return fmt.Errorf("the plugin has not taken the set of %s yet; its log says why", c.String("image"))
	}
	if c.IsSet("staging") {
		return nil
	}
	entries, err := manage.List(c.String("compat-store"))
	if err != nil {
		return err
	}
	if len(manage.Lacking(entries, []string{c.String("image")})) > 0 {
		return fmt.Errorf("the store has no set from %s yet", c.String("image"))
	}
	return nil
}
