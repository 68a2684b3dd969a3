package gpu

import (
	"slices"
	"testing"
)

var names = map[string]Model{
	"NVIDIA GeForce RTX 4090":            {"GeForce RTX 4090", 89},
	"NVIDIA-GeForce-RTX-4090":            {"GeForce RTX 4090", 89},
	"rtx-4090":                           {"GeForce RTX 4090", 89},
	" RTX4090D\r\n":                      {"GeForce RTX 4090", 89},
	"3090ti":                             {"GeForce RTX 3090", 86},
	"GeForce RTX 2050":                   {"GeForce RTX 2050", 86},
	"GeForce GTX 960M":                   {"GeForce GTX 960M", 50},
	"GeForce GTX 960":                    {"GeForce GTX 960", 52},
	"l40s":                               {"L40S", 89},
	"nvidia-l4":                          {"L4", 89},
	"Tesla V100-SXM2-16GB":               {"Tesla V100", 70},
	"GRID V100DX-16Q":                    {"Tesla V100", 70},
	"Tesla P100-PCIE-16GB":               {"Tesla P100", 60},
	"Quadro P1000":                       {"Quadro P1000", 61},
	"nvidia-tesla-t4":                    {"Tesla T4", 75},
	"Tesla-T4-SHARED":                    {"Tesla T4", 75},
	"Tesla K80":                          {"Tesla K80", 37},
	"Quadro K2200":                       {"Quadro K2200", 50},
	"NVIDIA A10-24Q":                     {"A10", 86},
	"NVIDIA A100-SXM4-80GB":              {"A100", 80},
	"NVIDIA RTX A1000 Laptop GPU":        {"RTX A1000", 86},
	"Quadro RTX A6000":                   {"RTX A6000", 86},
	"Quadro RTX 6000":                    {"Quadro RTX 6000", 75},
	"NVIDIA RTX 6000 Ada Generation":     {"RTX 6000 Ada", 89},
	"NVIDIA RTX 4000 SFF Ada Generation": {"RTX 4000 Ada", 89},
	"NVIDIA RTX PRO 6000 Blackwell Server Edition": {"RTX PRO 6000", 120},
	"NVIDIA-H100-80GB-HBM3-MIG-1g.10gb":            {"H100", 90},
	"NVIDIA H20-3e":                                {"H20", 90},
	"NVIDIA GH200 480GB":                           {"GH200", 90},
	"NVIDIA B200":                                  {"B200", 100},
	"NVIDIA B300 SXM6 AC":                          {"B300", 103},
	"NVIDIA GB10":                                  {"GB10", 121},
	"GeForce GTX TITAN X":                          {"GeForce GTX TITAN X", 52},
	"TITAN X (Pascal)":                             {"TITAN X (Pascal)", 61},
	"NVIDIA TITAN Xp":                              {"TITAN Xp", 61},
	"NVIDIA TITAN RTX":                             {"TITAN RTX", 75},
	"Orin (nvgpu)":                                 {"Jetson Orin", 87},
	"NVIDIA Thor":                                  {"Jetson Thor", 110},

	"": {}, "banana": {}, "Unknown": {}, "NVIDIA Graphics Device": {}, "rtx 6000": {}, "rtx-4095": {}, "h1000": {},
	"thorn": {}, "NVIDIA GeForce GT 730": {}, "GeForce GTX 9800": {},
}

func TestFind(t *testing.T) {
	for name, want := range names {
		got, found := Find(name)
		if got != want || found != (want != Model{}) || OfModel(name) != want.Capability {
			t.Errorf("%q is %+v (%v), want %+v", name, got, found, want)
		}
	}
}

func TestEveryModelIsFoundByItsOwnName(t *testing.T) {
	for _, model := range Models() {
		if got, _ := Find("NVIDIA " + model.Name); got != model {
			t.Errorf("%+v is taken for %+v", model, got)
		}
		if model.Capability.Architecture() == "" {
			t.Errorf("%+v has no architecture", model)
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Capability{
		"sm_90": 90, "SM90": 90, "sm_90a": 90, "sm-100f": 100, "compute_120": 120,
		"8.6": 86, "\t12.1\n": 121, "sm_7.5": 75,
		"90": 0, "sm_": 0, "sm_9": 0, "sm_9000": 0, "8.10": 0, "8.": 0, "small": 0, "": 0,
	} {
		if got := Parse(text); got != want {
			t.Errorf("%q is %d, want %d", text, got, want)
		}
	}
}

func TestOfPCI(t *testing.T) {
	for device, want := range map[uint16]string{
		0x102d: "Tesla K80", 0x13f2: "Tesla M60", 0x13bd: "Tesla M10", 0x15f8: "Tesla P100", 0x1b38: "Tesla P40",
		0x1db1: "Tesla V100", 0x1eb8: "Tesla T4", 0x2184: "GTX 1660", 0x20b2: "A100", 0x2237: "A10G", 0x25b6: "A2",
		0x2330: "H100", 0x2335: "H200", 0x26b9: "L40S", 0x27b8: "L4", 0x2901: "B200", 0x3182: "B300",
		0x2b85: "RTX 5090", 0x2b00: "Thor", 0x2e12: "GB10",
		0x22a3: "an NVSwitch", 0x1091: "a Fermi", 0x3000: "a chip that is too new", 0: "nothing",
	} {
		if got := OfPCI(device); got != OfModel(want) {
			t.Errorf("%04x, which is %s, is %v", device, want, got)
		}
	}
}

func TestBranches(t *testing.T) {
	for _, c := range []struct {
		capability Capability
		branch     int
		want       bool
	}{
		{37, 470, true}, {37, 495, false}, {52, 580, true}, {52, 590, false}, {60, 595, false}, {70, 580, true},
		{70, 590, false}, {70, 615, false}, {75, 615, true}, {75, 900, true}, {90, 470, false}, {90, 525, true},
		{100, 535, false}, {100, 570, true}, {0, 595, true}, {70, 0, true}, {130, 535, true},
	} {
		if got := c.capability.Branches().Holds(c.branch); got != c.want {
			t.Errorf("branch %d holds code for %v: %v", c.branch, c.capability, got)
		}
	}
	volta := Capability(70)
	if volta.Toolkits().Holds(13000) || !volta.Toolkits().Holds(12090) || volta.Architecture() != "Volta" {
		t.Errorf("%v is %q, with CUDA %v", volta, volta.Architecture(), volta.Toolkits())
	}
	if !slices.IsSorted(Capabilities()) {
		t.Error("the table is out of order")
	}
}

func FuzzNames(f *testing.F) {
	for name := range names {
		f.Add(name)
	}
	all := Models()
	f.Fuzz(func(t *testing.T, name string) {
		model, found := Find(name)
		if found != slices.Contains(all, model) {
			t.Errorf("%q is %+v (%v)", name, model, found)
		}
		if c := Parse(name); Parse(c.String()) != c {
			t.Errorf("%q is %d, which does not read back", name, c)
		}
	})
}
