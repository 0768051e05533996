// SPDX-License-Identifier: GPL-2.0

/* Must compile. If it does not, the other probes say nothing about Lustre. */

#include <linux/module.h>
#include <linux/slab.h>
#include <net/netlink.h>
#include <lnet/lib-lnet.h>

int control(struct lnet_lnd *lnd, struct lnet_ni *ni)
{
	return lnd->lnd_startup(ni);
}
