package setup

import (
	"os"
	"strings"
	"testing"

	"cudafit/internal/setup/machine"
)

func TestFlagsInDockersUnit(t *testing.T) {
	const vendors, override = "/lib/systemd/system/docker.service", "/etc/systemd/system/docker.service.d/o.conf"
	for name, c := range map[string]struct {
		tree          files
		file, refusal string
	}{
		"on a continued line": {tree: files{vendors: "ExecStart=dockerd \\\r\n  --config-file /x/d.json\r\n"}, file: "/x/d.json"},
		"in a variable":       {tree: files{override: `Environment="OPTS=--config-file=/x/d.json"`}, file: "/x/d.json"},
		"in a file of variables": {
			tree: files{vendors: "EnvironmentFile=-/etc/o", "/etc/o": `OPTS="--add-runtime n=/n"`}, refusal: "--add-runtime",
		},
		"in a file that the unit does not read": {
			tree: files{vendors: "ExecStart=dockerd", "/etc/default/docker": "OPTS=--add-runtime=n=/n"}, file: daemonJSON,
		},
		"in a command that was replaced": {
			tree: files{vendors: "ExecStart=dockerd --add-runtime n=/n", override: "ExecStart=\nExecStart=dockerd"}, file: daemonJSON,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScratch(t, c.tree)
			if c.refusal == "" {
				s.setup(machine.Docker, plain)
				s.wantIn(c.file, "default-runtime")
			} else if _, err := Setup(s.Host, machine.Docker, plain); err == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestCRIUsSettingsComeAndGo(t *testing.T) {
	const conf = "/etc/criu/runc.conf"
	s := newScratch(t, files{conf: "tcp-established"})
	s.install("/usr/sbin/criu", "/usr/bin/runc")
	before := s.tree()
	s.setup(machine.Podman, plain)
	s.setup(machine.Docker, plain)
	s.remove(machine.Podman)
	if got := s.tree()[conf]; got != CRIULine+"tcp-established" {
		t.Errorf("it holds %q", got)
	}
	s.remove(machine.Docker)
	s.wantTree("after both removals", before)
}

func TestAUsersDatabaseIsReadWithTheirRights(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root has rights that a user lacks")
	}
	const store = "/home/u/.local/share/containers/storage/"
	s := newScratch(t, files{"/etc/passwd": "u:x:1000:1000::/home/u:/bin/sh\n", store + "x": "", "/secret": `"cudafit/compat=auto"`})
	s.must(os.Chmod(s.Root+"/secret", 0o640))
	s.must(os.Symlink("/secret", s.Root+store+"db.sql"))
	s.setup(machine.Docker, plain)
	s.uninstall(machine.Docker)
	s.wantNoFile(compatSpec)
}

func TestEnrootsDirectoryIsFollowed(t *testing.T) {
	s := newScratch(t, files{
		"/usr/local/bin/enroot":                      `config::export ENROOT_SYSCONF_PATH     "/usr/local/etc/enroot"`,
		"/usr/local/etc/enroot/enroot.conf":          "#ENROOT_SYSCONF_PATH /no",
		"/usr/local/etc/enroot/enroot.conf.d/1.conf": "ENROOT_SYSCONF_PATH /first",
		"/usr/local/etc/enroot/enroot.conf.d/2.conf": "ENROOT_SYSCONF_PATH /second",
	})
	s.must(os.Chmod(s.Root+"/usr/local/bin/enroot", 0o755))
	before := s.tree()
	s.setup(machine.Enroot, plain)
	s.wantIn("/first/hooks.d/99-cudafit.sh", "'/usr/bin/cudafit' enroot-hook")
	s.remove(machine.Enroot)
	s.wantTree("after remove", before)
}
