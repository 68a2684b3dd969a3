package hook

import (
	"fmt"
	"sync/atomic"
	"time"

	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/host"
	"cudafit/internal/probe"
	"cudafit/internal/report"
)

// stage is how far a start has come.
type stage int

// The stages.
const (
	reading  stage = iota // nothing has been changed
	writing               // names are being added, which have no effect yet
	mounting              // the container has some of the winner's mounts, and perhaps not all
	applied
)

// status is what is known of a start. Each step takes one and returns another.
type status struct {
	stage     stage
	container *container // nil until the bundle has been read
	settings  config.Config
	situation decide.Situation
	record    report.Record
	notice    string      // for the container's standard error
	cache     *host.Cache // to be saved outside the container's namespaces
	prober    *probe.Prober
	hung      bool // a thread has been given up on
}

func (s status) at(next stage) status {
	s.stage = next
	return s
}

func (s status) withTrouble(err error) status {
	s.situation = s.situation.WithTrouble(err)
	return s
}

// action is what is to be done with the container, as things stand.
func (s status) action() decide.Action {
	if s.stage == mounting {
		return decide.Refuse // a mix of two sets would crash it later, and less clearly
	}
	return decide.Decide(s.situation).Action
}

// step is work that may enter the container. It calls checkpoint with what is known before anything that can hang.
type step func(s status, deadline time.Time, checkpoint func(status)) status

// attempt runs a step on a goroutine of its own. If that panics or hangs, its last checkpoint stands.
func (h *hook) attempt(s status, limit time.Duration, run step) status {
	var last atomic.Pointer[status]
	last.Store(&s)
	done := make(chan error, 1)
	deadline := h.began.Add(limit)
	go func() {
		checkpoint := func(s status) { last.Store(&s) }
		done <- guarded(func() { checkpoint(run(s, deadline.Add(-undoTime), checkpoint)) })
		select {} // a thread that has entered the container is never used again
	}()
	select {
	case err := <-done:
		return last.Load().withTrouble(err)
	case <-time.After(time.Until(deadline)):
		hung := *last.Load()
		hung.hung = true
		hung.cache, hung.prober = nil, nil // the thread may wake, and use them
		return hung.withTrouble(fmt.Errorf("a file system did not answer within %s", limit))
	}
}

// guarded turns a bug into trouble like any other, so that it cannot stop every container.
func guarded(run func()) (err error) {
	defer func() {
		if bug := recover(); bug != nil {
			err = fmt.Errorf("internal error: %v", bug)
		}
	}()
	run()
	return nil
}
