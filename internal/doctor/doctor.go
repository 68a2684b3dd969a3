// Package doctor checks a host, and gives each finding its fix. It changes nothing.
package doctor

import (
	"strings"
	"time"

	"cudafit/internal/cli/table"
	"cudafit/internal/config"
	"cudafit/internal/cuda/verdict"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/probe"
	"cudafit/internal/report"
	"cudafit/internal/setup/machine"
)

// Format is the version of the JSON. Fields and checks may be added without raising it.
const Format = 1

// Status is how grave a finding is.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Warning Status = "warning" // CUDA works, but with less than cudafit could give
	Failure Status = "failure"
	Unknown Status = "unknown" // the check could not be made
)

// Finding is the result of one check.
type Finding struct {
	Check  string      `json:"check"`
	Status Status      `json:"status"`
	Detail report.Text `json:"detail"`
	Fix    report.Text `json:"fix,omitempty"`
	// Engine is set where the finding is about one, and Way where it is about one way to ask that for a GPU.
	Engine machine.Name `json:"engine,omitempty"`
	Way    report.Text  `json:"way,omitempty"`
}

// Report is all the findings. The manual describes it.
type Report struct {
	Format   int             `json:"format"`
	Verdict  verdict.Verdict `json:"verdict"`
	Findings []Finding       `json:"findings"`
}

// Input says where to look.
type Input struct {
	Config    config.Config
	ConfigErr error
	Engines   machine.Host
	// Only lists the engines to check, installed or not. If it is nil, those that are installed are.
	Only     []machine.Name
	SpecDirs []string // of CDI; the usual ones if empty
	Log      string   // of decisions; none is read if empty
	Prober   *probe.Prober
}

type examination struct {
	Input
	Report
	host *host.Host // nil without a kernel driver
	// What the checks of the driver have learnt for later ones.
	hostCUDA driver.CUDA
	gpus     []driver.GPU
	compats  []offer // from the store and compat_dirs
}

// offer is a set on the host that containers may get.
type offer struct {
	libcuda string // its path
	release driver.Release
	cuda    driver.CUDA
}

// recent is how far back the logs count. Older trouble has most likely been dealt with.
const recent = 24 * time.Hour

// Examine makes every check.
func Examine(in Input) Report {
	e := &examination{Input: in, Report: Report{Format: Format, Verdict: verdict.WillWork}}
	e.checkSettings()
	e.checkKernel()
	if e.host != nil {
		defer e.host.Close()
		e.checkLibraries()
		e.checkGPUs()
		e.checkNodes()
		for _, dir := range e.Config.CompatDirs {
			e.checkCompatDir(dir)
		}
		e.checkStore()
		e.checkRuntimes()
	}
	e.checkProbe()
	e.checkSELinux()
	e.checkEngines()
	e.checkSpecs()
	return e.Report
}

func (e *examination) checkSettings() {
	const check = "settings"
	if e.ConfigErr != nil {
		e.add(check, Failure, oneLine(e.ConfigErr), "correct the file; until then the hook serves no container")
	} else if why, key := inactive(e.Config); why != "" {
		e.add(check, Warning, why, "unless that is meant, take "+key+" out of "+config.DefaultPath)
	}
}

// inactive says why the hook changes nothing under these settings, and names the key.
func inactive(settings config.Config) (why, key string) {
	switch {
	case settings.Policy == config.Off:
		return "the policy is off, so the hook changes no container that sets none of its own", "policy"
	case settings.Audit:
		return "audit is on, so the hook only logs what it would do", "audit"
	}
	return "", ""
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

func (e *examination) add(check string, status Status, detail, fix string) {
	e.addFinding(Finding{Check: check, Status: status, Detail: report.Text(detail), Fix: report.Text(fix)})
}

func (e *examination) addFinding(f Finding) {
	e.Findings = append(e.Findings, f)
	switch f.Status {
	case Failure:
		e.Verdict = e.Verdict.And(verdict.WillNotWork)
	case Unknown:
		e.Verdict = e.Verdict.And(verdict.CouldNotTell)
	case OK, Warning:
	}
}

// Print shows the report to a person.
func (r Report) Print(p table.Printer) {
	tones := map[Status]table.Tone{OK: table.Good, Warning: table.Wary, Failure: table.Bad, Unknown: table.Wary}
	rows := [][]table.Cell{table.Bold.Row("STATUS", "CHECK", "FINDING")}
	for _, f := range r.Findings {
		status := tones[f.Status].Of(string(f.Status))
		rows = append(rows, []table.Cell{status, table.Plain.Of(f.Check), table.Plain.Of(string(f.Detail))})
		if f.Fix != "" {
			rows = append(rows, table.Plain.Row("", "", "fix: "+string(f.Fix)))
		}
	}
	summary := map[verdict.Verdict]table.Cell{
		verdict.WillWork:     table.Good.Of("CUDA will work on this host."),
		verdict.WillNotWork:  table.Bad.Of("GPU containers will not work as they should until each failure is fixed."),
		verdict.CouldNotTell: table.Wary.Of("Could not tell: a check could not be made."),
	}
	p.Print(append(rows, nil, []table.Cell{summary[r.Verdict]})...)
}
