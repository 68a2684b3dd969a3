package hook_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/tests/rig"
)

// cut changes the source of a package. It goes by names alone, so it holds however the code is laid
// out, and in whichever file.
type cut struct {
	dir      string // the package
	function string // "name" or "Type.name"; the whole package if empty
	name     string // an identifier such as "maxThreads" or "unix.Chroot", of which every use is replaced
	text     string // what replaces it; without a name, a statement that the function now begins with
}

// shortCircuit makes a function begin with a statement.
func shortCircuit(dir, function, statement string) cut {
	return cut{dir: dir, function: function, text: statement}
}

// replace puts an expression in place of each use of a name, in a function or else in the whole package.
func replace(dir, function, name, expression string) cut { return cut{dir, function, name, expression} }

// span is a part of a file, by its offsets.
type span struct{ from, to int }

// edit returns a file with the cut made, and whether that changed anything.
func (c cut) edit(source string) (string, bool, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return "", false, err
	}
	var spans []span
	add := func(from, to token.Pos) {
		spans = append(spans, span{files.Position(from).Offset, files.Position(to).Offset})
	}
	for _, declaration := range file.Decls {
		function, ok := declaration.(*ast.FuncDecl)
		if !ok || (c.function != "" && nameOf(function) != c.function) {
			continue
		}
		if c.name == "" {
			add(function.Body.Lbrace+1, function.Body.Lbrace+1)
			continue
		}
		ast.Inspect(function.Body, func(node ast.Node) bool {
			expression, ok := node.(ast.Expr)
			if ok && types.ExprString(expression) == c.name {
				add(node.Pos(), node.End())
				return false
			}
			return true
		})
	}
	text := "(" + c.text + ")"
	if c.name == "" {
		text = c.text + ";"
	}
	for _, s := range slices.Backward(spans) {
		source = source[:s.from] + text + source[s.to:]
	}
	return source, len(spans) > 0, nil
}

func nameOf(function *ast.FuncDecl) string {
	if function.Recv == nil {
		return function.Name.Name
	}
	return strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*") + "." + function.Name.Name
}

// apply makes the cut in sources, which holds the texts of the files that have been changed so far.
func (c cut) apply(owner rig.Owner, repository string, sources map[string]string) {
	files, err := filepath.Glob(filepath.Join(repository, c.dir, "*.go"))
	owner.Must(err)
	found := false
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		original, err := os.ReadFile(file)
		owner.Must(err)
		edited, changed, err := c.edit(cmp.Or(sources[file], string(original)))
		owner.Must(err)
		if changed {
			sources[file] = edited
			found = true
		}
	}
	if !found {
		owner.Fail(fmt.Errorf("%s has no %s %s: give the cut the new name", c.dir, c.function, c.name))
	}
}

// runsInProbe reports whether the probe must be built again too.
func (c cut) runsInProbe() bool { return c.dir == jail || c.dir == probeMain }

// buildWith builds the hook with the cuts made, and returns a directory that holds it and a probe.
func buildWith(owner rig.Owner, cuts ...cut) string {
	dir := owner.TempDir()
	repository := owner.Repository()
	sources := map[string]string{}
	for _, c := range cuts {
		c.apply(owner, repository, sources)
	}
	replaced := map[string]string{}
	for i, file := range slices.Sorted(maps.Keys(sources)) {
		replaced[file] = fmt.Sprint(dir, "/", i, ".go")
		owner.WriteFile(replaced[file], sources[file])
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
	owner.Must(err)
	owner.WriteFile(dir+"/overlay.json", string(overlay))

	build := []string{
		"env", "CGO_ENABLED=0", "go", "build", "-C", repository, "-trimpath", "-ldflags=-s", "-buildvcs=false",
		"-ldflags=-s",
		"-overlay", dir + "/overlay.json", "-o", dir + "/", "./cmd/oci-hook",
	}
	if slices.ContainsFunc(cuts, cut.runsInProbe) {
		build = append(build, "./"+probeMain)
	} else {
		owner.Sh("cp", owner.Program("cuda-probe"), dir)
	}
	owner.Sh(build...)
	return dir
}
