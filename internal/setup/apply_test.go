package setup

import (
	"os"
	"strings"
	"testing"

	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

func TestAFileOfTwoEnginesGoesWithTheLast(t *testing.T) {
	for _, pair := range [][2]machine.Name{{machine.Podman, machine.CRIO}, {machine.Docker, machine.Containerd}} {
		s := newScratch(t, nil)
		before, options := s.tree(), engine.Options{Hook: plain.Hook, CDI: pair[0] == machine.Docker}
		s.setup(pair[0], options)
		s.setup(pair[1], options)
		s.remove(pair[0])
		if s.Routes(pair[1]) == "" {
			t.Errorf("removing %s took the hook from %s", pair[0], pair[1])
		}
		s.remove(pair[1])
		s.wantTree("after both", before)
	}
}

func TestAFileKeepsItsLinkAndMode(t *testing.T) {
	s := newScratch(t, files{"/srv/daemon.json": "{}", "/etc/docker/key": ""})
	s.must(os.Symlink("/srv/daemon.json", s.Root+daemonJSON))
	s.must(os.Chmod(s.Root+"/srv/daemon.json", 0o600))
	before := s.tree()
	s.setup(machine.Docker, plain)
	s.wantIn("/srv/daemon.json", `"cdi": true`)
	for _, path := range []string{"/srv/daemon.json", s.journal()} {
		if info, err := os.Stat(s.Root + path); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
	s.remove(machine.Docker)
	s.wantTree("after remove", before)
}

func TestAFailedWriteIsUndone(t *testing.T) {
	s := newScratch(t, files{configTOML: runcV3})
	before := s.tree()
	before[configTOML] += "# meanwhile\n"
	_, err := txn.Apply(s.Host, machine.Containerd, func() (*txn.Draft, error) {
		defer s.write(configTOML, before[configTOML])
		return Setup(s.Host, machine.Containerd, plain)
	})
	if err == nil || !strings.Contains(err.Error(), "changed while setup ran") {
		t.Errorf("got %v", err)
	}
	s.wantTree("after the failure", before)
}

func TestRemoveLeavesABaseSpecThatBrokenSettingsName(t *testing.T) {
	s := newScratch(t, files{configTOML: runcV3})
	s.setup(machine.Containerd, plain)
	s.write(configTOML, s.tree()[configTOML]+"[")
	if _, err := Remove(s.Host, machine.Containerd, Removal{}); err == nil || !strings.Contains(err.Error(), "not valid TOML") {
		t.Errorf("got %v", err)
	}
}

func TestStatus(t *testing.T) {
	s := newScratch(t, files{
		packaged: packagedText, configTOML: "disabled_plugins = ['cri']", "/etc/crio/crio.conf": "[",
	})
	s.setup(machine.Docker, plain)
	s.must(os.MkdirAll(s.Root+"/usr/bin", 0o755))
	s.must(os.Rename(s.Root+hookPath, s.Root+"/usr/bin/podman"))
	s.write(daemonJSON, `{"features": {"cdi": false}}`)
	podman := Check(s.Host, machine.Podman)
	if !podman.Installed() || len(podman.Routes) != 2 {
		t.Fatalf("%+v", podman)
	}
	if podman.Routes[0].Missing != hookPath || podman.Routes[1].Kind != "cudafit/compat" {
		t.Errorf("%+v", podman)
	}
	if crio := Check(s.Host, machine.CRIO); crio.Installed() || crio.Err == nil {
		t.Errorf("%+v", crio)
	}
	if containerd := Check(s.Host, machine.Containerd); !containerd.NoCRI {
		t.Errorf("%+v", containerd)
	}
	if docker := Check(s.Host, machine.Docker); len(docker.Routes) > 0 || docker.Ways[0].Answer == engine.Served {
		t.Errorf("%+v", docker)
	}
}
