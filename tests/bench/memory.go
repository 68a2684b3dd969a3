package main

import (
	"os"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/internal/probe"
	"cudafit/tests/rig"
)

// peakSource runs a command and writes the largest peak resident size among its processes, in KiB, to
// a file. It waits for orphans too, since the hook's parent process does not wait for the hook.
const peakSource = `#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
	struct rusage children;
	int status = 0, failed = 0, first, ended;
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (!(first = fork())) return execv(argv[2], argv + 2);
	while ((ended = wait(&status)) > 0) failed |= ended == first && status;
	getrusage(RUSAGE_CHILDREN, &children);
	fprintf(fopen(argv[1], "w"), "%ld", children.ru_maxrss);
	return failed != 0;
}`

// hookPeak is the hook's peak memory in MB, over a start that needs no probe.
func hookPeak(r *rig.Rig) float64 {
	prepare(r, func(r *rig.Rig, spec *specs.Spec) {
		entry := r.HookEntry()
		entry.Path, entry.Args = r.Compile(peakSource), append([]string{"peak", r.Work + "/peak"}, entry.Args...)
		rig.AddHook(spec, rig.CreateRuntime, entry)
	})
	for range 2 { // the first may have to load the compat, and would count the probe
		_, err := elapsed(r)
		r.Must(err)
	}
	return readPeak(r)
}

// probePeak is the probe's, when it loads the image's compat. The jail adds nothing to it.
func probePeak(r *rig.Rig) float64 {
	r.Sh(r.Compile(peakSource), r.Work+"/peak", r.Program(probe.Program), probe.ModeHost,
		`{"library":"`+r.Path(rig.CompatDir+"/libcuda.so.1")+`"}`)
	return readPeak(r)
}

func readPeak(r *rig.Rig) float64 {
	text, err := os.ReadFile(r.Work + "/peak")
	r.Must(err)
	kib, err := strconv.ParseFloat(string(text), 64)
	r.Must(err)
	return kib * 1024 / 1e6
}
