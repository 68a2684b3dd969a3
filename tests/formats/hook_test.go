package formats_test

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/config"
	"cudafit/internal/host"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// everySetting is a config.toml in which no setting of the first release has its default.
const everySetting = `# A site's own settings.
method = "mount"
policy = "host"
strict = true
verify = true
driver_root = "/run/nvidia/driver"
compat_dirs = [
  "/opt/compat/a", # first
  '/opt/compat/b',
]
log_file = "/srv/log/cudafit.jsonl"
log_max_mib = 32
cache_dir = "/run/site/cudafit"
`

// starts has the hook log each outcome, and returns what the first container read in decision.json.
func (s *stage) starts() (decision string) {
	s.Edit = func(spec *specs.Spec) {
		const cri = "io.kubernetes.cri."
		spec.Annotations[cri+"container-type"] = "container"
		spec.Annotations[cri+"container-name"] = "main"
		spec.Annotations[cri+"sandbox-name"] = "train-0"
		spec.Annotations[cri+"sandbox-namespace"] = "research"
		spec.Annotations[cri+"image-name"] = "localhost/train:1"
	}
	s.Flags = []string{"--of-a-later-release"} // which is worth a warning
	decision, err := s.Try("cat /dev/cudafit/decision.json")
	s.Must(err)

	s.Flags = []string{"--config", s.restore("config.toml", s.Work+"/config.toml"), "--strict=false", "--verify=false"}
	s.Run("true")

	s.Flags = []string{"--strict"}
	s.Env["CUDAFIT_POLICY"] = "fastest"
	if _, err := s.Try("true"); err == nil {
		s.t.Error("a wrong policy under --strict was not refused")
	}
	s.Flags = nil
	s.Env["CUDAFIT_POLICY"] = "off"
	s.Run("true")
	delete(s.Env, "CUDAFIT_POLICY")
	return decision
}

func (s *stage) recordStarts() {
	s.save("config.toml", everySetting)
	s.save("decision.json", s.starts())
	s.save("decisions.jsonl", s.read(s.LogFile()))
	s.save("host.json", s.read(s.Work+"/cache/host.json"))
}

func TestSettingsKeepTheirMeaning(t *testing.T) {
	eachVersion(t, func(s *stage) {
		got, err := config.Load(s.place("config.toml"))
		want := config.Config{
			Method: config.Mount, Policy: config.Host, Strict: true, Verify: true, WarnContainer: true,
			DriverRoot: "/run/nvidia/driver", CompatDirs: []string{"/opt/compat/a", "/opt/compat/b"},
			LogFile: "/srv/log/cudafit.jsonl", LogMaxMiB: 32, CacheDir: "/run/site/cudafit",
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			s.t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestTheHookStillLogsEveryField(t *testing.T) {
	eachVersion(t, func(s *stage) {
		s.expectFields("decision.json", s.starts())
		s.expectFields("decisions.jsonl", s.read(s.LogFile()))
	})
}

// expectWhole checks that a type of today's takes all of a JSON text, and gives it back.
func expectWhole[T any](s *stage, text string) {
	s.t.Helper()
	var value T
	s.Must(json.Unmarshal([]byte(text), &value))
	again, err := json.Marshal(value)
	s.Must(err)
	var before, after map[string]any
	s.Must(json.Unmarshal([]byte(text), &before))
	s.Must(json.Unmarshal(again, &after))
	for key, want := range before {
		if !reflect.DeepEqual(after[key], want) {
			s.t.Errorf("%T turns the %s %v into %v", value, key, want, after[key])
		}
	}
}

func TestAnOldLogOpensWhole(t *testing.T) {
	eachVersion(t, func(s *stage) {
		old := s.sample("decisions.jsonl")
		for line := range strings.Lines(old + s.sample("decision.json")) {
			expectWhole[report.Record](s, line)
		}
		// The first release called the log's older half so.
		first, rest, _ := strings.Cut(old, "\n")
		s.WriteFile(s.LogFile()+".1", first+"\n")
		s.WriteFile(s.LogFile(), rest)
		s.Run("true")
		shown := s.cudafit("log", "--json", "--all", "--log-file", s.LogFile())
		added, intact := strings.CutPrefix(shown, old)
		if !intact || strings.Count(added, "\n") != 1 {
			s.t.Errorf("log --json shows:\n%s", shown)
		}
		table := s.cudafit("log", "--all", "--log-file", s.LogFile())
		if !strings.Contains(table, "train-0") || !strings.Contains(table, "refused") {
			s.t.Errorf("log shows:\n%s", table)
		}
	})
}

func TestAnOldHostCacheDoesNoHarm(t *testing.T) {
	eachVersion(t, func(s *stage) {
		expectWhole[host.Cache](s, s.sample("host.json"))
		cache := s.restore("host.json", s.Work+"/cache/host.json")
		s.Must(os.Chmod(cache, 0o644))
		if got := s.Run("loaded"); got != rig.Newest || s.Last().Host.CUDAVersion != "13.1" || s.Last().Error != "" {
			s.t.Errorf("the container loaded %s, and the hook logged %s", got, s.Last().Line())
		}
	})
}
