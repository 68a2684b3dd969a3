package packages

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/config"
	"cudafit/tests/rig"
)

var arches = []string{"amd64", "arm64"}

// unpack also shows that the rpm's payload has no absolute name, which cpio would follow.
func unpack(o rig.Owner, file string) string {
	dir := o.TempDir()
	if filepath.Ext(file) == ".deb" {
		o.Sh(o.Tool("dpkg-deb"), "-x", file, dir)
	} else {
		o.Sh(guarded(o, "sh", "-c", `cd "$3" && "$0" "$2" | "$1" -id`, o.Tool("rpm2cpio"), o.Tool("cpio"), file, dir)...)
	}
	return dir
}

// describe gives each file's mode, and its digest or target.
func describe(o rig.Owner, root string) map[string]string {
	all := map[string]string{}
	for _, path := range filesBelow(o, root) {
		info, err := os.Lstat(root + path)
		o.Must(err)
		if all[path], err = os.Readlink(root + path); err != nil {
			all[path] = fmt.Sprintf("%v %x", info.Mode(), sha256.Sum256([]byte(read(o, root+path))))
		}
	}
	return all
}

func TestOneListFeedsAll(t *testing.T) {
	o := start(t)
	want := describe(o, staged(o))
	for _, format := range []string{"deb", "rpm"} {
		got := describe(o, unpack(o, current(o, format)))
		delete(got, "/usr/share/doc/cudafit/changelog.Debian.gz")
		delete(got, "/usr/share/lintian/overrides/cudafit")
		if !maps.Equal(got, want) {
			t.Errorf("the %s holds\n%q\nand make install writes\n%q", format, got, want)
		}
	}
}

func TestEveryProgramIsInstalledWithTheOneVersion(t *testing.T) {
	o := start(t)
	for _, program := range programs {
		mustHold(t, program+" --version", o.Sh(staged(o)+"/usr/"+program, "--version"), version(o))
	}
	commands, err := os.ReadDir(o.Repository() + "/cmd")
	o.Must(err)
	for _, command := range commands {
		installed := slices.ContainsFunc(programs, func(p string) bool { return filepath.Base(p) == command.Name() })
		if onlyInTheImage := command.Name() == "compat-fill"; !installed && !onlyInTheImage {
			t.Errorf("cmd/%s is not installed", command.Name())
		}
	}
}

func TestMetadata(t *testing.T) {
	o := start(t)
	want := strings.ReplaceAll(version(o), "-", "~") + "-1"
	deb := o.Sh(o.Tool("dpkg-deb"), "--info", current(o, "deb"), "control", "conffiles")
	mustHold(t, "the deb", deb, "Package: cudafit\n", "Version: "+want+"\n", "\n"+config.DefaultPath+"\n")
	rpm := o.Sh(o.Tool("rpm"), "--dbpath", t.TempDir(), "-qp", current(o, "rpm"), "--qf",
		`%{NAME} %{EVR} %{LICENSE}\n[Requires: %{REQUIRENAME}\n][Conflicts: %{CONFLICTNAME}\n][%{FILEFLAGS:fflags} %{FILENAMES}\n]`)
	mustHold(t, "the rpm", rpm, "cudafit "+want+" Apache-2.0 AND ", "MPL-2.0", "\ncn "+config.DefaultPath+"\n")
	if tie := regexp.MustCompile(`(?im)^((depends|requires|recommends):.*nvidia|conflicts:|breaks:).*`).FindString(deb + rpm); tie != "" {
		t.Errorf("a package says %q", tie)
	}
}

func TestTwoBuildsAreIdentical(t *testing.T) {
	o := start(t)
	o.Tool("dpkg-deb") // whoever has no use for packages need not wait for a cross-build
	tree := o.TempDir()
	o.Sh("sh", "-c", `tar -C "$0" -c --exclude=./bin --exclude=./dist --exclude='./.[!g]*' . | tar -C "$1" -xm --no-same-owner`, o.Repository(), tree)
	want := map[string]string{}
	for _, arch := range arches {
		maps.Copy(want, describe(o, dist(o, arch)))
	}
	o.Sh(slices.Concat([]string{"sh", "-c", `umask 077; TZ=Asia/Tokyo LC_ALL=C exec "$@"`, "-"}, makeCommand(o, tree), []string{"packages", "ARCHES=amd64 arm64"})...)

	got := describe(o, tree+"/dist")
	delete(got, "/SHA256SUMS")
	delete(want, "/SHA256SUMS")
	if len(got) != 4 || !maps.Equal(got, want) {
		t.Errorf("one build gave\n%q\nand the other\n%q", want, got)
	}
	if out := o.Sh("env", "-C", tree+"/dist", "LC_ALL=C", "sha256sum", "-c", "SHA256SUMS"); strings.Count(out, ": OK") != 4 {
		t.Errorf("sha256sum says:\n%s", out)
	}
}

func TestLinters(t *testing.T) {
	for _, arch := range arches {
		t.Run("lintian "+arch, func(t *testing.T) {
			o := start(t)
			o.Sh("sh", "-c", `"$0" --fail-on error,warning "$1" >&2`, o.Tool("lintian"), packageFile(o, dist(o, arch), "deb"))
		})
		t.Run("rpmlint "+arch, func(t *testing.T) {
			o := start(t)
			out := o.Sh(guarded(o, "sh", "-c", `"$@" || true`, "-", o.Tool("rpmlint"), "--rpmlintrc", o.Repository()+"/packaging/rpm/cudafit.rpmlintrc",
				packageFile(o, dist(o, arch), "rpm"))...)
			mustHold(t, "rpmlint's report", out, " 1 packages", " 0 errors, 0 warnings")
		})
	}
}

func TestShippedSettingsAreTheDefaults(t *testing.T) {
	o := start(t)
	shipped := read(o, staged(o)+config.DefaultPath)
	switchedOn := regexp.MustCompile(`(?m)^#(\w)`).ReplaceAllString(shipped, "$1")
	for _, text := range []string{shipped, switchedOn} {
		if got, err := config.Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, config.Default()) {
			t.Errorf("read %+v (%v) from:\n%s", got, err, text)
		}
	}
	for _, key := range config.Keys {
		if !strings.Contains(switchedOn, "\n"+key+" = ") {
			mustHold(t, "config.toml", shipped, "\n#["+key+"]")
		}
	}
}

// The programs' own record of their modules is the independent witness.
func TestEveryLinkedModuleHasItsLicence(t *testing.T) {
	o := start(t)
	texts := read(o, staged(o)+"/usr/share/licenses/cudafit/THIRD-PARTY")
	index := read(o, staged(o)+"/usr/share/doc/cudafit/copyright")
	mustHold(t, "THIRD-PARTY", texts, "Mozilla Public License Version 2.0", "The Go Authors")
	for _, program := range programs {
		info, err := buildinfo.ReadFile(staged(o) + "/usr/" + program)
		o.Must(err)
		for _, dep := range info.Deps {
			mustHold(t, "THIRD-PARTY", texts, "= "+dep.Path+"@"+dep.Version+": ")
			mustHold(t, "copyright", index, dep.Path+"@"+dep.Version+"\n")
			if strings.Contains(dep.Path, "rpmpack") {
				t.Errorf("%s links %s", program, dep.Path)
			}
		}
	}
}
