package docker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cudafit/internal/cdi"
	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

// dockerContainer is what Docker has stored of how a container was asked for.
type dockerContainer struct {
	id             string
	Runtime        string
	DeviceRequests []struct {
		Driver       string
		DeviceIDs    []string
		Capabilities [][]string
	}
}

// asksForGPUs reports whether it was made with --gpus, or with a reservation in a compose file.
func (c dockerContainer) asksForGPUs() bool {
	for _, request := range c.DeviceRequests {
		anyVendors := request.Driver == "" && slices.Contains(slices.Concat(request.Capabilities...), "gpu")
		if anyVendors || request.Driver == "nvidia" {
			return true
		}
	}
	return false
}

func (c dockerContainer) cdiDevices() []string {
	var names []string
	for _, request := range c.DeviceRequests {
		for _, id := range request.DeviceIDs {
			if strings.Contains(id, "=") {
				names = append(names, id)
			}
		}
	}
	return names
}

// containers reads Docker's own files, since the daemon need not be running.
func (s *Settings) containers() ([]dockerContainer, error) {
	dir := s.dataRoot + "/containers/"
	entries, err := s.Host.Entries(dir)
	if err != nil {
		return nil, err
	}
	var all []dockerContainer
	for _, entry := range entries {
		text, err := s.Host.ReadFile(dir + entry.Name() + "/hostconfig.json")
		if err != nil && !machine.IsMissing(err) {
			return nil, err
		}
		c := dockerContainer{id: fmt.Sprintf("%.12s", entry.Name())}
		if json.Unmarshal(text, &c) == nil { // Docker passes over one that it cannot read either
			all = append(all, c)
		}
	}
	return all, nil
}

// NamedDevices lists the CDI devices that existing containers would not start without.
func NamedDevices(d *txn.Draft) ([]string, error) {
	s, err := Read(txn.New(d.Host, machine.Docker), d.Config(machine.Docker))
	if err != nil { // Docker does not start with those settings, but it may again
		s = &Settings{Draft: d, dataRoot: defaultDataRoot}
	}
	containers, err := s.containers()
	var asked []string
	for _, c := range containers {
		asked = append(asked, c.cdiDevices()...)
		if c.asksForGPUs() && !d.Host.HasToolkit() {
			asked = append(asked, cdi.KindNVIDIA+"=")
		}
	}
	return asked, err
}
