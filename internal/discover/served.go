package discover

import (
	"iter"

	"cudafit/internal/rootfs"
)

const maxDecision = 1 << 20

// Decisions yields each directory of a container that holds a decision file, with the file's text. An
// image cannot fake one, since the file must lie on a mount of its own.
func Decisions(root *rootfs.Root) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, dir := range []string{InfoDir, RootInfoDir} {
			file, err := root.Stat(dir + "/" + DecisionFile)
			if err != nil || file.Mount == root.Top().Mount {
				continue
			}
			text, err := root.Read(file, maxDecision)
			if err == nil && !yield(dir, text) {
				return
			}
		}
	}
}
