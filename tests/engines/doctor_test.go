package engines_test

import (
	"fmt"
	"strings"
	"testing"

	"cudafit/tests/rig"
)

func TestDoctorNamesTheReleaseThatFixesALoggedRuntime(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NeedRoot()
	r.Host(rig.Old)
	settings := r.Work + "/config.toml"
	r.WriteFile(settings, fmt.Sprintf("driver_root = %q\nlog_file = %q\ncompat_store = %q\n",
		r.DriverRoot, r.LogFile(), r.Work+"/store"))
	check := func(when, want string) {
		t.Helper()
		out := r.Sh(r.Program("cudafit"), "doctor", "--config", settings, "--engine", "none", "--cdi-dir", t.TempDir())
		_, finding, found := strings.Cut(out, "the CUDA 13.0 runtime of ")
		finding, _, _ = strings.Cut(finding, "\nok")
		if found != (want != "") || !strings.Contains(finding, want) {
			t.Errorf("%s, want %q of the runtime:\n%s", when, want, out)
		}
	}
	check("before any start", "")

	r.Env["NVIDIA_REQUIRE_CUDA"] = "cuda>=13.0"
	r.Run("true")
	check("after a start", "cudafit compat add 13.0")
	check("after a start", "cuda-compat-13-0")

	r.GPU(0, rig.GeForce)
	check("on a GeForce", "no cuda-compat release can fix it")

	r.GPU(0, rig.H100)
	r.InstallAt(rig.Mid, r.Work+"/newer")
	r.Sh(r.Program("cudafit"), "compat", "add", "--config", settings, r.Work+"/newer")
	check("once it is stored", "")
}
