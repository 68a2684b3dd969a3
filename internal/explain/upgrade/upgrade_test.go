package upgrade

import (
	"testing"

	"cudafit/internal/cuda/verdict"
)

func TestEffectOf(t *testing.T) {
	const works, fails, untold = verdict.WillWork, verdict.WillNotWork, verdict.CouldNotTell
	for change, want := range map[[2]verdict.Verdict]Effect{
		{works, works}: StillWorks, {works, fails}: Breaks, {works, untold}: Unknown,
		{fails, works}: Mends, {fails, fails}: StillFails, {fails, untold}: Unknown,
		{untold, works}: StillWorks, {untold, fails}: Breaks, {untold, untold}: Unknown,
	} {
		if got := effectOf(change[0], change[1]); got != want {
			t.Errorf("from %s to %s is %s, want %s", change[0], change[1], got, want)
		}
	}
}
