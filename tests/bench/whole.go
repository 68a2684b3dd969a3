package main

import (
	"context"
	"fmt"
	"time"

	"cudafit/tests/rig"
)

// wholeStart prints the time from the call of runc to the end of a program that does nothing, with the device
// cudafit/gpu and with NVIDIA's. Each follows a bare start, so that neither waits for the other's mounts to go.
func (b *bench) wholeStart(name string, r *rig.Rig, rounds int, before func()) {
	r.Injection = rig.InjectNothing
	ms := medians(rounds, func() (times []float64) {
		for _, v := range []variant{none, oursSupplying, none, b.theirs(b.peer.supplying)} {
			if prepare(r, v); before != nil {
				before()
			}
			began := time.Now()
			r.Must(r.RunCommand(context.Background()).Run())
			times = append(times, float64(time.Since(began).Microseconds())/1000)
		}
		return times
	})
	fmt.Printf("  %-44s %7.1f ms %8.1f ms\n", name, ms[1], ms[3])
}
