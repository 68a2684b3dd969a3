package config_test

import (
	"strings"
	"testing"

	"cudafit/internal/config"
)

func TestThePolicyOfAnImage(t *testing.T) {
	c, err := config.Parse([]byte(`policy = "needed"
		[image_policy]
		"vllm/vllm-openai:v0.9" = "newest"
		"vllm/*" = "Host"
		"*/team/legacy-*" = "off"
		ubuntu = "host"`))
	if err != nil {
		t.Fatal(err)
	}
	for image, want := range map[string]config.Policy{
		"docker.io/vllm/vllm-openai:v0.9":          config.Newest,
		"vllm/vllm-openai:v0.9@sha256:ab":          config.Newest,
		"vllm/vllm-openai":                         config.Host,
		"registry.example:5000/team/legacy-a/b:v1": config.Off,
		"docker.io/library/ubuntu:24.04":           config.Host,
		"ubuntu-cuda":                              config.Auto,
		"":                                         config.Auto,
	} {
		if got, err := c.PolicyFor("", image, "auto"); got != want || err != nil {
			t.Errorf("%s has %s (%v), want %s", image, got, err, want)
		}
	}
	if got, _ := c.PolicyFor("newest", "ubuntu", ""); got != config.Newest {
		t.Errorf("the annotation gave way to %s", got)
	}
}

func TestMistakesInThePolicyOfAnImage(t *testing.T) {
	for text, want := range map[string]string{
		"[image_policy]\naudit = true":          "line 2: audit must stand above [image_policy]",
		"audit=true\n[image_policy]\nx='hots'":  `line 3: image_policy: "hots" is not one of`,
		"audit=true\n[image_policy]\n'['='off'": "is not a pattern",
	} {
		if c, err := config.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) || !c.Audit {
			t.Errorf("%q gave %v, and audit %v", text, err, c.Audit)
		}
	}
}
