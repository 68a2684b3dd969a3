// Package gpu is the one table of NVIDIA's GPUs: which compute capability a model or a PCI id has,
// and which drivers and CUDA versions hold code for it. The hook links it, so it opens no file and
// does no work before it is asked.
package gpu

import (
	"strconv"
	"strings"
)

// Capability is a compute capability as its target is numbered: 70 for sm_70, 120 for sm_120.
// Zero is unknown.
type Capability int

// Span is a range of driver branches, or of CUDA versions as cuDriverGetVersion gives them.
// An end that is zero is open, so the zero Span holds everything.
type Span struct{ First, Last int }

// Holds reports whether n lies in the span. An unknown n, which is zero, is never ruled out.
func (s Span) Holds(n int) bool {
	return n == 0 || (n >= s.First && (s.Last == 0 || n <= s.Last))
}

type generation struct {
	capability   Capability
	architecture string
	branches     Span // of the driver
	toolkits     Span // whose compiler has the target and whose libraries hold code for it
}

// generations is in ascending order.
var generations = []generation{
	{20, "Fermi", Span{0, 390}, Span{3000, 8000}},
	{21, "Fermi", Span{0, 390}, Span{3020, 8000}},
	{30, "Kepler", Span{0, 470}, Span{4020, 10020}},
	{32, "Kepler", Span{0, 470}, Span{6000, 10020}},
	{35, "Kepler", Span{0, 470}, Span{5000, 11080}},
	{37, "Kepler", Span{0, 470}, Span{6050, 11080}},
	{50, "Maxwell", Span{0, 580}, Span{6000, 12090}},
	{52, "Maxwell", Span{0, 580}, Span{6050, 12090}},
	{53, "Maxwell", Span{0, 580}, Span{7000, 12090}},
	{60, "Pascal", Span{361, 580}, Span{8000, 12090}},
	{61, "Pascal", Span{367, 580}, Span{8000, 12090}},
	{62, "Pascal", Span{367, 580}, Span{8000, 12090}},
	{70, "Volta", Span{384, 580}, Span{9000, 12090}},
	{72, "Volta", Span{384, 580}, Span{10000, 12090}},
	{75, "Turing", Span{410, 0}, Span{10000, 0}},
	{80, "Ampere", Span{450, 0}, Span{11000, 0}},
	{86, "Ampere", Span{455, 0}, Span{11010, 0}},
	{87, "Ampere", Span{470, 0}, Span{11040, 0}},
	{88, "Ampere", Span{580, 0}, Span{13000, 0}},
	{89, "Ada", Span{520, 0}, Span{11080, 0}},
	{90, "Hopper", Span{520, 0}, Span{11080, 0}},
	{100, "Blackwell", Span{570, 0}, Span{12080, 0}},
	{103, "Blackwell", Span{575, 0}, Span{12090, 0}},
	{107, "Rubin", Span{615, 0}, Span{13040, 0}},
	{110, "Blackwell", Span{580, 0}, Span{13000, 0}},
	{120, "Blackwell", Span{570, 0}, Span{12080, 0}},
	{121, "Blackwell", Span{575, 0}, Span{12090, 0}},
}

func (c Capability) generation() generation {
	for _, g := range generations {
		if g.capability == c {
			return g
		}
	}
	return generation{}
}

// Capabilities lists those that the table knows, oldest first.
func Capabilities() []Capability {
	all := make([]Capability, len(generations))
	for i, g := range generations {
		all[i] = g.capability
	}
	return all
}

// New joins the two numbers that NVML and libcuda give. It is unknown for what cannot be one.
func New(major, minor int) Capability {
	if major < 1 || major > 99 || minor < 0 || minor > 9 {
		return 0
	}
	return Capability(major*10 + minor)
}

// Parse reads "sm_90", "sm90", "sm_90a", "compute_90" or "9.0". It is unknown for anything else.
func Parse(text string) Capability {
	text = strings.ToLower(strings.TrimSpace(text))
	if major, minor, dotted := strings.Cut(text, "."); dotted {
		return New(number(strings.TrimLeft(strings.TrimPrefix(major, "sm"), "_- ")), number(minor))
	}
	for _, prefix := range []string{"sm", "compute"} {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			n := number(strings.TrimRight(strings.TrimLeft(rest, "_- "), "af"))
			return New(n/10, n%10)
		}
	}
	return 0
}

// number gives -1 for what is not a few digits.
func number(text string) int {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return -1
	}
	return int(n)
}

// Major is 12 for sm_120.
func (c Capability) Major() int { return int(c) / 10 }

// String gives "sm_70", or "" if the capability is unknown.
func (c Capability) String() string {
	if c == 0 {
		return ""
	}
	return "sm_" + strconv.Itoa(int(c))
}

// Architecture gives "Volta", or "" for a capability that the table lacks.
func (c Capability) Architecture() string { return c.generation().architecture }

// Branches are the driver branches whose libcuda holds code for the capability. A branch after the
// newest known one is taken to drop nothing more, and a capability that the table lacks rules out none.
func (c Capability) Branches() Span { return c.generation().branches }

// Toolkits are the CUDA versions that can compile for the capability. One before the first may still
// serve it, by PTX or by a cubin of the same major version. One after the last cannot.
func (c Capability) Toolkits() Span { return c.generation().toolkits }
