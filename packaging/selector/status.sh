# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Reports the loaded and the selected driver, and any fallback.

# get_load_obstacle c|rust: prints why that driver cannot load now, or nothing.
get_load_obstacle() {
	local mismatch
	if [ "$1" = c ]; then
		[ -n "$(get_module_field "$running_kernel" ko2iblnd filename)" ] || echo "the C driver is not installed."
		return
	fi
	mismatch=$(get_running_lnet_mismatch | grep . || get_symbol_mismatch "$running_kernel")
	[ -z "$mismatch" ] || echo "the Rust driver cannot be used: $mismatch. $(print_rebuild_hint)"
}

# sysfs gives each load of a module a new inode number.
get_driver_instance() { stat -c %i "/sys/module/$(get_loaded_name)"; }

# A C driver that was loaded before the Rust driver was installed or selected is no fallback.
record_pending_swap() {
	[ "$(get_loaded_driver)" = c ] || return 0
	{ mkdir -p "$state_directory" && get_driver_instance >"$pending_file"; } || true
}

# Prints the cause if the last load gave the C driver although the Rust driver is selected.
get_fallback_cause() {
	local loaded
	loaded=$(get_loaded_driver)
	if [[ -e $mask_file || $loaded = rust ]]; then
		return
	elif [ -s "$fallback_file" ]; then
		cat "$fallback_file"
	elif [[ $loaded = c && $(get_driver_instance) != "$(cat "$pending_file" 2>/dev/null)" ]]; then
		echo "the C driver is loaded, and no cause was recorded. It was loaded by insmod, by an" \
			"initramfs or with --ignore-install, or $state_directory was not writable; see dmesg."
	fi
}

print_next_driver() {
	local obstacle
	if [ -e "$mask_file" ]; then
		echo "next: c"
		return
	fi
	obstacle=$(get_load_obstacle rust)
	[[ $(modprobe --show-depends ko2iblnd 2>/dev/null) = *ko2iblnd-select* ]] ||
		obstacle="the Rust driver cannot be used: another line in modprobe.d overrides 00-$rust_module.conf."
	if [ -n "$obstacle" ]; then
		echo "next: c, since $obstacle"
		return 1
	fi
	echo "next: rust"
}

# For a command that has selected or installed a driver. It fails only if that one cannot load.
print_selection() {
	local loaded
	loaded=$(get_loaded_driver)
	[ "$loaded" = c ] || rm -f "$fallback_file"
	echo "loaded: $loaded"
	print_next_driver
}

print_status() {
	local cause exit_status=0
	echo "loaded: $(get_loaded_driver)"
	cause=$(get_fallback_cause)
	if [ -n "$cause" ]; then
		echo "fallback: $cause"
		exit_status=1
	fi
	if [ -e "$swap_file" ]; then
		echo "swap: unfinished. LNet's configuration is saved in $swap_file."
		exit_status=1
	fi
	print_next_driver && return $exit_status
}
