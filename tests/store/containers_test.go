package store_test

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cudafit/internal/cuda/cudart"
	"cudafit/tests/rig"
	"cudafit/tests/store/wheel"
)

const venv = "/opt/venv"

// wheels gives the image a venv with the runtime of a version such as 12.8.90, and no other.
func (o *operator) wheels(version string) {
	o.Env["VIRTUAL_ENV"] = venv
	wheel.Install(o.Rig, venv, version)
}

// realPackage is the conda package of a release, as conda-forge publishes it.
func (o *operator) realPackage(release string) string {
	dir := o.Once("nvidia/package-"+release, func(dir string) {
		o.Sh("env", "CONDA_PKGS_DIRS="+dir+"/pkgs", o.Tool("micromamba"), "create", "-qy", "--no-deps",
			"--download-only", "-c", "conda-forge", "-p", dir+"/env", "cuda-compat-impl="+release)
		o.Sh("find", dir, "-name", "cuda-compat-impl-*.conda", "-exec", "mv", "{}", dir+"/compat.conda", ";")
		o.Must(os.RemoveAll(dir + "/pkgs"))
	})
	return filepath.Join(dir, "compat.conda")
}

func TestRealReleasesOnOneHost(t *testing.T) {
	o := operatorWith(t, true)
	o.wheels("13.0.96")
	equal(t, "CUDA 13.0 wheels with an empty store", o.Run("loaded"), rig.Old)
	equal(t, "their verdict", o.Last().Runtime.Verdict, cudart.CannotRun)
	o.mustHold(string(o.Last().Line()), "cuda-compat-13-0", "cudafit compat add")

	added := o.compat("add", o.realPackage(rig.Mid))[0]
	equal(t, "what the library answered", added.CUDAVersion, "13.1")
	equal(t, "loaded", added.Loaded, true)
	equal(t, "CUDA 13.0 wheels", o.Run("loaded"), rig.Mid)
	equal(t, "their verdict", o.Last().Runtime.Verdict, cudart.Supported)

	o.wheels("12.8.90")
	equal(t, "CUDA 12.8 wheels", o.Run("loaded"), rig.Old)
}

func TestWhoGetsAStoredSet(t *testing.T) {
	policy := func(name string) func(*operator) { return func(o *operator) { o.Env["CUDAFIT_POLICY"] = name } }
	for name, test := range map[string]struct {
		shape func(*operator)
		want  string
	}{
		"the policy newest":              {policy("newest"), rig.Newest},
		"the policy needed":              {policy("needed"), rig.Newest},
		"the policy host":                {policy("host"), "580.95.05"},
		"the policy off":                 {policy("off"), "580.95.05"},
		"a runtime that the host serves": {func(o *operator) { o.wheels("13.0.96") }, "580.95.05"},
		"no runtime":                     {func(o *operator) { o.Remove(venv) }, "580.95.05"},
		"its own compat suffices":        {func(o *operator) { o.Compat(rig.Mid) }, rig.Mid},
		"its own compat is too old":      {func(o *operator) { o.Compat(rig.Old) }, rig.Newest},
		"a GeForce":                      {func(o *operator) { o.GPU(0, rig.GeForce) }, "580.95.05"},
		"a store of a later format":      {func(o *operator) { o.WriteFile(o.store+"/format", "2\n") }, "580.95.05"},
	} {
		t.Run(name, func(t *testing.T) {
			o := newOperator(t)
			o.Host("580.95.05")
			o.compat("add", o.ReleaseDir(rig.Newest))
			o.wheels("13.1.80")
			test.shape(o)
			o.Inject()
			o.Ldconfig()
			before := o.snapshot()
			equal(t, "loaded", o.Run("loaded"), test.want)
			equal(t, "the store", o.snapshot(), before)
		})
	}
}

func TestAContainerCannotChangeTheStore(t *testing.T) {
	o := newOperator(t)
	o.compat("add", o.ReleaseDir(rig.Mid))
	o.wheels("13.0.96")
	before := o.snapshot()
	out, err := o.Try(`while read -r _ _ _ from at options _; do
		case $from in */store/*) echo "mounted ${options%%,*}"; (echo x >>"$at"; echo x >"$at/new") 2>/dev/null;; esac
	done </proc/self/mountinfo; loaded`)
	o.Must(err)
	equal(t, "loaded", o.Loaded(out), rig.Mid)
	if !strings.Contains(out, "mounted ro") || strings.Contains(out, "mounted rw") {
		t.Errorf("the store's mounts are not all read-only:\n%s", out)
	}
	equal(t, "the store", o.snapshot(), before)
}

func TestRemoveLeavesARunningContainerItsSet(t *testing.T) {
	o := newOperator(t)
	o.compat("add", o.ReleaseDir(rig.Mid))
	o.wheels("13.0.96")
	o.Configure("LD_PRELOAD=libcuda.so.1 sh -c 'echo started; read line'; loaded")
	container := o.RunCommand(t.Context())
	stdin, err := container.StdinPipe()
	o.Must(err)
	stdout, err := container.StdoutPipe()
	o.Must(err)
	o.Must(container.Start())
	output := bufio.NewReader(stdout)
	_, err = output.ReadString('\n')
	o.Must(err)

	o.compat("remove", rig.Mid)
	o.Must(stdin.Close())
	rest, err := io.ReadAll(output)
	o.Must(err)
	o.Must(container.Wait())
	equal(t, "a program that starts after the removal", o.Loaded(string(rest)), rig.Mid)
	equal(t, "the container, restarted", o.Run("loaded"), rig.Old)
}

func TestExplainAndRunUseTheStore(t *testing.T) {
	o := newOperator(t)
	o.wheels("13.0.96")
	explain := []string{o.Rootfs, "--env", "VIRTUAL_ENV=/opt/venv"}
	out, _ := o.expect(1, o.cudafit("explain", explain...))
	o.mustHold(out, "cuda-compat-13-0")
	o.compat("add", o.ReleaseDir(rig.Mid))
	out, _ = o.expect(0, o.cudafit("explain", explain...))
	o.mustHold(out, rig.Mid)

	run := o.cudafit("run", "--", o.Path("/usr/bin/loaded"))
	run.Env = append(run.Env, "VIRTUAL_ENV="+o.Path("/opt/venv"), "XDG_RUNTIME_DIR="+o.Work, "TMPDIR="+o.Work)
	out, _ = o.expect(0, run)
	equal(t, "what run loaded", o.Loaded(out), rig.Mid)
}
