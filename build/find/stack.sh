# shellcheck shell=bash disable=SC2034,SC2154 # build/configure shares its variables.

# Sets stack, which is empty for the kernel's own.
find_stack() {
	local why file
	if [ -n "${O2IB:-}" ]; then
		stack=$O2IB why=O2IB=$O2IB
		[ "$stack" != kernel ] || stack=''
	elif [ -n "$lustre_log" ]; then
		# Lustre 2.15 has no prefix, and names the kernel's source if it uses the kernel's stack.
		stack=$(sed -n "s/^\(EXT_\)\?O2IBPATH='\(.*\)'/\2/p" "$lustre_log")
		why="$stack, which Lustre was configured with,"
	else
		# Lustre's packages do not record it, and this is where they look.
		stack=$(first_existing "$sysroot/usr/src/ofa_kernel/$machine/$release")
		why=$stack
	fi
	if [ -z "$stack" ] || [ "$stack" -ef "$kdir" ] || [ "$stack" -ef "$headers" ]; then
		stack=''
		[ -n "$(kernel_option INFINIBAND_ADDR_TRANS)" ] || die "Kernel $release has no RDMA connection manager; install an OFED stack and give O2IB=."
		return
	fi
	for file in include/rdma/{ib_verbs,ib_cm,rdma_cm}.h Module.symvers; do
		[ -e "$stack/$file" ] || die "$why has no $file; install the stack's development package (mlnx-ofa_kernel-devel), or give O2IB=kernel."
	done
	stack=$(plain_path "$stack")
}
