package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"cudafit/internal/host"
	"cudafit/internal/report"
	"cudafit/tests/rig"
)

// row is one kind of start.
type row struct {
	name   string
	rig    *rig.Rig
	winner report.Source
	rounds int    // 0 for the usual number
	before func() // runs ahead of every start; it may be nil
	device bool   // the driver comes from a CDI device, and the runtime mounts none
}

// theirs is the rival's variant.
func (b *bench) theirs(peers variant) variant {
	if b.peer == "" {
		return floor
	}
	return peers
}

// compare prints a row.
func (b *bench) compare(r row) {
	if b.only != "" && b.only != r.name {
		return
	}
	mine, peers := ours, b.peer.hooks
	if r.device {
		r.rig.Injection = rig.InjectNothing
		mine, peers = oursSupplying, b.peer.supplying
	}
	ms := medians(cmp.Or(r.rounds, b.rounds), func() []float64 { return round(r.rig, r.before, mine, b.theirs(peers)) })
	check(r.rig, r.winner)
	fmt.Printf("  %-44s %7.1f ms %8.1f ms   ratio %.3f\n", r.name, ms[0], ms[1], ms[0]/ms[1])
	b.rows = append(b.rows, comparison{r.name, ms[0], ms[1]})
}

func (b *bench) simulatedHost() {
	const fromHost, fromCompat = report.FromHost, report.FromCompat
	hostWins := simulated(b.Owner, rig.Old, libraries)
	compatWins := simulated(b.Owner, rig.Newest, libraries)
	b.compare(row{name: "host wins", rig: hostWins, winner: fromHost})
	b.compare(row{name: "compat wins", rig: compatWins, winner: fromCompat})
	b.compare(row{name: "compat wins, first load", rig: compatWins, winner: fromCompat, before: forgetLoads(compatWins)})
	large := simulated(b.Owner, rig.Old, 10*libraries)
	b.compare(row{name: "host wins, ten times the libraries", rig: large, winner: fromHost})
	if b.only != "" {
		return
	}

	// The two take turns, since the machine's speed drifts between one row and the next.
	ms := medians(b.rounds, func() []float64 { return append(round(hostWins, nil, ours), round(large, nil, ours)...) })
	fmt.Printf("    cudafit takes %.2f times as long as with %d libraries\n", ms[1]/ms[0], libraries)
	if !hasGPU() { // where there is one, the real image has these rows
		b.compare(row{
			name: "compat wins, no facts of the host cached", rig: compatWins, winner: fromCompat,
			before: forget(compatWins),
		})
		supplied := simulated(b.Owner, rig.Old, libraries)
		b.compare(row{name: "CDI device, host wins", rig: supplied, winner: fromHost, device: true})
	}

	b.search(func(dirs int) *rig.Rig { return withEnvironments(simulated(b.Owner, rig.Old, libraries), dirs) })
	b.wholeStart("whole start", simulated(b.Owner, rig.Old, libraries), b.rounds, nil)
	b.withoutGPU()
	fmt.Printf("  peak memory: the hook %.1f MB (%.1f MB with ten times the libraries), the probe %.1f MB\n",
		hookPeak(compatWins), hookPeak(large), probePeak(compatWins))
	if b.waves > 0 {
		b.crowd(compatWins)
	}
}

func (b *bench) withoutGPU() {
	plain := simulated(b.Owner, rig.Old, libraries)
	plain.GPUs = nil
	ms := medians(2*b.rounds, func() []float64 { return round(plain, nil, ours, floor) })
	fmt.Printf("  %-44s %7.1f ms, which is %.2f ms above the floor of %.1f ms\n",
		"container without a GPU", ms[0], ms[0]-ms[1], ms[1])
}

func (b *bench) crowd(compatWins *rig.Rig) {
	crowd := make([]*rig.Rig, 50)
	for i := range crowd {
		crowd[i] = clone(compatWins)
	}
	fmt.Println("  50 starts at once, compat wins, from the first hook to the container's program:")
	names := []string{"no hook", "cudafit", b.rival}
	for i, v := range []variant{none, ours, b.theirs(b.peer.hooks)} {
		times := together(crowd, b.waves, v)
		fmt.Printf("    %-22s p50 %7.1f ms   p99 %7.1f ms\n", names[i], percentile(times, 50), percentile(times, 99))
	}
	for _, r := range crowd {
		check(r, report.FromCompat)
	}
}

func (b *bench) realHost() {
	if !hasGPU() {
		fmt.Println("This machine has no GPU, so starts of a real image were not measured.")
		return
	}
	fmt.Println("On the real GPU, with this machine's root file system as the image:")
	const fromHost, fromCompat = report.FromHost, report.FromCompat
	hostWins := onMachine(b.Owner, false)
	compatWins := onMachine(b.Owner, true)
	warm := []row{
		{name: "real image, host wins", rig: hostWins, winner: fromHost},
		{name: "real image, compat wins", rig: compatWins, winner: fromCompat},
		{name: "real image, compat wins, first load", rig: compatWins, winner: fromCompat, before: forgetLoads(compatWins)},
		{name: "real image, CDI device", rig: onMachine(b.Owner, false), winner: fromHost, device: true},
	}
	for _, r := range warm {
		b.compare(r)
	}
	if b.only == "" {
		b.realSearch()
		b.wholeStart("real image, whole start", onMachine(b.Owner, false), b.rounds, nil)
		fmt.Printf("  peak memory: the hook %.1f MB\n", hookPeak(compatWins))
	}
	if b.cold == 0 {
		return
	}
	asAfterBoot := func() {
		forget(compatWins)()
		b.dropPageCache()
	}
	cold := []row{
		{name: "real image, cold, host wins", rig: hostWins, winner: fromHost, before: b.dropPageCache},
		{name: "real image, cold, compat wins", rig: compatWins, winner: fromCompat, before: b.dropPageCache},
		{name: "real image, first after boot, compat wins", rig: compatWins, winner: fromCompat, before: asAfterBoot},
	}
	for _, r := range cold {
		r.rounds = b.cold
		b.compare(r)
	}
	if b.only == "" {
		b.wholeStart("real image, cold, whole start", onMachine(b.Owner, false), b.cold, b.dropPageCache)
	}
}

func hasGPU() bool {
	h, err := host.Read("")
	if err != nil {
		return false
	}
	defer h.Close()
	return len(h.GPUs) > 0
}

// forget empties the hook's cache of facts, as a reboot does.
func forget(r *rig.Rig) func() { return func() { r.Must(os.RemoveAll(r.Work + "/cache")) } }

// forgetLoads makes the image's compat one that this host has not loaded before.
func forgetLoads(r *rig.Rig) func() {
	return func() {
		file := r.Work + "/cache/host.json"
		text, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			return
		}
		r.Must(err)
		var cache host.Cache
		r.Must(json.Unmarshal(text, &cache))
		cache.Loads = nil
		text, err = json.Marshal(cache)
		r.Must(err)
		r.WriteFile(file, string(text))
	}
}

func (b *bench) dropPageCache() {
	unix.Sync()
	b.Must(os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0))
}
