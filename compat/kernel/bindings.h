/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The C interface of Linux 6.12 that the `kernel` crate uses, on any kernel since 4.18.
 * The build removes the prefix `rust_helper_` from the Rust names.
 */

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/rbtree.h>
#include <linux/refcount.h>
#include <linux/sched/signal.h>
#include <linux/sched/task.h>
#include <linux/slab.h>
#include <linux/wait.h>

#ifndef ENOGRACE
#define ENOGRACE 531
#endif

static const size_t rust_helper_PAGE_SIZE = PAGE_SIZE;
static const gfp_t rust_helper_GFP_ATOMIC = GFP_ATOMIC;
static const gfp_t rust_helper_GFP_KERNEL = GFP_KERNEL;
static const gfp_t rust_helper_GFP_KERNEL_ACCOUNT = GFP_KERNEL_ACCOUNT;
static const gfp_t rust_helper_GFP_NOWAIT = GFP_NOWAIT;
static const gfp_t rust_helper___GFP_HIGHMEM = __GFP_HIGHMEM;
static const gfp_t rust_helper___GFP_NOWARN = __GFP_NOWARN;
static const gfp_t rust_helper___GFP_ZERO = __GFP_ZERO;

/* Defines a function for `name`, which the kernel may define as a macro. */
#define HELPER(type, name, parameters, body) \
	static inline type rust_helper_##name parameters { body; }

HELPER(void *, krealloc, (const void *old, size_t size, gfp_t flags), return krealloc(old, size, flags))
HELPER(void, __mutex_init, (struct mutex *lock, const char *name, struct lock_class_key *key), __mutex_init(lock, name, key))
#ifdef mutex_lock
HELPER(void, mutex_lock, (struct mutex *lock), mutex_lock(lock))
#endif
HELPER(refcount_t, REFCOUNT_INIT, (int count), return (refcount_t)REFCOUNT_INIT(count))
HELPER(void, init_wait, (struct wait_queue_entry *entry), init_wait(entry))
HELPER(struct task_struct *, get_current, (void), return current)
HELPER(void, get_task_struct, (struct task_struct *task), get_task_struct(task))
/* The kernel does not export it. */
HELPER(const char *, errname, (int error), return NULL)
HELPER(__noreturn void, BUG, (void), BUG())

/* Allocates or frees. Resizing fails, since only Linux 6.12 and later know the size of `old`. */
static inline void *rust_helper_kvrealloc(const void *old, size_t size, gfp_t flags)
{
	if (!size)
		kvfree(old);
	return size && !old ? kvmalloc(size, flags) : NULL;
}

/* The driver uses neither VBox, VVec nor SpinLock. These stay undefined, so modpost reports a use. */
void *rust_helper_vrealloc(const void *old, size_t size, gfp_t flags);
void rust_helper___spin_lock_init(spinlock_t *lock, const char *name, struct lock_class_key *key);
void rust_helper_spin_lock(spinlock_t *lock);
void rust_helper_spin_unlock(spinlock_t *lock);
