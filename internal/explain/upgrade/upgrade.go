// Package upgrade says what another driver would do to the containers that run on this host.
package upgrade

import (
	"errors"

	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
	"cudafit/internal/explain"
	"cudafit/internal/explain/whatif"
	"cudafit/internal/host"
	"cudafit/internal/report"
)

// Format is the version of a Report's JSON. Fields may be added without raising it.
const Format = 1

// Effect is what the upgrade does to a container, once that has been restarted.
type Effect string

// The effects.
const (
	Breaks     Effect = "breaks"
	Mends      Effect = "mends"
	StillWorks Effect = "still-works"
	StillFails Effect = "still-fails"
	Unknown    Effect = "could-not-tell"
)

// Role is the part that cudafit has in a container's start.
type Role string

// The roles.
const (
	Serves Role = "on"
	Audits Role = "audit"
	Absent Role = "absent"
)

// Report is the verdict on all running GPU containers.
type Report struct {
	Format int `json:"format"`
	// Verdict is the worst of the containers': after the upgrade if there is one, and else now.
	Verdict    verdict.Verdict `json:"verdict"`
	From       string          `json:"driver_version"`
	To         string          `json:"new_driver_version,omitempty"`
	Containers []Container     `json:"containers"`
	Hidden     int             `json:"hidden,omitempty"` // other users' containers, which may have a GPU

	host *host.Host
}

// Container is one of them.
type Container struct {
	Names  report.Container `json:"container"`
	Pid    int              `json:"pid"`
	Role   Role             `json:"cudafit,omitempty"`
	Now    Start            `json:"now"`
	After  *Start           `json:"after,omitempty"`
	Effect Effect           `json:"effect,omitempty"`
}

// Start is what a container gets under one driver, with the hooks that it has.
type Start struct {
	Verdict       verdict.Verdict `json:"verdict"`
	Source        report.Source   `json:"source,omitempty"`
	DriverVersion string          `json:"driver_version,omitempty"`
	Summary       report.Text     `json:"summary"`
	// WithCudafit is the verdict if cudafit served it, for a container that it does not serve.
	WithCudafit verdict.Verdict `json:"with_cudafit,omitempty"`
	Warnings    []report.Text   `json:"warnings,omitempty"`
}

// NewReport begins a report on h. to is the new driver, or empty to judge only the present one.
func NewReport(h *host.Host, to string, hidden int) *Report {
	r := &Report{
		Format: Format, Verdict: verdict.WillWork, From: string(h.Release), To: to,
		Containers: []Container{}, Hidden: hidden, host: h,
	}
	if hidden > 0 {
		r.Verdict = verdict.CouldNotTell
	}
	return r
}

// Add judges the next start of a container. An error leaves the report as it was.
func (r *Report) Add(names report.Container, pid int, q *explain.Question) error {
	c := Container{Names: names, Pid: pid, Role: roleOf(q)}
	// An answer then holds both: what the container gets in audit mode, and what it would get switched on.
	q.Config.Audit = false
	now, err := q.Ask(r.host)
	if err != nil {
		return err
	}
	c.Now = startOf(now, c.Role)
	if r.To != "" {
		after, err := r.askAfter(q, c.Role)
		if err != nil {
			after = untold(err)
		}
		c.After = &after
	}
	r.add(c)
	return nil
}

// AddUnread counts a container that could not be judged.
func (r *Report) AddUnread(names report.Container, pid int, err error) {
	c := Container{Names: names, Pid: pid, Now: untold(err)}
	if r.To != "" {
		c.After = &c.Now
	}
	r.add(c)
}

func (r *Report) add(c Container) {
	if c.After != nil {
		c.Effect = effectOf(c.Now.Verdict, c.After.Verdict)
	}
	r.Containers = append(r.Containers, c)
	r.Verdict = r.Verdict.And(c.last().Verdict)
}

// last is the start that the report's verdict goes by.
func (c Container) last() Start {
	if c.After != nil {
		return *c.After
	}
	return c.Now
}

func untold(err error) Start {
	return Start{Verdict: verdict.CouldNotTell, Summary: report.Text(err.Error())}
}

// askAfter asks about a host with the new driver and the container's own GPUs.
func (r *Report) askAfter(q *explain.Question, role Role) (Start, error) {
	if r.host.Platform != driver.Linux {
		return Start{}, errors.New("on WSL2 and on a Jetson the driver is not upgraded by itself")
	}
	hosts, err := whatif.Hosts([]string{r.To}, nil)
	if err != nil {
		return Start{}, err
	}
	upgraded := hosts[0]
	upgraded.GPUs = r.host.Select(q.Target.Nodes.Minors)
	if len(upgraded.GPUs) == 0 {
		return Start{}, errors.New("its GPU is none of this driver's")
	}
	answer, err := q.Ask(upgraded)
	if err != nil {
		return Start{}, err
	}
	return startOf(answer, role), nil
}

func roleOf(q *explain.Question) Role {
	switch {
	case !q.Target.Hooked:
		return Absent
	case q.Config.Audit:
		return Audits
	}
	return Serves
}

// startOf takes from an answer the part that holds for the container as it is set up.
func startOf(a *explain.Answer, role Role) Start {
	if w := a.Without; role != Serves && w != nil {
		return Start{
			Verdict: w.Verdict, Source: w.Source, DriverVersion: w.DriverVersion,
			Summary: w.Detail, WithCudafit: a.Verdict, Warnings: a.Warnings,
		}
	}
	start := Start{Verdict: a.Verdict, Summary: a.Summary, Warnings: a.Warnings}
	if a.Winner != nil {
		start.Source, start.DriverVersion = a.Winner.Source, a.Winner.DriverVersion
	}
	return start
}

// effectOf takes a container that runs, and of which nothing is known, for one that has something to lose.
func effectOf(now, after verdict.Verdict) Effect {
	failsNow := now == verdict.WillNotWork
	switch {
	case after == verdict.CouldNotTell:
		return Unknown
	case after == verdict.WillWork && failsNow:
		return Mends
	case after == verdict.WillWork:
		return StillWorks
	case failsNow:
		return StillFails
	}
	return Breaks
}
