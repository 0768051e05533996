/* SPDX-License-Identifier: GPL-2.0 */

#define HAVE_CONST_CTR_TABLE 1
#define HAVE_CPUS_READ_LOCK 1
#define HAVE_FLUSH___WORKQUEUE 1
#define HAVE_GENRADIX_SUPPORT 1
#define HAVE_IN_DEV_FOR_EACH_IFA_RTNL 1
#define HAVE_KERN_SOCK_GETNAME_2ARGS 1
#define HAVE_NL_DUMP_WITH_EXT_ACK 1
#define HAVE_NL_PARSE_WITH_EXT_ACK 1
#define HAVE_TOPOLOGY_SIBLING_CPUMASK 1
#define HAVE_VMALLOC_2ARGS 1
#define HAVE_WAIT_BIT_QUEUE_ENTRY 1
#define HAVE_WAIT_VAR_EVENT 1
#define CDEBUG_ENABLED 1

/* Before 2.17, these headers of libcfs emulate older kernels. LNet's structures need none of them. */
#if __has_include(<libcfs/linux/linux-misc.h>)
#define __LIBCFS_LINUX_CFS_MEM_H__
#define __LIBCFS_LINUX_HASH_H__
#define __LIBCFS_LINUX_LINUX_TIME_H__
#define __LIBCFS_LINUX_MISC_H__
#define __LIBCFS_LINUX_WAIT_BIT_H
#define _LIBCFS_FORTIFY_STRING_H
#define HAVE_SCHED_HEADERS 1
#define LIBCFS_DEBUG 1

#include <linux/bvec.h>
#include <linux/hash.h>
#include <linux/sched/mm.h>
#include <linux/vmalloc.h>

/* Only inline functions that the driver does not call use these. */
#define cfs_time_seconds(seconds) ((seconds) * HZ)
int cfs_apply_workqueue_attrs(struct workqueue_struct *, const struct workqueue_attrs *);
void libcfs_vfree_atomic(const void *);
#endif
