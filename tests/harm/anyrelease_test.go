package harm_test

import "testing"

// nvvm70 is the one library of a set that NVIDIA ships as a regular file under its SONAME.
const nvvm70 = "libnvidia-nvvm70.so.4"

func TestALibraryThatServesAnyReleaseIsNeverTakenAway(t *testing.T) {
	each(t, "the host wins, and only the image has it", func(w *world) {
		w.Compat(old)
		w.Put(w.Library(nvvm70, old), compat+"/"+nvvm70)
		w.Env["LD_LIBRARY_PATH"] = compat
		w.want("loaded "+nvvm70, old+"+"+mid+"+"+mid)
	})
	supplied(t, "a compat wins, and only the host has it", func(w *world) {
		w.Compat(newest)
		w.Place(w.Library(nvvm70, mid), w.HostLibs+"/"+nvvm70)
		w.want("loaded "+nvvm70, mid+"+"+newest+"+"+newest)
	})
}
