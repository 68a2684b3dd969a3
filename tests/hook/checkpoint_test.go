package hook_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/setup"
	"cudafit/tests/rig"
)

// checkpointAndRestore has CRIU save a process that has libcuda mapped and bring it back, and gives what the
// restored container then loads.
func checkpointAndRestore(r *rig.Rig) (string, error) {
	r.Runtime = r.Runc()
	runc := fmt.Sprintf("PATH=%s:$PATH %s --root %s/state", filepath.Dir(r.Tool("criu/criu")), r.Runtime, r.Work)
	quiet := fmt.Sprintf(" %s </dev/null >/dev/null 2>&1 || { grep -h Error %s/images/*.log; exit 1; }", r.ID, r.Work)
	images := fmt.Sprintf(" --image-path %[1]s/images --work-path %[1]s/images", r.Work)
	r.Before = append(r.Before,
		fmt.Sprintf("trap '%s delete --force %s' EXIT", runc, r.ID),
		fmt.Sprintf("mount --bind %[1]s %[1]s", r.Rootfs),
		runc+" run --detach --bundle "+r.Bundle+quiet,
		fmt.Sprintf("until %s exec %s sh -c 'read -r name </proc/1/comm; [ $name = sleep ]'; do sleep 0.1; done", runc, r.ID),
		runc+" checkpoint"+images+quiet,
		runc+" restore --detach --bundle "+r.Bundle+images+quiet)
	if slices.Contains(r.Flags, "--compat-dir") || slices.Contains(r.Flags, "--supply-driver") {
		// runc takes the annotation in place of /etc/criu/runc.conf
		r.WriteFile(r.Work+"/runc.conf", setup.CRIULine)
		edit := r.Edit
		r.Edit = func(spec *specs.Spec) {
			spec.Annotations["org.criu.config"] = r.Work + "/runc.conf"
			if edit != nil {
				edit(spec)
			}
		}
	}
	r.Configure("LD_PRELOAD=libcuda.so.1 exec sleep 1000")
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	out, err := r.Command(ctx, "exec", r.ID, "loaded").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return r.Loaded(string(out)), nil
}

func TestACheckpointIsRestoredWithItsSet(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(r *rig.Rig)
		want    string
	}{
		"without the hook": {func(r *rig.Rig) { r.Stage = "" }, rig.Mid},
		"nothing to do":    {func(*rig.Rig) {}, rig.Mid},
		"the host wins":    {func(r *rig.Rig) { r.Compat(rig.Old); r.Env["LD_LIBRARY_PATH"] = rig.CompatDir }, rig.Mid},
		"a compat wins":    {func(r *rig.Rig) { r.Compat(rig.Newest) }, rig.Newest},
		"at createContainer": {func(r *rig.Rig) {
			r.Compat(rig.Newest)
			r.Stage = rig.CreateContainer
		}, rig.Newest},
		"a read-only rootfs": {func(r *rig.Rig) {
			r.Compat(rig.Newest)
			r.Edit = func(spec *specs.Spec) { spec.Root.Readonly = true }
		}, rig.Newest},
		"only mounts": {func(r *rig.Rig) {
			r.Compat(rig.Old)
			r.Env["LD_LIBRARY_PATH"], r.Flags = rig.CompatDir, []string{"--method", "mount"}
		}, rig.Mid},
		"a set of the host's wins": {func(r *rig.Rig) {
			r.InstallAt(rig.Newest, r.Work+"/set")
			r.Flags = []string{"--compat-dir", r.Work + "/set"}
		}, rig.Newest},
		"the hook supplies the driver": {func(r *rig.Rig) {
			r.Injection, r.Flags = rig.InjectNothing, []string{"--supply-driver"}
		}, rig.Mid},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t)
			r.NeedRoot()
			r.Host(rig.Mid)
			c.prepare(r)
			if got, err := checkpointAndRestore(r); got != c.want || err != nil {
				t.Errorf("loaded %q, want %q: %v", got, c.want, err)
			}
		})
	}
}
