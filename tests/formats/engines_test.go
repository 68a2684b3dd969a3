package formats_test

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/tests/cdi/cdirig"
	"cudafit/tests/rig"
)

// site is a system's own files, before any setup.
var site = map[string]string{
	"/etc/containerd/config.toml": "# The site's.\nversion = 2\n\n[debug]\n  level = \"info\"\n",
	"/etc/docker/daemon.json":     "{\n  \"log-driver\": \"local\",\n  \"features\": {\"buildkit\": true}\n}\n",
}

var engines = []string{"podman", "crio", "containerd", "docker"}

const hooksFile = "/usr/share/containers/oci/hooks.d/zz-cudafit.json"

func (s *stage) system() string { return s.Work + "/system" }

func (s *stage) setup(args ...string) {
	s.output("cudafit", append(append([]string{"setup"}, args...), "--root", s.system())...)
}

func (s *stage) recordSetup() {
	for name, text := range site {
		s.WriteFile(s.system()+name, text)
	}
	for _, engine := range engines {
		s.setup(engine, "--driver-root", "/run/nvidia/driver")
	}
	for name, text := range s.files(s.system()) {
		s.WriteFile(s.place("system"+name), text) // as it is, since setup.json has its digest
	}
}

func (s *stage) restoreSystem() { s.Must(os.CopyFS(s.system(), os.DirFS(s.place("system")))) }

func (s *stage) expectSiteAsItWas() {
	s.t.Helper()
	if got := s.files(s.system()); !maps.Equal(got, site) {
		s.t.Errorf("the removal has left %q", got)
	}
}

func TestAnOldSetupIsUndone(t *testing.T) {
	eachVersion(t, func(s *stage) {
		s.restoreSystem()
		s.setup("all", "--remove")
		s.expectSiteAsItWas()
	})
}

func TestAnOldSetupIsRenewedAndThenUndone(t *testing.T) {
	eachVersion(t, func(s *stage) {
		s.restoreSystem()
		for _, engine := range engines {
			s.setup(engine, "--driver-root", "/run/nvidia/driver")
		}
		for _, name := range []string{hooksFile, "/etc/containerd/cudafit-base-spec.json"} {
			if text := s.read(s.system() + name); strings.Count(text, "/run/nvidia/driver") != 1 {
				s.t.Errorf("%s does not have the hook once:\n%s", name, text)
			}
		}
		for _, engine := range engines {
			s.setup(engine, "--remove")
		}
		s.expectSiteAsItWas()
	})
}

func TestAnOldHooksFileStillServes(t *testing.T) {
	eachVersion(t, func(s *stage) {
		var file struct {
			Hook   specs.Hook
			Stages []string
		}
		text := strings.ReplaceAll(s.sample("system"+hooksFile), "/run/nvidia/driver", s.DriverRoot)
		s.Must(json.Unmarshal([]byte(text), &file))
		file.Hook.Path = s.Program("oci-hook")
		file.Hook.Args = append(file.Hook.Args, "--log-file", s.LogFile(), "--cache-dir", s.Work+"/cache")
		s.NeedRoot() // for its stage
		s.Stage = ""
		s.Edit = func(spec *specs.Spec) { rig.AddHook(spec, file.Stages[0], file.Hook) }
		s.expectServed()
	})
}

func (s *stage) expectServed() {
	s.t.Helper()
	if got := s.Run("loaded"); got != rig.Newest || s.Last().Error != "" {
		s.t.Errorf("the container loaded %s, and the hook logged %s", got, s.Last().Line())
	}
}

// vendorSpec is an NVIDIA spec with the hook that the first patches replaced.
const vendorSpec = `---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
    - name: all   # the site's note
      containerEdits:
        env:
            - NVIDIA_VISIBLE_DEVICES=void
containerEdits:
    hooks:
        - hookName: createContainer
          path: /usr/bin/nvidia-cdi-hook
          args:
            - nvidia-cdi-hook
            - enable-cuda-compat
            - --host-driver-version=590.48.01
`

const vendorSpecJSON = `{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu",
 "devices": [{"name": "all", "containerEdits": {"env": ["NVIDIA_VISIBLE_DEVICES=void"]}}],
 "containerEdits": {"hooks": [{"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook",
  "args": ["nvidia-cdi-hook", "enable-cuda-compat", "--host-driver-version=590.48.01"]}]}}
`

var vendorSpecs = map[string]string{"nvidia.yaml": vendorSpec, "nvidia.json": vendorSpecJSON}

func (s *stage) recordSpecs() {
	s.DevNodes(0)
	cdirig.Generate(s.Rig)
	for name, text := range s.files(cdirig.Dir(s.Rig)) {
		s.save("cdi/"+name, text)
	}
	for name, text := range vendorSpecs {
		file := s.Work + "/" + name
		s.WriteFile(file, text)
		s.output("cdi-gen", append(append([]string{"patch"}, cdirig.HookFlags(s.Rig)...), file)...)
		s.save("patched/"+name, s.read(file))
	}
}

func TestOldSpecsStillServeAndAreReplaced(t *testing.T) {
	eachVersion(t, func(s *stage) {
		s.DevNodes(0)
		old := s.files(s.place("cdi"))
		for name := range old {
			s.restore("cdi"+name, cdirig.Dir(s.Rig)+name)
		}
		cdirig.Request(s.Rig, "cudafit/gpu=0")
		s.expectServed()

		devices := cdirig.Load(s.Rig).ListDevices()
		cdirig.Generate(s.Rig)
		renewed := cdirig.Load(s.Rig) // it fails if an old file stays beside a new one
		for _, device := range devices {
			if renewed.GetDevice(device) == nil {
				s.t.Errorf("the device %s is gone", device)
			}
		}
		s.expectServed()
	})
}

func TestAnOldPatchServesIsRenewedAndIsUndone(t *testing.T) {
	for name, original := range vendorSpecs {
		t.Run(name, func(t *testing.T) {
			eachVersion(t, func(s *stage) {
				s.NeedRoot() // for the patch's stage
				file := s.restore("patched/"+name, cdirig.Dir(s.Rig)+name)
				flags := cdirig.HookFlags(s.Rig)
				s.Edit = func(spec *specs.Spec) {
					spec.Hooks = &specs.Hooks{}
					_, err := cdirig.Load(s.Rig).InjectDevices(spec, "nvidia.com/gpu=all")
					s.Must(err)
				}
				s.expectServed()

				renewed := s.output("cdi-gen", append(append([]string{"patch", "--output", "-"}, flags...), file)...)
				if strings.Count(renewed, s.LogFile()) != 1 || !strings.Contains(renewed, "enable-cuda-compat") {
					s.t.Errorf("patched again, it is:\n%s", renewed)
				}
				if undone := s.output("cdi-gen", "patch", "--remove", "--output", "-", file); undone != original {
					s.t.Errorf("unpatched, it is:\n%s", undone)
				}
			})
		})
	}
}
