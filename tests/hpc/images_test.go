package hpc_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"cudafit/internal/report"
	"cudafit/tests/enginerig"
	"cudafit/tests/rig"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// asUser gives a command's output and its exit code.
func asUser(n *enginerig.Machine, argv ...string) string {
	return n.Exec(n.AsUser(append([]string{"sh", "-c", `"$@" 2>&1; echo "exit $?"`, "-"}, argv...)...)...)
}

func TestAUserReadsSquashedImages(t *testing.T) {
	const unusual = "/srv/a b/driver" // only the image's variables lead there
	n := newNode(t, false)
	n.Install(rig.Newest, unusual)
	n.Write("/etc/environment", "PATH=/usr/bin\nLD_LIBRARY_PATH="+unusual+"\n")
	images := map[string][]string{}
	for name, flags := range map[string]string{"gzip": "", "lzo": "-comp lzo -noD", "zstd": "-comp zstd", "xz": "-comp xz"} {
		file := "/dev/shm/" + name + ".sqsh"
		images[file] = append([]string{n.Tool("mksquashfs"), n.Rootfs, file, "-all-root", "-quiet"}, strings.Fields(flags)...)
	}
	n.SetFile("/dev/shm/image.def", "Bootstrap: localimage\nFrom: "+n.Rootfs+
		"\n%environment\n\texport BASE=\"/srv/a b\"\n\texport LD_LIBRARY_PATH=\"${UNSET:-$BASE}/driver\" # ours\n")
	images["/dev/shm/image.sif"] = []string{n.Tool("apptainer/bin/apptainer"), "--silent", "build", "/dev/shm/image.sif",
		"/dev/shm/image.def"}

	for file, build := range images {
		n.Exec(build...)
		n.Exec("chmod", "644", file)
		contains(t, asUser(n, "cudafit", "explain", file), "compat "+rig.Newest, unusual, "exit 0")
		n.Exec("sh", "-c", `head -c $(($(stat -c %s "$0") / 2)) "$0" >"$0.cut"`, file)
		contains(t, asUser(n, "cudafit", "explain", file+".cut"), "cut short", "exit 2")
	}

	n.Compat(rig.Newest)
	n.Exec(n.Tool("mksquashfs"), n.Rootfs, "/dev/shm/compat.sqsh", "-quiet")
	n.Exec(n.Tool("apptainer/bin/apptainer"), "--silent", "build", "/dev/shm/compat.sif", n.Rootfs)
	for _, file := range []string{"/dev/shm/compat.sqsh", "/dev/shm/compat.sif"} {
		store := enginerig.UserHome + "/store" + file[len(file)-4:]
		contains(t, asUser(n, "cudafit", "compat", "add", "--compat-store", store, file), "exit 0")
		n.Exec("cmp", store+"/"+rig.Newest+"/lib/libcuda.so."+rig.Newest, n.Path(rig.CompatDir+"/libcuda.so."+rig.Newest))
	}
}

func TestRunIsInTheUsersSummary(t *testing.T) {
	n := newNode(t, false)
	n.CopyAt(rig.Old, n.Work+"/old")
	n.Exec(n.AsUser("SLURM_JOB_ID=42", "LD_LIBRARY_PATH="+n.Work+"/old", "cudafit", "run", "--", "true")...)
	log := n.ReadLog(n.File(userLog))
	if len(log) != 1 || log[0].Container.ID != "slurm-42" || log[0].Effect != report.Mended {
		t.Fatalf("the log holds %+v", log)
	}
	contains(t, asUser(n, "cudafit", "log", "--summary"), "/bin/true", "exit 0")
}

func TestASquashfsThatClaimsAHugeLinkIsRefused(t *testing.T) {
	n := newNode(t, false)
	const target = "the-links-target"
	n.Link(target, "/etc/link")
	file := n.Work + "/image.sqsh"
	n.Sh(n.Tool("mksquashfs"), n.Rootfs, file, "-noI", "-quiet")
	content, err := os.ReadFile(file)
	n.Must(err)
	copy(content[bytes.Index(content, []byte(target))-4:], "\xff\xff\xff\xff")
	n.WriteFile(file, string(content))
	contains(t, asUser(n, "cudafit", "explain", file), "its squashfs is corrupt\nexit 2")
}
