package cudalib

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/probe"
)

// Devices lists the GPUs that NVML can reach. One that the device cgroup denies is left out.
func Devices(path string) probe.Answer {
	lib, err := open(path)
	if err != nil {
		return probe.Answer{Error: err.Error()}
	}
	if status := lib.call("nvmlInit_v2"); status != 0 {
		return probe.Answer{Error: fmt.Sprintf("nvmlInit gave error %d", status)}
	}
	var count uint32
	if status := lib.call("nvmlDeviceGetCount_v2", uintptr(unsafe.Pointer(&count))); status != 0 {
		return probe.Answer{Error: fmt.Sprintf("nvmlDeviceGetCount gave error %d", status)}
	}
	var answer probe.Answer
	for index := range uintptr(count) {
		var handle uintptr
		var minor, brand uint32
		if lib.call("nvmlDeviceGetHandleByIndex_v2", index, uintptr(unsafe.Pointer(&handle))) != 0 ||
			lib.call("nvmlDeviceGetMinorNumber", handle, uintptr(unsafe.Pointer(&minor))) != 0 {
			continue
		}
		lib.call("nvmlDeviceGetBrand", handle, uintptr(unsafe.Pointer(&brand))) // on failure it stays unknown
		var majorVersion, minorVersion int32                                    // likewise
		lib.call("nvmlDeviceGetCudaComputeCapability", handle,
			uintptr(unsafe.Pointer(&majorVersion)), uintptr(unsafe.Pointer(&minorVersion)))
		answer.Devices = append(answer.Devices, probe.Device{
			Minor: int(minor), UUID: lib.uuid(handle), Brand: driver.Brand(brand),
			Capability: gpu.New(int(majorVersion), int(minorVersion)),
			Layout:     probe.Layout{Index: int(index), MIG: lib.instances(handle)},
		})
	}
	return answer
}

// instances lists a GPU's MIG devices. Their numbers may have gaps.
func (l library) instances(card uintptr) []probe.MIGInstance {
	var enabled, pending, slots uint32
	status := l.call("nvmlDeviceGetMigMode", card, uintptr(unsafe.Pointer(&enabled)), uintptr(unsafe.Pointer(&pending)))
	if status != 0 || enabled == 0 {
		return nil
	}
	if l.call("nvmlDeviceGetMaxMigDeviceCount", card, uintptr(unsafe.Pointer(&slots))) != 0 {
		return nil
	}
	var instances []probe.MIGInstance
	for index := range uintptr(slots) {
		var handle uintptr
		var gi, ci uint32
		if l.call("nvmlDeviceGetMigDeviceHandleByIndex", card, index, uintptr(unsafe.Pointer(&handle))) == 0 &&
			l.call("nvmlDeviceGetGpuInstanceId", handle, uintptr(unsafe.Pointer(&gi))) == 0 &&
			l.call("nvmlDeviceGetComputeInstanceId", handle, uintptr(unsafe.Pointer(&ci))) == 0 {
			instances = append(
				instances,
				probe.MIGInstance{
					Index:           int(index),
					UUID:            l.uuid(handle),
					GPUInstance:     int(gi),
					ComputeInstance: int(ci),
				},
			)
		}
	}
	return instances
}

func (l library) uuid(handle uintptr) string {
	var text [96]byte // NVML_DEVICE_UUID_V2_BUFFER_SIZE; on failure it stays empty
	l.call("nvmlDeviceGetUUID", handle, uintptr(unsafe.Pointer(&text[0])), uintptr(len(text)))
	return unix.ByteSliceToString(text[:])
}
