// SPDX-License-Identifier: GPL-2.0
/* The firmware's command queue, and the verbs that need nothing else. */
#include <linux/delay.h>
#include <linux/semaphore.h>
#include "adapter.h"

#define COMMAND_SLOTS 4

static int command_delay_us = -1;
module_param(command_delay_us, int, 0644);
MODULE_PARM_DESC(command_delay_us, "duration of a firmware command; -1: the profile's");

PARAM(stall_commands, "1: no firmware command completes");
PARAM(add_gid_delay_ms, "time until a new address has its GID");
static COUNTER(command_count, "firmware commands started");
static COUNTER(pd_count, "calls of alloc_pd");

static struct semaphore command_slots = __SEMAPHORE_INITIALIZER(command_slots, COMMAND_SLOTS);

void run_command(void)
{
	int delay = command_delay_us < 0 ? profile.command_delay_us : command_delay_us;

	atomic_inc(&command_count);
	down(&command_slots);
	while (READ_ONCE(stall_commands))
		msleep(10);
	if (delay)
		usleep_range(delay, delay);
	up(&command_slots);
}

static int alloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	if (!udata) {
		atomic_inc(&pd_count);
		run_command();
	}
	return real.alloc_pd(pd, udata);
}

static int dealloc_pd(struct ib_pd *pd, struct ib_udata *udata)
{
	if (!pd->uobject)
		run_command();
	return real.dealloc_pd(pd, udata);
}

/* The RDMA core publishes the GID when this returns. */
static int add_gid(const struct ib_gid_attr *attr, void **context)
{
	if (add_gid_delay_ms) {
		msleep(add_gid_delay_ms);
		atomic_inc(&injected_count);
	}
	return 0;
}

/* The RDMA core calls add_gid only if this exists too. */
static int del_gid(const struct ib_gid_attr *attr, void **context)
{
	return 0;
}

void override_command_ops(struct ib_device_ops *ops)
{
	ops->alloc_pd = alloc_pd;
	ops->dealloc_pd = dealloc_pd;
	ops->add_gid = add_gid;
	ops->del_gid = del_gid;
}
