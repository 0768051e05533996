/* SPDX-License-Identifier: GPL-2.0 */
#include <linux/workqueue.h>

#define compat_alloc_workqueue_attrs alloc_workqueue_attrs
#define compat_apply_workqueue_attrs apply_workqueue_attrs
#define compat_free_workqueue_attrs free_workqueue_attrs
