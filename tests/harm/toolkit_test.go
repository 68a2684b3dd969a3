package harm_test

import (
	"os"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cudafit/tests/rig"
)

// toolkit says which of NVIDIA's hooks a container has.
type toolkit int

const (
	noToolkit       toolkit = iota // the host's links are there from the start
	linkingToolkit                 // create-symlinks makes each SONAME link
	ldconfigToolkit                // it makes only libcuda.so, and leaves the others to ldconfig
)

// standIns do what NVIDIA's commands do. They get the command's name as $0, and its arguments.
var standIns = map[string]string{
	// ln renames the new link into place, as the real one does, and so fails on a mount point.
	"create-symlinks": `for link; do
		link=${link#--link=}; target=${link%::*}; at=$ROOT${link#*::}
		[ "$(readlink "$at")" = "$target" ] || ln -sfn "$target" "$at"
	done`,
	"enable-cuda-compat": `set -- $(find "$ROOT` + compat + `/" -maxdepth 1 -type f -name 'libcuda.so.*.*' 2>/dev/null)
	case $# in 1) ;; *) exit ;; esac
	case " $NEWER " in *" ${1##*.so.} "*) echo ` + compat + ` >"$ROOT/etc/ld.so.conf.d/00-compat-1.conf" ;; esac`,
	"update-ldcache": `[ "$2" = "$SYSTEM" ] || echo "$2" >"$ROOT/etc/ld.so.conf.d/00-nvcr-1.conf"
	chroot "$ROOT" /usr/bin/ldconfig`,
}

// toolkitHooks are the hooks that NVIDIA's CDI spec gives a container.
func (w *world) toolkitHooks() []specs.Hook {
	folder := gkeDir
	var commands [][]string
	if w.Injection == rig.InjectFiles {
		folder = w.LibDir
		links := []string{"create-symlinks", "--link=libcuda.so.1::" + folder + "/libcuda.so"}
		for _, lib := range slices.Concat(rig.Core, w.HostExtras) {
			if w.how.toolkit == linkingToolkit {
				links = append(links, "--link="+lib[0]+"."+w.Release+"::"+folder+"/"+lib[1])
			}
		}
		commands = append(commands, links)
	}
	commands = append(commands,
		[]string{"enable-cuda-compat", "--host-driver-version=" + w.Release},
		[]string{"update-ldcache", "--folder", folder})

	newer := slices.DeleteFunc(slices.Clone(releases), func(release string) bool {
		return release <= w.Release || !rig.RunsOn(release, w.Release)
	})
	env := []string{
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "ROOT=" + w.Rootfs, "SYSTEM=" + w.LibDir, "NEWER=" + strings.Join(newer, " "),
	}
	var hooks []specs.Hook
	for _, command := range commands {
		script := "cat >/dev/null; " + standIns[command[0]] // crun fails if a hook ends before it has been given the state
		hook := specs.Hook{Path: "/bin/sh", Args: append([]string{"sh", "-ec", script}, command...), Env: env}
		if program := os.Getenv(rig.PeerVariable); program != "" {
			hook = specs.Hook{Path: program, Args: append([]string{"nvidia-cdi-hook"}, command...), Env: env}
		}
		hooks = append(hooks, hook)
	}
	return hooks
}
