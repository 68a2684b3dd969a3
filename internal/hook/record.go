package hook

import (
	"slices"
	"time"

	"cudafit/internal/account"
	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/report"
	"cudafit/internal/survey"
)

// withSurvey takes in the facts and the choice.
func (s status) withSurvey(found *survey.Survey, err error) status {
	c := s.container
	s.situation = account.Inform(found, s.situation, err)
	if s.settings.Audit && s.situation.Policy != config.Off {
		s.record.Outcome = report.Audited
	}
	s.record.Decision = account.Decision(found)
	s.record.Effect, s.record.Without = account.Effect(found)
	if s.settings.WarnContainer && s.action() == decide.Act {
		s.notice = account.Notice(found)
	}
	if c.SpecErr != nil {
		s.record.Warn("the container's environment is unknown, so only the usual directories were searched: " +
			c.SpecErr.Error())
	}
	if !c.inside {
		s.cache = found.Cache
	}
	return s
}

// withHostAsWinner is for a container that gets the host's driver with no choice. An audit's record
// keeps the choice that was made.
func (s status) withHostAsWinner(found *survey.Survey) status {
	if s.record.Outcome == report.Audited {
		return s
	}
	decision := account.Decision(found)
	repeated := func(warning report.Text) bool { return slices.Contains(s.record.Warnings, warning) }
	decision.Warnings = slices.Concat(s.record.Warnings, slices.DeleteFunc(decision.Warnings, repeated))
	s.record.Decision = decision
	s.record.Effect, s.record.Without = "", nil
	return s
}

// withChanges is the status once a plan has been applied.
func (s status) withChanges(actions, warnings []string) status {
	s.stage = applied
	s.record.Actions = nil
	for _, action := range actions {
		s.record.Actions = append(s.record.Actions, report.Text(action))
	}
	for _, warning := range warnings {
		s.record.Warn(warning)
	}
	return s
}

// record is the start's record as of now.
func (h *hook) record(s status) report.Record {
	decision := decide.Decide(s.situation)
	r := s.record
	r.Format = report.Format
	r.Time = h.began.UTC()
	r.DurationMS = float64(time.Since(h.began).Microseconds()) / 1000
	switch {
	case s.action() == decide.Refuse:
		r.Outcome = report.Refused
	case r.Outcome == report.Audited:
	case s.stage == applied:
		r.Outcome = report.Applied
	default:
		r.Outcome = report.Untouched
	}
	if decision.Trouble != nil {
		r.Error = report.Text(decision.Trouble.Error())
	}
	if s.situation.Sandboxed {
		r.Warn(decision.Why)
	}
	for _, arg := range h.args.Unknown {
		r.Warn("ignored the unknown argument " + arg)
	}
	return r
}
