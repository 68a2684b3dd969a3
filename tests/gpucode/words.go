package gpucode

import (
	"strconv"
	"strings"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/cuda/gpucode"
)

// CodeOf reads fatbins such as "sm_80 compute_80@7.0". A cubin's format follows "@" too.
func CodeOf(fatbins ...string) gpucode.Code {
	var code gpucode.Code
	for _, text := range fatbins {
		var targets []gpucode.Target
		for word := range strings.FieldsSeq(text) {
			name, version, _ := strings.Cut(word, "@")
			kind, number, _ := strings.Cut(name, "_")
			target := gpucode.Target{
				Kind:       map[string]gpucode.Kind{"sm": gpucode.Cubin, "compute": gpucode.PTX, "lto": gpucode.Other}[kind],
				Capability: gpu.Parse("sm" + number),
				Suffix:     strings.TrimLeft(number, "0123456789"),
			}
			if tenths, err := strconv.Atoi(strings.Replace(version, ".", "", 1)); err == nil {
				target.Version = gpucode.Version{Major: tenths / 10, Minor: tenths % 10}
			}
			targets = append(targets, target)
		}
		code.Groups = gpucode.WithFatbin(code.Groups, targets)
	}
	return code
}
