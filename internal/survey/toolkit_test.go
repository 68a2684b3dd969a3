package survey

import (
	"testing"

	"cudafit/internal/choose"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

func TestWhichCompatTheToolkitEnables(t *testing.T) {
	linux := predict.Host{Platform: driver.Linux, Release: "570.86.15", CUDA: 12080}
	jetson := predict.Host{Platform: driver.Jetson, CUDA: 13000}
	listing := func(branches ...int) driver.Note { return driver.Note{CUDA: 13020, Branches: branches} }
	for name, c := range map[string]struct {
		host    predict.Host
		release driver.Release
		note    driver.Note
		want    bool
	}{
		"a newer one that lists the branch": {linux, "595.45.04", listing(535, 570), true},
		"a newer one that does not":         {linux, "595.45.04", listing(535, 580), false},
		"a later release of the branch":     {linux, "570.124.06", listing(570), true},
		"the same release":                  {linux, "570.86.15", listing(570), false},
		"a higher branch without a note":    {linux, "575.57.08", driver.Note{}, true},
		"the same branch without a note":    {linux, "570.124.06", driver.Note{}, false},
		"a newer CUDA on a Jetson":          {jetson, "", listing(), true},
		"no note on a Jetson":               {jetson, "595.45.04", driver.Note{}, false},
		"WSL2":                              {predict.Host{Platform: driver.WSL}, "595.45.04", driver.Note{}, false},
	} {
		s := Survey{Facts: choose.Facts{Host: c.host}}
		if got := s.toolkitEnables(c.release, c.note); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
