package answers_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"cudafit/internal/cli/history"
	"cudafit/internal/report"
	"cudafit/internal/report/tally"
	"cudafit/tests/rig"
)

func (u *user) log(args ...string) result {
	u.t.Helper()
	return u.cudafit("log", append(args, "--log-file", u.LogFile())...)
}

func (u *user) logged(container report.Container, outcome report.Outcome, maxBytes int64) {
	record := report.Record{Format: report.Format, Time: time.Now(), Container: container, Outcome: outcome}
	u.Must(report.Append(u.LogFile(), maxBytes, record))
}

func TestLogShowsWhatTheHookDecided(t *testing.T) {
	u := newUser(t)
	u.Real = true
	u.Host(rig.Mid)
	u.Compat(rig.Old)
	u.Run("true")
	u.log().exits(0).prints(u.ID + " applied host 590.48.01 13.1 575.57.08 not used: older")
	u.log(u.ID[:7]).exits(0).prints("Outcome applied", "not used: older than the host (803) compat 575.57.08 12.9", "error 803")
	written, err := os.ReadFile(u.LogFile())
	u.Must(err)
	equal(t, "the JSON", u.log("--json").exits(0).stdout, string(written))
	u.log("other").fails(2, `no decision for "other"`)
	u.cudafit("log", "--log-file", "nowhere").fails(2, "no such file")
}

func TestLogSelectsAndOutlastsDamage(t *testing.T) {
	u := newUser(t)
	u.WriteFile(u.LogFile(), `{"format":2,"container":{"id":"later"},"winner":7}`+"\n"+`{"format":1,"contai`)
	u.logged(report.Container{ID: "web"}, report.Applied, 1<<20)
	u.logged(report.Container{ID: "web2"}, report.Refused, 1<<20)
	u.logged(report.Container{ID: "abc", Namespace: "ml", Pod: "train", Name: "main\x1b[2J"}, report.Untouched, 1<<20)
	out := u.log().exits(0).prints("in format 2", `ml/train/main\x1b[2J`)
	if !strings.Contains(out.stderr, "1 damaged line") {
		t.Errorf("no word of the torn line in %q", out.stderr)
	}
	for name, code := range map[string]int{"web": 0, "web2": 1, "ml/train": 2, "containerd://abc": 2} {
		equal(t, "the records of "+name, strings.Count(u.log(name, "--json").exits(code).stdout, "\n"), 1)
	}
	equal(t, "the last two", strings.Count(u.log("-n", "2", "--json").exits(0).prints("web2").stdout, "\n"), 2)
}

// follow starts `cudafit log --follow`. stop interrupts it, and expects it to have nothing more to say.
func (u *user) follow() (lines *bufio.Scanner, stop func()) {
	cmd := u.command(u.line("log", "-f", "--json", "--log-file", u.LogFile())...)
	stdout, err := cmd.StdoutPipe()
	u.Must(err)
	u.Must(cmd.Start())
	u.Cleanup(func() { _ = cmd.Process.Kill() }) // it has ended unless the test failed
	lines = bufio.NewScanner(stdout)
	// Only once it has shown a line is it sure to be following.
	u.logged(report.Container{ID: "begin"}, report.Applied, 1<<20)
	u.reads(lines, "begin")
	return lines, func() {
		u.Must(cmd.Process.Signal(os.Interrupt))
		if lines.Scan() {
			u.t.Errorf("one line too many: %s", lines.Text())
		}
		u.Must(cmd.Wait())
	}
}

func (u *user) reads(lines *bufio.Scanner, id string) {
	u.t.Helper()
	if !lines.Scan() || !strings.Contains(lines.Text(), id) {
		u.t.Fatalf("read %q, want the record of %s", lines.Text(), id)
	}
}

func TestLogFollowsAcrossRotation(t *testing.T) {
	u := newUser(t)
	lines, stop := u.follow()
	for _, id := range []string{"first", "second", "third", "fourth", "fifth"} {
		u.logged(report.Container{ID: report.Text(id)}, report.Applied, 300)
		u.reads(lines, id)
	}
	stop()
}

func TestLogFollowsAcrossCopytruncate(t *testing.T) {
	u := newUser(t)
	lines, stop := u.follow()
	// One line is logged unseen just before each rotation, and one after it.
	for round := range 3 {
		before, after := fmt.Sprint("before", round), fmt.Sprint("after", round)
		u.logged(report.Container{ID: report.Text(before)}, report.Applied, 1<<20)
		u.Sh("sh", "-ec", `rm -f "$0.1"; cp "$0" "$0.1"; truncate -s 0 "$0"`, u.LogFile())
		u.logged(report.Container{ID: report.Text(after)}, report.Applied, 1<<20)
		u.reads(lines, before)
		u.reads(lines, after)
	}
	stop()
}

func TestLogReadsWhatAnEarlierReleaseRotated(t *testing.T) {
	u := newUser(t)
	const old = `{"format":1,"time":"2020-01-02T03:04:05Z","container":{"id":"old"},"outcome":"applied"}` + "\n"
	u.WriteFile(u.LogFile()+".1", old)
	u.log("old").exits(0).prints("2020-01-02 03:04:05")
	for i := range 20 {
		u.logged(report.Container{ID: report.Text(fmt.Sprint("new", i))}, report.Applied, 1000)
	}
	all := u.log("--all", "--json").exits(0).prints("new19").stdout
	equal(t, "whether the old record comes first", strings.HasPrefix(all, old), true)
	equal(t, "the old file", u.Sh("cat", u.LogFile()+".1"), old)
}

func TestLogSummary(t *testing.T) {
	u := newUser(t)
	const olderCompat = `,"without_cudafit":{"source":"compat","driver_version":"575.57.08","reason":"older"}`
	var log strings.Builder
	for i, start := range [][3]string{
		{"train:1", "applied", `,"losers":[{"reason":"older"}]`}, // of a release that logged no effect
		{"train:1", "audited", `,"effect":"mended"` + olderCompat},
		{"train:1", "audited", `,"effect":"mended"` + olderCompat},
		{"train:1", "applied", `,"effect":"mended"` + olderCompat},
		{`new\u001b[2J`, "audited", `,"effect":"cannot-help","runtime":{"cuda_version":"14.0","verdict":"cannot-run"}`},
		{"", "untouched", `,"error":"out of time"`},
		{"", "untouched", `,"policy":"off"`},
	} {
		fmt.Fprintf(&log, `{"format":1,"time":"2026-05-0%dT12:00:00Z","container":{"id":"c%[1]d","image":"%s"},`+
			`"outcome":%q,"winner":{"source":"host","driver_version":"590.48.01"}%s}`+"\n",
			i+1, start[0], start[1], start[2])
	}
	u.WriteFile(u.LogFile(), log.String())
	u.log("--summary").exits(0).prints(
		"IMAGE MODE STARTS FIXED CHANGED LEFT ALONE CANNOT HELP HOOK FAILED NOT KNOWN",
		`new\x1b[2J audit 1 0 0 0 1 0 0 train:1 audit 2 2 0 0 0 0 0 train:1 on 2 1 0 0 0 0 1`,
		"(image not logged) on 2 0 0 1 0 1 0",
		"would fix: it gets compat 575.57.08 (error 803), and would get host 590.48.01 (last in c3)",
		"the hook failed: out of time", "2026-05-01 12:00:00 to 2026-05-07 12:00:00",
		"of 3 start(s) cudafit would fix 2, change 0, leave 0 alone and cannot help 1",
	)
	summary := decode[history.Summary](u.log("--summary", "--json", "--since", "2026-05-03").exits(0))
	equal(t, "the starts that would be mended since then", summary.Totals[0].Effects[tally.Mended], 1)
	equal(t, "the number of groups", len(summary.Images), 4)
	u.log("--summary", "c2").exits(0).prints("train:1 audit 1 1 0 0 0")
	u.log("--summary", "--json", "--since", "2026-06-01").exits(0).prints(`"images": []`)
	u.log("--summary", "--since", "lately").fails(2, `"lately" is no age`)
	u.log("--summary", "--follow").fails(2, "cannot go with")
}

func TestSlipsOnTheCommandLine(t *testing.T) {
	u := newUser(t)
	for _, id := range []report.Text{"first", "help", "last"} {
		u.logged(report.Container{ID: id}, report.Applied, 1<<20)
	}
	equal(t, "the lines of -n1", strings.Count(u.log("-n1", "--json").exits(0).prints("last").stdout, "\n"), 1)
	u.log("help", "-n1").exits(0).prints("Container help")
	u.log("-nx").fails(2, `invalid value "x"`)
	u.log("--summry").fails(2, "did you mean --summary?")
	u.exec(u.Program("cudafit"), "explian", "app:1").fails(2, `unknown command "explian" (did you mean explain?)`)
	u.exec(u.Program("cudafit"), "banana").fails(2, `unknown command "banana"; see cudafit --help`)
}
