package explain

import (
	"errors"

	"cudafit/internal/choose"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/explain/target"
	"cudafit/internal/explain/verdict"
	"cudafit/internal/host"
	"cudafit/internal/report"
	"cudafit/internal/report/logreader"
	"cudafit/internal/survey"
)

// served finds the decision that the hook left in a running container.
func served(t *target.Target) (record report.Record, place string, ok bool) {
	if t.Kind != target.Process {
		return report.Record{}, "", false
	}
	for place, text := range survey.Decisions(t.Root) {
		entry, ok := logreader.ParseLine(text)
		if ok && entry.Outcome == report.Applied && entry.Winner != nil && entry.Host != nil {
			return entry.Record, place, true
		}
	}
	return report.Record{}, "", false
}

// recall answers for a container that the hook has served. Its losers are covered, so only the
// record can name them. What its loader gives now is looked at afresh.
func (in *inquiry) recall(record report.Record, place string) error {
	if in.host.Assumed {
		return errors.New("cudafit has covered this container's libraries, so ask --driver about its image")
	}
	in.take(record.Decision)
	in.Policy = record.Policy
	in.Applied = true
	if err := in.resurvey(record); err != nil {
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

// resurvey gathers the facts without a choice: from the container as it is now, and from the record.
func (in *inquiry) resurvey(record report.Record) error {
	t := in.Target
	inventory, err := discover.Scan(t.Root, t.Process, discover.Options{MountPoints: t.MountPoints, Orin: in.host.Orin})
	if err != nil {
		return err
	}
	s := &survey.Survey{Input: in.input(""), Inventory: inventory}
	s.Facts.Host = choose.Host{
		Platform: in.host.Platform, Release: in.host.Release, GPUs: s.GPUs,
		CUDA: parseCUDA(record.Host.CUDAVersion), HasSet: true,
	}
	if record.Runtime != nil {
		s.Facts.Runtime = parseCUDA(record.Runtime.CUDAVersion)
	}
	in.survey = s
	return in.search()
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
		"restart it, with the policy newest or host"
	if in.Verdict == verdict.WillWork {
		in.conclude(doubt(changed), changed)
	}
	in.warn(changed)
}
