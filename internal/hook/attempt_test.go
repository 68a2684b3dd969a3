package hook

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/report"
)

func TestAttemptKeepsTheLastCheckpoint(t *testing.T) {
	for name, c := range map[string]struct {
		end     func()
		policy  string
		trouble string
	}{
		"it returns": {func() {}, "returned", "<nil>"},
		"it panics":  {func() { panic("bug") }, "checkpoint", "internal error: bug"},
	} {
		h := &hook{began: time.Now()}
		s := h.attempt(status{}, time.Hour, func(s status, _ time.Time, checkpoint func(status)) status {
			s.record.Policy = "checkpoint"
			checkpoint(s)
			s.record.Policy = "returned"
			c.end()
			return s
		})
		if s.record.Policy != c.policy || fmt.Sprint(s.situation.Trouble) != c.trouble || s.hung {
			t.Errorf("%s: got %+v", name, s)
		}
	}
}

func TestAttemptGivesUpOnAStepThatHangs(t *testing.T) {
	h := &hook{began: time.Now()}
	s := h.attempt(status{}, time.Millisecond, func(s status, _ time.Time, _ func(status)) status {
		<-t.Context().Done()
		return s
	})
	if !s.hung || !strings.Contains(fmt.Sprint(s.situation.Trouble), "did not answer within") {
		t.Errorf("got %+v", s)
	}
}

func TestOutcome(t *testing.T) {
	plain := decide.Situation{Access: decide.Granted, Policy: config.Newest}
	troubled := plain.WithTrouble(errors.New("trouble"))
	strict := troubled
	strict.Strict = true
	for name, c := range map[string]struct {
		status status
		want   report.Outcome
	}{
		"served":               {status{situation: plain, stage: applied}, report.Applied},
		"trouble":              {status{situation: troubled}, report.Untouched},
		"trouble under strict": {status{situation: strict}, report.Refused},
		"supplied in trouble":  {status{situation: troubled, stage: applied}, report.Applied},
		"supplied in an audit": {status{situation: plain, stage: applied, record: report.Record{Outcome: report.Audited}}, report.Audited},
		"half of the mounts":   {status{situation: troubled, stage: mounting}, report.Refused},
	} {
		record := (&hook{began: time.Now()}).record(c.status)
		if record.Outcome != c.want || (record.Error != "") != (c.status.situation.Trouble != nil) {
			t.Errorf("%s: got %s", name, record.Line())
		}
	}
}
