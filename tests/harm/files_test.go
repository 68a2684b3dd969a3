package harm_test

import (
	"slices"
	"strings"
	"testing"

	"cudafit/tests/rig"
)

func TestNothingChangesWhereNothingIsNeeded(t *testing.T) {
	for name, build := range map[string]func(*world){
		"no compat": func(*world) {},
		"the host's directory in ld.so.conf": func(w *world) {
			w.Injection = rig.InjectDirectory
			w.InstallAt(mid, w.Path(gkeDir))
			w.inConf(gkeDir)
		},
		"NVML and a video library": func(w *world) {
			w.HostLibrary(nvml)
			w.HostLibrary(nvcuvid)
		},
		"a CUDA runtime": func(w *world) {
			w.pipRuntime("/usr/local", "13.0.96")
		},
		"a compat of the host's release": func(w *world) {
			w.copyResolved(mid, compat)
			w.Env["LD_LIBRARY_PATH"] = compat
		},
		"an empty file that a commit has left": func(w *world) {
			w.Write(w.LibDir+"/libcuda.so.535.54.03", "")
		},
		"an older file that no link leads to": func(w *world) {
			w.Put(w.ReleaseDir(old)+"/libcuda.so."+old, w.LibDir+"/libcuda.so."+old)
		},
		"a compat that nothing leads to": func(w *world) { w.Install(old, "/srv/download") },
	} {
		each(t, name, func(w *world) {
			plain := newWorld(w.t, w.how)
			build(plain)
			plain.wantWithoutHook("loaded", mid)
			build(w)
			w.want("cat /dev/cudafit/decision.json >/dev/null; loaded", mid)
			with, without := w.files(), plain.files()
			if !slices.Equal(with, without) {
				w.t.Errorf("cudafit made %q, and took away %q", missing(with, without), missing(without, with))
			}
		})
	}
}

// missing lists the lines of all that some lacks.
func missing(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) })
}

// compats are the ways in which an image holds a compat, by the release that then wins on the host mid.
var compats = map[string]struct {
	build  func(*world)
	winner string
}{
	"older":               {func(w *world) { w.Compat(old) }, mid},
	"older in ld.so.conf": {func(w *world) { w.Compat(old); w.inConf(compat) }, mid},
	"older on the path":   {func(w *world) { w.Compat(old); w.Env["LD_LIBRARY_PATH"] = compat }, mid},
	"older copied with its links resolved": {func(w *world) {
		w.copyResolved(old, compat)
		w.inConf(compat)
	}, mid},
	"newer":               {func(w *world) { w.Compat(newest) }, newest},
	"newer in ld.so.conf": {func(w *world) { w.Compat(newest); w.inConf(compat) }, newest},
	"newer on the path":   {func(w *world) { w.Compat(newest); w.Env["LD_LIBRARY_PATH"] = compat }, newest},
	"newer copied with its links resolved": {func(w *world) {
		w.copyResolved(newest, compat)
		w.Env["LD_LIBRARY_PATH"] = compat
	}, newest},
}

func TestAnEntrypointCanRemoveOrRenameACompat(t *testing.T) {
	for name, c := range compats {
		for action, command := range map[string]string{
			"rm":              "rm -r " + compat,
			"rm of the files": "rm " + compat + "/libcuda.so* && rm " + compat + "/* && rmdir " + compat,
			"mv":              "mv " + compat + " " + compat + ".off",
		} {
			eachOf(t, starts[1:3], action+" of "+name, func(w *world) {
				c.build(w)
				w.want(command+"; test \"$(loaded)\" = \"$(ldconfig && loaded)\"; loaded", c.winner)
				w.want("loaded", mid)
				w.wantWithoutHook("loaded", mid)
			})
		}
	}
}

func TestAnEntrypointCanRemoveTheEmptyFilesOfACommit(t *testing.T) {
	for name, c := range map[string]struct{ file, winner string }{
		"of the host's release, in a compat directory": {compat + "/libcuda.so." + mid, mid},
		"of the winner's, in the system's directory":   {"SYSTEM/libcuda.so." + newest, newest},
	} {
		test := func(w *world) {
			file := strings.Replace(c.file, "SYSTEM", w.LibDir, 1)
			if c.winner != mid {
				w.Compat(c.winner)
			}
			w.Write(file, "")
			w.want("rm "+file+"; loaded", c.winner)
		}
		eachOf(t, starts[1:3], name, test)
		supplied(t, "under cudafit/gpu "+name, test)
	}
}

func TestACompatCanBeCopied(t *testing.T) {
	each(t, "with a library that the host lacks", func(w *world) {
		w.Compat(old)
		w.bake("libcudadebugger.so.1", old, compat)
		w.want("cp -rL "+compat+" /tmp/copy; LD_LIBRARY_PATH="+compat+" loaded libcudadebugger.so.1", "none+"+mid+"+"+mid)
	})
}

func TestAScriptCanReadAReleaseFromALink(t *testing.T) {
	const release = " | cut -d. -f3-"
	for _, own := range []string{old, newest} {
		each(t, "the compat "+own, func(w *world) {
			w.Compat(own)
			for range 2 { // the second start finds the links of the first
				w.want("readlink "+compat+"/libcuda.so.1"+release, own)
				w.want("ldconfig -n "+compat+"; readlink "+compat+"/libcuda.so.1"+release, own)
				w.want("cd "+compat+"; echo libcuda.so.*.*", "libcuda.so."+own)
				w.want("readlink $SYSTEM/libcuda.so.1"+release, mid)
			}
		})
		supplied(t, "under cudafit/gpu with the compat "+own, func(w *world) {
			w.Compat(own)
			w.want("readlink $SYSTEM/libcuda.so.1"+release, mid)
			w.want("readlink $SYSTEM/"+nvml+release, mid)
		})
	}
}

func TestAFileNamedForAReleaseHoldsIt(t *testing.T) {
	holds := func(w *world, dir, release string) {
		w.t.Helper()
		for _, lib := range rig.Core {
			w.want("grep -aoE '5[0-9]{2}[.][0-9]{2}[.][0-9]{2}' "+dir+"/"+lib[0]+"."+release, release)
		}
	}
	for _, own := range []string{old, newest} {
		test := func(w *world) {
			w.Compat(own)
			w.Env["LD_LIBRARY_PATH"] = compat
			holds(w, "$SYSTEM", mid)
			holds(w, compat, own)
		}
		each(t, "compat "+own, test)
		supplied(t, "under cudafit/gpu, compat "+own, test)
	}
	each(t, "a baked driver", func(w *world) {
		w.Install(newest, w.LibDir)
		holds(w, "$SYSTEM", newest)
		w.want("ldconfig; loaded", mid)
	})
	alone(t, "the host's directory", func(w *world) {
		w.gke()
		w.Compat(newest)
		holds(w, gkeDir, mid)
	})
}

func TestACompatThatIsInstalledLaterIsLoaded(t *testing.T) {
	const (
		unpack   = "mkdir -p " + compat + "; cp -a /srv/download/* " + compat + "; "
		register = "echo " + compat + " >/etc/ld.so.conf.d/00-compat.conf; ldconfig; loaded"
	)
	// One that takes the place of another, which the start has ranked, waits for the next start.
	for name, c := range map[string]struct{ host, has, script, want string }{
		"into ld.so.conf":                    {mid, "", unpack + register, newest},
		"onto LD_LIBRARY_PATH":               {mid, "", unpack + "LD_LIBRARY_PATH=" + compat + " loaded", newest},
		"into the system's directory":        {mid, "", "cp -a /srv/download/* $SYSTEM; ldconfig; loaded", newest},
		"beside an older one":                {mid, old, unpack + register, mid},
		"in the place of an older one":       {mid, old, "rm -r " + compat + "; " + unpack + register, newest},
		"elsewhere than an older one":        {mid, old, "echo /srv/download >/etc/ld.so.conf.d/0.conf; ldconfig; loaded", newest},
		"beside one that has won":            {"580.95.05", mid, unpack + register, mid},
		"elsewhere than one that has won":    {"580.95.05", mid, "LD_LIBRARY_PATH=/srv/download loaded", newest},
		"in the place of one that has won":   {"580.95.05", mid, "rm -r " + compat + "; " + unpack + register, mid},
		"without links, beside an older one": {mid, old, "cp /srv/download/*." + newest + " " + compat + "; " + register, mid},
	} {
		test := func(w *world) {
			w.Host(c.host)
			w.Install(newest, "/srv/download")
			if c.has != "" {
				w.Compat(c.has)
			}
			w.want(c.script, c.want)
			if c.want != newest {
				w.want("loaded", newest)
			}
		}
		eachOf(t, starts[1:4], name, test)
		supplied(t, "under cudafit/gpu "+name, test)
	}
	supplied(t, "under cudafit/gpu into the system's directory, after one has won", func(w *world) {
		w.Host("580.95.05")
		w.Compat(mid)
		w.Install(newest, "/srv/download")
		w.want("cp -a /srv/download/* $SYSTEM; ldconfig; loaded", mid) // whole, and no mix
	})
}

func TestNVIDIAsHooksCanReplaceWhatAnImageHasInTheirPlaces(t *testing.T) {
	for name, build := range map[string]func(*world){
		"an empty libcuda.so.1":    func(w *world) { w.Write(w.LibDir+"/libcuda.so.1", "") },
		"an empty libcuda.so":      func(w *world) { w.Write(w.LibDir+"/libcuda.so", "") },
		"an empty JIT":             func(w *world) { w.Write(w.LibDir+"/libnvidia-ptxjitcompiler.so.1", "") },
		"an empty NVML":            func(w *world) { w.Write(w.LibDir+"/"+nvml, "") },
		"a stub as libcuda.so.1":   func(w *world) { w.stub(w.LibDir + "/libcuda.so.1") },
		"a stub as libcuda.so":     func(w *world) { w.stub(w.LibDir + "/libcuda.so"); w.Ldconfig() },
		"a driver copied by cp -L": func(w *world) { w.copyResolved(old, w.LibDir) },
		"a link to the toolkit's stub": func(w *world) {
			w.stub(stubs + "/libcuda.so")
			w.Link(stubs+"/libcuda.so", w.LibDir+"/libcuda.so.1")
		},
		"the empty files of another host": func(w *world) {
			w.Write(w.LibDir+"/libcuda.so.535.54.03", "")
			w.Link("libcuda.so.535.54.03", w.LibDir+"/libcuda.so.1")
		},
	} {
		for _, winner := range []string{mid, newest} {
			eachOf(t, starts[2:], name+", and "+winner+" wins", func(w *world) {
				w.HostLibrary(nvml)
				if winner == newest {
					w.Compat(newest)
				}
				build(w)
				for range 2 {
					w.want("loaded libcuda.so; loaded "+nvml+" | grep -q 'loaded: "+mid+"'", winner)
					w.want("loaded", winner)
				}
			})
		}
	}
}

func TestADriverThatAnImageReliesOnStays(t *testing.T) {
	build := func(w *world, runtime string) {
		w.Host(old)
		w.Unlinked = true
		w.Install(mid, w.LibDir)
		w.Ldconfig()
		w.pipRuntime("/usr/local", runtime)
	}
	each(t, "a compat copied into the system's directory", func(w *world) {
		build(w, "13.0.96")
		w.wantWithoutHook("loaded", mid)
		w.want("ldconfig; loaded", mid)
	})
	alone(t, "one that only the container's ldconfig links to", func(w *world) {
		build(w, "13.0.96")
		w.Unlinked = false
		w.want("loaded", mid)
		w.want("ldconfig; loaded", mid)
		w.wantWithoutHook("ldconfig; loaded", mid)
	})
	each(t, "but not where the host suffices", func(w *world) {
		build(w, "12.8.90")
		w.want("ldconfig; loaded", old)
	})
	each(t, "nor where it cannot work", func(w *world) {
		build(w, "13.0.96")
		w.GPU(0, rig.GeForce)
		w.want("ldconfig; loaded", old)
	})
}
