/* SPDX-License-Identifier: GPL-2.0 */
#include <linux/vmalloc.h>

#define compat_vfree_atomic(address) BUILD_BUG()
