package rig

import "os/exec"

// ReleasedCommit is the last release before this one. What it stored must keep working.
const ReleasedCommit = "c07b988"

// ReleasedSource is a directory with the source of ReleasedCommit.
func (o Owner) ReleasedSource() string {
	return o.Once("source-"+ReleasedCommit, func(dir string) {
		if exec.Command(o.Tool("git"), "-C", o.Repository(), "cat-file", "-e", ReleasedCommit).Run() != nil {
			o.Missing("the commit " + ReleasedCommit + "; run git fetch --unshallow")
		}
		o.Sh("git", "clone", "--quiet", "--no-checkout", o.Repository(), dir)
		o.Sh("git", "-C", dir, "checkout", "--quiet", ReleasedCommit)
	})
}

// ReleasedHook is the hook of ReleasedCommit, with its probe beside it.
func (o Owner) ReleasedHook() string {
	return o.Once("hook-"+ReleasedCommit, func(dir string) {
		o.Sh("env", "CGO_ENABLED=0", "go", "build", "-C", o.ReleasedSource(), "-trimpath", "-o", dir+"/",
			"./cmd/oci-hook", "./cmd/cuda-probe")
	}) + "/oci-hook"
}
