package setup

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/containerd"
	"cudafit/internal/setup/docker"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const (
	runtimesV2   = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes`
	runtimesV3   = `[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes`
	runcV3       = "# mine\nversion = 3\n" + runtimesV3 + ".runc]\n  base_runtime_spec = '' # why\n" + runtimesV3 + ".runc.options]\n  SystemdCgroup = true\n"
	namesSpec    = "version = 3\n" + runtimesV3 + ".runc]\nbase_runtime_spec = '/etc/mine.json'\n"
	theirSpec    = "{\n\t\"ociVersion\": \"1.0.2\",\n\t\"hooks\": {\n\t\t\"createRuntime\": [\n\t\t\t{\"path\": \"/theirs\"}\n\t\t]\n\t},\n\t\"future\": 1\n}"
	compatSpec   = "/etc/cdi/cudafit-compat.yaml"
	runcScript   = "/etc/docker/" + docker.RuntimeScriptName
	dockerRoutes = runcScript + " " + compatSpec
	ourSetting   = `base_runtime_spec = "` + ownSpec + `"`
	dropIn       = "/etc/containers/containers.conf.d/zz-cudafit.conf"
	ownHook      = "/etc/containers/oci/hooks.d/" + hookFileName
)

var (
	useCDI   = engine.Options{Hook: plain.Hook, CDI: true}
	prestart = engine.Options{Hook: hookspec.Entry{Path: hookPath, Stage: "prestart"}}
	someone  = &machine.User{ConfigHome: "/home/u/.config", StateHome: "/home/u/.local/state"}
)

type setupCase struct {
	name    string
	engine  machine.Name
	options engine.Options // plain if empty
	user    *machine.User
	tree    files
	Routes  string
	has     files // a part of each file afterwards
}

// removal is the one after which nothing is left. A plain one would switch the package's file off.
func (c setupCase) removal() Removal {
	if c.tree[packaged] != "" {
		return Removal{Uninstalling: hookPath}
	}
	return Removal{}
}

var setups = []setupCase{
	{name: "nothing there", engine: machine.Podman, Routes: packaged},
	{name: "nothing there", engine: machine.CRIO, Routes: packaged},
	{name: "nothing there", engine: machine.Containerd, Routes: ownSpec, has: files{configTOML: "version = 2\n\n" + runtimesV2 + ".runc]\n  runtime_type = "}},
	{name: "nothing there", engine: machine.Docker, Routes: dockerRoutes, has: files{daemonJSON: `"cdi": true`}},

	{name: "their directories", engine: machine.Podman, Routes: "/b/" + hookFileName, tree: files{
		"/etc/containers/containers.conf":          "[engine]\nhooks_dir = ['/a']",
		"/etc/containers/containers.conf.d/1.conf": "[engine]\nhooks_dir = ['/b/', '/run/hooks', {append = true}]",
		"/etc/containers/containers.conf.d/2.bak":  "not read",
	}},
	{name: "their directories", engine: machine.CRIO, Routes: "/b/" + hookFileName, tree: files{"/etc/crio/crio.conf.d/99-x": "[crio.runtime]\nhooks_dir = ['/a', '/b']"}},
	{name: "the package's file will do", engine: machine.Podman, tree: files{packaged: packagedText}, Routes: packaged, has: files{packaged: packagedText}},
	{name: "the package's file will not do", engine: machine.Podman, options: prestart, tree: files{packaged: packagedText}, Routes: ownHook,
		has: files{packaged: packagedText, dropIn: `hooks_dir = ["` + defaultHooksDir + `", "/etc/containers/oci/hooks.d"]`}},
	{name: "a dormant hook stays so", engine: machine.CRIO, options: prestart, Routes: "/etc/containers/oci/cudafit.d/" + hookFileName,
		tree: files{packaged: packagedText, "/etc/containers/oci/hooks.d/old.json": "{}"}},
	{name: "a file of the user's with our name", engine: machine.Podman, options: prestart, Routes: ownHook, has: files{ownHook: "prestart"},
		tree: files{ownHook: packagedText, "/etc/containers/containers.conf": "engine.hooks_dir = ['/etc/containers/oci/hooks.d']"}},
	{name: "a directory by flag", engine: machine.Podman, options: engine.Options{Hook: plain.Hook, HooksDir: "/x"}, has: files{"/x/" + hookFileName: hookPath}},
	{name: "a user", engine: machine.Podman, user: someone, Routes: "/home/u/.config/containers/oci/hooks.d/" + hookFileName},
	{name: "a user with the package's file", engine: machine.Podman, user: someone, tree: files{packaged: packagedText}, Routes: packaged},
	{name: "CDI", engine: machine.Podman, options: useCDI, Routes: compatSpec},

	{name: "an empty setting", engine: machine.Containerd, tree: files{configTOML: runcV3}, Routes: ownSpec, has: files{configTOML: ourSetting + " # why\n"}},
	{name: "only comments", engine: machine.Containerd, tree: files{configTOML: "# root = '/x'\n"}, Routes: ownSpec, has: files{configTOML: "version = 2"}},
	{name: "their base spec", engine: machine.Containerd, tree: files{configTOML: namesSpec, "/etc/mine.json": theirSpec}, Routes: "/etc/mine.json",
		has: files{configTOML: namesSpec, "/etc/mine.json": "{\"path\": \"/theirs\"},\n\t\t\t{\n\t\t\t\t\"path\": \"" + hookPath}},
	{name: "several runtimes", engine: machine.Containerd, Routes: ownSpec,
		tree: files{configTOML: "version = 2\n" + runtimesV2 + ".kata]\nruntime_type = 'io.containerd.kata.v2'\n" + runtimesV2 + ".nvidia]\nruntime_type = 'io.containerd.runc.v2'\n"},
		has:  files{configTOML: "kata.v2'\n" + runtimesV2 + ".nvidia]\nruntime_type = 'io.containerd.runc.v2'\n" + ourSetting}},
	{name: "imports, in a circle", engine: machine.Containerd, Routes: ownSpec, has: files{"/etc/containerd/conf.d/1.toml": ourSetting},
		tree: files{configTOML: "imports = ['conf.d/*.toml']\n" + runcV3, "/etc/containerd/conf.d/1.toml": "imports = ['../config.toml']\n" + runcV3}},
	{name: "a drop-in in the older layout", engine: machine.Containerd, Routes: ownSpec, has: files{"/x.toml": ourSetting},
		tree: files{configTOML: "version = 3\nimports = ['/x.toml']", "/x.toml": runtimesV2 + ".runc]"}},
	{name: "settings elsewhere", engine: machine.Containerd, options: engine.Options{Hook: plain.Hook, Config: "/x/c.toml"}, tree: files{"/x/c.toml": runcV3}, Routes: "/x/" + containerd.BaseSpecName},
	{name: "CDI in version 2", engine: machine.Containerd, options: useCDI, tree: files{configTOML: "version = 2\n"}, Routes: compatSpec, has: files{configTOML: "enable_cdi = true"}},
	{name: "CDI in version 3", engine: machine.Containerd, options: useCDI, Routes: "/x/cudafit-compat.yaml", has: files{configTOML: "enable_cdi = true"},
		tree: files{configTOML: "version = 3\n[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = false\ncdi_spec_dirs = ['/run/cdi', '/x']\n"}},

	{name: "other settings", engine: machine.Docker, Routes: dockerRoutes, tree: files{daemonJSON: `{"mtu": 1e3, "features": {"cdi": false, "x": true}}`},
		has: files{daemonJSON: `{"mtu": 1e3, "features": {"cdi": true, "x": true}, `}},
	{name: "an empty file", engine: machine.Docker, tree: files{daemonJSON: "\n"}, Routes: dockerRoutes},
	{name: "their spec of our kind", engine: machine.Docker, Routes: runcScript + " /etc/cdi/x.json", tree: files{"/etc/cdi/x.json": `{"cdiVersion": "0.3.0", "kind": "cudafit/compat",
		"devices": [{"name": "auto", "containerEdits": {"hooks": [{"hookName": "prestart", "path": "/h"}]}}]}`}},
}

// Setup gives the hook, can be repeated and changed, and is undone byte for byte.
func TestSetupAndRemove(t *testing.T) {
	for _, c := range setups {
		t.Run(string(c.engine)+"/"+c.name, func(t *testing.T) {
			s := newScratch(t, c.tree)
			s.User = c.user
			if c.options.Hook.Path == "" {
				c.options = plain
			}
			before := s.tree()
			_, err := Setup(s.Host, c.engine, c.options)
			s.must(err)
			s.wantTree("after a draft", before)
			s.setup(c.engine, c.options)
			if got := s.Routes(c.engine); got != c.Routes {
				t.Errorf("the hook comes from %q, want %q", got, c.Routes)
			}
			for path, part := range c.has {
				s.wantIn(path, part)
			}

			after := s.tree()
			if again := s.setup(c.engine, c.options); again.Changed() {
				t.Errorf("the second time changes:\n%s", again.Diff())
			}
			s.wantTree("after the second time", after)

			c.options.Hook.Stage, c.options.Hook.DriverRoot = "createContainer", "/run/nvidia/driver"
			s.setup(c.engine, c.options)
			if routes := Check(s.Host, c.engine).Routes; len(routes) > max(1, len(strings.Fields(c.Routes))) {
				t.Errorf("with other options there are the routes %v", routes)
			}
			s.removeAs(c.engine, c.removal())
			s.wantTree("after remove", before)
			if s.removeAs(c.engine, c.removal()).Changed() {
				t.Error("a second remove changes something")
			}
		})
	}
}

func TestRemoveWithoutAJournal(t *testing.T) {
	for _, c := range setups {
		if c.options.Config+c.options.HooksDir != "" || strings.Contains(c.name, "of the user's") {
			continue // only the journal knows of these
		}
		t.Run(string(c.engine)+"/"+c.name, func(t *testing.T) {
			s := newScratch(t, c.tree)
			s.User = c.user
			before := s.Routes(c.engine)
			c.options.Hook.Path = hookPath
			s.setup(c.engine, c.options)
			s.must(os.RemoveAll(s.Root + s.journal()))
			s.removeAs(c.engine, c.removal())
			if got := s.Routes(c.engine); got != before {
				t.Errorf("the hook comes from %q, want %q", got, before)
			}
			for path, text := range s.tree() {
				if strings.Contains(text, txn.Mark) || strings.Contains(text, containerd.BaseSpecName) {
					t.Errorf("%s is left as:\n%s", path, text)
				}
			}
		})
	}
}

func TestRemoveKeepsLaterEdits(t *testing.T) {
	for _, c := range []struct {
		name           string
		engine         machine.Name
		tree           files
		path, old, new string // the edit; without old, new is appended
		want           string
	}{
		{name: "a comment", engine: machine.Containerd, tree: files{configTOML: runcV3}, path: configTOML, new: "# later\n", want: runcV3 + "# later\n"},
		{name: "a table after ours", engine: machine.Containerd, tree: files{configTOML: "version = 3\n"}, path: configTOML, new: "[debug]\n", want: "version = 3\n[debug]\n"},
		{name: "built on our table", engine: machine.Containerd, path: configTOML, new: "  snapshotter = 'x'\n",
			want: "version = 2\n\n" + runtimesV2 + ".runc]\n  runtime_type = \"io.containerd.runc.v2\"\n  snapshotter = 'x'\n"},
		{name: "our line copied", engine: machine.Containerd, tree: files{configTOML: runcV3}, path: configTOML,
			new: runtimesV3 + ".nvidia]\n" + ourSetting + "\n", want: runcV3 + runtimesV3 + ".nvidia]\n"},
		{name: "another base spec", engine: machine.Containerd, tree: files{configTOML: runcV3, "/x": "{}"}, path: configTOML, old: ownSpec, new: "/x", want: strings.Replace(runcV3, "''", `"/x"`, 1)},
		{name: "their base spec", engine: machine.Containerd, tree: files{configTOML: namesSpec, "/etc/mine.json": theirSpec}, path: "/etc/mine.json",
			old: "future", new: "later", want: strings.Replace(theirSpec, "future", "later", 1)},
		{name: "our base spec", engine: machine.Containerd, path: ownSpec, old: "65536k", new: "1m", want: strings.Replace(txn.Encode(containerd.DefaultBaseSpec()), "65536k", "1m", 1) + "\n"},
		{name: "another setting", engine: machine.Docker, tree: files{daemonJSON: "{\n  \"mtu\": 1\n}\n"}, path: daemonJSON, old: `"mtu": 1`, new: `"mtu": 2`, want: "{\n  \"mtu\": 2\n}\n"},
		{name: "another feature", engine: machine.Docker, tree: files{daemonJSON: `{"mtu": 1}`}, path: daemonJSON, old: "true", new: `true, "x": true`, want: `{"mtu": 1, "features": {"x": true}}`},
		{name: "the package came later", engine: machine.Podman, path: packaged, old: `"` + txn.Mark + `"`, new: `"A=b"`},
	} {
		for _, repeat := range []bool{false, true} {
			t.Run(string(c.engine)+"/"+c.name, func(t *testing.T) {
				s := newScratch(t, c.tree)
				s.setup(c.engine, plain)
				edited := s.tree()[c.path] + c.new
				if c.old != "" {
					edited = strings.Replace(s.tree()[c.path], c.old, c.new, 1)
				}
				s.write(c.path, edited)
				if repeat {
					s.setup(c.engine, plain)
					s.wantIn(c.path, strings.TrimSuffix(c.new, ourSetting+"\n"))
				}
				s.remove(c.engine)
				if got, want := s.tree()[c.path], cmp.Or(c.want, edited); got != want {
					t.Errorf("got\n%s\nwant\n%s", got, want)
				}
				if routes := s.Routes(c.engine); routes != "" && c.want != "" {
					t.Errorf("the hook still comes from %s", routes)
				}
			})
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		engine  machine.Name
		options engine.Options
		tree    files
		want    string
	}{
		{machine.Podman, plain, files{"/etc/containers/containers.conf": "\n[engine"}, "containers.conf: not valid TOML: line 2"},
		{machine.Podman, plain, files{"/etc/containers/containers.conf": "engine.hooks_dir = '/a'"}, "engine.hooks_dir cannot be '/a'"},
		{machine.Podman, plain, files{packaged: "{"}, hookFileName + ": not a valid hook"},
		{machine.Podman, prestart, files{packaged: packagedText, "/etc/containers/containers.conf.d/zzz.conf": "engine.hooks_dir = ['" + defaultHooksDir + "']"}, "zzz.conf decides hooks_dir"},
		{machine.Podman, engine.Options{Hook: hookspec.Entry{Path: hookPath, Stage: "poststart"}}, nil, "unknown stage"},
		{machine.Podman, plain, files{"/var/lib/cudafit/setup.json": `{"format": 2}`}, "its format is 2"},
		{machine.Podman, plain, files{"/var/lib/cudafit/setup.json": `{"format": 1, "files": [null]}`}, "malformed"},
		{machine.CRIO, plain, files{"/etc/crio/crio.conf": "="}, "crio.conf: not valid TOML"},
		{machine.Containerd, plain, files{configTOML: "disabled_plugins = ['cri']"}, "cudafit setup docker"},
		{machine.Containerd, plain, files{configTOML: "[plugins.cri]"}, "containerd config migrate"},
		{machine.Containerd, plain, files{configTOML: "version = 9"}, "version 9 is not known"},
		{machine.Containerd, plain, files{configTOML: "version = '3'"}, "version cannot be '3'"},
		{machine.Containerd, plain, files{configTOML + "/x": ""}, "not a regular file"},
		{machine.Containerd, plain, files{configTOML: namesSpec}, "mine.json: containerd's settings name this"},
		{machine.Containerd, plain, files{configTOML: namesSpec, "/etc/mine.json": `{"hooks": []}`}, "mine.json: not a runtime spec"},
		{machine.Containerd, plain, files{configTOML: namesSpec, "/etc/mine.json": ""}, "mine.json: not a runtime spec"},
		{machine.Docker, plain, files{daemonJSON: "{\n\"a\": 1,\n}"}, "daemon.json: not valid JSON: line 3"},
		{machine.Docker, plain, files{daemonJSON: `{"features": []}`}, "features cannot be []"},
		{machine.Docker, plain, files{daemonJSON: `{"cdi-spec-dirs": []}`}, "no directory for CDI specs"},
		{machine.Docker, plain, files{compatSpec: "kind: x/y"}, "is in the way"},
	} {
		if _, err := Setup(newScratch(t, c.tree).Host, c.engine, c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %v: got %v, want %s", c.engine, c.tree, err, c.want)
		}
	}
}
