# shellcheck shell=bash disable=SC2034,SC2154 # build/configure shares its variables.

least_rustc=1.85
least_bindgen=0.71

# Sets rustc, and rust_library, which is the source of its standard library.
find_tools() {
	need make make
	need modinfo kmod
	need "${CROSS_COMPILE:-}ld" binutils
	case $(kernel_option CC_IS_CLANG) in
	y) need "$(sed -n 's/.*\bCC=\([^ ]*\).*/\1/p' <<<"${MAKEFLAGS:-}" | grep . || echo clang)" clang ;;
	*) need "${CROSS_COMPILE:-}gcc" gcc ;;
	esac
	find_rustc
	local cure="bindgen (Debian 13) or bindgen-cli (RHEL), or run 'cargo install --root /usr/local bindgen-cli'" found
	need bindgen "$cure"
	found=$(bindgen --version | cut -d' ' -f2)
	at_least "$found" $least_bindgen || die "$(command -v bindgen) is $found, older than $least_bindgen; remove it and install $cure."
	bindgen --version --verbose &>/dev/null || die "bindgen cannot load libclang; install libclang-dev (Debian) or clang-devel (RHEL, SLES)."
}

find_rustc() {
	local candidate version newest=''
	while read -r candidate; do
		version=$("$candidate" --version 2>/dev/null) || continue
		at_least "$(cut -d' ' -f2 <<<"$version")" $least_rustc || continue
		newest=$candidate
		rust_library=${RUST_LIB_SRC:-$("$candidate" --print sysroot)/lib/rustlib/src/rust/library}
		[ -e "$rust_library/core/src/lib.rs" ] || continue
		rustc=$candidate rust_library=$(plain_path "$rust_library")
		return
	done < <(type -aP rustc)
	[ -n "$newest" ] || die "rustc $least_rustc or later is missing; install rustc (Debian 13), rustc-web (Debian 12) or rust (RHEL, SLES)."
	die "$newest has no source of its library; install rust-src (rust-web-src on Debian 12)."
}
