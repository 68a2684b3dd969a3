// Package verdict names the three answers of cudafit's commands, and their exit codes.
package verdict

import "strings"

// Verdict says whether CUDA will work.
type Verdict string

// The verdicts.
const (
	WillWork     Verdict = "will-work"
	WillNotWork  Verdict = "will-not-work"
	CouldNotTell Verdict = "could-not-tell"
)

// ExitCode is 0, 1 or 2, in the order above.
func (v Verdict) ExitCode() int {
	switch v {
	case WillWork:
		return 0
	case WillNotWork:
		return 1
	}
	return 2
}

// And is the verdict on two things together. A sure failure counts for more than a doubt.
func (v Verdict) And(other Verdict) Verdict {
	if v == WillNotWork || other == WillWork {
		return v
	}
	return other
}

// Words is the verdict for people.
func (v Verdict) Words() string { return strings.ReplaceAll(string(v), "-", " ") }
