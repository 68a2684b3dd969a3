package nri

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"cudafit/internal/nri/metrics"
	"cudafit/internal/store/manage"
)

func storeFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{Name: "compat-image",
			Usage: "expect the compat store to get the set of the image `NAME`; may be repeated"},
		&cli.StringFlag{
			Name:  "compat-staging",
			Usage: "with --prune-compat: take each --compat-image's sets from `DIR`/0, DIR/1 and so on",
		},
		&cli.BoolFlag{Name: "prune-compat", DisableDefaultText: true,
			Usage: "remove the stored sets that the Helm chart added from any other image"},
	}
}

// keepStore takes in what the containers of the chart's images leave below staging, and then removes the sets of
// images that are no longer listed. It waits with that, so that a node is never without the set that replaces one.
func keepStore(ctx context.Context, wanted metrics.Store, staging string, log *slog.Logger) {
	store := manage.Store{Dir: wanted.Dir, Say: func(text string) { log.Info(text) }}
	if err := store.Label(); err != nil {
		log.Warn("confined containers may be unable to load the compat store's sets", "why", err)
	}
	for {
		waiting, err := takeStaged(ctx, store, wanted.Images, staging, log)
		entries, listErr := manage.List(wanted.Dir)
		if err = errors.Join(err, listErr); err == nil && !waiting && len(manage.Lacking(entries, wanted.Images)) == 0 {
			var removed []manage.Manifest
			removed, err = store.Prune(ctx, wanted.Images)
			for _, set := range removed {
				log.Info("removed a compat set that is no longer listed", "release", set.Release, "image", set.Source.Name)
			}
			if err == nil {
				return
			}
		}
		pause := time.Second
		if err != nil {
			log.Warn("the compat store cannot be brought up to date", "why", err)
			pause = time.Minute
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// takeStaged reports whether some image's sets are yet to come.
func takeStaged(ctx context.Context, store manage.Store, images []string, staging string, log *slog.Logger) (waiting bool, err error) {
	if staging == "" {
		return false, nil
	}
	for i, image := range images {
		dir := manage.Staging(filepath.Join(staging, strconv.Itoa(i)))
		results, takeErr := store.Take(ctx, dir, image)
		for _, result := range results {
			log.Info("took a compat set", "release", result.Release, "image", image, "outcome", result.Outcome)
		}
		err = errors.Join(err, takeErr)
		waiting = waiting || !dir.Taken()
	}
	return waiting, err
}
