// Package situation lists the hosts and images that cudafit must get right. The hook's tests start
// a container in each, and those of explain ask about each.
package situation

import (
	"slices"

	"cudafit/internal/cuda/reason"
	"cudafit/tests/rig"
)

// Situation is a host, an image and a way to start it.
type Situation struct {
	Name string
	// Build shapes a rig, which has the host rig.Mid unless Host names another release.
	Build func(*rig.Rig)
	Host  string
	// Script is what the container runs; "loaded" if empty.
	Script string
	// Want is the release that must win, and that the container must load whole.
	Want string
	// Loads is what the container must load, where a proxy makes that differ from Want.
	Loads string
	// Reason must be among the losers' reasons, if set.
	Reason reason.Code
	// StandInsOnly marks a situation that NVIDIA's own libraries cannot be put in.
	StandInsOnly bool
}

// All lists every situation.
func All() []Situation { return slices.Concat(choices, routes, images, hosts) }

// Prepare shapes the rig, and returns the script to run.
func (s Situation) Prepare(r *rig.Rig) string {
	if s.Host == "" {
		s.Host = rig.Mid
	}
	r.Host(s.Host)
	s.Build(r)
	if s.Script == "" {
		return "loaded"
	}
	return s.Script
}

const (
	old, mid, newest = rig.Old, rig.Mid, rig.Newest
	compat           = rig.CompatDir
)

// with installs a release in dir and sets the given variables, as pairs of name and value.
func with(release, dir string, env ...string) func(*rig.Rig) {
	return func(r *rig.Rig) {
		if dir == compat {
			r.Compat(release)
		} else {
			r.Install(release, dir)
		}
		for i := 0; i < len(env); i += 2 {
			r.Env[env[i]] = env[i+1]
		}
	}
}

// all does several things to a rig in turn.
func all(steps ...func(*rig.Rig)) func(*rig.Rig) {
	return func(r *rig.Rig) {
		for _, step := range steps {
			step(r)
		}
	}
}

func write(path, text string) func(*rig.Rig) { return func(r *rig.Rig) { r.Write(path, text) } }

func link(target, path string) func(*rig.Rig) { return func(r *rig.Rig) { r.Link(target, path) } }

func remove(patterns ...string) func(*rig.Rig) { return func(r *rig.Rig) { r.Remove(patterns...) } }

func ldconfig(flags ...string) func(*rig.Rig) { return func(r *rig.Rig) { r.Ldconfig(flags...) } }

func inject(how rig.Injection) func(*rig.Rig) { return func(r *rig.Rig) { r.Injection = how } }

func flags(flags ...string) func(*rig.Rig) {
	return func(r *rig.Rig) { r.Flags = append(r.Flags, flags...) }
}

// inConf lists dir first in ld.so.conf and brings the cache up to date.
func inConf(dir string) func(*rig.Rig) {
	return all(write("/etc/ld.so.conf.d/00-first.conf", dir+"\n"), ldconfig())
}
