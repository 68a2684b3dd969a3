package manual_test

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/cli"
	"cudafit/internal/cli/cdigen"
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/packaging/manual"
	"cudafit/tests/rig"
)

// repository is the source tree, in which go test runs this package two levels down.
var repository = os.DirFS("../..")

// readFiles gives the text of each file that matches a pattern, by its path.
func readFiles(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range patterns {
		names, err := fs.Glob(repository, pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("no file matches %s: %v", pattern, err)
		}
		for _, name := range names {
			text, err := fs.ReadFile(repository, name)
			rig.For(t).Must(err)
			texts[name] = string(text)
		}
	}
	return texts
}

func readPages(t *testing.T) map[string]string {
	t.Helper()
	return readFiles(t, "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs/*.md")
}

func joined(texts map[string]string) string {
	return strings.Join(slices.Collect(maps.Values(texts)), "\n")
}

// captures lists what the pattern's group matches.
func captures(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// anchors are the names that a Markdown viewer gives a page's headings.
func anchors(text string) []string {
	punctuation := regexp.MustCompile(`[^\w -]`)
	var names []string
	for _, heading := range captures(`(?m)^#+ (.*)`, text) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-"))
	}
	return names
}

// The packages install only those pages, so no link may lead to another file.
func TestLinksLeadToAPageAndAHeading(t *testing.T) {
	installed := readFiles(t, "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "docs/*")
	for page, text := range readPages(t) {
		for _, link := range captures(`\]\(([^):]+)\)`, text) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			linked, exists := installed[target]
			if !exists || (anchor != "" && !slices.Contains(anchors(linked), anchor)) {
				t.Errorf("%s: the link %s leads nowhere", page, link)
			}
		}
		if page != "README.md" && !strings.Contains(installed["README.md"], "]("+page+")") {
			t.Errorf("README.md does not list %s", page)
		}
	}
}

func TestEveryCommandAndFlagIsOnItsPage(t *testing.T) {
	pages := readPages(t)
	for _, program := range []struct {
		command manual.Command
		text    string
	}{
		{manual.FromApp("cudafit", cli.App()), pages["docs/commands.md"]},
		{manual.FromApp("cudafit-cdi-gen", cdigen.App()), pages["docs/commands.md"]},
		{manual.Hook("oci-hook"), pages["docs/hook.md"]},
	} {
		flags := append(captures(`(--[a-z-]+)`, program.text), "--help", "--version")
		for _, command := range program.command.All() {
			if !strings.Contains(program.text, command.Name) {
				t.Errorf("the manual lacks %s", command.Path)
			}
			for _, flag := range command.Flags {
				if !slices.Contains(flags, flag.Names[0]) {
					t.Errorf("the manual lacks %s of %s", flag.Names[0], command.Path)
				}
			}
		}
	}
}

// A command line ends at a shell's operator, a comment, the end of its quotation, or the -- before another's.
var commandLine = regexp.MustCompile("(?m)(?:^|[` ($])(cudafit(?:-cdi-gen)?) (.*?)(?: -- |[`|#>&;)]|$)")

// typed matches what a page gives to be typed: blocks of shell, the examples' prompts, and code in the text.
var typed = regexp.MustCompile("(?s:```sh\n.*?```)|(?m:^\\$ .*)|(?m:^  (sudo )?cudafit.*)|`(sudo )?cudafit[^`]*`")

func TestEveryCommandLineHasOnlyWordsThatExist(t *testing.T) {
	programs := map[string]manual.Command{
		"cudafit":         manual.FromApp("cudafit", cli.App()),
		"cudafit-cdi-gen": manual.FromApp("cudafit-cdi-gen", cdigen.App()),
	}
	checked := 0
	for page, text := range readFiles(t, "README.md", "docs/*.md", "packaging/manual/examples/*") {
		lines := strings.Join(typed.FindAllString(text, -1), "\n")
		for _, line := range commandLine.FindAllStringSubmatch(lines, -1) {
			// Elsewhere cudafit is also the name of the package and of a Helm release.
			if strings.Contains(line[2], "dist/cudafit-") || strings.HasPrefix(line[2], "--namespace") {
				continue
			}
			checked++
			if word := unknownWord(programs[line[1]], strings.Fields(line[2])); word != "" {
				t.Errorf("%s: %s %s: there is no %s", page, line[1], line[2], word)
			}
		}
	}
	if checked == 0 {
		t.Error("no command line was found")
	}
}

// unknownWord finds a flag or a subcommand that the command lacks. A word in capitals stands for any.
func unknownWord(command manual.Command, words []string) string {
	for i, word := range words {
		flag, _, _ := strings.Cut(word, "=")
		isFlag := func(f manual.Flag) bool { return slices.Contains(f.Names, flag) }
		sub := slices.IndexFunc(command.Commands, func(c manual.Command) bool { return c.Name == word })
		switch {
		case sub >= 0:
			return unknownWord(command.Commands[sub], words[i+1:])
		case strings.HasPrefix(word, "--"):
			if !slices.ContainsFunc(command.Flags, isFlag) {
				return word
			}
		case i == 0 && len(command.Commands) > 0 && word != strings.ToUpper(word):
			return word
		}
	}
	return ""
}

func TestEveryVariableAndMakeTargetExists(t *testing.T) {
	pages := joined(readPages(t))
	sources := joined(readFiles(t, "internal/*/*.go", "internal/*/*/*.go", "tests/*/*.go", ".ci/run"))
	for _, variable := range captures(`\b(CUDAFIT_\w+)`, pages) {
		if !strings.Contains(sources, variable) {
			t.Errorf("nothing reads %s", variable)
		}
	}
	makefiles := joined(readFiles(t, "Makefile", "mk/*.mk"))
	targets := strings.Fields(strings.Join(captures(`(?m)^\.PHONY:(.*)`, makefiles), " "))
	for _, target := range captures("(?m)(?:^|`|sudo )make ([a-z-]+)(?:`| {2}| [A-Z]|$)", pages) {
		if !slices.Contains(targets, target) {
			t.Errorf("there is no make %s", target)
		}
	}
}

func TestEverySettingReasonAndFieldIsExplained(t *testing.T) {
	const field = `json:"(\w+)`
	var reasons []string
	for _, code := range reason.Codes {
		reasons = append(reasons, string(code))
	}
	record := joined(readFiles(t, "internal/report/record.go"))
	answers := joined(readFiles(t, "internal/explain/*.go", "internal/explain/fleet/*.go",
		"internal/explain/upgrade/*.go", "internal/doctor/doctor.go", "internal/cli/*.go", "internal/cli/history/*.go",
		"internal/store/manage/*.go", "internal/store/stage/*.go", "internal/store/assess/*.go"))
	pages := readPages(t)
	for page, names := range map[string][]string{
		"docs/hook.md":    config.Keys,
		"docs/formats.md": slices.Concat(reasons, captures(field, record), captures(field+`[^"]*"`, answers)),
	} {
		for _, name := range names {
			if !strings.Contains(pages[page], "`"+name+"`") {
				t.Errorf("%s does not explain %s", page, name)
			}
		}
	}
}

func TestSecurityNamesTheGuardsTests(t *testing.T) {
	page := readPages(t)["docs/security.md"]
	tests := joined(readFiles(t, "tests/*/*_test.go"))
	for _, name := range captures("`(Test\\w+)`", page) {
		if !strings.Contains(tests, "\nfunc "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
	for _, name := range captures(`"(Test\w+)`, joined(readFiles(t, "tests/hook/guards_test.go"))) {
		if !strings.Contains(page, "`"+name+"`") {
			t.Errorf("docs/security.md lacks the guard of %s", name)
		}
	}
}
