package doctor

import (
	"cmp"
	"fmt"
	"path/filepath"

	"cudafit/internal/choose"
	"cudafit/internal/config"
	"cudafit/internal/cuda/reason"
	"cudafit/internal/discover"
	"cudafit/internal/driver"
	"cudafit/internal/loader"
	"cudafit/internal/predict"
	"cudafit/internal/rootfs"
	"cudafit/internal/store"
	"cudafit/internal/store/assess"
	"cudafit/internal/store/manage"
)

func (e *examination) checkStore() {
	const check = "store"
	entries, err := manage.List(cmp.Or(e.Config.CompatStore, store.DefaultDir))
	if err != nil {
		e.add(check, Failure, "the compat store cannot be read: "+err.Error(), "correct that, or compat_store in the settings")
		return
	}
	for i, status := range assess.Sets(entries, e.Config, e.Prober) {
		release := string(entries[i].Release)
		if status.CanRun != assess.Yes {
			e.add(check, Warning, "the stored release "+release+" serves no container here: "+status.Detail,
				"add it again if it is damaged, or run: cudafit compat remove "+release)
			continue
		}
		cuda, _ := driver.ParseCUDA(entries[i].CUDAVersion) // without one it serves no runtime
		e.compats = append(e.compats, offer{filepath.Join(entries[i].Dir, driver.LibcudaSONAME), entries[i].Release, cuda})
		e.add(check, OK, "the stored release "+release+" serves images that need up to CUDA "+entries[i].CUDAVersion, "")
	}
}

// checkCompatDir judges the sets in one of the host's directories by the hook's rules, and loads none.
func (e *examination) checkCompatDir(dir string) {
	const check, fix = "compat_dirs", "take it out of compat_dirs"
	machine, err := rootfs.Open("/")
	var inventory *discover.Inventory
	if err == nil {
		defer machine.Close()
		inventory, err = discover.ScanCompatDir(machine, loader.Process{}, dir, discover.Options{})
	}
	if err != nil {
		e.add(check, Unknown, dir+": "+err.Error(), "run cudafit doctor as root")
		return
	}
	if err := machine.CheckGuarded(dir); err != nil {
		e.add(check, Warning, err.Error(), "correct that, or "+fix)
		return
	}
	sets := inventory.Sets()
	switch {
	case inventory.Dir(dir) == nil:
		e.add(check, Warning, dir+" is of no use: it is no directory that a container's user could read", fix)
	case len(sets) == 0:
		e.add(check, Warning, dir+" is of no use: it holds no libcuda", fix)
	}
	for _, set := range sets {
		path := set.Libcuda().Path
		oldest, _ := driver.OldestGPU(machine, set.Libcuda()) // without it the branch decides, as in the hook
		candidate := choose.Candidate{Path: path, Release: set.Release, Note: set.Note, Flaw: set.Flaw, OldestGPU: oldest}
		if why := e.objection(candidate); why != "" {
			e.add(check, Warning, path+" is of no use: "+why, fix)
			continue
		}
		e.compats = append(e.compats, offer{path, set.Release, set.Note.CUDA})
		e.add(check, OK, fmt.Sprintf("%s (CUDA %s) can serve containers on this host", path, set.Note.CUDA), "")
	}
}

// objection is empty if the candidate could win on at least one GPU.
func (e *examination) objection(c choose.Candidate) string {
	var why reason.Reason
	for _, card := range e.facts().Cards() {
		facts := choose.Facts{Host: e.facts(), Policy: config.Newest}
		if len(facts.Host.GPUs) > 0 {
			facts.Host.GPUs = []driver.GPU{card}
		}
		if why = facts.Objection(c); why.None() {
			break
		}
	}
	return why.Detail
}

// facts is the host as a container with all its GPUs has it.
func (e *examination) facts() predict.Host {
	facts := e.host.ForPrediction(e.gpus)
	facts.CUDA = e.hostCUDA
	return facts
}
