package setup

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
)

const withNVIDIA = `{"runtimes": {"nvidia": {"path": "nvidia-container-runtime"}, "runsc": {"path": "/bin/runsc"}}`

func TestDockersRuntimes(t *testing.T) {
	const unit = "/etc/systemd/system/docker.service.d/override.conf"
	for _, c := range []struct {
		name        string
		release     machine.Release
		tree        files
		wantDefault string
		gpus        engine.Answer
	}{
		{"stock", machine.Release{Major: 28, Minor: 5}, files{daemonJSON: withNVIDIA + "}"}, "io.containerd.runc.v2", engine.Served},
		{"before 25", machine.Release{Major: 24, Minor: 0}, files{daemonJSON: withNVIDIA + "}"}, "cudafit", engine.Served},
		{"NVIDIA's", machine.Release{Major: 28, Minor: 5}, files{daemonJSON: withNVIDIA + `, "default-runtime": "nvidia"}`}, "nvidia", engine.Served},
		{"gVisor", machine.Release{Major: 28, Minor: 5}, files{daemonJSON: withNVIDIA + `, "default-runtime": "runsc"}`}, "runsc", engine.NotServed},
		{"NVIDIA's by a flag", machine.Release{Major: 28, Minor: 5},
			files{daemonJSON: withNVIDIA + "}", unit: "ExecStart=dockerd --default-runtime=nvidia"}, "", engine.Served},
		{"a flag in a comment", machine.Release{Major: 28, Minor: 5},
			files{daemonJSON: withNVIDIA + "}", unit: "# dockerd --default-runtime=nvidia"}, "io.containerd.runc.v2", engine.Served},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScratch(t, c.tree)
			s.Releases[machine.Docker] = c.release
			s.install("/usr/bin/" + machine.NVIDIARuntimeHook)
			s.setup(machine.Docker, plain)
			var settings struct {
				Default string `json:"default-runtime"`
			}
			s.must(json.Unmarshal([]byte(s.tree()[daemonJSON]), &settings))
			if got := settings.Default; got != c.wantDefault {
				t.Errorf("the default runtime is %q, want %q", got, c.wantDefault)
			}
			s.wantIn(daemonJSON, `"nvidia": {"path": "`+runcScript+`-nvidia"}`, `{"path": "/bin/runsc"}`)
			if ways := Check(s.Host, machine.Docker).Ways; ways[0].Answer != c.gpus || ways[1].From != runcScript+"-nvidia" {
				t.Errorf("the ways are %+v", ways)
			}

			s.must(os.Remove(s.Root + s.journal()))
			s.remove(machine.Docker)
			s.wantIn(daemonJSON, withNVIDIA)
			s.wantNoFile(runcScript, runcScript+"-nvidia")
		})
	}
}

// dockerd would refuse to start without the script that the file may still name.
func TestRemoveLeavesScriptsThatBrokenSettingsName(t *testing.T) {
	s := newScratch(t, nil)
	s.setup(machine.Docker, plain)
	s.write(daemonJSON, s.tree()[daemonJSON]+",")
	if _, err := Remove(s.Host, machine.Docker, Removal{}); err == nil || !strings.Contains(err.Error(), "not valid JSON") {
		t.Errorf("got %v", err)
	}
}

func TestWhatAContainerNamesStays(t *testing.T) {
	const asks = `{"DeviceRequests": [{"Driver": "cdi", "DeviceIDs": ["cudafit/compat=auto"]}]}`
	for path, text := range map[string]string{
		"/srv/docker/containers/1/hostconfig.json":                     asks,
		"/var/lib/containers/storage/db.sql":                           "\x00" + `"cdiDevices":["cudafit/compat=auto"]`,
		"/home/u/.local/share/containers/storage/libpod/bolt_state.db": `"cudafit/compat=auto"`,
	} {
		s := newScratch(t, files{
			path: text, daemonJSON: `{"data-root": "/srv/docker"}`, "/etc/passwd": "u:x:1000:1000::/home/u:/bin/sh\n",
		})
		s.setup(machine.Docker, plain)
		s.uninstall(machine.Docker)
		if left := s.tree()[compatSpec]; !strings.Contains(left, "name: auto") || strings.Contains(left, hookPath) {
			t.Errorf("for %s the spec is left as:\n%s", path, left)
		}
		s.must(os.Remove(s.Root + path))
		s.remove(machine.Docker)
		s.wantNoFile(compatSpec)
	}
}
