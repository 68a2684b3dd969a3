package verdict

import "testing"

func TestASureFailureOutweighsADoubt(t *testing.T) {
	for _, c := range []struct {
		a, b, want Verdict
		code       int
		words      string
	}{
		{WillWork, WillWork, WillWork, 0, "will work"},
		{WillWork, CouldNotTell, CouldNotTell, 2, "could not tell"},
		{CouldNotTell, CouldNotTell, CouldNotTell, 2, "could not tell"},
		{WillWork, WillNotWork, WillNotWork, 1, "will not work"},
		{CouldNotTell, WillNotWork, WillNotWork, 1, "will not work"},
	} {
		for _, got := range []Verdict{c.a.And(c.b), c.b.And(c.a)} {
			if got != c.want || got.ExitCode() != c.code || got.Words() != c.words {
				t.Errorf("%s and %s is %q with exit code %d", c.a, c.b, got.Words(), got.ExitCode())
			}
		}
	}
}
