package jail

import (
	"errors"
	"fmt"
	"os"
	"sort"

	"golang.org/x/sys/unix"
)

const maxThreads = 32

// Lock is the probe's own part, before it loads the library. gpu says whether cuInit is to run.
func Lock(gpu bool) error {
	if unix.Access("/proc/self/exe", 0) == nil || unix.Access(Library, 0) != nil || os.Getpid() != 1 {
		return errors.New("not in the jail")
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil { // no crash reaches the host's core handler
		return os.NewSyscallError("prctl", err)
	}
	if err := setLimits(gpu); err != nil {
		return err
	}
	return installFilter(gpu)
}

// What a library may take beyond what the probe has already.
const (
	maxData    = 48 * mib
	maxGPUData = 1024 * mib // cuInit reserves far more than it touches, and more for each GPU
)

// dataInUse finds what already counts against RLIMIT_DATA, most of it stacks and heap that Go has only reserved.
// The jail has no /proc to ask, so it looks for the lowest limit under which one more page can be had.
func dataInUse() (uint64, error) {
	var old unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &old); err != nil {
		return 0, os.NewSyscallError("getrlimit", err)
	}
	const step = 2 * mib
	steps := sort.Search(256, func(steps int) bool {
		_ = unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: uint64(steps+1) * step, Max: old.Max}) // else the old one holds
		page, err := unix.MmapPtr(-1, 0, nil, 1, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		_ = unix.Setrlimit(unix.RLIMIT_DATA, &old)
		return err == nil && unix.MunmapPtr(page, 1) == nil
	})
	return uint64(steps) * step, nil
}

// setLimits only ever lowers a limit. RLIMIT_DATA is the one that bites; Go and glibc reserve so
// much address space that RLIMIT_AS can only be a backstop, and cuInit reserves far more.
// RLIMIT_CPU lies beyond every time-out, since being killed by it would look like a crash.
func setLimits(gpu bool) error {
	used, err := dataInUse()
	if err != nil {
		return err
	}
	limits := map[int]uint64{
		unix.RLIMIT_DATA: used + maxData, unix.RLIMIT_AS: 3072 * mib, unix.RLIMIT_STACK: 8 * mib, unix.RLIMIT_CPU: 30,
		unix.RLIMIT_CORE: 0, unix.RLIMIT_NOFILE: 1024, unix.RLIMIT_NPROC: 8192,
	}
	if os.Getuid() >= firstOwnID {
		limits[unix.RLIMIT_NPROC] = maxThreads
	}
	if gpu {
		limits[unix.RLIMIT_DATA] = used + maxGPUData
		delete(limits, unix.RLIMIT_AS)
	}
	for resource, value := range limits {
		var limit unix.Rlimit
		err := unix.Getrlimit(resource, &limit)
		if err == nil {
			value = min(value, limit.Max)
			err = unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: value})
		}
		if err != nil {
			return fmt.Errorf("set resource limit %d: %w", resource, err)
		}
	}
	return nil
}
