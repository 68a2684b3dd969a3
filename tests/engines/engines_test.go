// Package engines_test sets real engines up with the real cudafit, on a private machine, and checks
// which libraries their containers load.
package engines_test

import (
	"fmt"
	"strings"
	"testing"

	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

const (
	gpuDevice    = "cudafit/gpu=all"
	compatDevice = "cudafit/compat=auto"
	systemLog    = "/var/log/cudafit/decisions.jsonl"

	// stale is a directory of the image, first on the loader's path, with a release that cannot work.
	stale = "/opt/stale"
	// everyRoute loads the driver through the stale directory, through the cache and from the compat's
	// directory. The hook must give all three one set.
	everyRoute = `a=$(loaded) b=$(LD_LIBRARY_PATH= loaded) c=$(LD_LIBRARY_PATH=/usr/local/cuda/compat loaded)
		[ "$a$a" = "$b$c" ] && echo "$a" || echo "several sets: ${a#*:}, ${b#*:}, ${c#*:}"`
	// asBuilt is what a container loads past the stale directory.
	asBuilt = "LD_LIBRARY_PATH= loaded"
)

// theirHook is a file of hooks.d that is not cudafit's. It leaves theirFile behind.
// It reads its input, since crun 1.8 fails a start whose hook has ended before it was written to.
const (
	theirFile = "/dev/shm/their-hook-ran"
	theirHook = `{"version": "1.0.0", "hook": {"path": "/bin/tee", "args": ["tee", "` + theirFile + `"]},
		"when": {"always": true}, "stages": ["createRuntime"]}`
)

// machine has the release rig.Mid, and an image with the compat rig.Newest.
func machine(t *testing.T, nvidia bool) *enginerig.Machine {
	t.Helper()
	r := rig.New(t)
	r.NeedRoot()
	r.Real = nvidia
	r.Host(rig.Mid)
	r.Compat(rig.Newest)
	if !nvidia { // each real release weighs 300 MB
		r.Install(rig.Old, stale)
	}
	r.Env["LD_LIBRARY_PATH"] = stale
	m := enginerig.NewMachine(r)
	m.PlugIn()
	return m
}

// setup is the command line that sets an engine up for the machine's simulated host.
func setup(m *enginerig.Machine, engine string, flags ...string) []string {
	m.Program("oci-runtime")
	return append([]string{m.Program("cudafit"), "setup", engine, "--driver-root", m.DriverRoot}, flags...)
}

// checker compares what containers load, and what the hook logs for them, with what it should be.
type checker struct {
	*testing.T
	m    *enginerig.Machine
	log  string
	seen int
}

// want takes the outcome of each run of the hook since the last call.
func (c *checker) want(what, got, release string, outcomes ...report.Outcome) {
	c.Helper()
	records := c.m.ReadLog(c.m.File(c.log))[c.seen:]
	c.seen += len(records)
	ok := got == release && len(records) == len(outcomes)
	var lines []byte
	for i, record := range records {
		ok = ok && record.Outcome == outcomes[i] && record.Error == ""
		lines = append(lines, record.Line()...)
	}
	if !ok {
		c.Errorf("%s: loaded %q, want %q and the outcomes %v; the log has:\n%s", what, got, release, outcomes, lines)
	}
}

// brokenImage has the release rig.Mid, and an image with the older compat rig.Old on LD_LIBRARY_PATH, which
// fails with error 803 unless cudafit steps in.
func brokenImage(t *testing.T) (*checker, *enginerig.Machine) {
	t.Helper()
	t.Parallel()
	r := rig.New(t)
	r.NeedRoot()
	r.Host(rig.Mid)
	r.Compat(rig.Old)
	r.Env["LD_LIBRARY_PATH"] = rig.CompatDir
	m := enginerig.NewMachine(r)
	m.PlugIn()
	return &checker{T: t, m: m, log: systemLog}, m
}

// doctor checks one engine, and wants the exit code and each of the parts in the answer.
func (c *checker) doctor(engine string, code int, parts ...string) {
	c.Helper()
	out := c.m.Exec("sh", "-c", `"$@"; echo "exit $?"`, "-",
		c.m.Program("cudafit"), "doctor", "--driver-root", c.m.DriverRoot, "--engine", engine)
	for _, part := range append(parts, fmt.Sprintf("\nexit %d\n", code)) {
		if !strings.Contains(out, part) {
			c.Errorf("doctor does not say %q:\n%s", part, out)
		}
	}
}

// says wants each of the parts in a command's output.
func (c *checker) says(argv []string, parts ...string) {
	c.Helper()
	out := c.m.Exec(argv...)
	for _, part := range parts {
		if !strings.Contains(out, part) {
			c.Errorf("%q does not say %q:\n%s", argv[1:], part, out)
		}
	}
}
