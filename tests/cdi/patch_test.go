package cdi_test

import (
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/tests/cdi/cdirig"
	"cudafit/tests/rig"
)

// vendorSpec has a hook of NVIDIA's that would fail the start if it were still called.
const vendorSpec = `cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- name: "0"
  containerEdits:
    env: [KEPT=yes]
containerEdits:
  hooks:
  - args: [sh, -c, cat >/dev/null, enable-cuda-compat, --host-driver-version=590.48.01]
    hookName: createContainer
    path: /bin/sh
`

func TestPatchedSpecServesAContainer(t *testing.T) {
	r := rig.New(t)
	r.Host(rig.Mid)
	r.Compat(rig.Newest)
	file := cdirig.Dir(r) + "nvidia.yaml"
	r.WriteFile(file, vendorSpec)
	r.Stage = ""
	r.Sh(append([]string{r.Program("cdi-gen"), "patch", file}, cdirig.HookFlags(r)...)...)
	r.Edit = func(spec *oci.Spec) {
		_, err := cdirig.Load(r).InjectDevices(spec, "nvidia.com/gpu=0")
		if err != nil || len(spec.Hooks.CreateContainer) != 1 || len(spec.Hooks.CreateRuntime) != 1 {
			t.Fatalf("%v, with the hooks %+v", err, spec.Hooks)
		}
	}
	want(t, r, "loaded; echo $KEPT", loaded(rig.Newest), "yes")
	if out := cdiGen(r, "patch", "--remove", file); out.code != 0 || read(r, file) != vendorSpec {
		t.Errorf("%+v, and the file holds %s", out, read(r, file))
	}
}

func TestPatchTakesFlagsAnywhere(t *testing.T) {
	r := rig.New(t)
	r.WriteFile(r.Work+"/in.yaml", vendorSpec)
	for _, line := range []string{
		"--hook-path /opt/hook --hook-arg=a,b -o - patch in.yaml",
		"patch --hook-path /opt/hook --hook-arg=a,b -o - in.yaml",
		"patch in.yaml --hook-path /opt/hook --hook-arg a,b -o - --remove=false",
	} {
		out := cdiGen(r, strings.Fields(line)...)
		if !strings.Contains(out.stdout, "path: /opt/hook\n") || strings.Count(out.stdout, "- a,b\n") != 1 {
			t.Errorf("%s: %+v", line, out)
		}
	}
	if read(r, r.Work+"/in.yaml") != vendorSpec {
		t.Error("the file changed")
	}
}

func TestPatchErrorsLeaveTheFile(t *testing.T) {
	r := rig.New(t)
	const broken = vendorSpec + "\t- ["
	r.WriteFile(r.Work+"/broken.yaml", broken)
	for line, says := range map[string]string{
		"patch broken.yaml":             "left broken.yaml as it is",
		"patch --remove broken.yaml":    "line",
		"patch missing.yaml":            "no such file",
		"patch":                         "one file",
		"patch broken.yaml other.yaml":  "one file",
		"patch broken.yaml --frob":      "frob",
		"--kind a/b patch broken.yaml":  "--kind",
		"patch --stage now broken.yaml": "unknown stage",
	} {
		out := cdiGen(r, strings.Fields(line)...)
		if out.code != 2 || !strings.Contains(out.stderr, says) || read(r, r.Work+"/broken.yaml") != broken {
			t.Errorf("%s: %+v", line, out)
		}
	}
}
