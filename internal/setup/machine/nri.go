package machine

import (
	"os"
	"slices"
	"strings"
)

// NRIPlugin is the state of cudafit's NRI plugin on this machine.
type NRIPlugin struct {
	PID int // 0 if it does not run
	// Connected is false if no engine has a connection to any NRI plugin.
	Connected bool
}

// NRIPlugin looks for the plugin's process, in a pod or not.
func (h Host) NRIPlugin() (NRIPlugin, error) {
	all, err := h.Processes()
	i := slices.IndexFunc(all, func(p Process) bool {
		// Other projects' plugins have this name too. Ours is always in a directory called cudafit.
		if p.Name != "nri-plugin" || !p.isRoots() {
			return false
		}
		args := p.Lines("cmdline", "\x00")
		return len(args) > 0 && strings.Contains(args[0], "cudafit")
	})
	if i < 0 {
		return NRIPlugin{}, err
	}
	sockets, err := os.ReadFile("/proc/net/unix")
	plugin := NRIPlugin{PID: all[i].pid}
	for line := range strings.Lines(string(sockets)) {
		// The engine's end of a connection has the path of its listener, and the state 03.
		if fields := strings.Fields(line); len(fields) == 8 && fields[5] == "03" {
			plugin.Connected = plugin.Connected || strings.Contains(fields[7], "nri")
		}
	}
	return plugin, err
}
