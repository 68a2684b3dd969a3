// Package helm_test renders the chart with Helm. tests/cluster installs it.
package helm_test

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"cudafit/internal/config"
	"cudafit/internal/store"
	"cudafit/tests/rig"
)

// object has the fields of a ConfigMap and of a DaemonSet that the tests read.
type object struct {
	Kind string
	Data map[string]string
	Spec struct {
		Template struct {
			Metadata struct{ Annotations map[string]string }
			Spec     podSpec
		}
	}
}

type podSpec struct {
	Token          *bool                `yaml:"automountServiceAccountToken"`
	NodeSelector   map[string]yaml.Node `yaml:"nodeSelector"`
	PullSecrets    []named              `yaml:"imagePullSecrets"`
	InitContainers []container          `yaml:"initContainers"`
	Containers     []container
	Volumes        []struct {
		Name     string
		HostPath struct{ Path string } `yaml:"hostPath"`
	}
}

type named struct{ Name, Value string }

type container struct {
	Image         string
	Command, Args []string
	Env           []named
	Resources     struct{ Limits map[string]string }
	Security      struct {
		Privileged   bool
		Capabilities struct{ Add, Drop []string }
	} `yaml:"securityContext"`
	Mounts []struct {
		Path     string `yaml:"mountPath"`
		ReadOnly bool   `yaml:"readOnly"`
	} `yaml:"volumeMounts"`
}

// expectConfined checks that a container has limits and no privilege, and writes only where it must.
func (c container) expectConfined(t *testing.T, writable ...string) {
	t.Helper()
	caps := c.Security.Capabilities
	privileged := c.Security.Privileged || len(caps.Add) > 0 || !slices.Equal(caps.Drop, []string{"ALL"})
	if privileged || len(c.Resources.Limits) != 2 {
		t.Errorf("a container is %+v", c)
	}
	for _, mount := range c.Mounts {
		if mount.ReadOnly == slices.Contains(writable, mount.Path) {
			t.Errorf("a container mounts %+v", mount)
		}
	}
}

func template(t *testing.T, values string) (string, error) {
	helm := exec.Command(rig.For(t).Tool("helm/bin/helm"), "template", "cudafit", "./cudafit", "--values", "-")
	helm.Stdin, helm.Env = strings.NewReader(values), []string{"HOME=" + t.TempDir()}
	out, err := helm.CombinedOutput()
	return string(out), err
}

// render gives the chart's objects by their kind.
func render(t *testing.T, values string) map[string]object {
	t.Helper()
	out, err := template(t, values)
	if err != nil {
		t.Fatal(out)
	}
	objects := map[string]object{}
	for decoder := yaml.NewDecoder(strings.NewReader(out)); ; {
		var o object
		err := decoder.Decode(&o)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if err != nil {
			t.Fatalf("%v in\n%s", err, out)
		}
		objects[o.Kind] = o
	}
}

func TestDefaultsHaveTheLeastPrivilege(t *testing.T) {
	o := rig.For(t)
	o.Sh(o.Tool("helm/bin/helm"), "lint", "--strict", "./cudafit")
	objects := render(t, "")
	if kinds := slices.Sorted(maps.Keys(objects)); !slices.Equal(kinds, []string{"ConfigMap", "DaemonSet", "NetworkPolicy"}) {
		t.Errorf("the chart makes %v", kinds)
	}
	pod := objects["DaemonSet"].Spec.Template.Spec
	plugin := pod.Containers[0]
	if pod.Token == nil || *pod.Token || len(pod.Containers) != 1 || len(pod.InitContainers) != 0 {
		t.Errorf("the pod is %+v", pod)
	}
	plugin.expectConfined(t, "/opt/cudafit", store.DefaultDir)
	version, err := os.ReadFile("../../VERSION")
	o.Must(err)
	if plugin.Image != "localhost/cudafit:"+strings.TrimSpace(string(version)) {
		t.Errorf("the image is %s; run make chart-version", plugin.Image)
	}
}

func TestValuesReachTheHook(t *testing.T) {
	objects := render(t, `
config: {method: mount, policy: off, strict: yes, verify: false, driver_root: '/a "b" <c>', compat_dirs: [/x, /y],
  log_file: /srv/log/cudafit.jsonl, log_max_mib: 4096, cache_dir: /run/c, audit: true, compat_store: /srv/compat}
installDir: /var/lib/cudafit/
nri: {index: 8}
image: {tag: 20260101}
nodeSelector: {nvidia.com/gpu.present: true}
metrics: {podMonitor: {enabled: true}}
`)
	got, err := config.Parse([]byte(objects["ConfigMap"].Data["config.toml"]))
	want := config.Config{
		Method: config.Mount, Policy: config.Off, Strict: true, Audit: true, WarnContainer: true,
		DriverRoot: `/a "b" <c>`, CompatDirs: []string{"/x", "/y"}, CompatStore: "/srv/compat",
		LogFile: "/srv/log/cudafit.jsonl", LogMaxMiB: 4096, CacheDir: "/run/c",
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the hook reads %+v, %v", got, err)
	}
	pod := objects["DaemonSet"].Spec.Template
	plugin := pod.Spec.Containers[0]
	hasArgs := slices.Contains(plugin.Args, "--index=08") &&
		slices.Contains(plugin.Args, "--install-dir=/var/lib/cudafit")
	hasMounts := plugin.Mounts[3].Path == "/srv/log" && plugin.Mounts[4].Path == "/srv/compat"
	if !hasArgs || !hasMounts || plugin.Image != "localhost/cudafit:20260101" {
		t.Errorf("the plugin is %+v", plugin)
	}
	if label := pod.Spec.NodeSelector["nvidia.com/gpu.present"]; label.Tag != "!!str" || label.Value != "true" {
		t.Errorf("the selector has %s %s", label.Tag, label.Value)
	}
	if _, ok := objects["PodMonitor"]; !ok {
		t.Error("no PodMonitor")
	}
	if maps.Equal(pod.Metadata.Annotations, render(t, "config:")["DaemonSet"].Spec.Template.Metadata.Annotations) {
		t.Error("new settings would not restart the pods")
	}
}

func TestCompatImages(t *testing.T) {
	images := []string{"example.com/cuda:13.0", "localhost:5000/compat@sha256:0123"}
	objects := render(t, `
config: {policy: needed, compat_store: /srv/compat/}
imagePullSecrets: [{name: ours}]
compat: {images: [`+strings.Join(images, ", ")+`]}
`)
	pod := objects["DaemonSet"].Spec.Template.Spec
	if len(pod.Containers) != 3 || len(pod.InitContainers) != 1 || len(pod.PullSecrets) != 1 {
		t.Fatalf("the pod is %+v", pod)
	}
	if volume := pod.Volumes[0]; volume.Name != "store" || volume.HostPath.Path != "/srv/compat" {
		t.Errorf("the store is %+v", volume)
	}
	pod.InitContainers[0].expectConfined(t, "/run/cudafit/tool")
	for i, image := range images {
		filler := pod.Containers[i+1]
		filler.expectConfined(t, "/run/cudafit/staging")
		runsOurs := filler.Command[0] == "/run/cudafit/tool/compat-fill" &&
			slices.Contains(filler.Command, "--image="+image)
		if filler.Image != image || !runsOurs || !slices.Contains(filler.Env, named{"NVIDIA_VISIBLE_DEVICES", "void"}) {
			t.Errorf("the container for %s is %+v", image, filler)
		}
		if !slices.Contains(pod.Containers[0].Args, "--compat-image="+image) {
			t.Errorf("the plugin would prune %s", image)
		}
	}
	// With no list, as under `helm upgrade --reuse-values` from a chart that had none, the plugin still prunes.
	pod = render(t, "compat: null")["DaemonSet"].Spec.Template.Spec
	if len(pod.Containers) != 1 || !slices.Contains(pod.Containers[0].Args, "--prune-compat") {
		t.Errorf("without images the pod is %+v", pod)
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	for values, want := range map[string]string{
		"config: {polcy: host}":                "polcy",
		"config: {policy: fastest}":            "/config/policy",
		"config: {log_file: /x.jsonl}":         "/config/log_file",
		"compat: {images: [a:1, a:1]}":         "/compat/images",
		"compat: {images: ['docker://a:1']}":   "/compat/images/0",
		"compat: {images: a:1}":                "/compat/images",
		"config: {compat_store: /}":            "/config/compat_store",
		"config: {compat_store: /opt/cudafit}": "a directory of its own",
		"installDir: /":                        "/installDir",
		"installdir: /opt/x":                   "installdir",
		"metrics: {address: 127.0.0.1}":        "needs hostNetwork",
	} {
		if out, err := template(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s gives %v: %.300s", values, err, out)
		}
	}
}

func TestSchemaHasEverySetting(t *testing.T) {
	var schema struct {
		Properties struct {
			Config struct{ Properties map[string]json.RawMessage }
		}
	}
	text, err := os.ReadFile("cudafit/values.schema.json")
	rig.For(t).Must(errors.Join(err, json.Unmarshal(text, &schema)))
	got := slices.Sorted(maps.Keys(schema.Properties.Config.Properties))
	if !slices.Equal(got, slices.Sorted(slices.Values(config.Keys))) {
		t.Errorf("values.schema.json has %v, and the hook %v", got, config.Keys)
	}
}
