package hookspec

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"cudafit/internal/config"
)

// SupplyFlag makes the hook the supplier of the whole driver, as it is for the cudafit/gpu device.
const SupplyFlag = "--supply-driver"

// Flag is one of the hook's arguments.
type Flag struct {
	Name  string
	Value string // what its value is called; empty for a switch
	Key   string // the setting that it overrides, if any
	Usage string
}

// Flags lists the hook's arguments. Engine configuration and CDI specs hold them, so none may go.
var Flags = []Flag{
	{"--config", "FILE", "", "read the settings from FILE and not " + config.DefaultPath},
	{"--driver-root", "DIR", "driver_root", "find the driver's files under DIR"},
	{"--method", "METHOD", "method", "auto, ldconfig or mount"},
	{"--policy", "POLICY", "policy", "auto, newest, needed, host or off, for a container that sets none"},
	{"--image-policy", "RULE", "image_policy", "give the images that match a pattern a policy, as in team/legacy-*=host; may be repeated"},
	{"--warn-container", "", "warn_container", "with =false, do not tell a container on its standard error that CUDA cannot work"},
	{"--strict", "", "strict", "refuse the start on any error"},
	{"--audit", "", "audit", "decide and log, but change nothing and refuse nothing"},
	{"--verify", "", "verify", "run cuInit on the container's GPUs before a compat wins"},
	{"--compat-dir", "DIR", "compat_dirs", "also consider the compat libraries in the host's DIR; may be repeated"},
	{"--compat-store", "DIR", "compat_store", "keep the compat sets for containers that need one in DIR"},
	{"--log-file", "FILE", "log_file", "append the decision to FILE"},
	{"--cache-dir", "DIR", "cache_dir", "keep facts about the host in DIR"},
	{SupplyFlag, "", "", "mount the whole driver: libraries, tools and data files"},
	{"--version", "", "", "print the version"},
	{"--help", "", "", "print this text"},
}

// Arguments is a parsed command line of the hook.
type Arguments struct {
	Unknown []string // those that were passed over

	given []argument
	err   error
}

type argument struct {
	flag  Flag
	value string
}

// Parse passes over what it does not know, so that a spec written by another release of cudafit
// never stops a container. The flag package would end at the first such argument.
func Parse(args []string) Arguments {
	var a Arguments
	for ; len(args) > 0; args = args[1:] {
		name, value, hasValue := strings.Cut(args[0], "=")
		flag, known := lookUp(name)
		switch {
		case !known:
			a.Unknown = append(a.Unknown, args[0])
		case hasValue:
			a.given = append(a.given, argument{flag, value})
		case flag.Value == "":
			a.given = append(a.given, argument{flag, "true"})
		case len(args) == 1:
			a.err = fmt.Errorf("%s needs a value", name)
		default:
			args = args[1:]
			a.given = append(a.given, argument{flag, args[0]})
		}
	}
	return a
}

// lookUp accepts one dash or two, as the flag package does.
func lookUp(name string) (Flag, bool) {
	if name == "-h" {
		name = "--help"
	}
	for _, flag := range Flags {
		if flag.Name == name || flag.Name[1:] == name {
			return flag, true
		}
	}
	return Flag{}, false
}

// Value is what the named flag was last given, or "".
func (a Arguments) Value(name string) string {
	for _, given := range slices.Backward(a.given) {
		if given.flag.Name == name {
			return given.value
		}
	}
	return ""
}

// Has reports whether the named switch is on.
func (a Arguments) Has(name string) bool { return a.Value(name) == "true" }

// Settings reads the file, and then lets the flags override it. With an error come all the settings
// that were sound.
func (a Arguments) Settings() (config.Config, error) {
	settings, err := a.load()
	return a.Override(settings, err)
}

// Override applies the flags to settings, and adds what is wrong with them to err.
func (a Arguments) Override(settings config.Config, err error) (config.Config, error) {
	for _, given := range a.given {
		if given.flag.Key == "" {
			continue
		}
		if setErr := settings.Set(given.flag.Key, given.value); setErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", given.flag.Name, setErr))
		}
	}
	return settings, errors.Join(a.err, err)
}

// load refuses a relative path, since a hook's working directory can be the image's.
func (a Arguments) load() (config.Config, error) {
	file := a.Value("--config")
	if file != "" && !filepath.IsAbs(file) {
		return config.Default(), fmt.Errorf("--config: %q is not an absolute path", file)
	}
	return config.Load(file)
}

// Usage is the hook's help text.
func Usage() string {
	var text strings.Builder
	text.WriteString("usage: oci-hook [FLAG...] < STATE\n\n" +
		"An OCI hook that gives a GPU container the newest CUDA driver libraries that work on this host.\n" +
		"A runtime starts it at prestart, createRuntime or createContainer.\n\n")
	for _, flag := range Flags {
		fmt.Fprintf(&text, "  %-20s %s\n", flag.Name+" "+flag.Value, flag.Usage)
	}
	return text.String()
}
