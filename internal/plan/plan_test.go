package plan_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/config"
	"cudafit/internal/loader"
	"cudafit/internal/plan"
	"cudafit/internal/plan/gather"
	"cudafit/tests/rig"
	"cudafit/tests/rig/unstarted"
)

type container = unstarted.Container

const compat = rig.CompatDir

func planFor(c *container, linksMadeLater bool) (plan.Plan, error) {
	s, err := c.Survey()
	c.Must(err)
	in, err := gather.Input(s)
	c.Must(err)
	in.Owned = map[uint64]bool{unstarted.RootMount: true, unstarted.DevMount: true}
	in.LinksMadeLater = linksMadeLater
	return plan.Make(in)
}

var front = regexp.MustCompile(`/usr/lib/cudafit/front/[0-9a-f]+`)

// changes lists what a plan does outside cudafit's own directories, in few words. Of the libraries it has libcuda.
func changes(c *container, p plan.Plan) []string {
	var lines []string
	for line := range strings.Lines(p.String()) {
		line = front.ReplaceAllString(strings.ReplaceAll(line, c.LibDir, "SYSTEM"), "FRONT")
		line, _, _ = strings.Cut(strings.TrimSuffix(line, "\n"), " (")
		line, _, _ = strings.Cut(line, " from ")
		at := strings.Fields(line)[1]
		own := strings.HasPrefix(at, "FRONT") || strings.Contains(at, "/cudafit")
		if !own && !strings.Contains(at, "/libnvidia") {
			lines = append(lines, line)
		}
	}
	return lines
}

func older(c *container) { c.Install(rig.Old, compat) }

func newer(c *container) { c.Install(rig.Newest, compat) }

func TestAPlanClimbsOnlyAsFarAsItMust(t *testing.T) {
	const oldFile, hostFile = "libcuda.so." + rig.Old, "libcuda.so." + rig.Mid
	const stubs = "/usr/local/cuda/lib64/stubs"
	fronted := func(dir string, more ...string) []string {
		return append([]string{"link " + dir + "/glibc-hwcaps -> FRONT", "link " + dir + "/tls -> FRONT/.tls"}, more...)
	}
	first := []string{"write " + loader.DropIn, "write /etc/ld.so.cache"}
	for name, test := range map[string]struct {
		build          func(*container)
		linksMadeLater bool
		tmpfs          string
		want           []string
	}{
		"nothing to do": {build: func(*container) {}, tmpfs: plan.InfoDir},
		"a compat of the host's release": {
			build: func(c *container) { c.Install(rig.Mid, compat) }, tmpfs: plan.InfoDir,
		},
		"the host's files have no links": {
			build: func(c *container) { c.Unlinked = true }, tmpfs: plan.InfoDir,
			want: []string{"link SYSTEM/libcuda.so.1 -> " + hostFile, "write /etc/ld.so.cache"},
		},
		"an older compat": {build: older, tmpfs: plan.DriverDir, want: fronted(compat)},
		"a newer compat":  {build: newer, tmpfs: plan.DriverDir, want: first},
		"a stub": {
			build: func(c *container) { c.Put(c.Libcuda(rig.Libcuda{Status: 34}), stubs+"/libcuda.so") },
			tmpfs: plan.DriverDir, want: fronted(stubs),
		},
		"an image that has a directory tls": {
			build: func(c *container) {
				older(c)
				c.Write(compat+"/tls/README", "")
				c.Env["LD_LIBRARY_PATH"] = compat
			},
			tmpfs: plan.DriverDir, want: []string{"mount " + compat + "/libcuda.so.1"},
		},
		"a preloaded file": {
			build: func(c *container) {
				older(c)
				c.Env["LD_PRELOAD"] = compat + "/" + oldFile
			},
			tmpfs: plan.DriverDir, want: fronted(compat, "mount "+compat+"/"+oldFile),
		},
		"a volume": {
			build: func(c *container) {
				older(c)
				c.Volumes = []string{compat}
				c.Env["LD_LIBRARY_PATH"] = compat
			},
			tmpfs: plan.DriverDir, want: []string{"mount " + compat + "/libcuda.so.1"},
		},
		"a read-only mount": {
			build: func(c *container) {
				older(c)
				c.ReadOnly = true
			},
			tmpfs: plan.InfoDir, want: []string{"mount " + compat + "/libcuda.so.1"},
		},
		"the method mount, before NVIDIA's hook": {
			build: func(c *container) {
				newer(c)
				c.Settings.Method = config.Mount
			},
			linksMadeLater: true, tmpfs: plan.InfoDir,
			want: []string{"mount SYSTEM/" + hostFile},
		},
		"the method ldconfig": {
			build: func(c *container) {
				newer(c)
				c.Settings.Method = config.Ldconfig
			},
			tmpfs: plan.DriverDir, want: first,
		},
		"supplying": {
			build: func(c *container) {
				c.GPUs = nil
				c.Supplying = true
			},
			tmpfs: plan.DriverDir,
			want: []string{
				"link SYSTEM/libcuda.so.1 -> " + plan.DriverDir + "/chosen/" + hostFile,
				"link SYSTEM/libcuda.so -> libcuda.so.1",
				"link SYSTEM/" + hostFile + " -> " + plan.DriverDir + "/" + hostFile,
				"write /etc/ld.so.cache",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := unstarted.New(t)
			test.build(c)
			c.MountHostFiles()
			p, err := planFor(c, test.linksMadeLater)
			c.Must(err)
			if got := changes(c, p); p.Tmpfs != test.tmpfs || !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q with the tmpfs at %s, in\n%s", got, test.want, test.tmpfs, p)
			}
		})
	}
}

func TestAPlanThatCannotGiveOneWholeSetFails(t *testing.T) {
	for cause, build := range map[string]func(*container){
		"cannot beat " + compat + "/libcuda.so.1": func(c *container) {
			older(c)
			c.Env["LD_LIBRARY_PATH"] = compat
			c.Settings.Method = config.Ldconfig
		},
		"nothing can be written, and there is no /etc/ld.so.cache": func(c *container) { c.ReadOnly = true },
	} {
		c := unstarted.New(t)
		build(c)
		if _, err := planFor(c, false); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func TestASecondStartWritesNothingNew(t *testing.T) {
	for name, build := range map[string]func(*container){"older": older, "newer": newer} {
		c := unstarted.New(t)
		build(c)
		c.MountHostFiles()
		first, err := planFor(c, false)
		c.Must(err)
		for _, w := range first.Writes {
			switch {
			case w.Dir:
				c.Must(os.MkdirAll(c.Path(w.Path), 0o755))
			case w.Data != nil:
				c.Write(w.Path, string(w.Data))
			default:
				c.Link(w.Link, w.Path)
			}
		}
		second, err := planFor(c, false)
		c.Must(err)
		if slices.ContainsFunc(second.Writes, func(w plan.Write) bool { return !w.Dir }) || !slices.Equal(first.Mounts, second.Mounts) {
			t.Errorf("%s: after\n%sit plans\n%s", name, first, second)
		}
	}
}
