// SPDX-License-Identifier: GPL-2.0
/*
 * Counts what any driver asks of an RDMA device, by standing in for three of the device's verbs.
 * It is for a guest with one CPU and one kind of device, and cannot be unloaded.
 */
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define COUNTER(name, description) \
	static unsigned long name; \
	module_param(name, ulong, 0444); \
	MODULE_PARM_DESC(name, description)

COUNTER(requests, "work requests posted to send queues");
COUNTER(registrations, "those that register memory");
COUNTER(doorbells, "calls that post to a send queue");
COUNTER(receives, "calls that post to a receive queue");
COUNTER(completions, "completions polled");

static struct ib_device_ops real;

static int post_send(struct ib_qp *qp, const struct ib_send_wr *chain,
		     const struct ib_send_wr **bad)
{
	doorbells++;
	for (const struct ib_send_wr *request = chain; request; request = request->next) {
		requests++;
		registrations += request->opcode == IB_WR_REG_MR;
	}
	return real.post_send(qp, chain, bad);
}

static int post_recv(struct ib_qp *qp, const struct ib_recv_wr *chain,
		     const struct ib_recv_wr **bad)
{
	receives++;
	return real.post_recv(qp, chain, bad);
}

static int poll_cq(struct ib_cq *cq, int room, struct ib_wc *batch)
{
	int count = real.poll_cq(cq, room, batch);

	completions += max(count, 0);
	return count;
}

static int add_device(struct ib_device *device)
{
	real = device->ops;
	device->ops.post_send = post_send;
	device->ops.post_recv = post_recv;
	device->ops.poll_cq = poll_cq;
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };

static int __init verb_counter_init(void)
{
	return ib_register_client(&client);
}
module_init(verb_counter_init);

MODULE_DESCRIPTION("Counts work requests and completions, for measuring ko2iblnd");
MODULE_LICENSE("GPL");
