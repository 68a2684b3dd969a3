package runtimes_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cudafit/internal/cuda/cudart"
	"cudafit/internal/loader"
	"cudafit/internal/rootfs"
	"cudafit/internal/runtimes"
)

const systemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// tree makes a rootfs of empty files, and of links written as "name -> target".
func tree(tb testing.TB, entries []string) *rootfs.Root {
	tb.Helper()
	top := tb.TempDir()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		err := os.MkdirAll(filepath.Dir(top+name), 0o755)
		if err == nil && isLink {
			err = os.Symlink(target, top+name)
		} else if err == nil {
			err = os.WriteFile(top+name, nil, 0o644)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	root, err := rootfs.Open(top)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(root.Close)
	return root
}

// wheel is what pip installs for NVIDIA's runtime.
func wheel(packages, version string) []string {
	major := version[:2]
	if major == "13" {
		return []string{
			packages + "/nvidia/cu13/lib/libcudart.so.13",
			packages + "/nvidia_cuda_runtime-" + version + ".dist-info/RECORD",
		}
	}
	return []string{
		packages + "/nvidia/cuda_runtime/lib/libcudart.so." + major,
		packages + "/nvidia_cuda_runtime_cu" + major + "-" + version + ".dist-info/RECORD",
	}
}

func versions(found []cudart.Runtime) string {
	var all []string
	for _, runtime := range found {
		all = append(all, runtime.CUDA.String())
	}
	return strings.Join(all, " ")
}

func TestNearAndWide(t *testing.T) {
	const site = "/lib/python3.12/site-packages"
	const poetry = "/root/.cache/pypoetry/virtualenvs/app-py3.12"
	venv := wheel("/opt/venv"+site, "12.8.90")
	conda := []string{"/opt/conda/lib/libcudart.so.12.4.127", "/opt/conda/lib/libcudart.so.12 -> libcudart.so.12.4.127"}
	env := func(settings ...string) loader.Process { return loader.Process{Env: settings, Cwd: "/app"} }
	for name, test := range map[string]struct {
		files   []string
		process loader.Process
		onPath  []string
		want    string
		search  string // if it is more
	}{
		"none":         {files: []string{"/usr/lib/libc.so.6"}, process: env(systemPath)},
		"Debian's pip": {files: wheel("/usr/local/lib/python3.12/dist-packages", "13.0.96"), want: "13.0"},
		"Debian's own": {
			files: wheel("/usr/lib/python3/dist-packages", "12.1.105"), process: env(systemPath), want: "12.1",
		},
		"Red Hat's pip":  {files: wheel("/usr/local/lib64/python3.9/site-packages", "12.9.79"), want: "12.9"},
		"venv on PATH":   {files: venv, process: env("PATH=/opt/venv/bin/:/usr/bin"), want: "12.8"},
		"VIRTUAL_ENV":    {files: venv, process: env("VIRTUAL_ENV=/opt/venv"), want: "12.8"},
		"its own python": {files: venv, process: loader.Process{Program: "/opt/venv/bin/python"}, want: "12.8"},
		"unused venv":    {files: venv, process: env(systemPath), search: "12.8"},
		"uv's venv":      {files: wheel("/app/.venv"+site, "13.2.51"), process: env(), want: "13.2"},
		"root's own":     {files: wheel("/root/.local"+site, "12.6.77"), want: "12.6"},
		"HOME":           {files: wheel("/data/.local"+site, "12.6.77"), process: env("HOME=/data"), want: "12.6"},
		"PYTHONPATH":     {files: wheel("/deps", "12.6.77"), process: env("PYTHONPATH=/deps"), want: "12.6"},
		"conda on PATH":  {files: conda, process: env("PATH=/opt/conda/condabin"), want: "12.4"},
		"CONDA_PREFIX":   {files: conda, process: env("CONDA_PREFIX=/opt/conda"), want: "12.4"},
		"two majors side by side": {
			files:   slices.Concat(venv, wheel("/opt/venv"+site, "13.1.80"), conda),
			process: env("PATH=/opt/conda/bin:/opt/venv/bin"),
			want:    "13.1 12.8 12.4",
		},
		"a wheel on the loader's path": {
			files:  venv,
			onPath: venv[:1],
			want:   "12.8",
		},
		"a wheel without its record": {files: venv[:1], process: env("VIRTUAL_ENV=/opt/venv"), want: "12.0"},
		"a record without its wheel": {files: venv[1:], process: env("VIRTUAL_ENV=/opt/venv")},
		"vendored": {
			files: []string{
				"/usr/local" + site + "/torch/lib/libcudart-d0da41ae.so.11.0",
				"/usr/local" + site + "/torchvision.libs/libcudart.41118559.so.12",
			},
			want: "12.0 11.0",
		},
		"links that lead nowhere": {
			files: []string{"/usr/local/lib/libcudart.so.13 -> gone", "/usr/local/lib/python3 -> python3"},
		},
		"pyenv":        {files: wheel("/root/.pyenv/versions/3.12.1"+site, "13.0.96"), search: "13.0"},
		"poetry":       {files: append(wheel(poetry+site, "13.0.96"), poetry+"/pyvenv.cfg"), search: "13.0"},
		"uv tool":      {files: wheel("/home/me/.local/share/uv/tools/vllm"+site, "13.0.96"), search: "13.0"},
		"pip --target": {files: append(wheel("/app/lib", "13.1.80"), "/app/__init__.py"), search: "13.1"},
		"a program's":  {files: []string{"/usr/lib/ollama/cuda_v13/libcudart.so.13.0.88"}, search: "13.0"},
		"uv's cache":   {files: wheel("/root/.cache/uv/archive-v0/x", "13.0.96")},
		"conda's":      {files: []string{"/opt/conda/pkgs/cuda-cudart/lib/libcudart.so.13.0.96"}},
		"a toolkit off every path": {
			files:  []string{"/usr/local/cuda-13.0/targets/x86_64-linux/lib/libcudart.so.13.0.96"},
			search: "13.0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := tree(t, test.files)
			if got := versions(runtimes.Near(root, test.process, test.onPath).Runtimes); got != test.want {
				t.Errorf("Installed found %q, want %q", got, test.want)
			}
			if got := versions(runtimes.Near(root, test.process, test.onPath).Widen(root, test.process).Runtimes); got != test.want+test.search {
				t.Errorf("Search found %q, want %q", got, test.want+test.search)
			}
		})
	}
}

func TestNearFindsAUsersHomeByItsOwner(t *testing.T) {
	root := tree(t, wheel("/home/me/.local/lib/python3.12/site-packages", "12.6.77"))
	uid := cmp.Or(os.Geteuid(), 1000)
	if err := os.Chown(root.HostPath("/home/me"), uid, -1); err != nil {
		t.Fatal(err)
	}
	for uid, want := range map[int]string{uid: "12.6", uid + 1: ""} {
		if got := versions(runtimes.Near(root, loader.Process{UID: uint32(uid)}, nil).Runtimes); got != want {
			t.Errorf("user %d has %q, want %q", uid, got, want)
		}
	}
}

func TestNearIsBounded(t *testing.T) {
	var files, dirs []string
	for i := range 100 {
		files = append(files, wheel(fmt.Sprintf("/p%d/lib/python3/site-packages", i), "12.8.90")...)
		dirs = append(dirs, fmt.Sprintf("/p%d/bin", i))
	}
	found := runtimes.Near(tree(t, files), loader.Process{Env: []string{"PATH=" + strings.Join(dirs, ":")}}, nil).Runtimes
	if len(found) != 64 {
		t.Errorf("found %d runtimes, want the first 64", len(found))
	}
}

func BenchmarkNear(b *testing.B) {
	plain := []string{"/lib -> usr/lib", "/usr/local/lib/x"}
	for i := range 60 {
		plain = append(plain, fmt.Sprint("/usr/lib/package", i))
	}
	// PyTorch's own image: conda, with the wheels in its site-packages.
	const site = "/opt/conda/lib/python3.11/site-packages"
	torch := slices.Concat(plain, wheel(site, "12.8.90"), []string{site + "/torch/lib/libtorch.so"})
	for i := range 400 {
		torch = append(torch, fmt.Sprint("/opt/conda/lib/libother.so.", i), fmt.Sprint(site, "/package", i))
	}
	for _, name := range []string{"numpy", "pillow", "scipy", "torchvision"} {
		torch = append(torch, site+"/"+name+".libs/libz.so.1")
	}
	process := loader.Process{Cwd: "/", Env: []string{strings.Replace(systemPath, "=", "=/opt/conda/bin:", 1)}}
	for name, files := range map[string][]string{"none": plain, "pytorch": torch} {
		root := tree(b, files)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				root, err := rootfs.Open(root.HostPath("/")) // a Root counts the entries that it has read
				if err != nil {
					b.Fatal(err)
				}
				runtimes.Near(root, process, nil)
				root.Close()
			}
		})
	}
}

func TestWhatLeadsToARuntime(t *testing.T) {
	const site = "/lib/python3.12/site-packages"
	root := tree(t, slices.Concat(
		wheel("/opt/conda/envs/train"+site, "13.1.80"), wheel("/opt/conda/envs/old"+site, "12.1.105"),
		wheel("/opt/venv"+site, "12.8.90"),
		[]string{"/usr/lib/ollama/v12/libcudart.so.12.6.1", "/usr/lib/ollama/v13/libcudart.so.13.0.88", "/bin/tini"},
	))
	program := "\x7fELF" + strings.Repeat("x", 128<<10-20) + "Cuda compilation tools, release 13.2, V13.2.51"
	if err := os.WriteFile(root.HostPath("/bin/serve"), []byte(program), 0o755); err != nil {
		t.Fatal(err)
	}
	p := loader.Process{Program: "tini", Args: []string{"--", "serve -n train"}, Env: []string{"VIRTUAL_ENV=/opt/venv"}}
	var got []string
	for _, runtime := range runtimes.Near(root, p, nil).Widen(root, p).Runtimes {
		got = append(got, fmt.Sprint(runtime.CUDA, " ", runtime.Use, runtime.Program))
	}
	want := []string{"13.2 3", "13.1 3", "13.0 0/usr/lib/ollama", "12.8 2", "12.6 0/usr/lib/ollama", "12.1 0"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheWideSearchIsBoundedByEntries(t *testing.T) {
	root := tree(t, wheel("/z/z/z", "13.0.96"))
	for i := range runtimes.MaxEntries / 20 {
		if err := os.Mkdir(root.HostPath(fmt.Sprint("/z/", i)), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if found := (runtimes.Found{}).Widen(root, loader.Process{}); !found.Cut || found.Gap() == "" || len(found.Runtimes) > 0 {
		t.Errorf("got %+v", found)
	}
}
