package harm_test

import (
	"strings"
	"testing"

	"cudafit/internal/loader"
	"cudafit/tests/rig"
)

// standIn compiles a library that names itself to `loaded`, with more code.
func (w *world) standIn(soname, name, code string) string {
	source := "#include <dlfcn.h>\nconst char standin_release[] = \"" + name + "\";\n" + code
	return w.Compile(source, "-shared", "-fPIC", "-Wl,-soname,"+soname, "-ldl")
}

// wantFirst expects what `loaded` prints for the library that it is asked for, and ignores the rest.
func (w *world) wantFirst(script, want string) {
	w.t.Helper()
	if got, _, _ := strings.Cut(w.Run("set -e; "+script), "+"); got != want {
		w.t.Errorf("%q gave %q, want %q\n%s", script, got, want, w.lastLine())
	}
}

func TestStubsAndBakedCopiesOfTheRestOfTheDriverLose(t *testing.T) {
	const stubCode = "int nvmlInit_v2(void) { return 9; }"
	for _, soname := range []string{nvml, nvcuvid, "libnvidia-encode.so.1"} {
		stem := strings.TrimSuffix(soname, ".1")
		for name, build := range map[string]func(*world) (script string){
			"a stub on the path": func(w *world) string {
				w.Put(w.standIn(soname, "stub", stubCode), stubs+"/"+stem)
				w.Link(stem, stubs+"/"+soname)
				w.Env["LD_LIBRARY_PATH"] = stubs
				return "loaded " + soname
			},
			"a stub that an entrypoint links and exports": func(w *world) string {
				w.Put(w.standIn(soname, "stub", stubCode), stubs+"/"+stem)
				return "ln -sf " + stem + " " + stubs + "/" + soname + "; LD_LIBRARY_PATH=" + stubs + " loaded " + soname
			},
			"a stub copied into /usr/local/lib": func(w *world) string {
				w.Put(w.standIn(soname, "stub", stubCode), "/usr/local/lib/"+stem)
				w.Ldconfig()
				return "ldconfig; loaded " + soname
			},
			"a newer one baked in": func(w *world) string {
				w.bake(soname, newest, w.LibDir)
				return "ldconfig; loaded " + soname
			},
			"an older one on the path": func(w *world) string {
				w.bake(soname, old, "/opt/driver")
				w.Env["LD_LIBRARY_PATH"] = "/opt/driver"
				return "loaded " + soname
			},
			"a copy with its link resolved": func(w *world) string {
				file := w.standIn(soname, old, "void *open_it(char *name) { return dlopen(name, RTLD_NOW); }")
				w.Sh("install", "-D", file, w.Path("/opt/driver/"+soname))
				w.Sh("install", "-D", file, w.Path("/opt/driver/"+stem+"."+old))
				w.Env["LD_LIBRARY_PATH"] = "/opt/driver"
				return "loaded " + soname
			},
		} {
			eachOf(t, starts[1:3], soname+": "+name, func(w *world) {
				w.HostLibrary(soname)
				w.wantFirst(build(w), mid)
			})
			eachOf(t, starts[:1], soname+" under cudafit/gpu: "+name, func(w *world) {
				w.HostLibrary(soname)
				w.supply(true)
				w.wantFirst(build(w), mid)
			})
		}
	}
	alone(t, "the host's is not mounted", func(w *world) {
		w.HostLibrary(nvcuvid)
		w.HostExtras = nil
		w.bake(nvcuvid, old, w.LibDir)
		w.want("loaded "+nvcuvid, mid)
	})
	alone(t, "the host has none", func(w *world) {
		w.bake(nvcuvid, old, w.LibDir)
		w.wantFirst("loaded "+nvcuvid, old)
	})
	alone(t, "NVIDIA's own stub of NVML, copied", func(w *world) {
		w.HostLibrary(nvml)
		w.Put(w.Conda("cuda-nvml-dev")+"/targets/x86_64-linux/lib/stubs/libnvidia-ml.so", "/app/"+nvml)
		w.Env["LD_LIBRARY_PATH"] = "/app"
		w.want("loaded "+nvml, mid)
	})
}

func TestProxiesOfTheRestOfTheDriverStay(t *testing.T) {
	const forwards = "void *real(char *path) { return dlopen(path, RTLD_NOW); }\nint nvmlInit_v2(void) { return 0; }"
	for _, soname := range []string{nvml, nvcuvid} {
		for name, route := range map[string]func(*world){
			"on the path":   func(w *world) { w.Env["LD_LIBRARY_PATH"] = "/opt/share" },
			"in ld.so.conf": func(w *world) { w.inConf("/opt/share") },
			"preloaded":     func(w *world) { w.Env["LD_PRELOAD"] = "/opt/share/" + soname },
		} {
			test := func(w *world) {
				w.Compat(newest)
				w.Put(w.standIn(soname, "proxy", forwards), "/opt/share/"+soname)
				route(w)
				w.want("loaded "+soname, "proxy+"+newest+"+"+newest)
				w.want("ldconfig; loaded "+soname, "proxy+"+newest+"+"+newest)
			}
			eachOf(t, starts[1:3], soname+" "+name, func(w *world) {
				w.HostLibrary(soname)
				test(w)
			})
			eachOf(t, starts[:1], "under cudafit/gpu "+soname+" "+name, func(w *world) {
				w.HostLibrary(soname)
				w.supply(true)
				test(w)
			})
		}
	}
}

func TestStubsAreFoundWhereOnlyAnExportOrAnRPATHNamesThem(t *testing.T) {
	for name, c := range map[string]struct{ dir, variable, value string }{
		"the usual toolkit":    {dir: stubs},
		"a toolkit's targets":  {dir: "/usr/local/cuda-12.4/" + loader.CUDATargets()[0] + "/stubs"},
		"Debian's toolkit":     {dir: "/usr/lib/" + loader.Multiarch() + "/stubs"},
		"CUDA_HOME":            {"/opt/kit/lib64/stubs", "CUDA_HOME", "/opt/kit"},
		"a toolkit on PATH":    {"/opt/cuda/lib64/stubs", "PATH", "/opt/cuda/bin/:/usr/bin"},
		"a conda environment":  {"/opt/conda/envs/ml/lib/stubs", "", ""},
		"conda's base on PATH": {"/root/conda/lib/stubs", "PATH", "/root/conda/bin:/usr/bin"},
	} {
		alone(t, name, func(w *world) {
			w.stub(c.dir + "/libcuda.so")
			w.Link("libcuda.so", c.dir+"/libcuda.so.1")
			if c.variable != "" {
				w.Env[c.variable] = c.value
			}
			w.want("LD_LIBRARY_PATH="+c.dir+" loaded libcuda.so", mid)
			w.Put(w.Compile(rig.LoadedSource, "-ldl", "-Wl,-rpath,"+c.dir), "/usr/bin/loaded")
			w.want("loaded", mid)
			w.wantWithoutHook("loaded", "stub+"+mid+"+"+mid)
			w.want("rm -r "+c.dir+"; loaded", mid)
		})
	}
}

func TestCondaAndPixiAreFoundWhereverPATHLeads(t *testing.T) {
	for name, c := range map[string]struct{ bin, environment string }{
		"an environment of the base on PATH": {"/root/miniconda3/bin", "/root/miniconda3/envs/ml"},
		"condabin":                           {"/home/user/miniforge3/condabin", "/home/user/miniforge3/envs/ml"},
		"the base itself":                    {"/srv/mamba/bin", "/srv/mamba"},
		"the environment on PATH":            {"/srv/conda/envs/ml/bin", "/srv/conda/envs/ml"},
		"a sibling of the one on PATH":       {"/srv/conda/envs/web/bin", "/srv/conda/envs/ml"},
		"the user's own environments":        {"/srv/conda/bin", "/root/.conda/envs/ml"},
		"a pixi environment on PATH":         {"/app/.pixi/envs/default/bin", "/app/.pixi/envs/default"},
		"another of a pixi project":          {"/app/.pixi/envs/default/bin", "/app/.pixi/envs/gpu"},
		"pixi's global environments":         {"/root/.pixi/bin", "/root/.pixi/envs/ml"},
		"pixi and the working directory":     {"/root/.pixi/bin", "/.pixi/envs/default"},
	} {
		for own, winner := range map[string]string{old: mid, newest: newest} {
			eachOf(t, starts[:1], name+" "+own, func(w *world) {
				w.Write(c.bin+"/../conda-meta/history", "")
				w.Install(own, c.environment+"/cuda-compat")
				w.Env["PATH"] = c.bin + ":/usr/bin"
				w.pipRuntime(c.environment, "13.2.51")
				w.want("test \"$(loaded)\" = \"$(LD_LIBRARY_PATH="+c.environment+"/cuda-compat loaded)\"; loaded", winner)
			})
		}
	}
}
