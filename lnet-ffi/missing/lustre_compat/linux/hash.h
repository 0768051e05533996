/* SPDX-License-Identifier: GPL-2.0 */
#include <linux/hash.h>

#define cfs_hash_32 hash_32
#define cfs_hash_long hash_long
