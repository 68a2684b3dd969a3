// Package cudalib calls into libcuda and NVML. Only the probe links it: purego makes a program dynamic.
package cudalib

import (
	"fmt"
	"unsafe"

	"github.com/ebitengine/purego"

	"cudafit/internal/driver"
	"cudafit/internal/probe"
)

// library is a handle from dlopen.
type library uintptr

// missing is the status of a function that the library lacks. No real status is negative.
const missing = -1

// nvmlDriverNotLoaded is the answer of the toolkit's stub of NVML to every call.
const nvmlDriverNotLoaded = 9

func open(path string) (library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return 0, fmt.Errorf("dlopen: %w", err)
	}
	return library(handle), nil
}

// call calls a C function that returns an int.
//
//go:uintptrescapes
func (l library) call(name string, args ...uintptr) int {
	function, err := purego.Dlsym(uintptr(l), name)
	if err != nil {
		return missing
	}
	status, _, _ := purego.SyscallN(function, args...)
	return int(int32(status))
}

// Examine loads a libcuda and answers the request. Of an NVML it only tells whether it is the stub.
func Examine(path string, request probe.Request) probe.Answer {
	lib, err := open(path)
	if err != nil {
		return probe.Answer{Error: err.Error()}
	}
	if request.OpenOnly {
		return probe.Answer{}
	}
	var version int32
	answer := probe.Answer{Status: lib.call("cuDriverGetVersion", uintptr(unsafe.Pointer(&version)))}
	if answer.Status == missing && lib.call("nvmlInit_v2") == nvmlDriverNotLoaded {
		return probe.Answer{Status: probe.StubStatus}
	}
	if answer.Status == missing {
		return probe.Answer{Error: "it has no cuDriverGetVersion"}
	}
	if answer.Status != 0 {
		return answer
	}
	answer.CUDA = driver.CUDA(version)
	for _, symbol := range request.Symbols {
		if lib.offers(symbol, version) {
			answer.Symbols = append(answer.Symbols, symbol)
		}
	}
	if request.GPU != nil {
		answer.Init = lib.call("cuInit", 0)
	}
	return answer
}

// offers asks as the CUDA runtime does. Names with a suffix such as _v2, and drivers before CUDA
// 11.3, are served by the exported symbols alone.
func (l library) offers(symbol string, version int32) bool {
	name := append([]byte(symbol), 0)
	var function uintptr
	var found int32
	status := l.call("cuGetProcAddress_v2", uintptr(unsafe.Pointer(&name[0])), uintptr(unsafe.Pointer(&function)),
		uintptr(version), 0, uintptr(unsafe.Pointer(&found)))
	if status == missing {
		status = l.call(
			"cuGetProcAddress",
			uintptr(unsafe.Pointer(&name[0])),
			uintptr(unsafe.Pointer(&function)),
			uintptr(version),
			0,
		)
	}
	if status == 0 && function != 0 {
		return true
	}
	_, err := purego.Dlsym(uintptr(l), symbol)
	return err == nil && len(symbol) > 2 && symbol[:2] == "cu" && symbol[2] >= 'A' && symbol[2] <= 'Z' // not libc's
}
