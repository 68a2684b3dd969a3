package local

import (
	"fmt"
	"io"
	"testing"
)

func TestAllowed(t *testing.T) {
	for setting, want := range map[string]string{
		"": "[podman docker containerd] false", "none": "[] false", "Docker, podman": "[docker podman] false",
		"docker,crio": "[] true",
	} {
		t.Setenv(Variable, setting)
		names, err := Allowed()
		if got := fmt.Sprint(names, err != nil); got != want {
			t.Errorf("%q gives %s, want %s", setting, got, want)
		}
	}
}

func TestInFull(t *testing.T) {
	for short, want := range map[string]string{
		"cuda":                  "docker.io/library/cuda:latest",
		"nvidia/cuda:13":        "docker.io/nvidia/cuda:13",
		"docker.io/nvidia/cuda": "docker.io/nvidia/cuda:latest",
		"example.test/a/b:1":    "example.test/a/b:1",
		"Not Valid":             "Not Valid",
	} {
		if got := inFull(short); got != want {
			t.Errorf("%s is %s, want %s", short, got, want)
		}
	}
}

func TestAStreamEndsAsItsCommandDoes(t *testing.T) {
	shell := client{"/bin/sh", "-c"}
	for script, want := range map[string]string{
		"printf whole": "whole <nil>",
		"printf half; echo warning >&2; echo disk full >&2; exit 1": "half sh: disk full",
		"exit 3": " sh: exit status 3",
	} {
		stream := shell.stream(t.Context(), script)
		out, err := io.ReadAll(stream)
		stream.Close()
		if got := fmt.Sprintf("%s %v", out, err); got != want {
			t.Errorf("%q gives %q, want %q", script, got, want)
		}
	}
}

func TestClosingAStreamEndsItsCommand(t *testing.T) {
	stream := client{"/bin/sh", "-c"}.stream(t.Context(), "printf x; exec sleep 86400")
	if _, err := stream.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	stream.Close()
	if stream.(*output).cmd.ProcessState == nil {
		t.Error("the command still runs")
	}
}
