// Command cudafit explains, checks and sets up cudafit's choice of CUDA driver libraries.
package main

import (
	"os"

	"cudafit/internal/cli"
	"cudafit/internal/cli/cmdline"
	"cudafit/internal/source/image"
)

func main() {
	image.ServeUnsquash()
	os.Exit(cmdline.Run(cli.App(), os.Args))
}
