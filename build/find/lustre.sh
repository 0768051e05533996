# shellcheck shell=bash disable=SC2034,SC2154 # build/configure shares its variables.

least_lustre=2.15

# The main header's place in a source tree and in a development package, up to 2.17 and after.
has_lnet_headers() { [ -n "$(first_existing "$1"/{lnet/include,.,include/linux,linux}/lnet/lib-lnet.h)" ]; }

installed_module() { modinfo --basedir "$sysroot/" -k "$release" --filename "$1" 2>/dev/null || true; }

# Sets lustre (the headers), lustre_version, and those of lustre_config, lustre_log, lustre_symvers
# and lnet_module that there are.
find_lustre() {
	local built
	if [ -n "${LUSTRE:-}" ]; then
		has_lnet_headers "$LUSTRE" || die "LUSTRE=$LUSTRE has no lnet/lib-lnet.h; give Lustre's source or build tree."
		lustre=$LUSTRE built=$LUSTRE
	else
		find_installed_lustre
	fi
	lustre=$(plain_path "$lustre")
	built=$(plain_path "$built")
	lustre_config=$(first_existing "$built/config.h" "$lustre/$machine"/{"${release##*-}",default}/config.h)
	lustre_symvers=$(first_existing ${lustre_config:+"${lustre_config%/*}/Module.symvers"})
	lustre_log=$(first_existing "$built"/{,log/}config.log)
	lnet_module=$(first_existing "$lustre/lnet/lnet/lnet.ko")
	check_lustre_version

	if [ -n "$lnet_module" ]; then
		local other
		other=$(modinfo -F vermagic "$lnet_module" | cut -d' ' -f1)
		[ "$other" = "$release" ] || die "LUSTRE=$lustre was built for kernel $other, not $release; build it again, or give KDIR=."
	elif [ -z "$lustre_symvers" ] || [ -z "${LUSTRE:-}" ]; then
		lnet_module=$(installed_module lnet)
		[ -n "$lustre_symvers$lnet_module" ] || die "Lustre's modules are not installed for kernel $release; install them, or give LUSTRE=<built tree>."
	fi
}

# DKMS knows which version serves which kernel. A development package serves one kernel.
find_installed_lustre() {
	local link name
	for link in "$sysroot/var/lib/dkms"/lustre*/"kernel-$release-$machine"; do
		built=$(realpath "$link")
		name=$(basename "${link%/*}")-$(basename "${built%/*/*}")
		lustre=$sysroot/usr/src/$name
		! has_lnet_headers "$lustre" || return 0
	done
	lustre=$sysroot/usr/src/lustre built=$lustre
	has_lnet_headers "$lustre" || die "No Lustre for kernel $release was found; install its DKMS package or kmod-lustre-client-devel, or give LUSTRE=<tree>."
}

check_lustre_version() {
	lustre_version=$(sed -n -e 's/^#define LUSTRE_VERSION_STRING "\(.*\)"/\1/p' \
		-e 's/^\(LUSTRE\|DEFAULT\)_VERSION *= *\([0-9]\)/\2/p' /dev/null \
		"$(first_existing "$lustre_config" "$lustre"/LUSTRE-VERSION-{FILE,GEN} /dev/null)" | tr -d "\"'" | sed -n 1p)
	[ -n "$lustre_version" ] || die "$lustre does not say which release of Lustre it is; give LUSTRE=<built tree>."
	at_least "$lustre_version" $least_lustre || die "Lustre $lustre_version is too old; install $least_lustre or later."
}
