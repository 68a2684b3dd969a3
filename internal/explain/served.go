package explain

import (
	"cmp"
	"errors"

	"cudafit/internal/config"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/rootfs"
	"cudafit/internal/source/target"
)

// served finds the decision that the hook left in a running container.
func served(t *target.Target) (record report.Record, place string, ok bool) {
	if t.Kind != target.Process {
		return report.Record{}, "", false
	}
	for place, text := range discover.Decisions(t.Root) {
		entry, ok := logreader.ParseLine(text)
		if ok && entry.Outcome == report.Applied && entry.Winner != nil && entry.Host != nil {
			return entry.Record, place, true
		}
	}
	return report.Record{}, "", false
}

// recall answers for a container that the hook has served. The choice is that of its record.
// Its runtimes, and what its loader gives, are looked at afresh.
func (in *inquiry) recall(record report.Record, place string) error {
	if in.WhatIf {
		return errors.New("cudafit has covered this container's libraries, so ask --driver about its image")
	}
	in.take(record.Decision)
	in.Policy = record.Policy
	in.Applied = true
	if err := in.takeSurvey(config.Policy(record.Policy)); err != nil || rootfs.Fatal(in.surveyErr) {
		err = cmp.Or(err, in.surveyErr)
		return err
	}
	winner := host.SetIn(in.Target.Root, place, "")
	if winner == nil {
		return errors.New("the libraries that cudafit put at " + place + " are gone; restart the container")
	}
	in.examine(in.Winner, winner)
	for _, loser := range in.Losers {
		if loser.Source == report.FromHost && in.host.Set != nil {
			in.examine(loser, in.host.Set)
		} else if in.Verify || len(in.Symbols) > 0 {
			loser.ProbeError = "the winner covers it in this container"
		}
	}
	in.listRuntimes()
	in.judgeWinner()
	in.checkLoader(winner)
	return nil
}

// checkLoader doubts the verdict if the container has changed its loader's path since its start.
func (in *inquiry) checkLoader(winner *driver.Set) {
	c, found := in.survey.Inventory.Resolve(driver.LibcudaSONAME)
	now := "finds no " + driver.LibcudaSONAME
	switch {
	case !found:
	case c.Same(winner.Libcuda()) || (c.Release != "" && c.Release == winner.Release):
		return
	case c.MayBeProxy():
		in.Proxies = append(in.Proxies, report.Text(c.Path))
		return
	default:
		now = "takes " + c.Path
	}
	changed := "its loader now " + now + ", and not what cudafit chose at its start; " +
		"restart it"
	if in.Verdict == verdict.WillWork {
		in.conclude(predict.Doubt(changed), changed)
		return
	}
	in.warn(changed)
}
