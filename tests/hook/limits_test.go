package hook_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"cudafit/internal/discover"
	"cudafit/internal/loader"
	"cudafit/internal/loader/ldcache"
	"cudafit/internal/report"
	"cudafit/internal/survey"
	"cudafit/tests/rig"
)

func times(n int, do func(i int)) {
	for i := range n {
		do(i)
	}
}

func TestPastALimitTheHookGivesUp(t *testing.T) {
	grow := func(p string, size int64) func(*rig.Rig) {
		return func(r *rig.Rig) {
			r.Write(p, "")
			r.Must(os.Truncate(r.Path(p), size+1))
		}
	}
	for words, build := range map[string]func(*rig.Rig){
		"ld.so.cache is larger than": grow(loader.CachePath, ldcache.MaxSize),
		"big.conf is larger than":    grow("/etc/ld.so.conf.d/big.conf", loader.MaxTextSize),
		"includes nest deeper than": func(r *rig.Rig) {
			r.Write("/etc/ld.so.conf.d/deep.conf", "include /etc/0\n")
			times(loader.MaxIncludeDepth, func(i int) { r.Write(fmt.Sprint("/etc/", i), fmt.Sprintln("include", i+1)) })
		},
		"includes more than": func(r *rig.Rig) {
			times(loader.MaxConfFiles, func(i int) { r.Write(fmt.Sprint("/etc/ld.so.conf.d/", i, ".conf"), "") })
		},
		"paths in /etc/ld.so.conf": func(r *rig.Rig) {
			var text strings.Builder
			times(loader.MaxPaths, func(i int) { fmt.Fprint(&text, "/x", i, "\n") })
			r.Write("/etc/ld.so.conf.d/long.conf", text.String())
		},
		"paths in LD_LIBRARY_PATH": func(r *rig.Rig) { r.Env["LD_LIBRARY_PATH"] += strings.Repeat(":/x", loader.MaxPaths) },
		"directory entries": func(r *rig.Rig) {
			times(1000, func(i int) { r.Write(fmt.Sprint("/many/", i), "") })
			r.Write("/etc/ld.so.conf.d/many.conf", strings.Repeat("include /many/*.conf\n", 1001))
		},
		"library directories": func(r *rig.Rig) {
			times(discover.MaxDirs, func(i int) { r.Must(os.MkdirAll(r.Path(fmt.Sprint("/usr/local/cuda-", i, ".0/compat")), 0o755)) })
		},
		"names of driver libraries": func(r *rig.Rig) {
			times(discover.MaxCopies, func(i int) { r.Link("libcuda.so.1", fmt.Sprint(compat, "/libcuda.so.1.", i)) })
		},
		"copies of libcuda": func(r *rig.Rig) {
			times(survey.MaxSets, func(i int) { r.Write(fmt.Sprint(compat, "/libcuda.so.500.", i), "") })
		},
		"that are no driver": func(r *rig.Rig) {
			proxy := r.Libcuda(rig.Libcuda{Release: "proxy", CUDA: 12000})
			times(survey.MaxUnknown+1, func(i int) { r.Put(proxy, fmt.Sprint("/usr/local/lib/libcuda.so.", i+2)) })
		},
	} {
		t.Run(words, func(t *testing.T) {
			r := withCompat(t, old)
			build(r)
			wantUntouched(t, r)
			wantRecord(t, r, report.Untouched, "limit exceeded", words)
		})
	}
}
