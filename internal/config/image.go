package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// ImagePolicy is the policy of the images whose names match a pattern.
type ImagePolicy struct {
	Pattern string // * stands for any text
	Policy  Policy
}

// parseImagePolicy reads PATTERN=POLICY.
func parseImagePolicy(text string) (ImagePolicy, error) {
	pattern, name, found := strings.Cut(text, "=")
	pattern = strings.TrimSpace(pattern)
	if _, err := path.Match(pattern, ""); !found || pattern == "" || err != nil {
		return ImagePolicy{}, fmt.Errorf("%.80q is not a pattern with a policy, such as team/legacy-*=host", text)
	}
	policy, err := ParsePolicy(name)
	return ImagePolicy{pattern, policy}, err
}

// matches takes a name with or without its digest and its tag, and with or without what engines put before a short one.
func (r ImagePolicy) matches(image string) bool {
	tagged, _, _ := strings.Cut(image, "@")
	bare := tagged
	if colon := strings.LastIndexByte(tagged, ':'); colon > strings.LastIndexByte(tagged, '/') {
		bare = tagged[:colon]
	}
	forms := []string{image, tagged, bare}
	if image == bare {
		forms = append(forms, bare+":latest")
	}
	return image != "" && slices.ContainsFunc(forms, func(form string) bool {
		matched, _ := path.Match(plain(r.Pattern), plain(form)) // the pattern has been checked
		return matched
	})
}

// plain also hides the slashes, at which a * of path.Match would stop.
func plain(name string) string {
	for _, prefix := range []string{"docker.io/", "library/", "localhost/"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return strings.ReplaceAll(name, "/", "\x00")
}
