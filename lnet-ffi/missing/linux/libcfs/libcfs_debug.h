/* SPDX-License-Identifier: GPL-2.0 */

#include <uapi/linux/lnet/libcfs_debug.h>

/* For LNet's inline functions. Those that the driver calls only trace with them. */
#define CDEBUG(...) ((void)0)
#define CERROR(...) ((void)0)
#define CWARN(...) ((void)0)

struct libcfs_debug_msg_data {
	const char *msg_file, *msg_fn;
	int msg_subsys, msg_line, msg_mask;
	void *msg_cdls;
};

void libcfs_debug_msg(struct libcfs_debug_msg_data *source, const char *format, ...);
