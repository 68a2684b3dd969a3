package gpu

// chips gives the PCI device ids of each family of chips, from Kepler on. NVIDIA hands ids out in
// blocks, one to a chip, so a card that is newer than this table is found too if its chip is here.
var chips = []struct {
	first, last uint16
	capability  Capability
}{
	{0x0fc0, 0x0fff, 30},  // GK107
	{0x1000, 0x102c, 35},  // GK110
	{0x102d, 0x102d, 37},  // GK210
	{0x102e, 0x103f, 35},  // GK110
	{0x1180, 0x11ff, 30},  // GK104, GK106
	{0x1280, 0x12bf, 35},  // GK208
	{0x1340, 0x13bf, 50},  // GM108, GM107
	{0x13c0, 0x143f, 52},  // GM204, GM206
	{0x15c0, 0x15ff, 60},  // GP100
	{0x1600, 0x167f, 52},  // GM204, GM206
	{0x1700, 0x173f, 60},  // GP100
	{0x1740, 0x17bf, 50},  // GM108, GM107
	{0x17c0, 0x17ff, 52},  // GM200
	{0x1b00, 0x1d7f, 61},  // GP102 to GP108
	{0x1d80, 0x1dff, 70},  // GV100
	{0x1e00, 0x1fff, 75},  // TU102 to TU106, TU117
	{0x2080, 0x20ff, 80},  // GA100
	{0x2180, 0x21ff, 75},  // TU116
	{0x2200, 0x227f, 86},  // GA102
	{0x2300, 0x23ff, 90},  // GH100
	{0x2400, 0x25ff, 86},  // GA103 to GA107
	{0x2680, 0x28ff, 89},  // AD102 to AD107
	{0x2900, 0x29ff, 100}, // GB100, GB102
	{0x2b00, 0x2b7f, 110}, // GB10B, which is Thor
	{0x2b80, 0x2dff, 120}, // GB202 to GB207
	{0x2e00, 0x2e7f, 121}, // GB20B, which is sold as GB10
	{0x2f00, 0x2f7f, 120}, // GB205
	{0x3180, 0x327f, 103}, // GB110, GB112
}

// OfPCI is the capability of the GPU with the given PCI device id, whose vendor must be NVIDIA (10de).
func OfPCI(device uint16) Capability {
	for _, chip := range chips {
		if chip.first <= device && device <= chip.last {
			return chip.capability
		}
	}
	return 0
}
