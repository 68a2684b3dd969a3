// Package launch makes the hook's choice for a plain process, by its environment alone.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"cudafit/internal/account"
	"cudafit/internal/config"
	"cudafit/internal/decide"
	"cudafit/internal/host"
	"cudafit/internal/loader"
	"cudafit/internal/predict"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
	"cudafit/internal/survey"
)

// Request is a process that is about to be started here.
type Request struct {
	Config  config.Config
	Env     []string
	Program string // its file; empty if it is not known
	Preload bool   // preload the winner even where no loser is known to come before LD_LIBRARY_PATH
}

// Change gives a variable a new value. The empty value unsets it.
type Change struct{ Name, Value string }

// Result is the choice, and the changes that bring it about.
type Result struct {
	report.Decision
	Outcome predict.Finding // of the winner
	Changes []Change
	record  report.Record
	Notices []string // what the user must hear even without asking
	Skipped string   // the setting because of which nothing is changed, if any
}

// Apply returns env with the changes made.
func (r Result) Apply(env []string) []string {
	env = slices.Clone(env)
	for _, change := range r.Changes {
		env = slices.DeleteFunc(env, func(setting string) bool { return strings.HasPrefix(setting, change.Name+"=") })
		if change.Value != "" {
			env = append(env, change.Name+"="+change.Value)
		}
	}
	return env
}

// Prepare chooses, and makes the directory of links to the winner. With an error there are no changes.
func Prepare(request Request) (Result, error) {
	settings := request.Config
	policy, err := settings.PolicyFor("", "", loader.Process{Env: request.Env}.Getenv(config.PolicyVariable))
	situation := decide.Situation{
		Access: decide.Granted, Policy: policy, Strict: settings.Strict, Audit: settings.Audit, Trouble: err,
	}
	if !situation.NeedsSurvey() {
		return Result{}.standingAside(decide.Decide(situation))
	}

	h, err := host.Read(settings.DriverRoot)
	if err != nil {
		return Result{}, err
	}
	defer h.Close()
	machine, err := rootfs.Open("/")
	if err != nil {
		return Result{}, err
	}
	defer machine.Close()
	settings.CacheDir, err = privateDir(settings.CacheDir)
	if err != nil {
		return Result{}, err
	}
	paths := loaderPathsOf(request)
	process, err := ownProcess(request.Program, paths.asSurveyed(request.Env))
	if err != nil {
		return Result{}, err
	}
	prober := &probe.Prober{Timeout: probe.PatientTimeout}
	defer prober.Close()

	s, err := survey.Take(survey.Input{
		Root: machine, Process: process, Host: h, GPUs: h.Usable(), Machine: machine,
		Settings: settings, Policy: policy, Prober: prober,
	})
	_ = s.Cache.Save() // the next run only has to ask again
	result := Result{Decision: account.Decision(&s), Outcome: s.Outcome()}
	result.record = report.Record{Outcome: report.Untouched, Policy: string(policy), Decision: result.Decision}
	if err == nil {
		result.record.Effect, result.record.Without = account.Effect(&s)
	}
	if decision := decide.Decide(account.Inform(&s, situation, err)); decision.Action != decide.Act {
		if settings.Audit && err == nil {
			result.record.Outcome = report.Audited
		}
		return result.standingAside(decision)
	}

	result.Changes, err = changesFor(&s, paths, settings.CacheDir)
	if err == nil {
		result.Notices = notices(&s, result.Runtime)
		result.record.Outcome = report.Applied
	}
	return result, err
}

func (r Result) standingAside(decision decide.Decision) (Result, error) {
	if decision.Trouble == nil {
		r.Skipped = decision.Why
	}
	return r, decision.Trouble
}

// ownProcess describes a program that this process is about to become.
func ownProcess(program string, env []string) (loader.Process, error) {
	cwd, err := os.Getwd()
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a job may outlive its working directory
		return loader.Process{}, err
	}
	groups, err := os.Getgroups()
	if err != nil {
		return loader.Process{}, err
	}
	p := loader.Process{Program: program, Env: env, Cwd: cwd, UID: uint32(os.Geteuid())}
	for _, gid := range append(groups, os.Getegid()) {
		p.GIDs = append(p.GIDs, uint32(gid))
	}
	return p, nil
}

// notices lists what will go wrong although the winner is loaded.
func notices(s *survey.Survey, runtime *report.Runtime) []string {
	var list []string
	switch outcome := s.Outcome(); {
	case outcome.Fails() && outcome.Cause == predict.RuntimeTooNew:
		list = append(list, runtime.Shortfall())
	case outcome.Fails():
		list = append(list, outcome.After("it gets driver "+string(s.Winner().Release)))
	}
	winner := s.Winner()
	for _, member := range winner.Lacks() {
		other, found := s.Inventory.Resolve(member.SONAME(winner.Release))
		if found && other.Release != winner.Release {
			const notice = "the host's driver lacks %s, and %s of another release would crash it; " +
				"install the whole driver"
			list = append(list, fmt.Sprintf(notice, other.Name(), other.Path))
		}
	}
	return list
}
