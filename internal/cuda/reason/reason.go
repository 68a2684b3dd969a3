// Package reason names why a set of driver libraries lost.
package reason

import "strings"

// Code is a stable name for a kind of reason. Codes appear in the decision log and as metric labels.
type Code string

// The codes. The manual explains each.
const (
	Policy       Code = "policy"
	Platform     Code = "platform"
	Tie          Code = "tie"
	Older        Code = "older"
	Outranked    Code = "outranked"
	Branch       Code = "branch"
	GPU          Code = "gpu"
	GPUDropped   Code = "gpu-dropped"
	NotNeeded    Code = "not-needed"
	MPS          Code = "mps"
	Incomplete   Code = "incomplete"
	Mixed        Code = "mixed"
	Broken       Code = "broken"
	Architecture Code = "architecture"
	Unreadable   Code = "unreadable"
	LoadFailed   Code = "load-failed"
	InitFailed   Code = "init-failed"
	NotCompat    Code = "not-compat"
	Untrusted    Code = "untrusted"
	Leftover     Code = "leftover"
	Stub         Code = "stub"
	Empty        Code = "empty"
)

// Codes lists every code.
var Codes = []Code{
	Policy, Platform, Tie, Older, Outranked, Branch, GPU, Incomplete, Mixed, Broken, Architecture,
	Unreadable, LoadFailed, InitFailed, NotCompat, Leftover, Stub, Empty, GPUDropped, NotNeeded, MPS, Untrusted,
}

// Reason is a code and a sentence that a person can act on. The zero value means no objection.
type Reason struct {
	Code   Code
	Detail string
}

// Because makes a reason of this kind.
func (c Code) Because(detail string) Reason { return Reason{c, detail} }

// None reports whether there is no objection.
func (r Reason) None() bool { return r.Code == "" }

// Words is the reason in a few words, for a table.
func (c Code) Words() string {
	switch c {
	case Older:
		return "older than the host (803)"
	case Branch:
		return "not for this driver (803)"
	case GPU:
		return "not for this GPU (804)"
	case GPUDropped:
		return "no code for this GPU"
	case Tie:
		return "no newer than the host"
	case Outranked:
		return "another is newer"
	case Policy:
		return "ruled out by the policy"
	case Platform:
		return "not for this platform"
	case MPS:
		return "not the MPS server's"
	case Stub:
		return "a stub (34)"
	case Empty:
		return "an empty file"
	case Mixed:
		return "mixed releases"
	case NotCompat:
		return "no compat package"
	case Untrusted:
		return "others can write it"
	case Architecture:
		return "another architecture"
	default:
		return strings.ReplaceAll(string(c), "-", " ")
	}
}
