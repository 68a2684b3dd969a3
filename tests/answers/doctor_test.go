package answers_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/doctor"
	"cudafit/tests/rig"
)

// system is the tree whose engines and CDI specs doctor is shown.
func (u *user) system() string {
	u.Must(os.MkdirAll(u.Work+"/system", 0o755))
	return u.Work + "/system"
}

func (u *user) install(program string) {
	u.WriteFile(u.system()+program, "#!/bin/sh\n")
	u.Must(os.Chmod(u.system()+program, 0o755))
}

func (u *user) spec(name, edits string) {
	u.WriteFile(u.system()+"/etc/cdi/"+name, "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n- name: all\n  containerEdits:\n    "+edits+"\n")
}

func (u *user) mountSpec(name, release string) {
	u.spec(name, "mounts: [{hostPath: "+u.LibDir+"/libcuda.so."+release+", containerPath: /x}]")
}

func (u *user) setUpPodman() {
	u.install("/usr/bin/podman")
	u.install("/opt/oci-hook")
	u.exec(u.Program("cudafit"), "setup", "podman", "--root", u.system(), "--hook-path", "/opt/oci-hook").exits(0)
}

func TestDoctor(t *testing.T) {
	for name, test := range map[string]struct {
		build   func(*user)
		finding string // its check and status
		says    string
	}{
		"sound libraries": {func(u *user) { u.Real = true; u.Host(rig.Newest) }, "libraries ok", "CUDA 13.2"},
		"no module":       {func(u *user) { u.Must(os.Remove(u.DriverRoot + "/proc/driver/nvidia/version")) }, "kernel failure", "modprobe"},
		"unread banner":   {func(u *user) { u.Banner("NVRM version: ?") }, "kernel unknown", "no driver version"},
		"upgraded on disk": {func(u *user) {
			u.Must(os.RemoveAll(u.HostLibs))
			u.InstallAt(rig.Newest, u.HostLibs)
		}, "libraries failure", rig.Newest + " reboot"},
		"upgraded beside": {func(u *user) { u.InstallAt(rig.Newest, u.HostLibs) }, "libraries warning", "803"},
		"no JIT":          {func(u *user) { u.Must(os.Remove(u.HostLibs + "/libnvidia-nvvm.so." + rig.Mid)) }, "libraries warning", "nvvm"},
		"H100":            {func(*user) {}, "gpu ok", rig.H100},
		"GeForce":         {func(u *user) { u.GPU(1, rig.GeForce) }, "gpu warning", "804"},
		"no GPU":          {func(u *user) { u.Must(os.RemoveAll(u.DriverRoot + "/proc/driver/nvidia/gpus")) }, "gpu failure", "dmesg"},
		"no nodes":        {func(u *user) { u.WriteFile(u.DriverRoot+"/dev/nvidiactl", "") }, "nodes warning", "nvidia-uvm, nvidia0"},
		"probe confined":  {(*user).NeedUserNamespaces, "probe ok", "confined"},
		"no namespaces":   {(*user).forbidNamespaces, "probe warning", "notes alone"},
		"bare podman":     {func(u *user) { u.install("/usr/bin/podman") }, "engine failure", "cudafit setup podman"},
		"podman set up":   {(*user).setUpPodman, "engine ok", "zz-cudafit.json"},
		"hook gone":       {func(u *user) { u.setUpPodman(); u.Must(os.Remove(u.system() + "/opt/oci-hook")) }, "engine failure", "cannot be run"},
		"fresh spec":      {func(u *user) { u.mountSpec("nvidia.yaml", rig.Mid) }, "cdi ok", "up to date"},
		"stale spec":      {func(u *user) { u.mountSpec("nvidia.yaml", rig.Old) }, "cdi failure", "driver " + rig.Old},
		"node gone":       {func(u *user) { u.spec("nvidia.yaml", "deviceNodes: [{path: /dev/nvidia7}]") }, "cdi failure", "nvidia-ctk cdi generate"},
		"node renumbered": {func(u *user) {
			u.Symlink(os.DevNull, u.system()+"/dev/nvidia-uvm")
			u.spec("nvidia.yaml", "deviceNodes: [{path: /dev/nvidia-uvm, major: 509}]")
		}, "cdi failure", "509:0"},
		"two specs":   {func(u *user) { u.mountSpec("a.yaml", rig.Mid); u.mountSpec("b.yaml", rig.Mid) }, "cdi failure", "remove one"},
		"broken spec": {func(u *user) { u.WriteFile(u.system()+"/var/run/cdi/x.json", "{") }, "cdi warning", "no CDI spec"},
		"another vendor's": {func(u *user) {
			u.WriteFile(u.system()+"/etc/cdi/x.yaml",
				"cdiVersion: 0.5.0\nkind: a.example/b\ndevices: [{name: c, containerEdits: {mounts: [{hostPath: /gone}]}}]\n")
		}, "cdi ok", "no spec"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUser(t)
			u.Host(rig.Mid)
			test.build(u)
			code := map[string]int{"failure": 1, "unknown": 2}[strings.Fields(test.finding)[1]]
			findings := decode[doctor.Report](u.cudafit("doctor", "--json", "--root", u.system()).exits(code)).Findings
			if !slices.ContainsFunc(findings, func(f doctor.Finding) bool {
				return f.Check+" "+string(f.Status) == test.finding && strings.Contains(string(f.Detail+" "+f.Fix), test.says)
			}) {
				t.Errorf("no %q that says %q in %+v", test.finding, test.says, findings)
			}
			for _, f := range findings {
				equal(t, "whether a fix comes with "+string(f.Detail), f.Fix != "", f.Status != doctor.OK)
			}
		})
	}
}

func TestDoctorJudgesCompatDirsAndTheStore(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.InstallAt(rig.Old, u.Work+"/older")
	u.InstallAt(rig.Newest, u.Work+"/newer")
	u.WriteFile(u.Work+"/config.toml", fmt.Sprintf(
		"compat_dirs = ['%[1]s/older', '%[1]s/newer', '%[1]s/none', '%[1]s/system']\ncompat_store = '%[1]s/store'\n", u.Work))
	flags := []string{"--config", "config.toml", "--root", u.system()}
	u.cudafit("doctor", flags...).exits(0).prints(
		rig.Old+" is of no use: it is older than the host", rig.Newest+" (CUDA 13.2) can serve",
		"none is of no use: it is no directory", "system is of no use: it holds no libcuda")

	u.cudafit("compat add", "--config", "config.toml", u.Work+"/newer").exits(0)
	u.cudafit("doctor", flags...).exits(0).prints("ok store the stored release " + rig.Newest + " serves")
	u.GPU(0, rig.GeForce)
	u.cudafit("doctor", flags...).exits(0).prints(rig.Newest+" is of no use: GPU 0", "cudafit compat remove "+rig.Newest)
}

func TestDoctorNamesTheBadLineOfTheSettings(t *testing.T) {
	u := newUser(t)
	u.Host(rig.Mid)
	u.WriteFile(u.Work+"/config.toml", "strict = true\nmetod = \"auto\"\n")
	u.cudafit("doctor", "--config", "config.toml", "--root", u.system()).exits(1).prints("failure settings", "line 2", "fix: correct", "ok kernel")
}
