#!/bin/sh
# What installing and removing cudafit do besides placing files.
set -e

# dpkg sets this when it runs a script outside the root that it installs into.
root=${DPKG_ROOT-}
prefix=@PREFIX@
hook=$prefix/libexec/cudafit/oci-hook
cudafit=$root$prefix/bin/cudafit

# say TEXT: no file's name may command the terminal. A root that is being built may have no tr.
say() {
	text=$*
	while [ "${text#*[![:print:]]}" != "$text" ]; do text="${text%%[![:print:]]*}?${text#*[![:print:]]}"; done
	printf 'cudafit: %s\n' "$text" >&2
}

# systemd_runs: whether systemd runs the root that is being changed.
systemd_runs() { [ -z "$root" ] && [ -d /run/systemd/system ]; }

# units ARG...: systemctl, if systemd reads this prefix's units.
units() {
	case $prefix in
	/usr | /usr/local) ! systemd_runs || systemctl "$@" || true ;;
	esac
}

# holds FILE PATTERN: whether a line of the file has a match.
holds() {
	[ -f "$1" ] && [ -r "$1" ] || return 1
	while IFS= read -r line || [ -n "$line" ]; do
		# shellcheck disable=SC2254 # it is a pattern
		case $line in *$2*) return 0 ;; esac
	done <"$1"
	return 1
}

# names_hook FILE: whether a file of this root calls this prefix's hook, and no other copy of it.
names_hook() {
	if [ -n "$root" ]; then # an absolute link, as /var/run is, leads out of the root
		case $(readlink -f "$1") in "$(readlink -f "$root")"/*) ;; *) return 1 ;; esac
	fi
	holds "$1" "[\"' ]$hook"
}

# set_aside FILE: engines read no file with this ending.
set_aside() {
	mv -f "$1" "$1.disabled"
	say "renamed $1 to $1.disabled, since it calls $hook"
}

# clear_specs: deletes the CDI specs that cdi-gen wrote, and takes the hook out of the others.
clear_specs() {
	for spec in "$root"/etc/cdi/* "$root"/run/cdi/* "$root"/var/run/cdi/*; do
		case $spec in *.yaml | *.json) ;; *) continue ;; esac
		names_hook "$spec" || continue
		if holds "$spec" CUDAFIT_PATCH=; then
			"$root$prefix/libexec/cudafit/cdi-gen" patch --remove "$spec" || true
		elif holds "$spec" --supply-driver || holds "$spec" cudafit/compat; then
			rm -f "$spec"
		fi
		! names_hook "$spec" || set_aside "$spec"
	done
}

# undo_setup COMMAND...: has that cudafit undo all set-up that calls this hook.
undo_setup() { "$@" setup all --remove --uninstall --restart --hook-path "$hook" ${root:+--root "$root"}; }

# clear_engines: fails if containerd would be left with the hook.
clear_engines() {
	"$cudafit" --version >/dev/null 2>&1 || return 0 # it is another machine's, or was never unpacked
	undo_setup "$cudafit" || return
	for spec in "$root"/etc/containerd/*.json; do
		if names_hook "$spec" && holds "$root/etc/containerd/config.toml" "${spec##*/}"; then
			say "$spec calls $hook; take that entry out, and restart containerd"
			return 1
		fi
	done
}

# clear_users: undoes what users have set up for their own podman or enroot, with their rights and not root's.
# A user can take such a process over, so it gets neither the terminal nor all the time it wants.
clear_users() {
	[ -z "$root" ] && [ -f /etc/passwd ] || return 0
	while IFS=: read -r _ _ uid gid _ home _; do
		if [ "$uid" != 0 ] && [ -f "$home/.local/state/cudafit/setup.json" ] && [ "$(id -u)" = 0 ]; then
			{
				undo_setup timeout -s KILL 30 setsid setpriv --reuid "$uid" --regid "$gid" --clear-groups \
					env -i "HOME=$home" "$cudafit" || echo "cudafit: could not undo the set-up in $home"
			} </dev/null 2>&1 | timeout 40 head -c 4096 | LC_ALL=C tr -c '[:print:]\n' '?' >&2
		fi
	done </etc/passwd
}

# selinux_runs: whether the root that is being changed has a policy loaded, and the tools for it.
selinux_runs() { [ -z "$root" ] && [ -e /sys/fs/selinux/enforce ] && command -v semodule >/dev/null; }

# label: a new file takes the type of its directory, so the store's must be there first.
label() {
	selinux_runs || return 0
	{
		semodule -i "$prefix/share/selinux/packages/cudafit.cil" && mkdir -p /var/lib/cudafit/compat &&
			restorecon -Ri /var/lib/cudafit /var/log/cudafit /run/cudafit
	} || say "could not set the SELinux labels; confined containers may be unable to load a stored compat"
}

# restore_specs: gives NVIDIA's hook back to the specs from which an earlier patch took it.
restore_specs() {
	[ -z "$root" ] || return 0 # cudafit-cdi.service does it when that root is booted
	for spec in /etc/cdi/* /var/run/cdi/*; do
		holds "$spec" CUDAFIT_PATCH=1:replaced: || continue
		"$prefix/libexec/cudafit/cdi-gen" refresh || say "run cudafit-cdi-gen refresh once the above is fixed"
		return
	done
}

# activate: after the files are in place. On a host without a GPU, the unit's conditions skip it.
activate() {
	label
	restore_specs
	units daemon-reload
	units --no-block restart cudafit-cdi.service
}

# deactivate: before the files go. An engine that calls a missing hook starts no container.
deactivate() {
	if ! clear_engines; then
		say "not removed, since containers would no longer start; fix the above and try again"
		exit 1
	fi
	clear_users
	units stop cudafit-cdi.timer cudafit-cdi.path cudafit-cdi.service \
		cudafit-nvidia-cdi.path cudafit-nvidia-cdi.service
	! names_hook "$root/etc/cudafit/nvidia-gpu.json" || rm -f "$root/etc/cudafit/nvidia-gpu.json"
	clear_specs
	for entry in "$root"/etc/containers/oci/hooks.d/*.json "$root"/usr/share/containers/oci/hooks.d/*.json; do
		if [ "$entry" != "$root$prefix/share/containers/oci/hooks.d/zz-cudafit.json" ] && names_hook "$entry"; then
			set_aside "$entry"
		fi
	done
}

# forget: after the files are gone. udev may have started the unit once more meanwhile.
forget() {
	units daemon-reload
	clear_specs
	! selinux_runs || semodule -r cudafit 2>/dev/null || true
	for set in "$root"/var/lib/cudafit/compat/[0-9]*; do
		[ ! -d "$set" ] || say "kept the compat libraries in $set"
	done
}
