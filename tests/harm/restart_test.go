package harm_test

import "testing"

func TestARestartIsRight(t *testing.T) {
	for name, c := range compats {
		eachOf(t, starts[1:], "as it was: "+name, func(w *world) {
			c.build(w)
			w.want("loaded", c.winner)
			w.want("loaded", c.winner)
			settled := w.files()
			w.want("loaded", c.winner)
			if grown := missing(w.files(), settled); len(grown) > 0 {
				w.t.Errorf("a third start made %q", grown)
			}
		})
	}
	// journey takes one container with the compat mid through policies and drivers.
	journey := func(w *world) {
		w.HostLibrary(nvml)
		w.bake(nvml, newest, w.LibDir)
		w.Compat(mid)
		for _, step := range []struct{ host, policy, want string }{
			{old, "newest", mid},
			{old, "host", old},
			{old, "newest", mid},
			{newest, "newest", newest},
			{"580.95.05", "host", "580.95.05"},
			{"580.95.05", "newest", mid},
			{mid, "newest", mid},
		} {
			w.Host(step.host)
			w.Env["CUDAFIT_POLICY"] = step.policy
			w.want(`loaded `+nvml+` | grep -q 'loaded: `+step.host+`'; first=$(loaded); ldconfig 2>/dev/null
				test "$first" = "$(loaded)"; test "$first" = "$(LD_LIBRARY_PATH=`+compat+` loaded)"; loaded`, step.want)
		}
	}
	each(t, "after changes of policy and driver", journey)
	each(t, "after an upgrade from the release that is baked in", func(w *world) {
		w.Host(old)
		w.Install(old, w.LibDir)
		w.Compat(mid)
		w.want("loaded", mid)
		w.Host(newest)
		w.want("ldconfig; loaded", newest)
	})
	alone(t, "under cudafit/gpu after changes of policy and driver", func(w *world) {
		w.supply(true)
		journey(w)
	})
}

func TestWithoutTheHookAContainerIsAsItWasShipped(t *testing.T) {
	const look = `for dir in "" $SYSTEM ` + compat + " " + stubs + `; do
		for name in libcuda.so.1 ` + nvml + `; do LD_LIBRARY_PATH=$dir loaded $name; done
	done | cut -d: -f2`
	for name, build := range map[string]func(*world){
		"an older compat":   compats["older in ld.so.conf"].build,
		"a newer compat":    compats["newer"].build,
		"a copied compat":   compats["older copied with its links resolved"].build,
		"a baked driver":    func(w *world) { w.Install(newest, w.LibDir); w.bake(nvml, newest, w.LibDir) },
		"a stub":            func(w *world) { w.stub(stubs + "/libcuda.so.1") },
		"a compat, for GKE": func(w *world) { w.gke(); w.Compat(newest) },
	} {
		test := func(w *world, serve func()) {
			w.HostLibrary(nvml)
			build(w)
			w.Stage = ""
			shipped := w.Run("ldconfig; " + look)
			w.Stage = w.how.stage
			serve()
			w.wantWithoutHook("ldconfig; "+look, shipped)
			w.Env["CUDAFIT_POLICY"] = "off"
			w.want("ldconfig; "+look, shipped)
		}
		each(t, name, func(w *world) {
			test(w, func() { w.want("ldconfig; echo served", "served") })
		})
		eachOf(t, starts[1:3], name+" after cudafit/gpu", func(w *world) {
			test(w, func() {
				injection := w.Injection
				w.supply(true)
				w.want("ldconfig; echo served", "served")
				w.supply(false)
				w.Injection = injection
			})
		})
	}
}

// A commit of a container keeps what its last start has left.
func TestAnImageCanMoveBetweenCudafitGPUAndNVIDIAsMounts(t *testing.T) {
	for image, c := range images {
		test := func(w *world, turns ...bool) {
			w.HostLibrary(nvml)
			c.build(w)
			for _, supplied := range turns {
				w.supply(supplied)
				w.want(`for file in `+nvml+` $SYSTEM/libnvidia-ml.so.`+mid+` $SYSTEM/libcuda.so.`+mid+`; do
					loaded $file | grep -q 'loaded: `+mid+`'
				done; loaded`, c.winner)
			}
			w.want("rm -rf "+compat+"; ldconfig; loaded", c.winner)
		}
		each(t, image, func(w *world) { test(w, true, false, true, false) })
		eachOf(t, starts[1:3], image+", from NVIDIA's mounts", func(w *world) { test(w, false, true, false) })
	}
}

// Each directory of testdata/14ab18c holds what that commit's hook left in a rootfs whose compat won.
func TestAContainerThatAnEarlierVersionHasServedRestartsRight(t *testing.T) {
	leftBy := func(w *world, sample string) {
		w.Compat(newest)
		w.Sh("cp", "-aT", "--remove-destination", "testdata/14ab18c/"+sample, w.Rootfs)
	}
	later := func(w *world) {
		w.want("loaded", newest)
		w.want("ldconfig; loaded libcuda.so", newest)
		w.Env["CUDAFIT_POLICY"] = "host"
		w.want("test \"$(loaded)\" = \"$(LD_LIBRARY_PATH="+compat+" loaded)\"; loaded", mid)
		w.Host("600.10.01")
		w.Env["CUDAFIT_POLICY"] = "newest"
		w.want("loaded", "600.10.01")
	}
	each(t, "the hook", func(w *world) {
		leftBy(w, "hook")
		later(w)
	})
	each(t, "the hook, and a compat that is installed later", func(w *world) {
		leftBy(w, "hook")
		w.Remove(compat)
		w.Install(newest, "/srv/download")
		w.want("echo /srv/download >/etc/ld.so.conf.d/00-compat.conf; ldconfig; loaded", newest)
	})
	alone(t, "the hook, and now none", func(w *world) {
		leftBy(w, "hook")
		w.wantWithoutHook("loaded", mid)
	})
	supplied(t, "--supply-driver", func(w *world) {
		leftBy(w, "supply-driver")
		w.WriteFile(w.DriverRoot+"/usr/bin/nvidia-smi", "the host's tool")
		sandbox := sandboxes["bubblewrap"](w)
		w.want(sandbox+" cat /usr/bin/nvidia-smi", "the host's tool")
		w.want(sandbox+" loaded", newest)
		w.wantFirst("loaded "+nvml, mid)
		later(w)
	})
}
