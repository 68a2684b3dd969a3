package docker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"cudafit/internal/setup/machine"
	"cudafit/internal/setup/txn"
)

const defaultConfig = "/etc/docker/daemon.json"

// flags are dockerd's, as it runs now and as its unit starts it next. It does not start while a setting is both a flag
// and in daemon.json, and a reload drops the flag's.
type flags struct {
	running, next []string
	runs          bool
}

func readFlags(d *txn.Draft) (flags, error) {
	var f flags
	daemon, err := d.Host.Daemon(machine.Docker)
	if err != nil {
		return f, err
	}
	if daemon != nil {
		f.running, f.runs = daemon.Arguments(), true
	}
	f.next, err = unitArguments(d.Host)
	return f, err
}

func (f flags) values(name string) []string {
	return append(machine.FlagValues(f.next, name), machine.FlagValues(f.running, name)...)
}

func (f flags) value(name string) string { return cmp.Or(f.values(name)...) }

// source says where the user finds a flag.
func (f flags) source(name string) string {
	if machine.FlagValues(f.next, name) != nil {
		return "docker.service (see: systemctl cat docker)"
	}
	return "the command line of dockerd"
}

func (f flags) configFile() (string, error) {
	of := func(args []string) string {
		return cmp.Or(append(machine.FlagValues(args, "--config-file"), defaultConfig)...)
	}
	now, next := of(f.running), of(f.next)
	switch {
	case !f.runs:
		return next, nil
	case next != now && next != defaultConfig:
		return "", fmt.Errorf("dockerd runs with %s, and its next start reads %s; restart it, "+
			"or name the file with --engine-config", now, next)
	case !filepath.IsAbs(now):
		return "", fmt.Errorf("dockerd runs with --config-file %s; give its whole path with --engine-config", now)
	}
	return now, nil
}

// unitDirs are systemd's, by falling rank.
var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system",
	"/usr/lib/systemd/system", "/lib/systemd/system"}

var (
	comment      = regexp.MustCompile(`(?m)^\s*[#;].*\n?`)
	continuation = regexp.MustCompile(`\\\r?\n`)
	unitLine     = regexp.MustCompile(`(?m)^\s*(ExecStart|Environment|EnvironmentFile)\s*=(.*)`)
)

// unitArguments lists the words of docker.service's command and of its variables, which the command may expand.
// Without a unit they are those of the files that init scripts read.
func unitArguments(h machine.Host) ([]string, error) {
	var paths []string
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(unitDirs) {
		if _, err := h.Stat(dir + "/docker.service"); err == nil {
			paths = []string{dir + "/docker.service"}
		}
		entries, err := h.Entries(dir + "/docker.service.d")
		if err != nil && !onlyLooking(err) {
			return nil, err
		}
		for _, entry := range entries {
			if filepath.Ext(entry.Name()) == ".conf" {
				dropIns[entry.Name()] = dir + "/docker.service.d/" + entry.Name()
			}
		}
	}
	var variableFiles []string
	if paths == nil {
		variableFiles = []string{"/etc/sysconfig/docker", "/etc/default/docker"}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		paths = append(paths, dropIns[name])
	}
	unit, err := readAll(h, paths)
	if err != nil {
		return nil, err
	}
	var command, variables string
	for _, line := range unitLine.FindAllStringSubmatch(unit, -1) {
		switch key, value := line[1], strings.TrimSpace(line[2]); key {
		case "ExecStart":
			command = value
		case "Environment":
			variables += " " + value
		default:
			variableFiles = append(variableFiles, strings.TrimPrefix(value, "-"))
		}
	}
	more, err := readAll(h, slices.DeleteFunc(variableFiles, func(path string) bool { return path == "" }))
	unquoted := strings.NewReplacer(`"`, "", "'", "").Replace(command + " " + variables + " " + more)
	return strings.Fields(strings.ReplaceAll(unquoted, "=--", " --")), err
}

// onlyLooking is for a user's dry run: a unit may be private, for the password of a proxy.
func onlyLooking(err error) bool { return errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 }

// readAll joins those of the files that exist, without comments and with each setting on one line.
func readAll(h machine.Host, paths []string) (string, error) {
	var all string
	for _, path := range paths {
		text, err := h.ReadFile(path)
		if err != nil && !machine.IsMissing(err) && !onlyLooking(err) {
			return "", err
		}
		all += continuation.ReplaceAllString(comment.ReplaceAllString(strings.TrimPrefix(string(text), "\uFEFF"), ""), " ") + "\n"
	}
	return all, nil
}

// validate has dockerd judge the written file beside its flags, as it can from release 23.
func (s *Settings) validate() error {
	if !s.release.From(23, 0) {
		return nil
	}
	args := s.flags.running
	if !s.flags.runs { // of a unit's words only these are surely flags, and could conflict
		for _, name := range []string{"--add-runtime", "--default-runtime", "--feature", "--cdi-spec-dir"} {
			if value := s.flags.value(name); value != "" {
				args = append(args, name+"="+value)
			}
		}
	}
	with := func(config string) error {
		_, err := s.Host.Ask(machine.Docker, slices.Concat(args, []string{"--validate", "--config-file", config})...)
		return err
	}
	err := with(s.config.File.Place)
	if err == nil || errors.Is(err, machine.ErrCannotAsk) || !s.flags.runs && with(os.DevNull) != nil {
		return nil // a daemon that fails without any file has its flags from elsewhere
	}
	return fmt.Errorf("changed nothing, since dockerd would not start with %s: %w", s.config.File.Path, err)
}
