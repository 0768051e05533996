# shellcheck shell=bash disable=SC2034,SC2154 # build/package shares its variables.
# RPM packages.

# run_rpmbuild ARGUMENT...: the packages stay under $work/rpm/RPMS.
run_rpmbuild() {
	need rpmbuild 'rpm (Debian) or rpm-build'
	# RHEL 8 reads this payload, whatever the default of this rpm.
	rpmbuild --quiet --define "_topdir $work/rpm" --define '_binary_payload w6.xzdio' "$@" >&2
}

# build_rpm_in_place NAME [ARGUMENT...]
build_rpm_in_place() {
	expand_template "packaging/rpm/$1.spec.in" "$work/$1.spec"
	run_rpmbuild --build-in-place "${@:2}" -bb "$work/$1.spec"
}

build_source_rpms() {
	out=$work make_dist >/dev/null
	run_rpmbuild -tb "$work/$name.tar.gz"
}

collect_rpms() {
	local file
	for file in "$work"/rpm/RPMS/*/*; do
		cp "$file" "$out"
		echo "$out/${file##*/}"
	done
}

make_rpm() {
	build_source_rpms
	if has_tool_source; then
		build/tool >/dev/null
		build_rpm_in_place o2ibctl
	fi
	collect_rpms
}

# RHEL's kernel provides kernel(SYMBOL), and other kmod packages provide ksym(SYMBOL).
print_symbol_dependencies() {
	modprobe --dump-modversions "$work/ko2iblnd-rs.ko" | awk '
		FILENAME != "-" { kernel_version[$2] = $1; next }
		{ printf "%s(%s) = %s ", kernel_version[$2] == $1 ? "kernel" : "ksym", $2, $1 }' "$kdir/Module.symvers" -
}

make_kmod_rpm() {
	build_module
	grep -qx CONFIG_MODVERSIONS=y "$kdir/include/config/auto.conf" ||
		die "Kernel $release lacks CONFIG_MODVERSIONS, which a kmod RPM needs; use 'make install' or DKMS."
	values[KERNEL_NAME]=${release%."$machine"}
	values[DEPENDENCIES]="$(print_symbol_dependencies)${REQUIRES:-}"
	build_source_rpms
	rm "$work"/rpm/RPMS/*/ko2iblnd-rs-dkms-*
	build_rpm_in_place kmod --target "$machine" --define "built_module $work/ko2iblnd-rs.ko"
	collect_rpms
}
