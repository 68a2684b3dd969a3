package mirrors

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
)

func TestContainerdsHostsComeFirstAndInOrder(t *testing.T) {
	s := Settings{Root: t.TempDir(), Home: t.TempDir()}
	file := s.Root + "/etc/containerd/certs.d/registry.example/hosts.toml"
	const hosts = "\ufeff[host.\"https://z.example/v2\"]\r\ncapabilities = ['pull']\r\n[host.\"http://a.example:5000\"]\r\n"
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(hosts), 0o644)); err != nil {
		t.Fatal(err)
	}
	sources, err := s.Sources(name.MustParseReference("registry.example/x/y:1"))
	if want := "[z.example/x/y:1 a.example:5000/x/y:1 registry.example/x/y:1]"; fmt.Sprint(sources) != want || err != nil {
		t.Errorf("got %v and %v, want %s", sources, err, want)
	}
}
