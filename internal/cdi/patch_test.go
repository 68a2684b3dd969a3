package cdi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"cudafit/internal/cdi/yamledit"
	"cudafit/internal/hookspec"
)

var ours = hookspec.Entry{Path: "/usr/libexec/cudafit/oci-hook"}

const (
	head     = "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits: {env: [A=b]}\n"
	headJSON = `{"cdiVersion":"0.5.0","kind":"nvidia.com/gpu","devices":[{"name":"all"}]`
	theirs   = `{hookName: createContainer, path: /bin/n, args: [n, enable-cuda-compat]}`
	other    = `{"hookName":"createContainer","path":"/bin/n","args":["n","update-ldcache"]}`
)

func sample(tb testing.TB, name string) string {
	tb.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// samples are specs that Unpatch must restore byte for byte.
func samples(tb testing.TB) map[string]string {
	tb.Helper()
	inYAML, inJSON := sample(tb, "vendor.yaml"), sample(tb, "vendor.json")
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(inJSON)); err != nil {
		tb.Fatal(err)
	}
	all := map[string]string{
		"yaml":         inYAML,
		"json":         inJSON,
		"compact json": compact.String(),
		"unknown fields": strings.Replace(inYAML, "0.5.0", "9.0.0", 1) +
			"future: {big: 18446744073709551615, odd: 0o17}\n",
		"flow entry": head + "containerEdits:\n  hooks:\n  - " + theirs + " # why\n",
		"flow list":  head + "containerEdits: {hooks: [" + other + ", " + theirs + "]}",
		"in two devices": head + "- {name: a, containerEdits: {hooks: [" + theirs + "]}}\n" +
			"- name: b\n  containerEdits:\n    hooks:\n    - " + theirs + "\n",
		"no edits":       head + "# the end\n...\n",
		"no edits, json": headJSON + "}",
		"no hooks":       head + "containerEdits:\n  env:\n  - A=b # why\nannotations: {a: b}\n",
		"no hooks, json": headJSON + `,"containerEdits":{}}`,
		"empty hooks":    head + "containerEdits:\n  hooks: []\n",
		"other hooks":    head + "containerEdits:\n  hooks:\n  - " + other + " # why\n",
	}
	for _, name := range []string{"yaml", "json", "compact json"} {
		all["older "+name] = strings.ReplaceAll(all[name], theirHook, "chmod")
	}
	// As Python and PHP write JSON: all that is not ASCII is escaped, and so may a slash or any letter be.
	const leftBare = "é\x7f\u0085\u2028"
	escaped := `"annotations": {"by": "\u00e9 \ud83d\ude00 \/ \u0000", "bare": "` + leftBare + `"}, "k\u0069nd"`
	for _, name := range []string{"json", "compact json", "no edits, json"} {
		all["escaped "+name] = strings.Replace(all[name], `"kind"`, escaped, 1)
	}
	for name, text := range maps.Clone(all) {
		all[name+", from Windows"] = "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
	}
	return all
}

func patched(t *testing.T, text string, hook hookspec.Entry) string {
	t.Helper()
	out, err := Patch([]byte(text), hook)
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func unpatched(t *testing.T, text string) string {
	t.Helper()
	out, err := Unpatch([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// hooksOf reads a spec without yamledit, and lists each hook's stage and last argument.
func hooksOf(t *testing.T, text string) string {
	t.Helper()
	var spec specs.Spec
	unmarshal, data := yaml.Unmarshal, []byte(strings.TrimPrefix(text, "\uFEFF"))
	if json.Valid(data) {
		unmarshal = json.Unmarshal
	}
	if err := unmarshal(data, &spec); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	hooks := spec.ContainerEdits.Hooks
	for _, device := range spec.Devices {
		hooks = append(hooks, device.ContainerEdits.Hooks...)
	}
	var names []string
	for _, hook := range hooks {
		names = append(names, hook.HookName+" "+hook.Args[len(hook.Args)-1])
	}
	return strings.Join(names, ", ")
}

func TestPatchRepeatsAndIsUndoneByteForByte(t *testing.T) {
	for name, text := range samples(t) {
		t.Run(name, func(t *testing.T) {
			once := patched(t, text, ours)
			keepsTheirs := strings.Count(once, theirHook) == strings.Count(text, theirHook)
			if strings.Count(hooksOf(t, once), "createRuntime oci-hook") != 1 || !keepsTheirs {
				t.Errorf("patched:\n%s", once)
			}
			if twice := patched(t, once, ours); twice != once {
				t.Errorf("patched twice:\n%s", twice)
			}
			moved := patched(t, once, hookspec.Entry{Path: "/opt/hook", Stage: "prestart"})
			if strings.Count(hooksOf(t, moved), "prestart hook") != 1 || strings.Contains(moved, ours.Path) {
				t.Errorf("patched for another hook:\n%s", moved)
			}
			for _, from := range []string{text, once, moved} {
				if back := unpatched(t, from); back != text {
					t.Errorf("restored:\n%s\nfrom:\n%s", back, from)
				}
			}
		})
	}
}

func TestPatchOnlyAdds(t *testing.T) {
	text := sample(t, "vendor.yaml")
	once := patched(t, text, ours)
	rest := once
	for line := range strings.Lines(text) {
		var kept bool
		if _, rest, kept = strings.Cut(rest, line); !kept {
			t.Fatalf("%q is gone from:\n%s", line, once)
		}
	}
	if got, want := hooksOf(t, once), hooksOf(t, text)+", createRuntime oci-hook"; got != want {
		t.Errorf("the hooks are %s, want %s", got, want)
	}
}

// replacedBy01 is a spec of a kind as release 0.1 patched it.
func replacedBy01(kind string) string {
	return strings.Replace(head, KindNVIDIA, kind, 1) + "containerEdits:\n  hooks:\n  - {hookName: createContainer, " +
		"path: /bin/true, args: [oci-hook, --strict], env: ['" + markReplaced +
		base64.StdEncoding.EncodeToString([]byte(theirs)) + "']}\n"
}

func TestNVIDIAsEntryComesBack(t *testing.T) {
	const restored = "createContainer " + theirHook
	if got := hooksOf(t, patched(t, replacedBy01(KindNVIDIA), ours)); got != restored+", createRuntime oci-hook" {
		t.Errorf("patched again, the hooks are %s", got)
	}
	dir := t.TempDir()
	k := Keeper{Record: dir + "/record", LockFile: dir + "/lock", Lasting: dir + "/etc", Volatile: dir + "/run"}
	kinds := map[string]string{k.Volatile + "/nvidia.yaml": KindNVIDIA, k.Lasting + "/plugin.yaml": "k8s.example/gpu"}
	for file, kind := range kinds {
		must(t, WriteFile(file, []byte(replacedBy01(kind))))
	}
	must(t, k.Refresh())
	for file := range kinds {
		text, err := os.ReadFile(file)
		must(t, err)
		if got := hooksOf(t, string(text)); got != restored+", createContainer --strict" {
			t.Errorf("after a refresh the hooks of %s are %s", file, got)
		}
	}
}

func TestPatchOfOddSyntaxKeepsDataAndComments(t *testing.T) {
	for name, c := range map[string]struct{ text, hooks, restored string }{
		"aliases": {
			head + "- name: a\n  containerEdits:\n    hooks:\n    - &c " + theirs + "\n" +
				"containerEdits:\n  hooks: [*c]\n",
			"createContainer " + theirHook + ", createRuntime oci-hook, createContainer " + theirHook,
			"createContainer " + theirHook + ", createContainer " + theirHook,
		},
		"null hooks": {head + "containerEdits:\n  hooks:\n", "createRuntime oci-hook", ""},
		"null edits": {head + "containerEdits: ~\n", "createRuntime oci-hook", ""},
		"trailing comma": {
			head + "containerEdits: {hooks: [" + other + ",]}",
			"createContainer update-ldcache, createRuntime oci-hook",
			"createContainer update-ldcache",
		},
	} {
		once := patched(t, "# kept\n"+c.text, ours)
		back := unpatched(t, once)
		if hooksOf(t, once) != c.hooks || hooksOf(t, back) != c.restored || !strings.Contains(back, "# kept") {
			t.Errorf("%s: patched:\n%s\nrestored:\n%s", name, once, back)
		}
	}
}

func TestUnpatchAfterOtherTools(t *testing.T) {
	text := sample(t, "vendor.yaml")
	var spec specs.Spec
	if err := yaml.Unmarshal([]byte(patched(t, text, ours)), &spec); err != nil {
		t.Fatal(err)
	}
	spec.ContainerEdits.Env = []string{"LATER=1"}
	for _, format := range []Format{YAML, JSON} {
		rewritten, err := Encode(&spec, format)
		must(t, err)
		back := unpatched(t, string(rewritten))
		keptFormat := json.Valid([]byte(back)) == (format == JSON)
		if hooksOf(t, back) != hooksOf(t, text) || !strings.Contains(back, "LATER=1") || !keptFormat {
			t.Errorf("restored:\n%s", back)
		}
	}
	back := unpatched(t, patched(t, head, ours)+"    - "+other+"\n")
	if hooksOf(t, back) != "createContainer update-ldcache" {
		t.Errorf("with a hook added later:\n%s", back)
	}
}

func TestPatchLeavesOurOwnSpecAlone(t *testing.T) {
	spec, err := Compat(Options{Hook: ours})
	text, _ := Encode(spec, YAML)
	if got := patched(t, string(text), ours); err != nil || got != string(text) {
		t.Errorf("%v:\n%s", err, got)
	}
}

func TestBadSpecs(t *testing.T) {
	marked := head + "containerEdits:\n  hooks:\n  - env: ['CUDAFIT_PATCH="
	for text, says := range map[string]string{
		"":                                  "empty",
		"just words":                        "not a CDI spec",
		"kind: Pod\n":                       "not a CDI spec",
		headJSON:                            "expected",
		head + "---\n" + head:               "second document",
		head + "kind: again\n":              "already defined",
		head + "containerEdits: {hooks: 3}": "line 6",
		head + "loop: &a [*a]":              "contains itself",
		marked + "2:x']":                    "newer cudafit",
		marked + "1:replaced:AAAA']":        "damaged",
	} {
		if _, err := Unpatch([]byte(text)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", text, err, says)
		}
	}
}

// FuzzPatch checks that a patch repeats, and that undoing it leaves the hooks that were there.
func FuzzPatch(f *testing.F) {
	all := samples(f)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f.Add(all[name])
	}
	f.Fuzz(func(t *testing.T, text string) {
		once, err := Patch([]byte(text), ours)
		if err != nil || strings.Contains(text, "CUDAFIT_PATCH") {
			_, _ = Unpatch([]byte(text)) // it must only not crash
			return
		}
		if twice := patched(t, string(once), ours); twice != string(once) {
			t.Errorf("once:\n%s\ntwice:\n%s", once, twice)
		}
		was, _ := yamledit.Parse([]byte(text))
		back, err := yamledit.Parse([]byte(unpatched(t, string(once))))
		if err != nil || len(entries(was.Top())) != len(entries(back.Top())) {
			t.Errorf("%v in:\n%s", err, back.Bytes())
		}
	})
}

func FuzzParseMinor(f *testing.F) {
	f.Add("DeviceFileMinor: 21\nDeviceFileMode: 292\n", "DeviceFileMinor:")
	f.Add("config 1\r\ngpu0/gi1/access -12\r\n", "gpu0/gi1/access")
	f.Fuzz(func(t *testing.T, text, key string) {
		if minor, ok := parseMinor(text, key); ok && (minor < 0 || minor >= 1<<20 || !strings.Contains(text, key)) {
			t.Errorf("found %d", minor)
		}
	})
}
