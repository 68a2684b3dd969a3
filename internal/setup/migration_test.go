package setup

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.podman.io/storage/pkg/configfile"

	"cudafit/internal/setup/confedit"
	"cudafit/internal/setup/containerd"
	"cudafit/internal/setup/machine"
)

const (
	nvidiasFile = "/etc/containerd/conf.d/99-nvidia.toml"
	ownDropIn   = "/etc/containerd/conf.d/zz-cudafit.toml"
	nvidiasText = "version = 3\n" + runtimesV3 + ".nvidia]\n  runtime_type = 'io.containerd.runc.v2'\n"
	importsAll  = "version = 3\nimports = ['conf.d/*.toml']\n"
)

// The first release set base_runtime_spec in NVIDIA's file, and kept this record of it.
func TestLinesInNVIDIAsFileMove(t *testing.T) {
	edited := nvidiasText + "  " + ourSetting + "\n"
	for name, present := range map[string]string{"as left": edited, "edited since": "# later\n" + edited} {
		t.Run(name, func(t *testing.T) {
			s := newScratch(t, files{configTOML: importsAll, nvidiasFile: present})
			s.write(s.journal(), `{"format": 1, "files": [{
				"path": "`+nvidiasFile+`", "engines": ["containerd"], "existed": true,
				"before": "`+base64.StdEncoding.EncodeToString([]byte(nvidiasText))+`",
				"after_sha256": "`+fmt.Sprintf("%x", sha256.Sum256([]byte(edited)))+`", "syntax": "toml",
				"edits": [{"found": 5, "new": `+confedit.Quote(`"`+ownSpec+`"`)+`, "key":
					["plugins", "io.containerd.cri.v1.runtime", "containerd", "runtimes", "nvidia", "base_runtime_spec"]}]}]}`)
			s.setup(machine.Containerd, plain)
			if got, want := s.tree()[nvidiasFile], strings.Replace(present, edited, nvidiasText, 1); got != want {
				t.Errorf("NVIDIA's file is:\n%s", got)
			}
			s.wantIn(ownDropIn, "runtimes.nvidia]\n  "+ourSetting)
			s.wantIn(ownSpec, hookPath)
		})
	}
}

func TestNVIDIAsFileImportedByName(t *testing.T) {
	s := newScratch(t, files{configTOML: "version = 3\nimports = ['" + nvidiasFile + "']\n", nvidiasFile: nvidiasText})
	before := s.tree()
	s.setup(machine.Containerd, plain)
	s.wantIn(configTOML, `, "/etc/containerd/conf.d/zz-cudafit*.toml"]`)
	if ways := Check(s.Host, machine.Containerd).Ways; len(ways) != 2 || ways[0].From != ownSpec || ways[1].From != ownSpec {
		t.Errorf("the ways are %+v", ways)
	}
	s.remove(machine.Containerd)
	s.wantTree("after remove", before)
}

func TestAUsersK3sTemplateKeepsItsLaterEdits(t *testing.T) {
	const dir = "/var/lib/rancher/k3s/agent/etc/containerd/"
	const theirs = "{{- template \"base\" . }}\n"
	s := newScratch(t, files{dir + "config.toml": nvidiasText, dir + "config-v3.toml.tmpl": theirs})
	s.setup(machine.K3s, plain)
	s.write(dir+"config-v3.toml.tmpl", s.tree()[dir+"config-v3.toml.tmpl"]+"# later\n")
	s.remove(machine.K3s)
	if got := s.tree()[dir+"config-v3.toml.tmpl"]; got != theirs+"# later\n" {
		t.Errorf("the template is:\n%s", got)
	}
	s.wantNoFile(dir+containerd.BaseSpecName, dir+"config-v3.toml.d")
}

// podman 6's own library is the witness of which directories it reads.
func TestPodman6(t *testing.T) {
	const etc, usr = "/etc/containers/containers", "/usr/share/containers/containers"
	dirs := func(dir string) string { return "[engine]\nhooks_dir = ['" + dir + "']\n" }
	for name, c := range map[string]struct {
		tree files
		want []string
	}{
		"only the nearest main file": {files{usr + ".conf": dirs("/a"), etc + ".conf": ""}, []string{defaultHooksDir}},
		"a vendor's drop-in":         {files{etc + ".conf": dirs("/a"), usr + ".conf.d/1.conf": dirs("/b")}, []string{"/b"}},
		"drop-ins by name": {
			files{etc + ".conf.d/1.conf": dirs("/a"), usr + ".rootful.conf.d/2.conf": dirs("/b")}, []string{"/b"},
		},
		"the nearer of one name": {
			files{etc + ".conf.d/1.conf": dirs("/a"), usr + ".conf.d/1.conf": dirs("/b")}, []string{"/a"},
		},
		"not the rootless ones": {files{etc + ".rootless.conf.d/1.conf": dirs("/a")}, []string{defaultHooksDir}},
		"our drop-in":           {files{packaged: packagedText}, []string{defaultHooksDir, "/etc/containers/oci/hooks.d"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("XDG_CONFIG_HOME", t.TempDir())
			s := newScratch(t, c.tree)
			s.Releases[machine.Podman] = machine.Release{Major: 6, Minor: 0}
			s.setup(machine.Podman, prestart)
			var theirs struct {
				Engine struct {
					HooksDir configfile.Slice `toml:"hooks_dir"`
				}
			}
			theirs.Engine.HooksDir.Set([]string{defaultHooksDir})
			s.must(configfile.ParseTOML(&theirs,
				&configfile.File{Name: "containers", Extension: "conf", RootForImplicitAbsolutePaths: s.Root}))
			if got := theirs.Engine.HooksDir.Get(); !slices.Equal(got, c.want) {
				t.Errorf("podman reads %q, want %q", got, c.want)
			}
			last := c.want[len(c.want)-1] + "/" + hookFileName
			s.wantIn(last, "prestart")
			if got := s.Routes(machine.Podman); got != last {
				t.Errorf("the hook comes from %q", got)
			}
		})
	}
}
