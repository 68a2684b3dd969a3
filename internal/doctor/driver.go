package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/driver"
	"cudafit/internal/host"
	"cudafit/internal/predict"
	"cudafit/internal/probe"
	"cudafit/internal/rootfs"
)

const reinstall = "reinstall the driver's libraries, of the same release as the kernel module"

func (e *examination) checkKernel() {
	h, err := host.Read(e.Config.DriverRoot)
	switch {
	case errors.Is(err, host.ErrNoDriver):
		e.add("kernel", Failure, err.Error(),
			"install NVIDIA's driver and run modprobe nvidia; dmesg says why a module does not load")
	case err != nil:
		e.add("kernel", Unknown, err.Error(), "check --driver-root, and driver_root in the settings")
	case h.Release == "":
		e.host = h
		e.add("kernel", OK, "the platform is "+string(h.Platform)+", whose driver names no release", "")
	default:
		e.host = h
		e.add("kernel", OK, "the module is of driver "+string(h.Release), "")
	}
}

func (e *examination) checkLibraries() {
	const check = "libraries"
	h := e.host
	if h.Set == nil {
		lack, known := errors.AsType[*host.Lack](h.Missing)
		if !known {
			lack = &host.Lack{Cause: h.Missing.Error(), Fix: reinstall}
		}
		e.add(check, Failure, lack.Cause, lack.Fix)
		return
	}
	dir := h.Root.HostPath(h.Set.Dir)
	e.hostCUDA = cmp.Or(h.Set.Note.CUDA, cudart.OfBranch(h.Release.Branch()))
	cuda, err := probe.Version(e.Prober.LoadHost(h.Set, probe.Request{}))
	switch {
	case errors.Is(err, probe.ErrNotTried): // the check of the probe says why
		e.add(check, OK, "those in "+dir+" match the module, by their names", "")
	case err != nil:
		e.add(check, Failure, "the libcuda in "+dir+" does not load: "+err.Error(), reinstall)
	default:
		e.hostCUDA = cuda
		e.add(check, OK, "those in "+dir+" match the module, and offer CUDA "+cuda.String(), "")
	}
	if h.Platform == driver.Linux {
		for _, member := range h.Set.Lacks() {
			name := member.Stem + "." + string(h.Release)
			e.add(check, Warning, name+" is missing, so PTX cannot be compiled with the host's set", reinstall)
		}
	}
	linked, err := h.Root.Stat(path.Join(h.Set.Dir, driver.LibcudaSONAME))
	if err != nil || linked.Same(h.Set.Libcuda()) {
		return
	}
	if _, release := driver.SplitName(path.Base(linked.Path)); release != "" && release != h.Set.Release {
		detail := fmt.Sprintf("%s there leads to release %s, so a program that cudafit does not serve may get error 803",
			driver.LibcudaSONAME, release)
		e.add(check, Warning, detail, "reboot, or reload the kernel module, to finish the driver's upgrade")
	}
}

func (e *examination) checkGPUs() {
	h := e.host
	if h.Platform != driver.Linux {
		return
	}
	if len(h.GPUs) == 0 {
		e.add("gpu", Failure, "the driver lists no GPU in "+h.ProcDir+"/gpus",
			"see what dmesg says of NVRM; in a virtual machine, attach the GPU")
		return
	}
	answers := map[int]probe.Device{}
	if nvml, ok := h.NVML(); ok {
		devices, err := e.Prober.Devices(h.Root.HostPath(nvml.Path))
		if err != nil && !errors.Is(err, probe.ErrNotTried) {
			e.add("gpu", Warning, "NVML did not answer, so the GPUs are judged by their model names: "+err.Error(),
				"run nvidia-smi, which says why")
		}
		for _, device := range devices {
			answers[device.Minor] = device
		}
	}
	for _, gpu := range h.GPUs {
		name := fmt.Sprintf("GPU %d (%s)", gpu.Minor, cmp.Or(gpu.Model, "unknown"))
		gpu.Brand = answers[gpu.Minor].Brand
		gpu.Capability = answers[gpu.Minor].Capability
		e.gpus = append(e.gpus, gpu)
		alone := h.ForPrediction([]driver.GPU{gpu})
		last := alone.GPUs[0].Capability.Branches().Last
		switch outcome := predict.Outcome(alone, predict.Set{Own: true}, predict.Work{}); {
		case outcome.Fails():
			e.add("gpu", Failure, outcome.Text, "install a driver of a branch that supports it")
		case last != 0 && gpu.RunsCompat(driver.Note{}):
			e.add("gpu", OK, fmt.Sprintf("%s supports forward compatibility up to branch %d, and runtimes up to CUDA %v",
				name, last, driver.CUDA(alone.GPUs[0].Capability.Toolkits().Last)), "")
		case !gpu.Identified():
			e.add("gpu", Warning, name+" is of an unknown model, so no compat is chosen for it",
				"install the driver's libnvidia-ml, and run nvidia-smi once")
		case !gpu.RunsCompat(driver.Note{}):
			e.add("gpu", Warning,
				name+" does not support forward compatibility (error 804), so it always gets the host's libraries",
				"for a newer CUDA, upgrade the host's driver")
		default:
			e.add("gpu", OK, name+" supports forward compatibility", "")
		}
	}
}

// checkNodes only warns, since the driver's tools make the nodes when they are first needed.
func (e *examination) checkNodes() {
	if e.host.Platform != driver.Linux {
		return
	}
	const fix = "as root, run: nvidia-modprobe -u -c 0 && nvidia-smi"
	names := []string{"nvidiactl", "nvidia-uvm"}
	for _, gpu := range e.host.Usable() {
		names = append(names, fmt.Sprint("nvidia", gpu.Minor))
	}
	var missing []string
	for _, name := range names {
		if _, err := os.Stat(path.Join(e.host.DevDir, name)); err != nil {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		e.add("nodes", Warning, e.host.DevDir+" lacks "+strings.Join(missing, ", "), fix)
	}
}

// checkProbe has the probe load a file in its jail. Any file will do: what counts is that the jail stood.
func (e *examination) checkProbe() {
	const check, loss = "probe", "; compat libraries are judged by their notes alone, and verify rejects them all"
	machine, err := rootfs.Open("/")
	var file rootfs.Node
	if err == nil {
		defer machine.Close()
		file, err = machine.Stat(e.Prober.Path)
	}
	if err != nil {
		e.add(check, Warning, e.Prober.Path+" is missing"+loss, "reinstall cudafit, whose programs belong together")
		return
	}
	_, err = e.Prober.Load(machine, file, probe.Request{})
	switch {
	case !errors.Is(err, probe.ErrNotTried):
		e.add(check, OK, "it can be confined", "")
	case os.Geteuid() != 0:
		e.add(check, Warning, "for this user "+err.Error()+loss,
			"allow unprivileged user namespaces (sysctl user.max_user_namespaces); "+
				"a hook that runs as root needs none, so check that with sudo")
	default:
		e.add(check, Warning, err.Error()+loss,
			"let cudafit make mount and pid namespaces (CAP_SYS_ADMIN) and set a seccomp filter, on a host with glibc")
	}
}
