package bundle

import (
	"errors"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/tidwall/gjson"
)

// The state and the spec are read with gjson. encoding/json would first build codecs for their types
// by reflection, which costs every container on the host more than all the rest that the hook does
// for one without a GPU. The tests hold both decoders to the same result.

var errNotJSON = errors.New("not a JSON object")

// fields maps an object's keys to what reads each.
type fields map[string]func(gjson.Result)

func (f fields) read(object gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
		if read, wanted := f[key.Str]; wanted {
			read(value)
		}
		return true
	})
}

func (f fields) decode(text []byte) error {
	whole := string(text)
	object := gjson.Parse(whole)
	if !gjson.Valid(whole) || !object.IsObject() {
		return errNotJSON
	}
	f.read(object)
	return nil
}

func text(into *string) func(gjson.Result) { return func(v gjson.Result) { *into = v.Str } }

type element interface {
	string | uint32 | specs.Mount | specs.Hook | specs.LinuxDevice | specs.LinuxNamespace | specs.LinuxDeviceCgroup
}

func list[T element](into *[]T, item func(gjson.Result) T) func(gjson.Result) {
	return func(array gjson.Result) {
		if array.IsArray() {
			for _, v := range array.ForEach {
				*into = append(*into, item(v))
			}
		}
	}
}

func texts(into *[]string) func(gjson.Result) { return list(into, gjson.Result.String) }

func annotations(into *map[string]string) func(gjson.Result) {
	return func(object gjson.Result) {
		if object.IsObject() {
			*into = map[string]string{}
			for key, v := range object.ForEach {
				(*into)[key.Str] = v.Str
			}
		}
	}
}

func id(v gjson.Result) uint32 { return uint32(v.Uint()) }

func decodeState(data []byte) (s State, err error) {
	err = fields{
		"id": text(&s.ID), "bundle": text(&s.Bundle), "root": text(&s.Root), "annotations": annotations(&s.Annotations),
		"pid": func(v gjson.Result) { s.Pid = int(v.Int()) },
	}.decode(data)
	return s, err
}

func decodeSpec(data []byte) (s Spec, err error) {
	p, linux := &s.Process, &s.Linux
	err = fields{
		"root": func(v gjson.Result) { s.Root = specs.Root{Path: v.Get("path").Str, Readonly: v.Get("readonly").Bool()} },
		"process": fields{
			"args": texts(&p.Args), "env": texts(&p.Env), "cwd": text(&p.Cwd),
			"terminal": func(v gjson.Result) { p.Terminal = v.Bool() },
			"user": func(v gjson.Result) {
				p.User = specs.User{UID: id(v.Get("uid")), GID: id(v.Get("gid"))}
				list(&p.User.AdditionalGids, id)(v.Get("additionalGids"))
			},
		}.read,
		"mounts": list(&s.Mounts, decodeMount),
		"hooks": fields{
			"prestart":        list(&s.Hooks.Prestart, decodeHook), //nolint:staticcheck // deprecated, and still in use
			"createRuntime":   list(&s.Hooks.CreateRuntime, decodeHook),
			"createContainer": list(&s.Hooks.CreateContainer, decodeHook),
		}.read,
		"annotations": annotations(&s.Annotations),
		"linux": fields{
			"devices": list(&linux.Devices, decodeDevice), "mountLabel": text(&linux.MountLabel),
			"namespaces": list(&linux.Namespaces, func(v gjson.Result) specs.LinuxNamespace {
				return specs.LinuxNamespace{Type: specs.LinuxNamespaceType(v.Get("type").Str)}
			}),
			"resources": func(v gjson.Result) {
				list(&linux.Resources.Devices, decodeRule)(v.Get("devices"))
				linux.Resources.Memory.Limit = v.Get("memory.limit").Int()
				linux.Resources.Pids.Limit = v.Get("pids.limit").Int()
			},
		}.read,
	}.decode(data)
	return s, err
}

func decodeMount(v gjson.Result) specs.Mount {
	m := specs.Mount{Destination: v.Get("destination").Str, Type: v.Get("type").Str, Source: v.Get("source").Str}
	texts(&m.Options)(v.Get("options"))
	return m
}

func decodeHook(v gjson.Result) specs.Hook {
	hook := specs.Hook{Path: v.Get("path").Str}
	texts(&hook.Args)(v.Get("args"))
	texts(&hook.Env)(v.Get("env"))
	return hook
}

func decodeDevice(v gjson.Result) specs.LinuxDevice {
	return specs.LinuxDevice{
		Path:  v.Get("path").Str,
		Type:  v.Get("type").Str,
		Major: v.Get("major").Int(),
		Minor: v.Get("minor").Int(),
	}
}

func decodeRule(v gjson.Result) specs.LinuxDeviceCgroup {
	number := func(name string) *int64 {
		if field := v.Get(name); field.Type == gjson.Number {
			return new(field.Int())
		}
		return nil
	}
	return specs.LinuxDeviceCgroup{
		Allow: v.Get("allow").
			Bool(),
		Type:   v.Get("type").Str,
		Major:  number("major"),
		Minor:  number("minor"),
		Access: v.Get("access").Str,
	}
}
