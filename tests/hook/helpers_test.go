// Package hook_test runs the real hook under real runtimes.
package hook_test

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

const (
	old, mid, newest = rig.Old, rig.Mid, rig.Newest
	compat           = rig.CompatDir
	// realCompat is where compat leads.
	realCompat = "/usr/local/cuda-13/compat"

	// listMounts is a script that prints the container's mount points.
	listMounts = "while read _ _ _ _ at _; do echo $at; done </proc/self/mountinfo"
	// patience ends the wait for something that should take a few seconds at most.
	patience = time.Minute
)

// What a test says when a guard has failed. The guards' test looks for these words.
const (
	attemptWorked   = "the library's attempt worked"
	hidFiles        = "a mount hides what is not cudafit's"
	readOnHost      = "a host file was read or changed"
	usedTheSwapped  = "the hook used what was swapped in"
	changedPaths    = "paths of the image name something else"
	wroteIntoVolume = "the hook wrote into the volume"
)

// TestMain runs more tests at once than there are processors, since many only wait for a time limit.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", strconv.Itoa(runtime.GOMAXPROCS(0)+3)); err != nil {
		panic(err)
	}
	m.Run()
}

// withCompat is a rig whose host runs mid, and whose image has the given compat on LD_LIBRARY_PATH
// if it is older. So the container loads the wrong set unless the hook does its work.
func withCompat(t *testing.T, release string) *rig.Rig {
	t.Helper()
	t.Parallel()
	r := rig.New(t)
	r.Host(mid)
	r.Compat(release)
	if release == old {
		r.Env["LD_LIBRARY_PATH"] = compat
	}
	return r
}

// rootless has an ordinary user start the container.
func rootless(r *rig.Rig) {
	r.Rootless = true
	r.Stage = rig.CreateContainer
}

// supplying leaves it to the hook to give the container a driver.
func supplying(r *rig.Rig) {
	r.Injection = rig.InjectNothing
	r.Flags = append(r.Flags, "--supply-driver")
}

// volume gives the container an empty volume, and returns its directory on the host.
func volume(r *rig.Rig, at string) string {
	dir := r.Work + "/volume"
	r.Must(os.MkdirAll(dir, 0o755))
	r.Mounts = append(r.Mounts, rig.Bind(dir, at))
	return dir
}

// wantLoaded starts the container and checks what it loaded, or else what it printed.
func wantLoaded(t *testing.T, r *rig.Rig, script, want string) {
	t.Helper()
	if got := r.Run(script); got != want {
		t.Fatalf("the container gave %q, want %q\nlog: %s", got, want, lines(r.Log()))
	}
}

func lines(records []report.Record) (text []byte) {
	for _, record := range records {
		text = append(text, record.Line()...)
	}
	return text
}

// gist is what went wrong at the last start.
func gist(r *rig.Rig) string {
	record := r.Last()
	return fmt.Sprintf("%s, with the error %q and the warnings %q", record.Outcome, record.Error, record.Warnings)
}

// wantRecord checks the last record's outcome, and that its line holds each of the given words.
func wantRecord(t *testing.T, r *rig.Rig, outcome report.Outcome, words ...string) {
	t.Helper()
	line := string(r.Last().Line())
	if r.Last().Outcome != outcome {
		t.Errorf("want the outcome %s: %s", outcome, line)
	}
	for _, word := range words {
		if !strings.Contains(line, word) {
			t.Errorf("want %q in the record: %s", word, line)
		}
	}
}

func wantReason(t *testing.T, r *rig.Rig, code reason.Code) {
	t.Helper()
	record := r.Last()
	if !slices.ContainsFunc(record.Losers, func(l report.Library) bool { return l.Reason == code }) {
		t.Errorf("no loser has the reason %s: %s", code, record.Line())
	}
}

// snapshot lists every file below dir with all that a change would alter.
func snapshot(r *rig.Rig, dir string) string {
	var list strings.Builder
	r.Must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var content string
		switch {
		case info.Mode()&fs.ModeSymlink != 0:
			content, err = os.Readlink(path)
		case info.Mode().IsRegular() && info.Size() < 1<<16:
			var data []byte
			data, err = os.ReadFile(path)
			content = describeContent(data)
		}
		fmt.Fprintf(&list, "%q %s %q\n", path, info.Mode(), content)
		return err
	}))
	return list.String()
}

func describeContent(data []byte) string {
	if bytes.HasPrefix(data, []byte("\x7fELF")) {
		return fmt.Sprintf("ELF %08x", crc32.ChecksumIEEE(data))
	}
	return string(data)
}

// difference lists the first few lines that only one of two snapshots has.
func difference(before, after string) []string {
	var changes []string
	for _, side := range [][3]string{{"- ", before, after}, {"+ ", after, before}} {
		other := strings.Split(side[2], "\n")
		for line := range strings.SplitSeq(side[1], "\n") {
			if !slices.Contains(other, line) {
				changes = append(changes, side[0]+line+"\n")
			}
		}
	}
	return changes[:min(len(changes), 8)]
}

// watchVolume fails the test if a volume has changed by its end.
func watchVolume(t *testing.T, r *rig.Rig, dir string) {
	t.Helper()
	before := snapshot(r, dir)
	t.Cleanup(func() {
		if after := snapshot(r, dir); after != before {
			t.Errorf("%s: %.200v", wroteIntoVolume, difference(before, after))
		}
	})
}

// withoutHook starts the container as if cudafit were not installed, and returns its output.
func withoutHook(r *rig.Rig, script string) string {
	bare := *r
	bare.Stage = ""
	out, err := bare.Try(script)
	r.Must(err)
	return out
}

// wantUntouched starts the container without the hook and with it, and compares the two: what it
// loads, what is mounted in it, and what its rootfs holds afterwards.
func wantUntouched(t *testing.T, r *rig.Rig) {
	t.Helper()
	const script = "loaded; " + listMounts
	want := withoutHook(r, script)
	files := snapshot(r, r.Rootfs)
	got, err := r.Try(script)
	if err != nil || got != want {
		t.Errorf("with the hook the container gave %q (%v), and without it %q\nlog: %s", got, err, want, lines(r.Log()))
	}
	if after := snapshot(r, r.Rootfs); after != files {
		t.Errorf("the hook changed the rootfs: %.200v", difference(files, after))
	}
}

// underStrace runs the hook under strace with the given options, and returns the trace's file.
func underStrace(r *rig.Rig, options ...string) string {
	trace := r.Work + "/trace"
	// With --seccomp-bpf only the calls that are traced are slowed down.
	strace := []string{r.Tool("strace"), "-f", "--seccomp-bpf", "-qq", "-o", trace}
	r.Hook = slices.Concat(strace, options, []string{r.Program("oci-hook")})
	return trace
}

// denying makes every call of the given kinds fail, in the hook and in its probe.
func denying(r *rig.Rig, calls, errno string) {
	underStrace(r, "-e", "trace="+calls, "-e", "inject="+calls+":error="+errno)
}

// running is a container whose shell takes commands from the test.
type running struct {
	*rig.Rig
	in   io.Writer
	pipe *os.File
	out  *bufio.Reader
}

// startShell starts a container that lives until the test ends.
func startShell(t *testing.T, r *rig.Rig) *running {
	t.Helper()
	r.Configure("exec sh")
	cmd := r.RunCommand(t.Context())
	in, err := cmd.StdinPipe()
	r.Must(err)
	out, err := cmd.StdoutPipe()
	r.Must(err)
	r.Must(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it ends by being removed
	c := &running{r, in, out.(*os.File), bufio.NewReader(out)}
	c.ask("echo started")
	return c
}

// ask runs a command that prints one line.
func (c *running) ask(command string) string {
	_, err := fmt.Fprintln(c.in, command)
	c.Must(err)
	c.Must(c.pipe.SetReadDeadline(time.Now().Add(patience)))
	line, err := c.out.ReadString('\n')
	if err != nil {
		c.Fail(fmt.Errorf("the container did not answer %q: %w", command, err))
	}
	return c.Loaded(line)
}

func mkfifo(r *rig.Rig, p string) {
	r.Write(p, "")
	r.Remove(p)
	r.Must(syscall.Mkfifo(r.Path(p), 0o644))
}
