# shellcheck shell=bash disable=SC2034 # The other parts of ko2iblnd-select use the variables.
# Paths, messages and module queries.

rust_module=ko2iblnd-rs
running_kernel=$(uname -r)
# A file with the rule's name in /etc hides the rule.
mask_file=/etc/modprobe.d/00-$rust_module.conf
state_directory=/run/ko2iblnd-select
# Why the C driver was last loaded instead of the Rust driver.
fallback_file=$state_directory/fallback
# The instance of the C driver that was already loaded when the Rust driver was selected.
pending_file=$state_directory/pending
# The saved configuration of an unfinished swap.
swap_file=$state_directory/swap.json

die() {
	echo "ko2iblnd-select: $*" >&2
	exit 2
}

require_root() { [ "$(id -u)" = 0 ] || die "only root can do that."; }

# For the terminal, the console and the journal. A container has no kernel log.
log_critical() {
	local LC_ALL=C message=$*
	echo "ko2iblnd-select: WARNING: $message" >&2
	# The kernel rejects a record of about 1 KiB.
	echo "<2>ko2iblnd-select: ${message:0:900}" 2>/dev/null >/dev/kmsg || true
}

# get_module_field KERNEL MODULE FIELD
get_module_field() { modinfo -k "$1" -F "$3" "$2" 2>/dev/null || true; }

# get_rust_dependencies KERNEL
get_rust_dependencies() { get_module_field "$1" $rust_module depends | tr , '\n'; }

# Some releases of Lustre give their driver another name.
get_loaded_name() {
	if [ -d /sys/module/in_kernel_ko2iblnd ]; then echo in_kernel_ko2iblnd; else echo ko2iblnd; fi
}

# Prints c, rust or none.
get_loaded_driver() {
	local directory
	directory=/sys/module/$(get_loaded_name)
	if [ ! -d "$directory" ]; then
		echo none
	elif grep -qs '(Rust)$' "$directory/version"; then
		echo rust
	else
		echo c
	fi
}

is_driver_in_use() { grep -qsvx 0 "/sys/module/$(get_loaded_name)/refcnt"; }

find_dkms_config() { printf '%s\n' "/usr/src/$rust_module"-*/dkms.conf | sort -V | tail -n1; }

print_rebuild_hint() {
	if [ -n "$(find_dkms_config)" ]; then
		echo "Run 'ko2iblnd-select rebuild'."
	else
		echo "Install a package that matches, or run 'make modules' and 'make install' again."
	fi
}
