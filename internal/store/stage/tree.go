package stage

import (
	"context"
	"fmt"
	"path"
	"slices"

	"cudafit/internal/driver"
	"cudafit/internal/rootfs"
)

// places are where a directory or an image may have its set.
var places = []string{
	"/", "/*", "/*/compat", "/compat/lib.real",
	"/usr/local/cuda*/compat", "/usr/local/cuda*/compat/lib.real",
	"/opt/*", "/opt/*/compat", "/opt/*/cuda-compat", "/opt/*/envs/*/cuda-compat",
}

// OfferTree offers the libraries in the usual places of a directory or an image. Links are followed
// within root, and never out of it.
func (a *Area) OfferTree(ctx context.Context, root *rootfs.Root) error {
	return a.OfferDirs(ctx, root, places...)
}

// OfferDirs offers the libraries in the directories of a tree that match the patterns.
func (a *Area) OfferDirs(ctx context.Context, root *rootfs.Root, patterns ...string) error {
	var dirs []rootfs.Node
	for _, pattern := range patterns {
		matches, err := root.Glob(pattern)
		if err != nil {
			return err
		}
		for _, match := range matches {
			dir, err := root.Stat(match)
			if rootfs.Fatal(err) {
				return err
			}
			if err == nil && dir.IsDir() && !dir.Traits.Kernel && !slices.ContainsFunc(dirs, dir.Same) {
				dirs = append(dirs, dir)
			}
		}
	}
	for i, dir := range dirs {
		names, _, err := root.List(dir, func(name []byte) bool {
			member, _, _ := Identify(string(name))
			return member.Stem != ""
		})
		// A directory that this user may not read is passed over, unless it is the one that was named.
		if rootfs.Fatal(err) || (err != nil && i == 0) {
			return err
		}
		for _, name := range names {
			if err := a.offerFile(ctx, root, path.Join(dir.Path, name)); err != nil {
				return err
			}
		}
		// A directory that is a set was meant, whatever lies below it.
		isSet := slices.ContainsFunc(a.libraries, func(lib library) bool { return lib.member.Stem == driver.Libcuda })
		if i == 0 && isSet {
			break
		}
	}
	return nil
}

func (a *Area) offerFile(ctx context.Context, root *rootfs.Root, unsafePath string) error {
	node, err := root.Stat(unsafePath)
	if rootfs.Fatal(err) {
		return err
	}
	if err != nil || !node.IsRegular() {
		return a.Offer(ctx, unsafePath, 0, nil)
	}
	if node.Size > MaxFileSize { // Offer names the limit; an image would fetch the file first
		return a.Offer(ctx, unsafePath, node.Size, nil)
	}
	file, err := root.Open(node)
	if err != nil {
		return fmt.Errorf("read %s: %w", unsafePath, err)
	}
	defer file.Close()
	return a.Offer(ctx, unsafePath, node.Size, file)
}
