package image

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	shellexpand "mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"cudafit/internal/rootfs"
)

var assignment = regexp.MustCompile(`^\s*(?:export\s+)?([A-Za-z_]\w*)=(.*)$`)

// environment reads the variables that the image's tool would set. enroot keeps them as plain lines. Apptainer keeps
// them in shell scripts, of which only assignments count, since nothing of an image's is run.
func (s squashed) environment(scripts bool) ([]string, error) {
	names := []string{"etc/environment"}
	if scripts {
		names = []string{".singularity.d/env/10-docker2singularity.sh", ".singularity.d/env/90-environment.sh",
			".singularity.d/env/91-environment.sh"}
	}
	values := map[string]string{}
	var env []string
	for _, name := range names {
		text, err := s.readText(name)
		if err != nil {
			return nil, err
		}
		for line := range strings.SplitSeq(text, "\n") {
			match := assignment.FindStringSubmatch(line)
			if match == nil {
				continue
			}
			value := strings.Trim(match[2], `"`)
			if scripts {
				var ok bool
				if value, ok = expand(match[2], values); !ok {
					continue
				}
			}
			values[match[1]] = value
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env = append(env, name+"="+values[name])
	}
	return env, nil
}

// The most bytes of a file of variables, and of a value that a script puts together.
const maxVariables, maxValue = 64 << 10, 8 << 10

// readText gives nothing for a file that is not there. A directory that cannot be read shows when it is packed.
func (s squashed) readText(name string) (string, error) {
	entries, _ := s.ReadDir(path.Dir(name))
	i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return e.Name() == path.Base(name) && e.Type().IsRegular() })
	if i < 0 || entries[i].(squashEntry).Size() == 0 {
		return "", nil
	}
	if entries[i].(squashEntry).Size() > maxVariables {
		return "", fmt.Errorf("%w: /%s has more than %d bytes", rootfs.ErrLimit, name, maxVariables)
	}
	var text bytes.Buffer
	err := copyEntry(&text, entries[i].(squashEntry))
	return text.String(), err
}

// expand gives the value of a shell's word. It fails for one that runs a command, or that a short file blows up.
func expand(word string, values map[string]string) (string, bool) {
	parsed, err := syntax.NewParser().Parse(strings.NewReader("x="+word), "")
	if err != nil || len(parsed.Stmts) == 0 || strings.Count(word, "$") > 16 {
		return "", false
	}
	call, ok := parsed.Stmts[0].Cmd.(*syntax.CallExpr)
	if !ok || len(call.Assigns) == 0 {
		return "", false
	}
	plain := true
	syntax.Walk(call.Assigns[0], func(node syntax.Node) bool {
		parameter, ok := node.(*syntax.ParamExp)
		plain = plain && (!ok || parameter.Repl == nil)
		return plain
	})
	if !plain {
		return "", false
	}
	lookup := shellexpand.FuncEnviron(func(name string) string { return values[name] })
	value, err := shellexpand.Literal(&shellexpand.Config{Env: lookup}, call.Assigns[0].Value)
	return value, err == nil && len(value) <= maxValue
}
