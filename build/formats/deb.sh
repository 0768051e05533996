# shellcheck shell=bash disable=SC2154 # build/package shares its variables.
# Debian packages.

# build_deb KIND: packs $work/KIND with the control files of packaging/deb/KIND.
build_deb() {
	local tree=$work/$1 file package
	need dpkg-deb dpkg
	for file in "packaging/deb/$1"/*; do expand_template "$file" "$tree/DEBIAN/${file##*/}"; done
	package=$(sed -n 's/^Package: //p' "$tree/DEBIAN/control")
	expand_template packaging/deb/changelog "$tree/usr/share/doc/$package/changelog"
	install -m 644 packaging/copyright "$tree/usr/share/doc/$package"
	gzip -9n "$tree/usr/share/doc/$package/changelog"
	(cd "$tree" && find . -type f ! -path './DEBIAN/*' ! -path './etc/*' -printf '%P\0' | xargs -0 md5sum) >"$tree/DEBIAN/md5sums"
	echo "Installed-Size: $(du -sk --apparent-size "$tree" | cut -f1)" >>"$tree/DEBIAN/control"
	dpkg-deb --root-owner-group --build "$tree" "$work/package.deb" >/dev/null
	# shellcheck disable=SC2016 # It is for dpkg-deb.
	file=$out/$(dpkg-deb --show --showformat '${Package}_${Version}_${Architecture}.deb' "$work/package.deb")
	mv "$work/package.deb" "$file"
	echo "$file"
}

make_selector_deb() {
	stage_selector "$work/common"
	build_deb common
}

make_tool_deb() {
	need dpkg-shlibdeps dpkg-dev
	build/tool >/dev/null
	stage_tool "$work/tool"
	install -D /dev/null "$work/debian/control"
	mkdir "$work/tool/DEBIAN"
	values[ARCHITECTURE]=$(dpkg --print-architecture)
	values[DEPENDENCIES]=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O tool/usr/bin/o2ibctl | cut -d= -f2-)
	build_deb tool
}

make_deb() {
	make_selector_deb
	stage_source "$work/dkms"
	install -D -m 644 packaging/deb/apt.conf "$work/dkms$(cat packaging/deb/dkms/conffiles)"
	build_deb dkms
	! has_tool_source || make_tool_deb
}

# Prints the dependencies on the kernel, on one release of Lustre, and on the RDMA stack.
print_module_dependencies() {
	local kernel=${values[KERNEL_NAME]} lustre=${lustre_version%%[^0-9.]*} bound
	printf 'linux-image-%s | linux-image-unsigned-%s' "$kernel" "$kernel"
	for bound in ">= $lustre" "<< ${lustre%.*}.$((${lustre##*.} + 1))"; do
		printf ', %s' "lustre-client-modules-$kernel ($bound) | lustre-server-modules-$kernel ($bound) | lustre-client-modules-dkms ($bound)"
	done
	if [ -n "${REQUIRES:-}" ]; then
		printf ', %s' "$REQUIRES"
	elif [ -n "$stack" ]; then
		printf ', %s' 'mlnx-ofed-kernel-modules | mlnx-ofed-kernel-dkms'
	fi
}

make_kmod_deb() {
	build_module
	values[KERNEL_NAME]=$(echo "$release" | tr '[:upper:]_' '[:lower:]-')
	values[ARCHITECTURE]=$([ "$machine" = x86_64 ] && echo amd64 || echo arm64)
	values[DEPENDENCIES]=$(print_module_dependencies)
	install -D -m 644 -t "$work/kmod/lib/modules/$release/extra" "$work/ko2iblnd-rs.ko"
	make_selector_deb
	build_deb kmod
}
