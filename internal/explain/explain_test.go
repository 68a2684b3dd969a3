package explain

import (
	"testing"

	"cudafit/internal/report"
)

func TestDescribeHost(t *testing.T) {
	for want, h := range map[string]report.Host{
		"driver of wsl2": {Platform: "wsl2"},
		"driver 580.95.05, CUDA 13.0, 2 x H100, Tesla T4": {
			DriverVersion: "580.95.05", CUDAVersion: "13.0", GPUs: []string{"H100", "Tesla T4", "H100"},
		},
	} {
		if got := DescribeHost(&h); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
