package cudart

import (
	"strconv"

	"cudafit/internal/driver"
)

// branches gives the CUDA version of each branch of the Linux driver, oldest first. It is no map,
// which the hook would have to build at every start.
var branches = [...]struct {
	number int
	cuda   driver.CUDA
}{
	{384, 9000}, {387, 9010}, {390, 9010}, {396, 9020},
	{410, 10000}, {415, 10000}, {418, 10010}, {430, 10010}, {435, 10010}, {440, 10020},
	{450, 11000}, {455, 11010}, {460, 11020}, {465, 11030}, {470, 11040},
	{495, 11050}, {510, 11060}, {515, 11070}, {520, 11080},
	{525, 12000}, {530, 12010}, {535, 12020}, {545, 12030}, {550, 12040},
	{555, 12050}, {560, 12060}, {565, 12070}, {570, 12080}, {575, 12090},
	{580, 13000}, {590, 13010}, {595, 13020}, {610, 13030}, {615, 13040}, {620, 13050},
}

// Branches lists the driver branches whose CUDA version is known, oldest first.
func Branches() []int {
	var numbers []int
	for _, branch := range branches {
		numbers = append(numbers, branch.number)
	}
	return numbers
}

// OfBranch is the CUDA version of a driver branch's own libcuda, or 0 if it is not known.
func OfBranch(number int) driver.CUDA {
	for _, branch := range branches {
		if branch.number == number {
			return branch.cuda
		}
	}
	return 0
}

// DriverFor names the drivers that support a runtime in full.
func DriverFor(runtime driver.CUDA) string {
	for _, branch := range branches {
		if branch.cuda >= runtime {
			return "driver branch " + strconv.Itoa(branch.number) + " or later"
		}
	}
	return "a driver for CUDA " + runtime.String()
}
