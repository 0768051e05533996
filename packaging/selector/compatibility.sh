# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# Each function prints why the Rust driver does not match a kernel's other modules, or nothing.

# get_lnet_mismatch KERNEL [SRCVERSION]. This also works on kernels without symbol versions.
get_lnet_mismatch() {
	local expected actual
	[ -n "$(get_module_field "$1" "$rust_module" filename)" ] ||
		{ echo "it has not been built for kernel $1" && return; }
	expected=$(get_module_field "$1" "$rust_module" lnet_srcversion)
	actual=${2:-$(get_module_field "$1" lnet srcversion)}
	[ "${expected:-$actual}" = "$actual" ] ||
		echo "it was built for another LNet (that of Lustre $(get_module_field "$1" "$rust_module" lustre))"
}

# The loaded LNet counts, if there is one: the installed one may be newer.
get_running_lnet_mismatch() {
	get_lnet_mismatch "$running_kernel" "$(cat /sys/module/lnet/srcversion 2>/dev/null)"
}

# get_symbol_mismatch KERNEL
get_symbol_mismatch() {
	local module file symbol
	for module in $(get_rust_dependencies "$1"); do
		file=$(get_module_field "$1" "$module" filename)
		[ -n "$file" ] || { echo "it needs the module $module, which is missing" && return; }
		symbol=$(awk 'FILENAME == ARGV[1] { expected[$2] = $1; next }
			$2 in expected && $1 != expected[$2] && $1 !~ /^0x0*$/ { found = $2 } END { print found }' \
			<(modprobe --show-modversions "$(get_module_field "$1" "$rust_module" filename)" 2>/dev/null) \
			<(modprobe --show-exports "$file" 2>/dev/null))
		[ -n "$symbol" ] || continue
		echo "it was built for Lustre $(get_module_field "$1" "$rust_module" lustre) and the RDMA stack" \
			"'$(get_module_field "$1" "$rust_module" o2ib_stack)', but $file has another version of $symbol"
		return
	done
}

# get_mismatch KERNEL
get_mismatch() { get_lnet_mismatch "$1" | grep . || get_symbol_mismatch "$1"; }
