package docker

import (
	"reflect"
	"testing"

	"cudafit/internal/hookspec"
)

func TestRuntimeScriptReadsBack(t *testing.T) {
	for _, want := range []runtimeScript{
		{runtime: "runc"},
		{runtime: "/it's here/crun", wrapper: "/a b/oci-runtime", hook: hookspec.Entry{Path: "/$x/'", DriverRoot: "/d"}},
	} {
		if got := parseRuntimeScript(want.text()); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v from:\n%s", got, want.text())
		}
	}
}
