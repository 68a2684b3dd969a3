package answers_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cudafit/internal/cuda/verdict"
	"cudafit/internal/explain"
	"cudafit/internal/report"
	"cudafit/tests/rig"
	"cudafit/tests/situation"
)

func reasons[T any](losers []T, library func(T) report.Library) string {
	var all []string
	for _, loser := range losers {
		all = append(all, string(library(loser).Path)+" "+string(library(loser).Reason))
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

// exitCodeIn is 0, but for musl: it loads the stand-ins, and lacks symbols that NVIDIA's libcuda needs.
func exitCodeIn(s situation.Situation) int {
	if strings.HasPrefix(s.Name, "musl") {
		return verdict.CouldNotTell.ExitCode()
	}
	return 0
}

// Each bundle is explained, then started without the hook, and then with it.
func TestExplainAgreesWithTheStartedContainer(t *testing.T) {
	for name, realLibraries := range map[string]bool{"stand-ins": false, "NVIDIA's libraries": true} {
		for _, s := range situation.All() {
			if realLibraries && s.StandInsOnly {
				continue
			}
			t.Run(name+"/"+s.Name, func(t *testing.T) {
				u := newUser(t)
				u.NeedUserNamespaces()
				u.Real = realLibraries
				script := s.Prepare(u.Rig)
				u.Configure(script)
				said := u.explain(exitCodeIn(s), u.Bundle)
				// explain reads no program's RPATH or RUNPATH, and no script.
				if !realLibraries && s.Script == "" && !strings.HasPrefix(s.Name, "loser in R") {
					agreesWithoutTheHook(u, said.Without)
				}
				equal(t, "what the container loaded", u.Run(script), cmp.Or(s.Loads, said.Winner.DriverVersion))
				logged := u.Last()
				equal(t, "the winner's release", said.Winner.DriverVersion, s.Want)
				equal(t, "the winner", said.Winner.Library, *logged.Winner)
				equal(t, "the losers",
					reasons(said.Losers, func(l *explain.Library) report.Library { return l.Library }),
					reasons(logged.Losers, func(l report.Library) report.Library { return l }))
			})
		}
	}
}

func agreesWithoutTheHook(u *user, without *explain.Without) {
	stage := u.Stage
	u.Stage = ""
	defer func() { u.Stage = stage }()
	loaded, _, _ := strings.Cut(u.Run("loaded"), "+")
	want := without.DriverVersion
	switch {
	case without.Error == 34:
		want = cmp.Or(want, "stub")
	case without.Error == 35:
		want = "none"
	case strings.Contains(string(without.Detail), "a proxy"):
		want = "proxy"
	case strings.Contains(string(without.Detail), "before 2.37"):
		equal(u.t, "the verdict where glibc's version decides", without.Verdict, verdict.CouldNotTell)
		return
	case want == "": // a file whose name gives no release
		want = rig.Old
	}
	equal(u.t, "what loads without the hook", loaded, want)
}

// An image has no mounts and gets every GPU, so its winner is the same only where neither counts.
func TestAnImageIsJudgedAsItsContainer(t *testing.T) {
	for _, s := range situation.All() {
		t.Run(s.Name, func(t *testing.T) {
			u := newUser(t)
			u.NeedUserNamespaces()
			script := s.Prepare(u.Rig)
			u.Injection = rig.InjectNothing
			spec := u.Spec(script)
			config := v1.Config{Env: spec.Process.Env, WorkingDir: spec.Process.Cwd, Entrypoint: spec.Process.Args}
			img := imageOf(u, config, u.rootfsLayer())
			said := u.explain(exitCodeIn(s), append([]string{u.dockerArchive(img)}, u.Flags...)...)
			if len(u.Mounts) == 0 && len(spec.Annotations) == 0 && u.GPUs[0] == 0 {
				equal(t, "the winner's release", said.Winner.DriverVersion, s.Want)
			} else { // all that an image alone can promise
				equal(t, "whether it is applied", said.Applied, true)
			}
		})
	}
}
