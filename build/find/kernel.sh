# shellcheck shell=bash disable=SC2034,SC2154 # build/configure shares its variables.

# Sets kdir, headers (the tree that kdir was configured from), release and machine.
find_kernel() {
	local wanted=${KVER:-$(uname -r)} file rhel_release
	kdir=${KDIR:-$sysroot/lib/modules/$wanted/build}
	for file in Makefile Module.symvers include/generated/utsrelease.h include/config/auto.conf; do
		[ ! -e "$kdir/$file" ] || continue
		[ -z "${KDIR:-}" ] || die "KDIR=$KDIR has no $file; give a built kernel, or install its headers."
		die "Kernel $wanted has no headers; install linux-headers-$wanted (Debian), kernel-devel (RHEL) or kernel-default-devel (SLES)."
	done
	kdir=$(plain_path "$kdir")
	release=$(cut -d'"' -f2 "$kdir/include/generated/utsrelease.h")

	# Debian and SLES keep what all flavours share in another tree.
	headers=$kdir
	if ! grep -q '^VERSION = ' "$kdir/Makefile"; then
		headers=$(cd "$kdir" && realpath -m "$(sed -n 's|^include \(.*\)/Makefile$|\1|p' Makefile)")
		[ -e "$headers/Makefile" ] || die "$kdir needs $headers; install linux-headers-*-common (Debian) or kernel-devel (SLES)."
	fi

	rhel_release=$(sed -n 's/^#define RHEL_M\(AJ\|IN\)OR //p' /dev/null \
		"$(first_existing "$kdir/include/generated/uapi/linux/version.h" /dev/null)" | paste -sd.)
	at_least "$release" 5.10 || at_least "${rhel_release:-0}" 8.4 ||
		die "Kernel $release is too old; install RHEL 8.4, Linux 5.10 or a later one."

	case $(kernel_option X86_64)/$(kernel_option ARM64) in
	y/) machine=x86_64 ;;
	/y) machine=aarch64 ;;
	*) die "Kernel $release is for neither x86-64 nor arm64, which are the supported machines." ;;
	esac
}

kernel_option() { sed -n "s/^CONFIG_$1=//p" "$kdir/include/config/auto.conf" | tr -d '"'; }
