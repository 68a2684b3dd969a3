package hook_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"cudafit/tests/rig"
)

// The packages that hold guards.
const (
	jail      = "internal/probe/jail"
	mounting  = "internal/rootfs/mount"
	planning  = "internal/plan"
	probing   = "internal/probe"
	probeMain = "cmd/cuda-probe"
	rooted    = "internal/rootfs"
)

var (
	// Paths still begin at the rootfs, so that a hook without this guard reaches only where a test's links lead.
	followLinksOut = []cut{
		replace(rooted, "", "unix.Openat2", `func(dir int, p string, how *unix.OpenHow) (int, error) {
			how.Resolve = 0
			return unix.Openat2(dir, "./"+p, how)
		}`),
		shortCircuit(rooted, "Root.Stat", `if fd, err := r.lookup(unsafePath); err == nil {
			defer unix.Close(fd)
			return r.describe(fd, unsafePath+"/.")
		}`),
	}
	noPinning = shortCircuit(rooted, "Root.pin", "return r.lookupEntry(n.Path)")
	anyOwner  = shortCircuit(rooted, "Editor.Owns", "return true")
	noFilter  = shortCircuit(jail, "installFilter", "return nil")
	// The probe checks for itself that it is in a jail, which would hide the loss of a part of it.
	anyJail = []cut{
		replace(jail, "Lock", "unix.Access", `func(p string, _ uint32) error {
			if p == Library {
				return nil
			}
			return os.ErrNotExist
		}`),
		replace(jail, "Lock", "os.Getpid", "func() int { return 1 }"),
	}
	noChroot = append([]cut{
		replace(jail, "", "unix.Chroot", "func(string) error { return nil }"),
		replace(jail, "", "syscall.ForkExec", `func(_ string, argv []string, attr *syscall.ProcAttr) (int, error) {
			return syscall.ForkExec(spec.Program, argv[3:], attr)
		}`),
		replace(probeMain, "", "jail.Library", `"/dev" + jail.Library`),
	}, anyJail...)
)

// withoutLimit has the probe set every resource limit but one.
func withoutLimit(resource string) cut {
	return replace(jail, "setLimits", "unix.Setrlimit", `func(resource int, limit *unix.Rlimit) error {
		if resource == unix.`+resource+` {
			return nil
		}
		return unix.Setrlimit(resource, limit)
	}`)
}

// guard is a protection, the test that depends on it, what that test says once it is gone, and how to
// take it out.
type guard struct {
	name, test, failure string
	cuts                []cut
}

func guarding(name, test, failure string, cuts ...cut) guard { return guard{name, test, failure, cuts} }

// guards is the list in docs/security.md. A build without a guard runs only on that test's own files.
var guards = []guard{
	guarding("lookups stay in the root",
		"TestLinksThatLeaveTheRootfs/absolute/usr", readOnHost, followLinksOut...),
	guarding("a container names no host path",
		"TestContainerCannotNameAHostPath", readOnHost, followLinksOut...),
	guarding("the winner's file is pinned before use",
		"TestPathsSwappedWhileTheHookRuns/winner", usedTheSwapped, noPinning),
	guarding("a directory is pinned before a write",
		"TestPathsSwappedWhileTheHookRuns/directory", usedTheSwapped, noPinning),
	guarding("no write into a volume",
		"TestLinksIntoAVolume", wroteIntoVolume, anyOwner),
	guarding("no link into a volume",
		"TestSystemDirectoryInAVolume", wroteIntoVolume, anyOwner),
	guarding("no tmpfs over a volume",
		"TestForgedFront/is_a_volume", hidFiles, anyOwner),
	guarding("a tmpfs volume is a volume",
		"TestVolumeThatLooksLikeTheContainersOwn", wroteIntoVolume,
		shortCircuit(mounting, "Table.OwnTmpfs", `return t[id].Type == "tmpfs"`)),
	guarding("a mount point is no link's target",
		"TestForgedFront/links_to_the_image", hidFiles,
		shortCircuit(rooted, "Editor.MountPoint", "return e.mkdirAll(unsafePath)")),
	guarding("a front has exactly one form",
		"TestForgedFront/climbs_out", hidFiles,
		shortCircuit(planning, "isFront", "return strings.HasPrefix(link, frontsDir)")),
	guarding("no propagation",
		"TestNoMountReachesTheHost", "a mount reached the host",
		shortCircuit(mounting, "MakeSlave", "return nil")),
	guarding("mounts land on a library's name",
		"TestLinkCannotSteerAMount/NVIDIA/etc", "a link steered a mount",
		shortCircuit("internal/discover", "Copy.Target", "return c.Node")),
	guarding("no reading in /proc",
		"TestKernelFilesAreNotRead", "the hook opened",
		replace(rooted, "", "unix.PROC_SUPER_MAGIC", "1")),
	guarding("only regular files are opened",
		"TestOddFilesInPlaceOfLibraries/FIFO", "the hook opened",
		shortCircuit(rooted, "Node.IsRegular", "return !n.IsDir() && !n.IsLink()")),
	guarding("a limit on sizes",
		"TestPastALimitTheHookGivesUp/big.conf", `want "limit exceeded" in the record`,
		shortCircuit(rooted, "Root.Read", "limit = 1 << 40")),
	guarding("the winner is read-only",
		"TestWinnerIsReadOnly", "can write to /dev/cudafit/libcuda.so.1",
		shortCircuit(mounting, "Restrict", "return nil")),
	guarding("the tmpfs is read-only",
		"TestWinnerIsReadOnly", "can write to /dev/cudafit/new",
		shortCircuit(mounting, "Seal", "return nil")),
	guarding("text is escaped",
		"TestNamesStayText", "the log has raw text",
		shortCircuit("internal/report", "Text.MarshalText", "return []byte(t), nil")),
	guarding("a decision file must be a mount",
		"TestImageCannotClaimToBeServed", `the container gave "`+old+`"`,
		replace("internal/discover", "Decisions", "root.Top", "func() (none rootfs.Node) { return }")),
	guarding("undo on failure",
		"TestFailureAtEachStep/mounts", "that was with a failure of mount",
		shortCircuit(rooted, "Editor.Undo", "return nil")),
	guarding("a start that is half served is refused",
		"TestUndoThatFailsRefusesTheStart", "started with half of the covers",
		shortCircuit(rooted, "Editor.LeftMounted", "return nil")),

	guarding("the probe's root",
		"TestProbeSeesNoHostFile", attemptWorked, noChroot...),
	guarding("the probe's root is read-only",
		"TestProbeCannotWrite", attemptWorked, replace(jail, "", "unix.MS_RDONLY", "0")),
	guarding("seccomp, against sockets",
		"TestProbeCannotConnect", attemptWorked, noFilter),
	guarding("seccomp, against fork",
		"TestProbeCannotFork", attemptWorked, noFilter),
	guarding("the probe's pid namespace",
		"TestProbeSeesNoOtherProcess", attemptWorked,
		append([]cut{replace(jail, "Start", "unix.CLONE_NEWPID", "0")}, anyJail...)...),
	guarding("the probe's memory limit",
		"TestProbeHasLittleMemory", attemptWorked, withoutLimit("RLIMIT_DATA")),
	guarding("the probe's thread limit",
		"TestProbeHasFewThreads", attemptWorked, withoutLimit("RLIMIT_NPROC")),
	guarding("no leaked descriptor",
		"TestProbeInheritsNothing", attemptWorked,
		replace(jail, "Descriptors", "unix.FcntlInt", "func(uintptr, int, int) (int, error) { return 0, unix.EBADF }")),
	guarding("no capability",
		"TestEveryThreadOfTheProbeIsUnprivileged/rootless", `want "CapBnd:`,
		replace(jail, "", "unix.PR_CAPBSET_DROP", "unix.PR_CAPBSET_READ")),
	guarding("the probe's time limit",
		"TestLibraryThatRunsOutOfTimeIsJudgedByItsNote/sleeps", "did not answer within",
		shortCircuit(probing, "Prober.run", "p.Timeout, p.Deadline = time.Minute, time.Time{}")),
	guarding("the probe's answer is checked",
		"TestLibraryThatMisbehavesLoses/lies", `the container gave "`+newest+`"`,
		shortCircuit(probing, "Version", "return answer.CUDA, err")),
}

func TestEachTestFailsWithoutItsGuard(t *testing.T) {
	t.Parallel()
	for _, guard := range guards {
		t.Run(guard.name, func(t *testing.T) {
			t.Parallel()
			owner := rig.For(t)
			owner.NeedRoot()
			owner.Tool("strace")
			cmd := exec.Command(os.Args[0], "-test.run", "^"+guard.test)
			cmd.Env = append(os.Environ(), rig.BinVariable+"="+buildWith(owner, guard.cuts...))
			out, err := cmd.CombinedOutput()
			if err == nil || !strings.Contains(string(out), guard.failure) {
				t.Errorf("without the guard %s should fail with %q, and gave:\n%.3000s", guard.test, guard.failure, out)
			}
		})
	}
}
