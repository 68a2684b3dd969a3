package store_test

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cudafit/internal/cuda/reason"
	"cudafit/internal/store/assess"
	"cudafit/internal/store/manage"
	"cudafit/tests/rig"
)

func TestListSaysWhatCanRunHere(t *testing.T) {
	o := newOperator(t)
	equal(t, "a missing store", names(o.compat("list")), "")
	for _, release := range []string{rig.Mid, rig.Old, rig.Newest} {
		o.compat("add", o.ReleaseDir(release))
	}
	expect := func(host string, want ...string) {
		t.Helper()
		var got []string
		for _, r := range o.compat("list") {
			got = append(got, strings.TrimSpace(string(r.CanRun)+" "+string(r.Reason)))
		}
		if !slices.Equal(got, want) {
			t.Errorf("on %s: got %q, want %q", host, got, want)
		}
	}
	no := func(code reason.Code) string { return "no " + string(code) }
	expect("575", no(reason.Branch), "yes", no(reason.Tie))
	text, _ := o.expect(0, o.cudafit("compat list"))
	o.mustHold(text, rig.Newest, "13.2", "not on the host's 575", "newer than CUDA 12.9")

	o.GPU(1, rig.GeForce)
	expect("a GeForce", no(reason.Branch), no(reason.GPU), no(reason.Tie))
	o.GPU(1, "Tesla V100-SXM2-32GB")
	expect("a V100", no(reason.Branch), no(reason.GPUDropped), no(reason.Tie))
	o.Host("580.95.05")
	expect("580", "yes", "yes "+string(reason.Outranked), no(reason.Older))
	o.DriverRoot = o.TempDir()
	expect("a host without a driver", "unknown", "unknown", "unknown")
}

func TestDamageIsShownAndMended(t *testing.T) {
	for name, spoil := range map[string]func(o *operator, home string){
		"a changed file": func(o *operator, home string) { o.WriteFile(home+"/lib/"+ptxJIT, "other") },
		"a lost link":    func(o *operator, home string) { o.Must(os.Remove(home + "/lib/libcuda.so.1")) },
		"a cut manifest": func(o *operator, home string) { o.WriteFile(home+"/manifest.json", "{") },
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			o.compat("add", o.ReleaseDir(rig.Mid))
			spoil(o, o.store+"/"+rig.Mid)
			equal(t, "the reason", o.compat("list")[0].Reason, reason.Broken)
			equal(t, "the outcome", o.compat("add", o.ReleaseDir(rig.Mid))[0].Outcome, manage.Replaced)
			equal(t, "can run", o.compat("list")[0].CanRun, assess.Yes)
			spoil(o, o.store+"/"+rig.Mid)
			equal(t, "removed", names(o.compat("remove", rig.Mid)), rig.Mid)
		})
	}
}

func TestOtherFilesOfAReleaseNeedReplace(t *testing.T) {
	o := newOperator(t)
	o.compat("add", o.ReleaseDir(rig.Mid))
	top := o.tree(rig.Mid)
	o.Place(o.Library("libcudadebugger.so.1", rig.Mid), top+compatDir+"/libcudadebugger.so."+rig.Mid)
	o.refuses("--replace", "add", top)
	replaced := o.compat("add", top, "--replace")[0]
	equal(t, "the outcome", replaced.Outcome, manage.Replaced)
	equal(t, "files", len(replaced.Files), len(rig.Core)+1)
}

func TestAddsAtOnce(t *testing.T) {
	o := newOperator(t)
	var commands []*exec.Cmd
	for _, source := range slices.Repeat([]string{o.ReleaseDir(rig.Mid), o.TempDir(), o.ReleaseDir(rig.Newest)}, 3) {
		cmd := o.cudafit("compat add", source)
		cmd.Stdout = new(strings.Builder)
		o.Must(cmd.Start())
		commands = append(commands, cmd)
	}
	added := 0
	for i, cmd := range commands {
		equal(t, "whether it failed", cmd.Wait() != nil, i%3 == 1)
		added += strings.Count(cmd.Stdout.(*strings.Builder).String(), "added release")
	}
	equal(t, "the commands that added a release", added, 2)
	equal(t, "the store", o.Sh("ls", "-A", o.store), rig.Mid+"\n"+rig.Newest+"\nformat\n")
	equal(t, "can run", o.compat("list")[1].CanRun, assess.Yes)
}

// startUntil starts a command, and returns once it has said the given words on standard error.
func (o *operator) startUntil(cmd *exec.Cmd, words string) {
	stderr, err := cmd.StderrPipe()
	o.Must(err)
	o.Must(cmd.Start())
	o.Cleanup(func() { _ = cmd.Process.Kill() }) // unless it has ended
	for lines := bufio.NewScanner(stderr); !strings.Contains(lines.Text(), words); {
		if !lines.Scan() {
			o.t.Fatalf("%v never said %q", cmd.Args, words)
		}
	}
}

func TestAKilledAddLeavesNoSetAndNoLock(t *testing.T) {
	o := withOneRelease(t)
	before := o.snapshot()
	top := o.tree(rig.Mid)
	standIn := rig.StandIn(rig.Mid)
	standIn.Code = "#include <unistd.h>\n__attribute__((constructor)) static void run(void) { sleep(15); }"
	o.Place(o.Libcuda(standIn), top+compatDir+"/"+libcuda)
	slow := o.cudafit("compat add", top)
	o.startUntil(slow, "checking release")
	waiting := o.cudafit("compat add", o.ReleaseDir(rig.Newest))
	o.startUntil(waiting, "waiting for another command")
	equal(t, "the releases meanwhile", names(o.compat("list")), rig.Newest)

	o.Must(slow.Process.Signal(unix.SIGKILL))
	equal(t, "whether it was killed", slow.Wait() != nil, true)
	o.Must(waiting.Wait())
	equal(t, "the store", o.snapshot(), before)
}

func TestAnInterruptedAddCleansUp(t *testing.T) {
	o := withOneRelease(t)
	before := o.snapshot()
	asked := make(chan bool, 8)
	stalled := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		asked <- true
		<-request.Context().Done()
	}))
	defer stalled.Close()
	add := o.cudafit("compat add", stalled.Listener.Addr().String()+"/compat:1")
	var stderr strings.Builder
	add.Stderr = &stderr
	o.Must(add.Start())
	<-asked
	o.Must(add.Process.Signal(unix.SIGINT))
	equal(t, "whether it failed", add.Wait() != nil, true)
	o.mustHold(stderr.String(), "interrupted")
	equal(t, "the store", o.snapshot(), before)
}

func TestRemoveTakesAllOrNone(t *testing.T) {
	o := withOneRelease(t)
	o.compat("add", o.ReleaseDir(rig.Mid))
	o.refuses("has no release "+rig.Old+"; it has "+rig.Newest+", "+rig.Mid, "remove", rig.Mid, rig.Old)
	o.refuses("is not a driver version", "remove", "../store")
	o.refuses("takes a RELEASE", "remove")
	equal(t, "removed", names(o.compat("remove", rig.Mid, rig.Newest, rig.Mid)), rig.Newest+" "+rig.Mid)
	equal(t, "the store", o.Sh("ls", "-A", o.store), "format\n")
}

func TestRemoveSparesAProgramOnTheHost(t *testing.T) {
	o := newOperator(t)
	lib := o.compat("add", o.ReleaseDir(rig.Mid))[0].Path
	program := o.command("sh", "-c", "echo loaded >&2; read line")
	program.Env = append(program.Env, "LD_PRELOAD="+lib+"/libcuda.so.1")
	stdin, err := program.StdinPipe()
	o.Must(err)
	defer stdin.Close()
	o.startUntil(program, "loaded")
	o.refuses("outside a container", "remove", rig.Mid)
	o.compat("remove", rig.Mid, "--force")
}

func TestTheSettingNamesTheStore(t *testing.T) {
	o := newOperator(t)
	settings := o.file("config.toml", []byte(`compat_store = "`+o.store+`"`))
	add := []string{"compat", "add", o.ReleaseDir(rig.Mid), "--config", settings, "--driver-root", o.DriverRoot}
	stdout, stderr := o.expect(0, o.command(append([]string{o.Program("cudafit")}, add...)...))
	o.mustHold(stdout, "added release "+rig.Mid+" (CUDA 13.1) to "+o.store, "can run on this host: yes")
	o.mustHold(stderr, "reading ", "checking release "+rig.Mid)
}

func TestAnOrdinaryUserListsAndIsToldWhoMayAdd(t *testing.T) {
	o := newOperator(t)
	o.NeedRoot()
	o.compat("add", o.ReleaseDir(rig.Mid))
	o.prefix = []string{o.Tool("setpriv"), "--reuid", "61234", "--regid", "61234", "--clear-groups"}
	equal(t, "can run", o.compat("list")[0].CanRun, assess.Yes)
	o.refuses("run this as root", "add", o.ReleaseDir(rig.Newest))
	o.refuses("run this as root", "remove", rig.Mid)
}
