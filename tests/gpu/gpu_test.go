//go:build gpu

// Package gpu_test runs kernels on this machine's real GPU, in runc containers: make gpu-test.
package gpu_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/predict"
	"cudafit/internal/report"
	"cudafit/internal/rootfs"
	"cudafit/tests/rig"
)

const torch = `python3 -c 'import torch; x = torch.arange(64., device="cuda").reshape(8, 8); ` +
	`print("ok" if torch.equal((x @ x).cpu(), x.cpu() @ x.cpu()) else "wrong result")'`

// compat is a release in a directory of this machine.
type compat struct {
	dir string
	*driver.Set
}

func findCompat(r *rig.Rig, variable, release string) compat {
	dir, err := filepath.EvalSymlinks(r.GPUCompat(variable, release))
	r.Must(err)
	root, err := rootfs.Open(dir)
	r.Must(err)
	r.Cleanup(root.Close)
	set := host.SetIn(root, "/", "")
	if set == nil {
		r.Fail(fmt.Errorf("%s holds no libcuda.so.1", dir))
	}
	return compat{dir, set}
}

// newer gives a compat that should win on this host.
func newer(r *rig.Rig, h *host.Host) compat {
	c := findCompat(r, rig.NewerVariable, rig.Newest)
	facts := choose.Facts{Policy: config.Auto, Host: predict.Host{Release: h.Release, HasSet: true, CUDA: h.Set.Note.CUDA, GPUs: h.GPUs[:1]}}
	if why := facts.Objection(choose.Candidate{Release: c.Release, Note: c.Note}); !why.None() {
		r.Missing("a compat that can win here, in " + rig.NewerVariable + ": " + why.Detail)
	}
	return c
}

func older(r *rig.Rig, h *host.Host) compat {
	c := findCompat(r, rig.OlderVariable, rig.Old)
	if c.Release.Compare(h.Release) >= 0 {
		r.Missing("a compat older than the host's driver, in " + rig.OlderVariable)
	}
	return c
}

// install copies the compat into the image when it starts, in place of any that it has.
func (c compat) install(r *rig.Rig) {
	to := r.Path("/usr/local/cuda-test/compat")
	r.Before = append(r.Before, "mkdir -p "+filepath.Dir(to), "rm -rf "+to, "cp -a "+c.dir+" "+to)
}

func (c compat) onPath(r *rig.Rig) {
	c.install(r)
	r.Env["LD_LIBRARY_PATH"] = "/usr/local/cuda-test/compat:/usr/local/nvidia/lib64"
}

// ptx is the newest PTX version of a CUDA release: 9.2 for 13.2, 8.4 for 12.4.
func (c compat) ptx() string { return fmt.Sprintf("%d.%d", c.Note.CUDA.Major()-4, c.Note.CUDA%1000/10) }

func want(t *testing.T, r *rig.Rig, script, output string) {
	t.Helper()
	if got := r.Run(script); got != output {
		t.Fatalf("got %q, want %q; log: %+v", got, output, r.Log())
	}
}

func wantWinner(t *testing.T, r *rig.Rig, release driver.Release) {
	t.Helper()
	record := r.Last()
	if record.Outcome != report.Applied || record.Winner.DriverVersion != string(release) {
		t.Errorf("want %s applied", release)
	}
	t.Logf("%s", record.Line())
}

func start(t *testing.T) (*rig.Rig, *host.Host) {
	t.Helper()
	r := rig.New(t)
	h := r.RealHost()
	r.Injection, r.Env["LD_LIBRARY_PATH"] = rig.InjectDirectory, "/usr/local/nvidia/lib64"
	return r, h
}

func TestHostsLibrariesRunAKernel(t *testing.T) {
	r, h := start(t)
	r.Injection = rig.InjectNothing
	want(t, r, "kernel", "ok")
	wantWinner(t, r, h.Release)
}

func TestNewerCompatRunsItsPTX(t *testing.T) {
	r, h := start(t)
	c := newer(r, h)
	c.install(r)
	r.Stage = ""
	want(t, r, "kernel "+c.ptx(), "cuModuleLoadData: 222")
	for _, r.Stage = range []string{rig.Prestart, rig.CreateRuntime, rig.CreateContainer} {
		want(t, r, "kernel "+c.ptx(), "ok")
		wantWinner(t, r, c.Release)
	}
}

func TestOlderCompatOnThePathLoses(t *testing.T) {
	r, h := start(t)
	older(r, h).onPath(r)
	r.Stage = ""
	want(t, r, "kernel", "cuInit: 803")
	r.Stage = rig.CreateRuntime
	want(t, r, "kernel", "ok")
	wantWinner(t, r, h.Release)
}

func TestVerifyPassesAGoodCompat(t *testing.T) {
	r, h := start(t)
	c := newer(r, h)
	c.install(r)
	r.Flags = []string{"--verify"}
	for _, r.Stage = range []string{rig.CreateRuntime, rig.CreateContainer} {
		want(t, r, "kernel "+c.ptx(), "ok")
		wantWinner(t, r, c.Release)
	}
}

func needPyTorch(t *testing.T) {
	t.Helper()
	if exec.Command("python3", "-c", "import importlib.util as u; exit(not u.find_spec('torch'))").Run() != nil {
		rig.For(t).Missing("PyTorch on this machine's root file system")
	}
}

func TestPyTorch(t *testing.T) {
	needPyTorch(t)
	t.Run("newer compat", func(t *testing.T) {
		r, h := start(t)
		r.MachineImage()
		c := newer(r, h)
		c.install(r)
		want(t, r, torch+" && kernel "+c.ptx(), "ok\nok")
		wantWinner(t, r, c.Release)
	})
	t.Run("older compat on the path", func(t *testing.T) {
		r, h := start(t)
		r.MachineImage()
		older(r, h).onPath(r)
		want(t, r, torch+" && kernel", "ok\nok")
		wantWinner(t, r, h.Release)
	})
}
