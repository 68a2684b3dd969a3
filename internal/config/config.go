// Package config reads /etc/cudafit/config.toml.
package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// DefaultPath is where the settings are. The file need not exist.
const DefaultPath = "/etc/cudafit/config.toml"

// Config is the operator's settings. An empty path means the default.
type Config struct {
	Method        Method
	Policy        Policy // for a container that sets none
	ImagePolicies []ImagePolicy
	WarnContainer bool // tell a container that cannot work why, on its standard error
	Strict        bool
	Audit         bool // decide and log, but change nothing
	Verify        bool
	DriverRoot    string
	CompatDirs    []string // on the host
	CompatStore   string   // where `cudafit compat add` keeps its sets
	LogFile       string
	LogMaxMiB     int
	CacheDir      string
}

// Keys names the settings as the file does.
var Keys = []string{
	"method", "policy", "image_policy", "strict", "audit", "verify", "warn_container",
	"driver_root", "compat_dirs", "compat_store", "log_file", "log_max_mib", "cache_dir",
}

// Default is what holds without a file.
func Default() Config {
	return Config{Method: AutoMethod, Policy: Auto, WarnContainer: true, LogMaxMiB: 8}
}

// Method is how the winner is made to win.
type Method string

// The methods.
const (
	AutoMethod Method = "auto"     // add names, and mount only where those do not do
	Ldconfig   Method = "ldconfig" // register only
	Mount      Method = "mount"    // cover only
)

// Policy is which set a container wants.
type Policy string

// The policies.
const (
	Auto   Policy = "auto" // the image's own compat wins, and any other if the image needs it or may come to
	Newest Policy = "newest"
	Needed Policy = "needed" // as Auto, but no compat wins where the host's driver is known to suffice
	Host   Policy = "host"
	Off    Policy = "off"
)

// How a container sets its policy.
const (
	PolicyVariable   = "CUDAFIT_POLICY"
	PolicyAnnotation = "cudafit.policy"
)

// ParsePolicy accepts a policy's name in any letter case.
func ParsePolicy(text string) (Policy, error) { return oneOf(text, Auto, Newest, Needed, Host, Off) }

// PolicyFor gives a container's policy. The annotation comes first, since whoever starts the container sets
// it, and the operator's rule for its image before the variable, which an image can bake in.
func (c Config) PolicyFor(annotation, image, variable string) (Policy, error) {
	var byImage Policy
	if i := slices.IndexFunc(c.ImagePolicies, func(rule ImagePolicy) bool { return rule.matches(image) }); i >= 0 {
		byImage = c.ImagePolicies[i].Policy
	}
	for _, setting := range [][2]string{{PolicyAnnotation, annotation}, {"", string(byImage)}, {PolicyVariable, variable}} {
		if strings.TrimSpace(setting[1]) != "" {
			policy, err := ParsePolicy(setting[1])
			if err != nil {
				return c.Policy, fmt.Errorf("%s: %w", setting[0], err)
			}
			return policy, nil
		}
	}
	return c.Policy, nil
}

// Set changes one setting, from the file or from a flag. compat_dirs and image_policy gain one item.
// A bad value leaves the setting as it was.
func (c *Config) Set(key, value string) error {
	value = strings.TrimSpace(value)
	next := *c
	var err error
	switch key {
	case "method":
		next.Method, err = oneOf(value, AutoMethod, Ldconfig, Mount)
	case "policy":
		next.Policy, err = ParsePolicy(value)
	case "strict":
		next.Strict, err = boolean(value)
	case "audit":
		next.Audit, err = boolean(value)
	case "warn_container":
		next.WarnContainer, err = boolean(value)
	case "image_policy":
		var rule ImagePolicy
		rule, err = parseImagePolicy(value)
		next.ImagePolicies = append(slices.Clip(next.ImagePolicies), rule)
	case "compat_store":
		next.CompatStore, err = absolute(value)
	case "verify":
		next.Verify, err = boolean(value)
	case "driver_root":
		next.DriverRoot, err = absolute(value)
	case "log_file":
		next.LogFile, err = absolute(value)
	case "cache_dir":
		next.CacheDir, err = absolute(value)
	case "compat_dirs":
		_, err = absolute(value)
		if value != "" {
			next.CompatDirs = append(next.CompatDirs, value)
		}
	case "log_max_mib":
		n, _ := strconv.ParseInt(value, 0, 16) // what is no number is out of range
		next.LogMaxMiB = int(n)
		if n < 1 || n > 4096 {
			err = fmt.Errorf("%s is not a whole number from 1 to 4096", value)
		}
	default:
		return fmt.Errorf("unknown key %q", key)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	*c = next
	return nil
}

func oneOf[T ~string](text string, values ...T) (T, error) {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = string(value)
		if strings.EqualFold(strings.TrimSpace(text), names[i]) {
			return value, nil
		}
	}
	return "", fmt.Errorf("%.64q is not one of %s", text, strings.Join(names, ", "))
}

func boolean(text string) (bool, error) {
	value, err := oneOf(text, "true", "false")
	return value == "true", err
}

// absolute refuses a relative path: a hook's working directory can be the image's.
func absolute(text string) (string, error) {
	if text != "" && !filepath.IsAbs(text) {
		return "", fmt.Errorf("%q is not an absolute path", text)
	}
	return text, nil
}
