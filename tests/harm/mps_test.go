package harm_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"cudafit/internal/cuda/reason"
	"cudafit/tests/rig"
)

const (
	mpsDir      = "/tmp/nvidia-mps"
	mpsVariable = "CUDA_MPS_PIPE_DIRECTORY"
	// mpsServer listens at ./control until its input ends. Like the real daemon, it loads no libcuda itself.
	mpsServer = `#include <stdio.h>
	#include <sys/socket.h>
	#include <sys/un.h>
	int main(void) {
		struct sockaddr_un at = {AF_UNIX, "control"};
		int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
		if (bind(fd, (void *)&at, sizeof at) || listen(fd, 99)) return 1;
		puts("listening"); fflush(stdout);
		return getchar() != EOF;
	}`
)

// mpsVolume mounts a directory for MPS, and returns it.
func (w *world) mpsVolume(at string) string {
	dir := w.Work + "/mps"
	w.Must(os.MkdirAll(dir, 0o755))
	w.Mounts = append(w.Mounts, rig.Bind(dir, at))
	return dir
}

// serve runs a server until the test ends.
func (w *world) serve(server *exec.Cmd) {
	input, err := server.StdinPipe()
	w.Must(err)
	output, err := server.StdoutPipe()
	w.Must(errors.Join(err, server.Start()))
	w.Cleanup(func() {
		_ = input.Close()
		_ = server.Wait() // a container is removed by force
	})
	_, err = bufio.NewReader(output).ReadString('\n')
	w.Must(err)
}

// serveOnHost runs a server outside any container, whose set cannot be learnt.
func (w *world) serveOnHost(dir string) {
	server := exec.Command(w.Compile(mpsServer))
	server.Dir = dir
	w.serve(server)
}

func (w *world) deadSocket(at string) { w.Must(syscall.Mknod(at, syscall.S_IFSOCK|0o666, 0)) }

func TestWhoIsAClientOfAnMPSServer(t *testing.T) {
	for name, c := range map[string]struct {
		build func(*world)
		want  string
	}{
		"the usual directory": {func(w *world) { w.serveOnHost(w.mpsVolume(mpsDir)) }, mid},
		"the device plugin's directory": {func(w *world) {
			w.serveOnHost(w.mpsVolume("/mps/pipe"))
			w.Env[mpsVariable] = "/mps/pipe/"
		}, mid},
		"a link to a volume": {func(w *world) {
			w.serveOnHost(w.mpsVolume("/shared"))
			w.Link("/shared", mpsDir)
		}, mid},
		"a socket on which nobody listens": {func(w *world) { w.deadSocket(w.mpsVolume(mpsDir) + "/control") }, newest},
		"a server that is yet to start":    {func(w *world) { w.mpsVolume(mpsDir) }, mid},
		"the same, with a runtime in need": {func(w *world) {
			w.mpsVolume(mpsDir)
			w.pipRuntime("/usr/local", "13.2.51")
		}, newest},
		"an own server in another directory": {func(w *world) {
			w.serveOnHost(w.mpsVolume(mpsDir))
			w.Env[mpsVariable] = "/run/own-mps"
		}, newest},
	} {
		alone(t, name, func(w *world) {
			w.Compat(newest)
			c.build(w)
			w.want("loaded", c.want)
			if c.want == mid {
				w.wantReason(reason.MPS)
			}
		})
	}
	eachOf(t, starts[2:4], "a server that is yet to start keeps what NVIDIA's hooks give it", func(w *world) {
		w.Compat(newest)
		w.mpsVolume(mpsDir)
		w.want("loaded", newest)
	})
}

func TestAClientGetsTheSetOfAServerInAContainer(t *testing.T) {
	for policy, want := range map[string]string{"auto": newest, "host": mid} {
		eachOf(t, []start{starts[0], starts[2]}, policy, func(client *world) {
			server := newWorld(client.t, client.how)
			server.Mounts = append(server.Mounts, rig.Bind(client.mpsVolume(mpsDir), mpsDir))
			server.Put(server.Compile(mpsServer), "/usr/bin/server")
			server.Compat(newest)
			server.pipRuntime("/usr/local", "13.2.51")
			server.Env["CUDAFIT_POLICY"] = policy
			server.Env["LD_LIBRARY_PATH"] = compat
			server.Configure("cd " + mpsDir + "; exec server")
			server.serve(server.RunCommand(client.t.Context()))

			client.Compat(newest)
			client.want("loaded", want)
		})
	}
}
