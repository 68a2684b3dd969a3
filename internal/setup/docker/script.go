package docker

import (
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/engine"
	"cudafit/internal/setup/txn"
	"cudafit/internal/wrapper"
)

// RuntimeScriptName begins the names of the scripts that setup writes beside daemon.json.
const RuntimeScriptName = "cudafit-runtime"

// runtimeScript is what daemon.json names in place of a runtime. A running container keeps that path, for
// every later exec and stop. So it cannot be the wrapper itself, which goes with the package.
type runtimeScript struct {
	runtime string
	wrapper string // empty in one that only passes calls on
	hook    hookspec.Entry
	shared  bool // other engines call it too, and their containers get no hook from it
}

func isRuntimeScript(path string) bool {
	return strings.HasPrefix(filepath.Base(path), RuntimeScriptName)
}

func (r runtimeScript) text() string {
	text := "#!/bin/sh\n# " + txn.Mark + "\n"
	if r.wrapper == "" {
		text += "# Left behind for containers that were started through it. Delete it once Docker has been restarted,\n" +
			"# unless daemon.json names it.\n"
	} else {
		command := append(wrapper.Command(r.wrapper, r.hook), r.runtime)
		text += "# Adds cudafit's hook to Docker's containers. Without cudafit it only runs the real runtime.\n"
		if r.shared { // Docker's bundles and state are in containerd's namespace moby
			text += fmt.Sprintf("case $* in */moby*) ;; *) exec %s \"$@\" ;; esac\n", engine.ShellWords(r.runtime))
		}
		text += fmt.Sprintf("[ ! -x %s ] || exec %s \"$@\"\n", engine.ShellWords(r.wrapper), engine.ShellWords(command...))
	}
	return text + fmt.Sprintf("exec %s \"$@\"\n", engine.ShellWords(r.runtime))
}

var (
	execLine   = regexp.MustCompile(`(?m)exec ('.*') "\$@"\r?$`)
	quotedWord = regexp.MustCompile(`'((?:'\\''|[^'])*)'`)
)

// parseRuntimeScript reads what text wrote, and leaves empty what it does not find.
func parseRuntimeScript(text string) runtimeScript {
	var r runtimeScript
	for _, line := range execLine.FindAllStringSubmatch(text, -1) {
		var words []string
		for _, word := range quotedWord.FindAllStringSubmatch(line[1], -1) {
			words = append(words, strings.ReplaceAll(word[1], `'\''`, "'"))
		}
		if len(words) == 0 {
			continue
		}
		r.runtime = words[len(words)-1]
		if hook, err := wrapper.ParseOptions(words[1:]); err == nil && slices.Contains(words, "--") {
			r.wrapper = words[0]
			r.hook = hook
		}
	}
	return r
}

// loadRuntimeScript gives nothing for a runtime that is none of setup's scripts.
func loadRuntimeScript(d *txn.Draft, path string) (runtimeScript, error) {
	if !isRuntimeScript(path) {
		return runtimeScript{}, nil
	}
	f, err := d.Open(path)
	if err != nil {
		return runtimeScript{}, err
	}
	if !f.New.Exists {
		return runtimeScript{}, fmt.Errorf("daemon.json names the runtime %s, which is gone", f.Place)
	}
	return parseRuntimeScript(f.New.Text), nil
}

func (s *Settings) runtimeScriptPath(name string) string {
	path := filepath.Join(filepath.Dir(s.config.File.Path), RuntimeScriptName)
	if name == stockAlias || name == ownRuntime {
		return path
	}
	return path + "-" + url.PathEscape(name)
}

func (s *Settings) putScript(path string, script runtimeScript) error {
	script.wrapper = filepath.Join(filepath.Dir(script.hook.Path), wrapper.Program)
	if s.Host.Root == "" && !s.Host.IsProgram(script.wrapper) {
		return fmt.Errorf("%s is missing, so --gpus would get no hook; install it beside the hook", script.wrapper)
	}
	f, err := s.Open(path)
	if err != nil {
		return err
	}
	f.Watched = true // it is read at each call
	return s.Put(path, script.text())
}
