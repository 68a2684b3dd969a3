package txn

import (
	"encoding/json"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/hookspec"
	"cudafit/internal/setup/confedit"
)

// MarkedHook is the entry as a runtime spec holds it, with the mark.
func MarkedHook(hook hookspec.Entry) (entry specs.Hook, stage string) {
	entry, stage = hook.OCI()
	entry.Env = append(entry.Env, Mark)
	return entry, stage
}

// SameCall reports whether two entries run one program with the same flags.
func SameCall(a, b specs.Hook) bool {
	return a.Path == b.Path && slices.Equal(hookspec.ArgumentsOf(a), hookspec.ArgumentsOf(b))
}

// RemoveHooks takes setup's hooks out of a runtime spec, and the lists that held nothing else.
func RemoveHooks(doc Document) error {
	for _, stage := range hookspec.Stages {
		list := confedit.Key{"hooks", stage}
		for _, index := range slices.Backward(doc.Names(list)) {
			var hook specs.Hook
			isSetups := Get(doc, list.With(index), &hook) == nil && slices.Contains(hook.Env, Mark)
			if !isSetups {
				continue
			}
			if err := doc.Prune(list.With(index)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Encode gives indented JSON.
func Encode[T any](value T) string {
	text, _ := json.MarshalIndent(value, "", "  ") // setup's types always encode
	return string(text)
}
