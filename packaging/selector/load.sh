# shellcheck shell=bash disable=SC2154 # common.sh sets the variables.
# The modprobe install command. It repeats its caller's request without our rules, first in a module
# tree where ko2iblnd is the Rust driver. So modprobe itself applies the options, the aliases and the
# other rules, such as Lustre's for Omni-Path, exactly as it does for the C driver.
#
# Nothing here uses /tmp, so there are no here-documents or here-strings.

# Prints modprobe's flags for the caller's configuration without our rules. modprobe passes its own
# -C flags down in MODPROBE_OPTIONS; of two files with one name, it reads the first.
get_config_flags() {
	local flags
	flags=$(echo " ${MODPROBE_OPTIONS:-}" | grep -o ' -C [^ ]*' | tr -d '\n')
	[ -n "$flags" ] || flags=$(printf ' -C %s/modprobe.d' /etc /run /usr/local/lib /usr/lib /lib)
	echo "-C $library_directory/mask$flags"
}

# Sets `request` to modprobe's arguments for what the parent process asked for: the name, which may
# be an alias with options of its own, and any options from its command line.
parse_request() {
	local arguments=() operands=() flags=() has_many_names='' name
	mapfile -d '' arguments <"/proc/$PPID/cmdline"
	case ${arguments[0]:-} in
	*modprobe)
		set -- "${arguments[@]:1}"
		while [ $# -gt 0 ]; do
			case $1 in
			--) operands+=("${@:2}") && break ;;
			--all | -*([a-z])a*([a-z])) has_many_names=yes ;;&
			--use-blacklist | -*([a-z])b*([a-z])) flags+=(-b) ;;&
			--force | -*([a-z])f*([a-z])) flags+=(-f) ;;&
			--force-modversion | --force-vermagic) flags+=("$1") ;;
			--first-time) is_first_time=yes ;;
			--config | --dirname | --set-version | --wait | -*([a-z])[CdSw]) shift ;;
			-*) ;;
			*) operands+=("$1") ;;
			esac
			shift
		done
		;;
	*systemd-modules-load)
		flags=(-b) has_many_names=yes
		mapfile -t operands < <(awk '$1 ~ /^[^#;]/ { print $1 }' /dev/null \
			{/etc,/run,/usr/local/lib,/usr/lib}/modules-load.d/*.conf)
		;;
	esac
	request=("${flags[@]}" -- ko2iblnd)
	for name in "${operands[@]}"; do
		if [[ $name = ko2iblnd || $'\n'$(modprobe -R -- "$name" 2>/dev/null)$'\n' = *$'\nko2iblnd\n'* ]]; then
			request=("${flags[@]}" -- "$name")
			[ -n "$has_many_names" ] || request+=("${operands[@]:1}")
			return
		fi
		[ -n "$has_many_names" ] || return 0
	done
}

# create_module_tree ROOT: links everything in the real tree, but for the C driver's file.
create_module_tree() {
	local source=/lib/modules/$running_kernel target=$1/lib/modules/$running_kernel c_file rust_file path
	rust_file=$(get_module_field "$running_kernel" "$rust_module" filename)
	c_file=$(get_module_field "$running_kernel" ko2iblnd filename)
	mkdir -p "$target" && ln -s . "$1/usr" || return
	if [[ $c_file != ?(/usr)"$source"/* ]]; then
		# The real index has no entry to reuse.
		ln -s "$rust_file" "$target/ko2iblnd${rust_file##*/"$rust_module"}" &&
			depmod -C /dev/null -b "$1" "$running_kernel" 2>/dev/null
		return
	fi
	path=${c_file#*"$source"/}
	while :; do
		ln -s -t "$target" "$source"/* || return
		[[ $path = */* ]] || break
		source+=/${path%%/*} target+=/${path%%/*} path=${path#*/}
		rm "$target" && mkdir "$target" || return
	done
	ln -sf "$rust_file" "$target/$path"
}

# Prints the kernel's messages about the module that follow the line LAST_LINE of dmesg.
get_new_kernel_messages() {
	dmesg 2>/dev/null | LAST_LINE=$1 awk '
		$0 == ENVIRON["LAST_LINE"] { count = 0; next }
		/ko2iblnd|module/ && !/taint/ { sub(/^\[[^]]*\] /, ""); lines[++count] = $0 }
		END { for (i = 1; i <= count && i <= 3; i++) print lines[i] }'
}

# Sets `cause` unless the Rust driver was loaded, or the other rules chose to load nothing.
load_rust_driver() {
	local mismatch last_line errors exit_status
	mismatch=$(get_running_lnet_mismatch)
	if [ -n "$mismatch" ]; then
		cause=$(get_load_obstacle rust)
		return 1
	fi
	tree_root=$state_directory/tree.$$
	trap 'rm -rf "$tree_root"' EXIT
	if ! errors=$(create_module_tree "$tree_root" 2>&1); then
		cause="the module tree in $state_directory could not be created: ${errors%%$'\n'*}"
		return 1
	fi
	last_line=$(dmesg 2>/dev/null | tail -n1)
	{
		get_rust_dependencies "$running_kernel" | xargs -r modprobe -a &&
			MODPROBE_OPTIONS="-d $tree_root $MODPROBE_OPTIONS" modprobe "${request[@]}"
	} 2>"$tree_root/errors"
	exit_status=$?
	case $(get_loaded_driver),$exit_status in
	rust,* | none,0) cat "$tree_root/errors" >&2 ;;
	c,*) cause="another 'install' line in modprobe.d loaded it." ;;
	*)
		cause=$(get_load_obstacle rust)
		errors=$({ get_new_kernel_messages "$last_line" && head -n1 "$tree_root/errors"; } | paste -sd' ')
		cause=${cause:-the Rust driver failed to load: $errors}
		;;
	esac
	return $exit_status
}

load_driver() {
	local request is_first_time='' cause='' exit_status
	# No error may prevent the fallback. When the kernel is the caller, there is not even a stderr.
	set +e
	[ "$(get_loaded_driver)" = none ] || return 0
	# Without the caller's -q and -s, which would hide the cause of a failure.
	MODPROBE_OPTIONS=$(get_config_flags)
	export MODPROBE_OPTIONS
	parse_request
	# modprobe goes on to the second alias, which --first-time expects not to be loaded yet.
	[[ -z $is_first_time || ${MODPROBE_MODULE:-} != ko2iblnd_rs ]] || return 0
	rm -f "$fallback_file" "$pending_file"
	load_rust_driver
	exit_status=$?
	[ -n "$cause" ] || return $exit_status
	log_critical "loading the C driver, since $cause"
	mkdir -p "$state_directory" && echo "$cause" >"$fallback_file"
	[ "$(get_loaded_driver)" = c ] || modprobe "${request[@]}" && return
	log_critical "the C driver failed to load too."
	return 1
}
