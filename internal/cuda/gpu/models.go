package gpu

// products lists the models by capability and product line. A name stands for all that begin with it,
// so "A100" covers "A100-SXM4-80GB" and "3080" covers "3080 Ti Laptop GPU". Where one name begins
// another, the longer one counts. A name that NVIDIA gave to chips of several architectures, such as
// GT 730, is left out.
var products = []struct {
	capability Capability
	line       string
	names      []string
}{
	{30, "Tesla", []string{"K10"}},
	{30, "GRID", []string{"K520"}},
	{30, "Quadro", []string{"K420", "K600", "K2000", "K4000", "K4200", "K5000"}},
	{30, "GeForce GTX", []string{"650", "680", "690", "760", "770"}},
	{35, "Tesla", []string{"K20", "K40"}},
	{35, "Quadro", []string{"K5200", "K6000"}},
	{35, "GeForce GTX", []string{"TITAN Black", "TITAN Z"}},
	{37, "Tesla", []string{"K80"}},

	{50, "Tesla", []string{"M10"}},
	{50, "Quadro", []string{"K620", "K1200", "K2200", "M1000M", "M1200", "M2000M"}},
	{50, "GeForce GTX", []string{"745", "750", "850M", "950M", "960M"}},
	{52, "Tesla", []string{"M4", "M6", "M40", "M60"}},
	{52, "Quadro", []string{"M2000", "M2200", "M3000M", "M4000", "M5000", "M6000"}},
	{52, "GeForce GTX", []string{"950", "960", "965M", "970", "980", "TITAN X"}},

	{60, "Tesla", []string{"P100"}},
	{60, "Quadro", []string{"GP100"}},
	{61, "Tesla", []string{"P4", "P6", "P10", "P40"}},
	{61, "Quadro", []string{
		"P400", "P500", "P520", "P600", "P620", "P1000", "P2000", "P2200", "P3000", "P3200", "P4000", "P4200",
		"P5000", "P5200", "P6000",
	}},
	{61, "GeForce GTX", []string{"1050", "1060", "1070", "1080"}},
	{61, "GeForce", []string{"GT 1030", "MX150", "MX230", "MX250", "MX330", "MX350"}},
	{61, "", []string{"TITAN X (Pascal)", "TITAN Xp"}},

	{70, "Tesla", []string{"V100", "V100S", "PG500", "PG503"}},
	{70, "Quadro", []string{"GV100"}},
	{70, "", []string{"TITAN V"}},
	{72, "Jetson", []string{"Xavier"}},

	{75, "Tesla", []string{"T4", "T10"}},
	{75, "", []string{
		"T4G", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000", "TITAN RTX",
		"Quadro RTX 3000", "Quadro RTX 4000", "Quadro RTX 5000", "Quadro RTX 6000", "Quadro RTX 8000",
	}},
	{75, "GeForce GTX", []string{"1630", "1650", "1660"}},
	{75, "GeForce RTX", []string{"2060", "2070", "2080"}},
	{75, "GeForce", []string{"MX450", "MX550"}},

	{80, "", []string{"A30", "A100", "A800", "AX800", "PG506", "PG509"}},
	{86, "", []string{"A2", "A10", "A10G", "A16", "A40"}},
	{86, "RTX", []string{"A400", "A500", "A1000", "A2000", "A3000", "A4000", "A4500", "A5000", "A5500", "A6000"}},
	{86, "GeForce RTX", []string{"2050", "3050", "3060", "3070", "3080", "3090"}},
	{86, "GeForce", []string{"MX570"}},
	{87, "Jetson", []string{"Orin"}},

	{89, "", []string{"L2", "L4", "L20", "L40", "L40S"}},
	{89, "RTX", []string{
		"500 Ada", "1000 Ada", "2000 Ada", "2000E Ada", "3000 Ada", "3500 Ada", "4000 Ada", "4500 Ada", "5000 Ada",
		"5880 Ada", "6000 Ada",
	}},
	{89, "GeForce RTX", []string{"3050 A", "4050", "4060", "4070", "4080", "4090"}},

	{90, "", []string{"H20", "H100", "H200", "H800", "GH200"}},

	{100, "", []string{"B100", "B200", "GB200"}},
	{103, "", []string{"B300", "GB300"}},
	{107, "", []string{"R100", "R200", "VR200", "Rubin"}},
	{110, "Jetson", []string{"Thor"}},
	{120, "RTX", []string{
		"PRO 500", "PRO 1000", "PRO 2000", "PRO 3000", "PRO 4000", "PRO 4500", "PRO 5000", "PRO 6000", "6000D",
	}},
	{120, "GeForce RTX", []string{"5050", "5060", "5070", "5080", "5090"}},
	{121, "", []string{"GB10"}},
}
