package enginerig

import (
	"fmt"
	"strings"
)

// NVIDIARuntime is the stand-in for nvidia-container-runtime.
const NVIDIARuntime = "/usr/bin/nvidia-container-runtime"

// runtimeStandIn appends the prestart hook and becomes the first of its runtimes, as NVIDIA's runtime does in its legacy mode.
const runtimeStandIn = `#!/bin/sh -e
for arg; do
	[ "$previous" != --bundle ] || bundle=$arg
	previous=$arg
done
if [ -n "$bundle" ] && ! grep -q nvidia-container-runtime-hook "$bundle/config.json"; then
	spec=$(jq '.hooks.prestart += [{path: "/usr/bin/nvidia-container-runtime-hook", env: ["PATH=/usr/bin"]}]' \
		"$bundle/config.json")
	printf %s "$spec" >"$bundle/config.json"
fi
first=$(sed -n 's/^ *runtimes = \["\([^"]*\)".*/\1/p' /etc/nvidia-container-runtime/config.toml 2>/dev/null) || true
[ -x "$first" ] || first=runc
exec "$first" "$@"
`

// hookStandIn makes the nodes and mounts the libraries from outside, so that the spec names no GPU.
const hookStandIn = `#!/bin/sh -e
state=$(cat)
cd "$(printf %%s "$state" | jq -r .bundle)"
jq -r '.process.env[]' config.json | grep -qx 'NVIDIA_VISIBLE_DEVICES=\(all\|0\)' || exit 0
nsenter --mount --target "$(printf %%s "$state" | jq .pid)" sh -ec '
	%s' "$(realpath "$(jq -r .root.path config.json)")"
`

// InstallToolkit puts stand-ins for the programs of NVIDIA's container toolkit on the machine.
func (m *Machine) InstallToolkit() {
	m.Tool("jq")
	var steps []string
	for _, node := range m.nodes() {
		steps = append(steps, fmt.Sprintf(`cp -a %s "$0/dev"`, m.DriverRoot+node))
	}
	for _, mount := range m.Inject() {
		steps = append(steps, fmt.Sprintf(`mount --bind -o ro %s "$0%s"`, mount.Source, mount.Destination))
	}
	for path, text := range map[string]string{
		NVIDIARuntime:              runtimeStandIn,
		NVIDIARuntime + "-hook":    fmt.Sprintf(hookStandIn, strings.Join(steps, "\n\t")),
		"/usr/bin/nvidia-cdi-hook": "#!/bin/sh\nexec /bin/cat\n", // crun 1.8 needs a hook to read its input
	} {
		m.SetFile(path, text)
		m.Exec("chmod", "755", path)
	}
}

// NVIDIASpec is a CDI spec of the rig's GPUs in the layout of NVIDIA's, for the toolkit's stand-ins.
func (m *Machine) NVIDIASpec() string {
	var nodes, mounts string
	for _, node := range m.nodes() {
		nodes += fmt.Sprintf("        - {path: %s, hostPath: %s}\n", node, m.DriverRoot+node)
	}
	for _, mount := range m.Inject() {
		mounts += fmt.Sprintf("    - {hostPath: %s, containerPath: %s, options: [ro, nosuid, nodev, bind]}\n",
			mount.Source, mount.Destination)
	}
	return fmt.Sprintf(`cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - name: all
    containerEdits:
      deviceNodes:
%[1]s  - name: "0"
    containerEdits:
      deviceNodes:
%[1]scontainerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  mounts:
%[2]s  hooks:
    - hookName: createContainer
      path: /usr/bin/nvidia-cdi-hook
      args: [nvidia-cdi-hook, enable-cuda-compat]
`, nodes, mounts)
}
