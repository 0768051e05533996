# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Has DKMS build the Rust driver for each kernel where it is missing or stale.

# It has a file for each kernel whose build has failed, with the digest of that build's inputs.
failure_directory=/var/lib/$rust_module

# get_build_inputs_digest KERNEL: it changes when a package that could mend a build is installed.
get_build_inputs_digest() {
	{
		get_module_field "$1" lnet srcversion
		get_mismatch "$1"
		cat "/etc/dkms/$rust_module.conf"
		printf '%s\n' /usr/src/@(lustre|ofa_kernel|rust|"$rust_module")* /usr/lib{,64,/*-linux-gnu}/libclang*.so*
		type -aP bindgen gcc ld make rustc | xargs stat -Lc '%n %s %Y' "/lib/modules/$1/build/Module.symvers"
		find "$(rustc --print sysroot)/lib/rustlib/src/" -maxdepth 1
	} 2>/dev/null | sha256sum || true
}

# is_known_failure KERNEL
is_known_failure() {
	[ -e "$failure_directory/$1" ] &&
		[[ -e $mask_file || $(cat "$failure_directory/$1") = "$(get_build_inputs_digest "$1")" ]]
}

# build_module PACKAGE KERNEL: sets `cause` if that fails.
build_module() {
	local log_file=/var/lib/dkms/$1/build/make.log
	[ "$2" != "$running_kernel" ] || record_pending_swap
	dkms remove "$1" -k "$2" &>/dev/null || true
	if dkms install "$1" -k "$2"; then
		cause=$(get_mismatch "$2")
	else
		cause="$(grep -v '^make\|^#\|^$\|[0-9]:[0-9][0-9]:' "$log_file" 2>/dev/null | tail -n1) See $log_file." ||
			cause="install its headers, and run 'ko2iblnd-select rebuild'"
	fi
}

# rebuild_modules [--if-changed]
rebuild_modules() {
	local config package kernel cause exit_status=0 has_lustre=''
	require_root
	config=$(find_dkms_config)
	# apt's hook outlives the DKMS package until that is purged.
	[[ -n $config || -z ${1:-} ]] || return 0
	[ -n "$config" ] || die "the DKMS package is not installed. $(print_rebuild_hint)"
	package=$(basename "${config%/*}")
	package=$rust_module/${package#"$rust_module"-}
	for kernel in /lib/modules/*; do
		kernel=${kernel##*/}
		[ -n "$(get_module_field "$kernel" lnet filename)" ] || continue
		has_lustre=yes cause=''
		if [ -n "$(get_mismatch "$kernel")" ]; then
			[ -z "${1:-}" ] || ! is_known_failure "$kernel" || continue
			build_module "$package" "$kernel"
		fi
		rm -f "$failure_directory/$kernel"
		[ -n "$cause" ] || continue
		mkdir -p "$failure_directory"
		get_build_inputs_digest "$kernel" >"$failure_directory/$kernel"
		if [ -e "$mask_file" ]; then
			echo "The Rust driver could not be built for kernel $kernel: $cause" >&2
		else
			log_critical "kernel $kernel will use the C driver, since the Rust driver could not be built: $cause"
		fi
		exit_status=1
	done
	[ -n "$has_lustre" ] || echo "No kernel has Lustre's modules yet. The Rust driver will be built when one has."
	return $exit_status
}
