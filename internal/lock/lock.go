// Package lock keeps two of cudafit's programs from changing the same thing at once.
package lock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Take waits until it holds the file at name, which it makes. Only its owner can open that, while any user could
// hold the lock of a directory or of a readable file for ever. waiting, unless nil, is called once if it has to wait.
func Take(ctx context.Context, name string, waiting func()) (release func(), err error) {
	for {
		file, err := try(name)
		if file != nil {
			return func() {
				_ = os.Remove(name) // one that stays does no harm
				file.Close()
			}, nil
		}
		if err != nil {
			return nil, err
		}
		if waiting != nil {
			waiting()
			waiting = nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// try gives nil while another holds the file.
func try(name string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	var held unix.Stat_t
	if err == nil {
		err = unix.Fstat(int(file.Fd()), &held)
	}
	if err == nil && held.Nlink > 0 { // the holder before may have removed it since it was opened
		return file, nil
	}
	file.Close()
	if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return nil, nil
}
