package harm_test

import (
	"cmp"
	"os"
	"strings"
	"testing"
)

// manager is a real package manager inside the container.
type manager struct {
	name            string
	equip           func(*world)
	pack            func(w *world, tree, release, into string)
	install, remove string
}

var managers = []manager{
	{
		name: "dpkg", install: "dpkg --force-bad-path -i", remove: "dpkg --force-bad-path --purge",
		equip: func(w *world) {
			w.addTools("dpkg", "dpkg-deb", "dpkg-split", "tar")
			w.Write("/var/lib/dpkg/status", "")
			w.Must(os.MkdirAll(w.Path("/var/log"), 0o755))
		},
		pack: func(w *world, tree, release, into string) {
			w.WriteFile(tree+"/DEBIAN/control", "Package: driver\nVersion: "+release+
				"\nArchitecture: all\nMaintainer: tests\nDescription: a stand-in\n")
			w.Sh(w.Tool("dpkg-deb"), "-Znone", "--build", tree, into)
		},
	},
	{
		name: "rpm", install: "rpm -U --nodeps --nosignature --noplugins", remove: "rpm -e --noplugins",
		equip: func(w *world) {
			w.addTools("rpm")
			w.Sh("install", "-D", "-t", w.Path("/usr/lib/rpm"), "/usr/lib/rpm/rpmrc", "/usr/lib/rpm/macros")
			w.Write("/etc/passwd", "root:x:0:0::/tmp:/bin/sh\n")
			w.Write("/etc/group", "root:x:0:\n")
		},
		pack: func(w *world, tree, release, into string) {
			files := w.Sh("find", tree, "!", "-type", "d", "-printf", `/%P\n`)
			w.WriteFile(tree+".spec", "Name: driver\nVersion: "+release+"\nRelease: 1\nSummary: a stand-in\n"+
				"License: none\nAutoReqProv: no\n%description\n%files\n"+files)
			w.Sh(w.Tool("rpmbuild"), "-bb", "--buildroot", tree, "--define", "_topdir "+tree+".top",
				"--define", "_rpmdir /", "--define", "_build_name_fmt "+into, "--define", "_build_id_links none", tree+".spec")
		},
	},
}

// offer puts a package of a release, which installs into dir, at /srv/RELEASE in the image.
func (m manager) offer(w *world, release, dir string) string {
	from := w.ReleaseDir(release)
	name := m.name + strings.ReplaceAll(strings.TrimPrefix(from, w.CacheDir())+dir, "/", "-")
	built := w.Once(name, func(work string) {
		w.CopyAt(release, work+"/tree"+dir)
		m.pack(w, work+"/tree", release, work+"/package")
	})
	w.Put(built+"/package", "/srv/"+release)
	return m.install + " /srv/" + release + " >&2; "
}

func TestPackageManagersCanUpgradeAndRemoveADriver(t *testing.T) {
	const older = "535.183.01"
	for _, m := range managers {
		remove := m.remove + " driver >&2; "
		// has is an image in which the package has been installed.
		has := func(w *world, release, dir string) {
			m.equip(w)
			w.Must(os.MkdirAll(w.Path(dir), 0o755))
			w.inConf(dir)
			gpus := w.GPUs
			w.GPUs = nil
			w.wantWithoutHook(m.offer(w, release, dir)+"ldconfig; loaded", release)
			w.GPUs = gpus
		}
		for name, c := range map[string]struct {
			has, dir, next string // it removes the package if there is no next release
			want, restart  string
		}{
			"upgrades an older compat":           {old, compat, newest, mid, newest},
			"upgrades a compat that stays older": {older, compat, old, mid, mid},
			"removes an older compat":            {old, compat, "", mid, mid},
			"removes the winner":                 {newest, compat, "", newest, mid},
			"upgrades a baked driver":            {older, "", old, mid, mid},
			"removes a baked driver":             {old, "", "", mid, mid},
			"removes a newer baked driver":       {newest, "", "", mid, mid},
		} {
			test := func(w *world) {
				dir := cmp.Or(c.dir, w.LibDir)
				has(w, c.has, dir)
				script := remove
				if c.next != "" {
					script = m.offer(w, c.next, dir)
				}
				// A compat that is put on the path later is loaded, right or wrong, as without cudafit.
				if c.next == old && dir == compat {
					w.want(script+"ldconfig; echo done", "done")
				} else {
					w.want(script+"ldconfig; loaded", c.want)
				}
				w.want("loaded", c.restart)
			}
			eachOf(t, starts[1:3], m.name+" "+name, test)
			eachOf(t, starts[:1], "under cudafit/gpu "+m.name+" "+name, func(w *world) {
				w.supply(true)
				test(w)
			})
		}
	}
}
