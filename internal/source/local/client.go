package local

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// patience is how long an engine may take over a question. Sending an image has no limit.
const patience = time.Minute

// client is the beginning of a command line: a program, and its global flags.
type client []string

func (c client) with(args ...string) client { return slices.Concat(c, args) }

func (c client) command(ctx context.Context, args []string) (*exec.Cmd, *bytes.Buffer) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c[0], c.with(args...)[1:]...)
	cmd.Stderr = &stderr
	// podman has mounts and temporary files to undo, so it is asked before it is killed.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd, &stderr
}

// failure gives the client's own words. Warnings come before them.
func (c client) failure(err error, stderr *bytes.Buffer) error {
	var last string
	for line := range strings.Lines(stderr.String()) {
		last = cmp.Or(strings.TrimSpace(line), last)
	}
	name := filepath.Base(c[0])
	return fmt.Errorf("%s: %s", name, cmp.Or(strings.TrimPrefix(last, name+": "), err.Error()))
}

// ask returns what a command prints.
func (c client) ask(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd, stderr := c.command(ctx, args)
	out, err := cmd.Output()
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "", fmt.Errorf("%s gave no answer in %s", filepath.Base(c[0]), patience)
	case err != nil:
		return "", c.failure(err, stderr)
	}
	return string(out), nil
}

// askJSON decodes what a command prints.
func askJSON[T any](ctx context.Context, c client, args ...string) (T, error) {
	var value T
	out, err := c.ask(ctx, args...)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		return value, fmt.Errorf("the answer of %s cannot be read: %w", filepath.Base(c[0]), err)
	}
	return value, nil
}

// stream is what a command prints, as it comes. The command starts at the first Read.
func (c client) stream(ctx context.Context, args ...string) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	cmd, stderr := c.supervised().command(ctx, args)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that the shell outlives a signal to this program's group
	return &output{client: c, cmd: cmd, stderr: stderr, cancel: cancel}
}

// tidily runs its arguments with a temporary directory of their own, and removes that however they end.
const tidily = `dir=$(command -p mktemp -d "${TMPDIR:-/var/tmp}/cudafit-XXXXXX") || exit
trap 'kill $! 2>/dev/null' TERM
TMPDIR=$dir "$@" &
wait $!; status=$?
wait; command -p rm -rf "$dir"; exit $status`

// supervised is for podman, which copies an image to TMPDIR before it sends it, and leaves that behind if
// nobody reads on. Rootless and without a runtime directory, it looks for its own state in TMPDIR.
func (c client) supervised() client {
	if filepath.Base(c[0]) != Podman || (os.Geteuid() != 0 && os.Getenv("XDG_RUNTIME_DIR") == "") {
		return c
	}
	return client{"/bin/sh", "-c", tidily, "sh"}.with(c...)
}

type output struct {
	client client
	cmd    *exec.Cmd
	stderr *bytes.Buffer
	cancel context.CancelFunc
	pipe   io.ReadCloser
	end    error // what every further Read gives
}

// Read ends with the command's failure, if it had one, so that half an image never passes for a whole.
func (o *output) Read(buffer []byte) (int, error) {
	if o.pipe == nil && o.end == nil {
		o.pipe, o.end = o.cmd.StdoutPipe()
		if o.end == nil {
			o.end = o.cmd.Start()
		}
	}
	if o.end != nil {
		return 0, o.end
	}
	n, err := o.pipe.Read(buffer)
	if errors.Is(err, io.EOF) {
		o.end = io.EOF
		if err := o.cmd.Wait(); err != nil {
			o.end = o.client.failure(err, o.stderr)
		}
		return n, o.end
	}
	return n, err
}

// Close ends a command whose output is not wanted any more.
func (o *output) Close() error {
	o.cancel()
	if o.pipe != nil && o.end == nil {
		o.end = io.ErrClosedPipe
		o.pipe.Close()
		_ = o.cmd.Wait() // it fails, having been cut off
	}
	return nil
}
