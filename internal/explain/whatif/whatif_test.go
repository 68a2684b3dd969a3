package whatif

import (
	"fmt"
	"strings"
	"testing"
)

func TestHosts(t *testing.T) {
	for _, c := range []struct{ driver, gpu, want string }{
		{"535.183.01", "Tesla T4", "535.183.01 12.2 Tesla T4 sm_75"},
		{" 535\r", " v100\r", "535 12.2 Tesla V100 sm_70"},
		{"r580", "NVIDIA GeForce RTX 4090", "580 13.0 NVIDIA GeForce RTX 4090 sm_89"},
		{"580", "NVIDIA-TITAN-RTX", "580 13.0 TITAN RTX sm_75"},
		{"580", "compute_120", "580 13.0 sm_120 sm_120"},
		{"", "t4", "is not a driver version"},
		{"12.4", "t4", "or a branch such as 535"},
		{"536.23", "t4", "the nearest is 535"},
		{"1000", "t4", "no branch 1000"},
		{"535", " ", "it needs a model"},
		{"535", "a101", "did you mean A10G or A10 or A100?"},
		{"535", "tesla", "such as T4"},
		{"535", "sm_99", "did you mean sm_90"},
	} {
		hosts, err := Hosts([]string{c.driver}, []string{c.gpu})
		got := fmt.Sprint(err)
		if err == nil {
			h := hosts[0]
			got = fmt.Sprintf("%s %v %s %v", h.Release, h.Set.Note.CUDA, h.GPUs[0].Model, h.GPUs[0].Capability)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%q with %q gives %q, want %q", c.driver, c.gpu, got, c.want)
		}
	}
}

func TestStore(t *testing.T) {
	for name, want := range map[string]string{
		"590": "590 13.1", "590.48.01": "590.48.01 13.1", "13.1": "590 13.1", "cuda-compat-12-9": "575 12.9",
		"none": "", "13": "refused", "536": "refused", "": "refused",
	} {
		sets, err := Store([]string{name})
		got := "refused"
		if err == nil && sets != nil {
			got = ""
		}
		for _, set := range sets {
			got += fmt.Sprint(set.Release, " ", set.Note.CUDA)
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}
