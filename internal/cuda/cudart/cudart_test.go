package cudart_test

import (
	"slices"
	"strings"
	"testing"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
	"cudafit/tests/rig"
)

func TestJudge(t *testing.T) {
	for _, test := range []struct {
		runtime, libcuda driver.CUDA
		release          driver.Release
		want             cudart.Verdict
		advice           string
	}{
		{12020, 12020, "535.183.01", cudart.Supported, ""},
		{11080, 13000, "580.95.05", cudart.Supported, ""},
		{12080, 12020, "535.183.01", cudart.MinorOnly, "branch 570 or later"},
		{11080, 11000, "450.80.02", cudart.MinorOnly, "branch 520 or later"},
		{11080, 11000, "450.51.06", cudart.CannotRun, "450.80.02"},
		{10020, 10010, "418.67", cudart.CannotRun, "branch 440 or later"},
		{13000, 12090, "575.57.08", cudart.CannotRun, "branch 580 or later"},
		{13030, 13020, "595.45.04", cudart.MinorOnly, "branch 610 or later"},
		{14000, 13020, "595.45.04", cudart.CannotRun, "a driver for CUDA 14.0"},
	} {
		got, detail := cudart.Judge(test.runtime, test.libcuda, test.release)
		if got != test.want || !strings.Contains(detail, test.advice) {
			t.Errorf("CUDA %s on %s: %s (%s), want %s and %q",
				test.runtime, test.release, got, detail, test.want, test.advice)
		}
	}
}

func TestTablesAgreeWithRealReleases(t *testing.T) {
	for _, release := range []string{rig.Old, rig.Mid, rig.Newest} {
		o := rig.For(t)
		root, err := rootfs.Open(o.RealRelease(release))
		o.Must(err)
		defer root.Close()
		file, err := root.Stat(driver.LibcudaSONAME)
		o.Must(err)
		info, err := driver.Inspect(root, file)
		o.Must(err)
		note, branch := driver.ParseNote(info.Note), driver.Release(release).Branch()
		agrees := func(c cudart.Compat) bool {
			return c.Branch == branch && c.Note().CUDA == note.CUDA && slices.Equal(c.Note().Branches, note.Branches)
		}
		if !slices.ContainsFunc(cudart.Compats("amd64"), agrees) {
			t.Errorf("%s says %+v, and the tables %v", release, note, cudart.Compats("amd64"))
		}
	}
}

func TestTheImageOfCUDA124HasNoCompatForArm(t *testing.T) {
	for arch, want := range map[string]bool{"amd64": true, "arm64": false} {
		if has := slices.ContainsFunc(cudart.Compats(arch), func(c cudart.Compat) bool { return c.Branch == 550 }); has != want {
			t.Errorf("%s: got %v", arch, has)
		}
	}
}
