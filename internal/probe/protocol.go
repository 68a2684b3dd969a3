// Package probe asks the program cuda-probe about a library, one short-lived process for each.
package probe

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"cudafit/internal/cuda/gpu"
	"cudafit/internal/driver"
	"cudafit/internal/paths"
	"cudafit/internal/probe/jail"
)

// Program is the probe's file name. It is installed beside the hook.
const Program = paths.Probe

// The probe's first argument. The second, if any, is a Request as JSON.
const (
	ModeConfine  = "confine"  // start ModeConfined in a jail around the library at LibraryFD
	ModeConfined = "confined" // load that library
	ModeHost     = "host"     // load the host's own libcuda, which is trusted
	ModeNVML     = "nvml"     // list the GPUs through the host's own NVML
)

// LibraryFD is the descriptor of the library that ModeConfine is to load.
const LibraryFD = 3

// Ready is the line that the probe prints once it is confined and before it loads anything. It is
// the last output that can be trusted. An Answer follows, as one line of JSON.
const Ready = "ready\n"

// Request says what to find out beyond the CUDA version.
type Request struct {
	Library  string   `json:"library,omitempty"`   // path of a trusted library
	Symbols  []string `json:"symbols,omitempty"`   // entry points to ask cuGetProcAddress for
	OpenOnly bool     `json:"open_only,omitempty"` // it is no libcuda
	GPU      *GPU     `json:"gpu,omitempty"`       // if set, call cuInit with this access
}

// GPU is what a jail gets so that cuInit can run in it.
type GPU = jail.GPU

func (r Request) plain() bool {
	return r.Library == "" && len(r.Symbols) == 0 && r.GPU == nil && !r.OpenOnly
}

func (r Request) args(mode string) []string {
	if r.plain() {
		return []string{mode}
	}
	text, _ := json.Marshal(r) // it holds only strings
	return []string{mode, string(text)}
}

// Answer is what the probe found. That of an image's library is untrusted.
type Answer struct {
	Error   string      `json:"error,omitempty"`
	Status  int         `json:"status,omitempty"` // of cuDriverGetVersion
	CUDA    driver.CUDA `json:"cuda,omitempty"`
	Symbols []string    `json:"symbols,omitempty"` // those that were asked for and are offered
	Init    int         `json:"init,omitempty"`    // status of cuInit
	Devices []Device    `json:"devices,omitempty"`
}

// StubStatus is CUDA_ERROR_STUB_LIBRARY, the stub's answer to every call.
const StubStatus = 34

// Device is a GPU as NVML sees it.
type Device struct {
	Minor      int            `json:"minor"`
	UUID       string         `json:"uuid"`
	Brand      driver.Brand   `json:"brand"`
	Capability gpu.Capability `json:"capability,omitempty"`
	Layout     Layout         `json:"layout,omitzero"`
}

// ErrCrash is the fault of a library that ends the probe.
var ErrCrash = errors.New("it crashes, or goes past the probe's limits, when it is loaded")

// ParseOutput interprets all that a probe printed. late says that it was cut off.
func ParseOutput(output []byte, late bool) (Answer, error) {
	rest, ready := bytes.CutPrefix(output, []byte(Ready))
	var answer Answer
	err := json.Unmarshal(rest, &answer)
	switch {
	case !ready && answer.Error != "":
		return Answer{}, fmt.Errorf("%w: %s", ErrNotTried, answer.Error)
	case late:
		return Answer{}, ErrOutOfTime
	case !ready:
		return Answer{}, fmt.Errorf("%w: it did not come up", ErrNotTried)
	case err != nil:
		return Answer{}, ErrCrash
	case answer.Error != "":
		return Answer{}, errors.New(answer.Error)
	}
	return answer, nil
}

// Version takes the result of a load, and gives the library's CUDA version if its answer is sound.
func Version(answer Answer, err error) (driver.CUDA, error) {
	if err != nil {
		return 0, err
	}
	if answer.Status != 0 || !answer.CUDA.Valid() {
		return 0, fmt.Errorf("its cuDriverGetVersion gives status %d and version %d", answer.Status, int(answer.CUDA))
	}
	return answer.CUDA, nil
}
