// Package cuobjdump holds cudafit's reader of GPU code against NVIDIA's.
package cuobjdump

import (
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/cuda/gpucode"
	"cudafit/internal/explain/fatbin"
	"cudafit/tests/rig"
)

// Check reads a file by seeking and as a stream. It fails unless both find each entry as often as the
// given cuobjdump lists it.
func Check(o rig.Owner, program, path string) gpucode.Code {
	file, err := os.Open(path)
	o.Must(err)
	defer file.Close()
	info, err := file.Stat()
	o.Must(err)
	code, err := fatbin.Read(file, info.Size())
	o.Must(err)
	streamed, err := fatbin.Scan(file, info.Size())
	o.Must(err)
	if !reflect.DeepEqual(code, streamed) {
		o.Fail(fmt.Errorf("%s: Read gives %v, but Scan %v", path, code, streamed))
	}
	got, want := entries(code), listed(o.Sh(program, "--all-fatbin", path))
	if len(want) == 0 || !maps.Equal(got, want) {
		o.Fail(fmt.Errorf("%s holds\n%v, but cuobjdump lists\n%v", path, got, want))
	}
	return code
}

// entries counts the entries of all fatbins, by the names that listed gives them.
func entries(code gpucode.Code) map[string]int {
	counts := map[string]int{}
	kinds := map[gpucode.Kind]string{gpucode.Cubin: "elf", gpucode.PTX: "ptx"}
	for _, group := range slices.Concat(code.Groups, code.Empty) {
		for _, t := range group.Targets {
			name := fmt.Sprintf("%s %v%s %d,%d", kinds[t.Kind], t.Capability, t.Suffix, t.Version.Major, t.Version.Minor)
			counts[name] += group.Fatbins
		}
	}
	return counts
}

var listedEntry = regexp.MustCompile(`Fatbin (\w+) code:\n=+\narch = (\w+)\ncode version = \[(.*)\]`)

func listed(text string) map[string]int {
	counts := map[string]int{}
	for _, match := range listedEntry.FindAllStringSubmatch(text, -1) {
		counts[strings.Join(match[1:], " ")]++
	}
	return counts
}
