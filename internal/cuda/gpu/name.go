package gpu

import (
	"slices"
	"strings"
)

// Model is a row of the table of GPUs.
type Model struct {
	Name       string // such as "GeForce RTX 4090": the product line is part of it, the vendor is not
	Capability Capability
}

// Models lists the table, oldest first.
func Models() []Model {
	var all []Model
	for _, product := range products {
		for _, name := range product.names {
			all = append(all, Model{fullName(product.line, name), product.capability})
		}
	}
	return all
}

func fullName(line, name string) string { return strings.TrimSpace(line + " " + name) }

// OfModel is the capability of the GPU that Find finds.
func OfModel(name string) Capability {
	model, _ := Find(name)
	return model.Capability
}

// Find looks a GPU up by its name, as the driver, a Kubernetes label or a person writes it:
// "NVIDIA GeForce RTX 4090", "NVIDIA-GeForce-RTX-4090", "rtx4090" and "4090" are one model.
func Find(name string) (Model, bool) {
	text := Key(name)
	var line, longest string
	var capability Capability
	for _, product := range products {
		for _, candidate := range product.names {
			if len(candidate) > len(longest) && begins(text, candidate) {
				line, longest, capability = product.line, candidate, product.capability
			}
		}
	}
	return Model{fullName(line, longest), capability}, capability != 0
}

// OnArm reports whether the GPU is built onto an arm64 processor.
func (m Model) OnArm() bool {
	return strings.HasPrefix(m.Name, "Jetson") ||
		slices.Contains([]string{"GH200", "GB200", "GB300", "GB10", "VR200", "T4G"}, m.Name)
}

// leadingWords name a vendor, a product line or a board, and tell no two models apart.
var leadingWords = []string{"nvidia", "geforce", "tesla", "quadro", "grid", "jetson", "agx", "hgx", "rtx", "gtx"}

// Key is what tells a model from the others: its name in lower case, without punctuation and without
// the vendor and the product line, so "4090 d" for "NVIDIA-GeForce-RTX-4090-D".
func Key(name string) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !isLetter(r) && !isDigit(r) })
	// These stand between a number and its "Ada".
	words = slices.DeleteFunc(words, func(word string) bool { return word == "sff" || word == "embedded" })
	text := strings.Join(words, " ")
	for !isQuadroRTX(text) {
		i := slices.IndexFunc(leadingWords, func(word string) bool { return strings.HasPrefix(text, word) })
		if i < 0 {
			break
		}
		text = strings.TrimLeft(text[len(leadingWords[i]):], " ")
	}
	return text
}

// isQuadroRTX finds the one product line that matters: a "Quadro RTX 6000" is Turing, while
// "RTX 6000" alone may be meant for three architectures.
func isQuadroRTX(text string) bool {
	rest, found := strings.CutPrefix(text, "quadro rtx")
	rest = strings.TrimLeft(rest, " ")
	return found && rest != "" && isDigit(rune(rest[0])) && !strings.Contains(rest, "ada")
}

// begins reports whether a key starts with a name of the table, wherever the spaces are. The name
// must end with a word or with a number: "a100d" is an A100, and "a1000" is not.
func begins(key, name string) bool {
	var last rune
	for _, r := range name {
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		if !isLetter(r) && !isDigit(r) {
			continue
		}
		// A space inside a number parts two numbers: "a10 0" is no A100.
		if !isDigit(last) || !isDigit(r) {
			key = strings.TrimPrefix(key, " ")
		}
		if key == "" || rune(key[0]) != r {
			return false
		}
		key, last = key[1:], r
	}
	return key == "" || key[0] == ' ' || (isDigit(last) && isLetter(rune(key[0])))
}

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' }
func isDigit(r rune) bool  { return '0' <= r && r <= '9' }
