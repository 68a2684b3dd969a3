// Package manual_test holds README.md and docs/ against the programs: the output of each example, the
// links, and the names of all flags, settings, fields and tests.
package manual_test

import (
	"regexp"
	"strings"
	"testing"

	"cudafit/tests/rig"
)

// scenes prepare the host for the examples of a page.
var scenes = map[string]func(exampleHost){
	"README.md":       func(h exampleHost) { h.build("legacy:1") },
	"docs/engines.md": func(h exampleHost) { h.build("legacy:1") },
	"docs/rollout.md": func(h exampleHost) {
		h.SetFile("/etc/cudafit/config.toml", "audit = true\n")
		h.start("legacy:1", "serve:2", "train:7")
		h.SetFile(workDir+"/fleet.csv", "name, driver_version\n"+
			strings.Repeat("Tesla T4, 535.183.01\n", 4)+
			strings.Repeat(rig.H100+", "+rig.Old+"\n", 8)+
			strings.Repeat(rig.GeForce+", "+rig.Old+"\n", 2))
	},
	"docs/troubleshooting.md": func(h exampleHost) { h.build("train:7", "notebook:3") },
	"docs/store.md": func(h exampleHost) {
		h.build("train:7")
		h.downloadCompat()
	},
	"docs/commands.md": func(h exampleHost) { h.start("serve:2") },
	"docs/formats.md":  func(h exampleHost) { h.start("legacy:1") },
}

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n\\$ (.*?)```")
	// changing is what differs from run to run: times, durations, containers' ids and lines of progress.
	changing = regexp.MustCompile(`\d{4}-\d\d-\d\d[ T][\d:.]+|"duration_ms":[\d.]+|\b[0-9a-f]{12,64}\b|(?m:^.*: [\d. of]+ MB$)`)
)

// steady also drops all space, since the manual wraps long lines as a terminal does.
func steady(output string) string {
	return strings.Join(strings.Fields(changing.ReplaceAllString(output, "")), "")
}

func TestExamplesPrintWhatTheManualShows(t *testing.T) {
	for page, text := range readPages(t) {
		blocks := consoleBlock.FindAllStringSubmatch(text, -1)
		if len(blocks) == 0 {
			continue
		}
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			h := newExampleHost(t)
			if prepare, ok := scenes[page]; ok {
				prepare(h)
			}
			for _, block := range blocks {
				for example := range strings.SplitSeq(block[1], "\n$ ") {
					line, shown, _ := strings.Cut(example, "\n")
					if got := h.shell(t.Context(), line); steady(got) != steady(shown) {
						t.Errorf("$ %s\n%s\nThe manual shows:\n%s", line, got, shown)
					}
				}
			}
		})
	}
}
