package setup

import (
	"strings"

	"cudafit/internal/setup/txn"
)

// CRIULine has CRIU find out by itself which mounts come from the host. runc and crun tell it only of those in a
// container's spec, and it refuses to checkpoint a container with any other, such as a set from the store.
const CRIULine = "external mnt[] # " + txn.Mark + "\n"

// keepCheckpoints adds that line to the settings that each runtime hands to CRIU, on a host that has it.
func keepCheckpoints(d *txn.Draft) error {
	if d.Host.User != nil || d.Host.FindProgram("criu") == "" {
		return nil
	}
	for _, runtime := range []string{"runc", "crun"} {
		f, err := d.Open("/etc/criu/" + runtime + ".conf")
		if err != nil {
			return err
		}
		if d.Host.FindProgram(runtime) == "" {
			continue
		}
		if !f.New.IsSetups() && strings.Contains(f.New.Text, "mnt[]") {
			continue
		}
		d.Track(f, txn.MarkedLines)
		f.RemoveMarkedLines()
		f.New = txn.Holding(CRIULine + f.New.Text)
	}
	return nil
}
