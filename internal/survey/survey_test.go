package survey_test

import (
	"os"
	"strings"
	"testing"

	"cudafit/internal/account"
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/decide"
	"cudafit/internal/report"
	"cudafit/internal/survey"
	"cudafit/tests/rig"
	"cudafit/tests/rig/unstarted"
)

type container = unstarted.Container

const old, mid, newest = rig.Old, rig.Mid, rig.Newest

// surveyed is a container with the host's files and a compat, unless that is "".
func surveyed(t *testing.T, host, compat string, build ...func(*container)) *survey.Survey {
	t.Helper()
	c := unstarted.New(t)
	c.Host(host)
	if compat != "" {
		c.Compat(compat)
	}
	for _, step := range build {
		step(c)
	}
	c.MountHostFiles()
	s, err := c.Survey()
	c.Must(err)
	return s
}

func env(name, value string) func(*container) { return func(c *container) { c.Env[name] = value } }

func gpu(model string) func(*container) { return func(c *container) { c.GPU(0, model) } }

func policy(p config.Policy) func(*container) { return func(c *container) { c.Settings.Policy = p } }

func runtime(version string) func(*container) {
	return func(c *container) {
		c.Write(c.LibDir+"/libcudart.so."+version, "a runtime")
	}
}

func steps(all ...func(*container)) []func(*container) { return all }

var (
	onPath = env("LD_LIBRARY_PATH", rig.CompatDir)
	volta  = gpu("Tesla V100-SXM2-32GB")
)

func TestTheWinnerAndWhyTheOtherLost(t *testing.T) {
	for name, test := range map[string]struct {
		host, compat string
		build        []func(*container)
		want         string
		reason       reason.Code
	}{
		"newer":                  {mid, newest, nil, newest, reason.Outranked},
		"older":                  {mid, old, nil, mid, reason.Older},
		"the same":               {mid, mid, nil, mid, reason.Tie},
		"not for this branch":    {old, newest, nil, old, reason.Branch},
		"a GeForce":              {mid, newest, steps(gpu(rig.GeForce)), mid, reason.GPU},
		"a dropped GPU":          {old, mid, steps(volta), old, reason.GPUDropped},
		"the policy host":        {mid, newest, steps(policy(config.Host)), mid, reason.Policy},
		"needed, and it is not":  {mid, newest, steps(policy(config.Needed), runtime("13.1.80")), mid, reason.NotNeeded},
		"needed, and it is":      {mid, newest, steps(policy(config.Needed), runtime("13.2.51")), newest, reason.Outranked},
		"needed by the variable": {old, mid, steps(policy(config.Needed), requires13), mid, reason.Outranked},
		"the variable counts beside an older runtime": {
			old, mid, steps(policy(config.Needed), requires13, runtime("12.8.90")), mid, reason.Outranked,
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := account.Decision(surveyed(t, test.host, test.compat, test.build...))
			if d.Winner.DriverVersion != test.want || len(d.Losers) != 1 || d.Losers[0].Reason != test.reason {
				t.Errorf("%+v won over %+v; want %s, and the reason %s", d.Winner, d.Losers, test.want, test.reason)
			}
		})
	}
}

var requires13 = env("NVIDIA_REQUIRE_CUDA", "cuda>=13.0")

func TestTheEffect(t *testing.T) {
	none, engine, toolkit := survey.Later{}, survey.Later{Engine: true}, survey.Later{Engine: true, Compat: true}
	unlinked := func(c *container) { c.Unlinked = true }
	inConf := func(c *container) { c.Write("/etc/ld.so.conf.d/0.conf", rig.CompatDir+"\n") }
	loneLibcuda := func(c *container) { c.Remove(rig.CompatDir + "/libnvidia-*") }
	oldJIT := func(c *container) { c.Remove(rig.CompatDir + "/libcuda.so*") }
	for name, test := range map[string]struct {
		host, compat string
		build        []func(*container)
		later        survey.Later
		want         report.Effect
		without      string
	}{
		"no compat":                        {mid, "", nil, none, report.Unchanged, mid},
		"no links":                         {mid, "", steps(unlinked), none, report.Mended, ""},
		"links that are made later":        {mid, "", steps(unlinked), engine, report.Unchanged, mid},
		"an older compat on the path":      {mid, old, steps(onPath), toolkit, report.Mended, old},
		"a copy of the host's on the path": {mid, mid, steps(onPath), none, report.Unchanged, mid},
		"an older compiler on the path":    {mid, old, steps(onPath, oldJIT), none, report.Mended, mid},
		"a cache that is yet to be made":   {mid, old, steps(inConf), engine, report.Mended, old},
		"a newer compat":                   {mid, newest, nil, engine, report.Changed, mid},
		"one that the runtime needs":       {old, mid, steps(runtime("13.0.96")), engine, report.Mended, old},
		"no set for the runtime":           {old, "", steps(runtime("13.0.96")), none, report.CannotHelp, old},

		"the toolkit enables the winner":      {mid, newest, nil, toolkit, report.Unchanged, newest},
		"it passes over an older compat":      {mid, old, nil, toolkit, report.Unchanged, mid},
		"it passes over another branch's":     {old, newest, nil, toolkit, report.Unchanged, old},
		"it enables one on a GeForce":         {mid, newest, steps(gpu(rig.GeForce)), toolkit, report.Mended, newest},
		"it enables one without the GPU's":    {old, mid, steps(volta), toolkit, report.Mended, mid},
		"it enables half a set":               {mid, newest, steps(loneLibcuda), toolkit, report.Mended, newest},
		"it enables one that is not wanted":   {mid, newest, steps(policy(config.Host)), toolkit, report.Changed, newest},
		"one that is neither wanted nor fits": {old, mid, steps(policy(config.Host), volta), toolkit, report.Mended, mid},
	} {
		t.Run(name, func(t *testing.T) {
			s := surveyed(t, test.host, test.compat, test.build...)
			s.Later = test.later
			effect, without := account.Effect(s)
			if without == nil {
				without = &report.Library{}
			}
			if effect != test.want || without.DriverVersion != test.without {
				t.Errorf("got %q over %q, want %q over %q", effect, without.DriverVersion, test.want, test.without)
			}
		})
	}
}

func TestWhatTheDecisionIsTold(t *testing.T) {
	for name, test := range map[string]struct {
		build                []func(*container)
		noLibcuda, shortfall bool
	}{
		"all is well":                {},
		"nothing is mounted":         {steps(func(c *container) { c.GPUs = nil }), true, false},
		"a later major runtime":      {steps(runtime("13.0.96")), false, true},
		"a wheel and a stale demand": {steps(runtime("12.8.90"), requires13), false, false},
	} {
		got := account.Inform(surveyed(t, old, "", test.build...), decide.Situation{}, nil)
		if got.NoLibcuda != test.noLibcuda || (got.Shortfall != "") != test.shortfall || got.Trouble != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAHostWithoutLibraries(t *testing.T) {
	c := unstarted.New(t)
	c.Must(os.RemoveAll(c.HostLibs))
	if _, err := c.Survey(); err == nil || !strings.Contains(err.Error(), "no usable libcuda.so."+mid) {
		t.Errorf("got %v, want the missing library", err)
	}
	c.Compat(mid)
	s, err := c.Survey()
	if err != nil || s.Winner().Release != mid {
		t.Errorf("got %+v and %v, want the image's copy of the host's release", s.Winner(), err)
	}
}
