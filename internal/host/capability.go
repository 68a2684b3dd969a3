package host

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/predict"
)

const nvidiaVendor = 0x10de

// Capability is a GPU's compute capability without NVML: by its PCI id, or else by its model's name.
func (h *Host) Capability(card driver.GPU) gpu.Capability {
	if card.Capability != 0 {
		return card.Capability
	}
	var byID gpu.Capability
	if card.Bus != "" {
		dir := h.standIn("/sys/bus/pci/devices/" + card.Bus)
		if pciNumber(dir+"/vendor") == nvidiaVendor {
			byID = gpu.OfPCI(pciNumber(dir + "/device"))
		}
	}
	return cmp.Or(byID, gpu.OfModel(card.Model))
}

// pciNumber reads a file such as "0x10de". It gives 0, which is no id, where /sys does not show one.
func pciNumber(file string) uint16 {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0
	}
	number, err := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 16)
	if err != nil {
		return 0
	}
	return uint16(number)
}

// ForPrediction describes the host as a container with the given GPUs has it.
func (h *Host) ForPrediction(gpus []driver.GPU) predict.Host {
	facts := predict.Host{Platform: h.Platform, NvGPU: h.NvGPU, Release: h.Release, HasSet: h.Set != nil}
	if h.Set != nil {
		facts.CUDA = h.Set.Note.CUDA
	}
	if len(gpus) == 0 && h.Orin { // its driver lists none
		gpus = []driver.GPU{{Model: "Jetson Orin"}}
	}
	for _, card := range gpus {
		card.Capability = h.Capability(card)
		facts.GPUs = append(facts.GPUs, card)
	}
	return facts
}
