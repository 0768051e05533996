// SPDX-License-Identifier: GPL-2.0

/* What modinfo says of the build. */

#include <linux/module.h>

#ifdef O2IB_HAVE_ib_dma_map_single
#define LEVEL "102"
#else
#define LEVEL "101"
#endif

MODULE_VERSION(ABOUT_VERSION " (Rust)");
MODULE_INFO(o2ib_stack, ABOUT_STACK);
MODULE_INFO(o2ib_level, LEVEL);
MODULE_INFO(lustre, ABOUT_LUSTRE);
MODULE_INFO(lnet_srcversion, ABOUT_LNET_SRCVERSION);
