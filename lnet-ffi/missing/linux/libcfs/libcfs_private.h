/* SPDX-License-Identifier: GPL-2.0 */

/* For inline functions of LNet's that the driver does not call. */
#define LASSERT(...) BUILD_BUG()
#define LASSERTF(...) BUILD_BUG()
#define LIBCFS_ALLOC_POST(...) BUILD_BUG()
#define LIBCFS_FREE(...) BUILD_BUG()
#define LIBCFS_FREE_PRE(...) BUILD_BUG()
#define LIBCFS_MEM_MSG(...) BUILD_BUG()
