# shellcheck shell=bash
# Shared by the set-up scripts: where cached work lives and which tools to use.

# DKMS may run without HOME.
home=~
cache=${KO2IBLND_CACHE:-${XDG_CACHE_HOME:-$home/.cache}/ko2iblnd}

PATH=$cache/tools/bin:$PATH:/usr/local/bin:/usr/bin:/usr/sbin

say() { printf '%s\n' "$*" >&2; }

die() {
	say "$*"
	exit 1
}

# need PROGRAM PACKAGE
need() { command -v "$1" >/dev/null || die "$1 is missing; install $2."; }

# at_least VERSION LEAST
at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# A short hash of the standard input.
digest() { sha256sum | cut -c1-12; }

# Prints the first of its arguments that exists, if any does.
first_existing() {
	local path
	for path; do
		[ ! -e "$path" ] || { echo "$path" && return; }
	done
}

# cached NAME FUNCTION: prints the cache's directory NAME, once FUNCTION has run in it to its end.
cached() {
	local directory=$cache/$1
	mkdir -p "$cache"
	exec 9>"$directory.lock"
	flock 9
	if [ ! -e "$directory/.complete" ]; then
		rm -rf "$directory"
		mkdir "$directory"
		(cd "$directory" && "$2") >&2
		touch "$directory/.complete"
	fi
	echo "$directory"
}

project_version() { sed -n 's/^version = "\(.*\)"/\1/p' "${root:?}/Cargo.toml"; }

# Has Kbuild use the compiler of a guest kernel. The debug kernel is the one that tests Clang.
use_toolchain_of() {
	case $1 in
	debug) export MAKEFLAGS=CC=clang-19 ;;
	arm64) export ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- ;;
	esac
}
