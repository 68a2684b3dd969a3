package hook

import (
	"errors"
	"fmt"
	"time"

	"cudafit/internal/apply"
	"cudafit/internal/decide"
	"cudafit/internal/hook/detach"
	"cudafit/internal/hookspec"
	"cudafit/internal/plan"
	"cudafit/internal/plan/gather"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
	"cudafit/internal/survey"
)

// serve is the way of one start. report then logs it, from outside the container.
func (h *hook) serve(s status, deadline time.Time, checkpoint func(status)) status {
	// The settings, the bundle, and the container's mounts.
	s, root := h.enter(s, checkpoint)
	if root == nil || !s.situation.NeedsSurvey() {
		return s
	}
	root.SetDeadline(deadline)
	s.prober = h.prober(s)
	checkpoint(s)

	// The host.
	in, err := surveyInput(s, root)
	if err != nil {
		return withoutHost(s, root, err)
	}

	// The image's libraries and runtimes, and the choice.
	found, err := survey.Take(in)
	s = s.withSurvey(&found, err)
	if s.action() != decide.Act {
		return s
	}

	// The plan, and its changes.
	return h.install(s, &found, checkpoint)
}

// supplyHost gives the container the host's driver and makes no choice.
func (h *hook) supplyHost(s status, deadline time.Time, checkpoint func(status)) status {
	// If this fails there is nothing further to fall back on. If it hangs, there is a try without writes.
	lastResort := func(s status, err error) status {
		s.situation.Supplying = false
		return s.withTrouble(err)
	}
	root, err := s.container.Enter(s.container.inside)
	if err != nil {
		return lastResort(s, err)
	}
	root.SetDeadline(deadline)
	in, err := surveyInput(s, root)
	if err != nil {
		return lastResort(s, err)
	}
	found, err := survey.HostOnly(in)
	if err != nil {
		return lastResort(s, err)
	}
	s = h.install(s.withHostAsWinner(&found), &found, checkpoint)
	if s.stage != applied {
		return lastResort(s, nil)
	}
	return s
}

// install makes the survey's winner the set that the loader finds. If the container's files cannot be written
// after all, as on a full disk, or if an earlier try did not get past writing, it does that by mounts alone.
func (h *hook) install(s status, found *survey.Survey, checkpoint func(status)) status {
	checkpoint(s)
	detach.Commit()
	c := s.container
	editor, err := found.Root.Edit(c.Spec.Linux.MountLabel)
	if err != nil {
		return s.withTrouble(err)
	}
	defer editor.Close()
	in, err := gather.Input(found)
	if err == nil {
		err = c.ActAsContainerRoot(c.inside)
	}
	if err != nil {
		return s.withTrouble(err)
	}
	in.Owned = editor.Owned()
	in.LinksMadeLater = c.runsLater(hookspec.CreateSymlinks)
	in.CacheMadeLater = c.runsLater(hookspec.UpdateLDCache)
	in.NoWrites = s.stage == writing

	installed, err := h.planAndApply(s, in, editor, checkpoint)
	if errors.Is(err, apply.ErrWrite) && !errors.Is(err, rootfs.ErrLimit) && !in.NoWrites {
		s.record.Warn("the driver is mounted, since it could not be linked: " + err.Error())
		in.NoWrites = true
		installed, err = h.planAndApply(s, in, editor, checkpoint)
	}
	switch {
	case err == nil:
		return installed
	case editor.LeftMounted() != nil:
		s.stage = mounting
	case errors.Is(err, apply.ErrWrite):
		s.stage = writing
	}
	return s.withTrouble(err)
}

func (h *hook) planAndApply(s status, in plan.Input, editor *rootfs.Editor, checkpoint func(status)) (status, error) {
	p, err := plan.Make(in)
	if err != nil {
		return s, err
	}
	done := func(warnings []string) status { return s.withChanges(p.Actions, append(p.Warnings, warnings...)) }
	checkpoint(s.at(writing))
	warnings, err := apply.Apply(in.Inventory.Root, editor, p, apply.Options{
		BeforeMounts: func() {
			if len(p.Mounts) > 0 || len(p.Writes) > 0 {
				checkpoint(s.at(mounting))
			}
		},
		Decision: func(warnings []string) []byte { return h.record(done(warnings)).Line() },
	})
	if err != nil {
		return s, fmt.Errorf("apply: %w", err)
	}
	return done(warnings), nil
}

func (h *hook) prober(s status) *probe.Prober {
	p := &probe.Prober{Deadline: h.began.Add(probeLimit), Off: s.container.tooTight()}
	if s.settings.Verify { // cuInit can take seconds on a GPU that nothing keeps awake
		p.Timeout = probeLimit
	}
	return p
}

// report logs the start, and keeps what was learnt about the host.
func (h *hook) report(s status) {
	h.complain(decide.Decide(s.situation).Trouble)
	if s.notice != "" && s.stage == applied {
		s.container.Tell(s.container.inside, "cudafit: "+report.Text(s.notice).String()+"\n")
	}
	h.complain(report.Append(s.settings.LogFile, int64(s.settings.LogMaxMiB)<<20, h.record(s)))
	_ = s.cache.Save() // the next start only has to ask again
	if s.prober != nil {
		s.prober.Close()
	}
}
