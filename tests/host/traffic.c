// SPDX-License-Identifier: GPL-2.0
/* The initiator's side of PUT and GET: a run of verified transfers. */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "host.h"

#define PING_SINK_SIZE 272

struct run {
	struct host_ni *ni;
	u32 type, portal;
	lnet_nid_t to;
	const struct options *options;
	struct totals *totals;
	struct rnd_state random;
	struct list_head transfers;
	u32 open;
	struct completion progress;
};

/* All that changes after the launch is under host_lock. */
struct transfer {
	struct run *run;
	struct list_head link;
	u32 handle;
	u16 seed;
	struct buffer *buffer;
	u32 expected, moved;
	unsigned int messages;	/* not yet finalized */
	unsigned long deadline;	/* for the answer */
	bool answered, by_rdma, corrupt;
	int status, health;
};

/* Handles go round, so that a late answer finds nothing. */
static DEFINE_XARRAY_ALLOC(by_handle);
static u32 next_handle;

static void message_done(struct message *message, int status)
{
	struct transfer *transfer = message->owner;

	guard(spinlock)(&host_lock);
	if (status && !transfer->status) {
		transfer->status = status;
		transfer->health = message->msg.msg_health_status;
	}
	if (!message->outgoing && transfer->run->type == LNET_MSG_GET)
		transfer->moved = message->msg.msg_len;
	transfer->deadline = jiffies + msecs_to_jiffies(transfer->run->options->wait);
	transfer->messages--;
	complete(&transfer->run->progress);
}

/* The message that receives an ACK or REPLY; NULL if nothing waits for it. */
struct message *traffic_answer(struct host_ni *ni, const struct lnet_hdr *hdr)
{
	u32 request = hdr->type == LNET_MSG_ACK ? LNET_MSG_PUT : LNET_MSG_GET;
	struct transfer *transfer;
	struct message *message;

	scoped_guard(spinlock, &host_lock) {
		transfer = xa_load(&by_handle, le64_to_cpu(hdr->msg.handle[1]));
		if (!transfer || transfer->run->type != request ||
		    BREACH(transfer->answered, "a request was answered twice"))
			return NULL;
		transfer->answered = true;
		transfer->messages++;
		if (hdr->type == LNET_MSG_ACK) {
			transfer->moved = le32_to_cpu(hdr->msg.ack.length);
			transfer->corrupt = le64_to_cpu(hdr->msg.match_bits) & MATCH_CORRUPT;
		}
	}
	message = message_alloc(ni, message_done, transfer);
	message->msg.msg_type = hdr->type;
	if (hdr->type == LNET_MSG_REPLY)
		message_attach(message, transfer->buffer,
			       min(hdr->payload_length, transfer->buffer->length));
	return message;
}

/* The message that stands for the reply to a GET which the driver sends as an RDMA request. */
struct message *traffic_rdma_reply(struct message *get)
{
	struct transfer *transfer = get->owner;
	struct message *reply = message_alloc(get->ni, message_done, transfer);

	reply->msg.msg_md = transfer->buffer->md;
	reply->msg.msg_len = transfer->buffer->length;
	guard(spinlock)(&host_lock);
	transfer->answered = true;
	transfer->by_rdma = true;
	transfer->messages++;
	return reply;
}

static u32 below(struct run *run, u32 bound)
{
	return prandom_u32_state(&run->random) % bound;
}

/* Spread over the orders of magnitude, or nearly every size would be a large one. */
static u32 pick_size(struct run *run, u32 low, u32 high)
{
	u32 span;

	if (low >= high)
		return high;
	span = (high - low) >> below(run, min(fls(high - low), 12));
	return low + below(run, span + 1);
}

static struct shape pick_shape(struct run *run, struct shape shape)
{
	if (shape.layout == LAYOUT_RANDOM) {
		shape.layout = below(run, LAYOUT_SLICE + 1);
		shape.page_offset = below(run, 4) ? below(run, FIELD_MAX(MATCH_PAGE_OFFSET) + 1) : 0;
	}
	return shape;
}

static u64 match_bits(struct run *run, struct shape remote, u16 seed)
{
	const struct options *options = run->options;

	if (run->portal == PING_PORTAL)
		return PING_MATCH_BITS;
	return FIELD_PREP(MATCH_SEED, seed) | FIELD_PREP(MATCH_LAYOUT, remote.layout) |
	       FIELD_PREP(MATCH_PAGE_OFFSET, remote.page_offset) |
	       FIELD_PREP(MATCH_DELAY_MS, options->delay) | (options->nested ? MATCH_NESTED : 0) |
	       FIELD_PREP(MATCH_BLOCK, options->block) | (options->match ? 0 : MATCH_NOTHING);
}

static void send_request(struct transfer *transfer, struct shape remote, u32 limit)
{
	struct run *run = transfer->run;
	struct message *message = message_alloc(run->ni, message_done, transfer);
	struct buffer *buffer = transfer->buffer;
	struct lnet_msg *msg = &message->msg;
	struct lnet_hdr *hdr = &msg->msg_hdr;

	message_address(message, run->type, run->to);
	hdr->msg.handle[1] = cpu_to_le64(transfer->handle);
	hdr->msg.match_bits = cpu_to_le64(match_bits(run, remote, transfer->seed));
	if (run->type == LNET_MSG_PUT) {
		buffer_write(buffer, pattern(transfer->seed), buffer->length);
		message_attach(message, buffer, buffer->length);
		hdr->msg.put.portal = cpu_to_le32(run->portal);
		hdr->msg.put.offset = cpu_to_le32(limit);
	} else {
		message_attach(message, buffer, 0);
		hdr->msg.get.portal = cpu_to_le32(run->portal);
		hdr->msg.get.offset = cpu_to_le32(run->portal == PING_PORTAL ? 0 : limit);
		hdr->msg.get.sink_length = cpu_to_le32(buffer->length);
	}
	msg->msg_target_is_router = run->options->route == ROUTE_VIA_ROUTER;
	msg->msg_routing = run->options->route == ROUTE_FORWARDED;
	if (msg->msg_routing)
		msg->msg_md = NULL;
	message->simulate = run->options->simulate;
	message_send(message);
}

static void launch(struct run *run)
{
	const struct options *options = run->options;
	struct transfer *transfer = kzalloc(sizeof(*transfer), GFP_KERNEL | __GFP_NOFAIL);
	bool put = run->type == LNET_MSG_PUT;
	struct shape local = pick_shape(run, put ? options->source : options->sink);
	struct shape remote = pick_shape(run, put ? options->sink : options->source);
	u32 size = run->portal == PING_PORTAL ? PING_SINK_SIZE :
		   pick_size(run, options->min_size, options->size);
	u32 limit = pick_size(run, options->min_limit, min(options->limit, size));

	/* The sink of a GET is always a whole descriptor. */
	if (!put && local.layout == LAYOUT_SLICE)
		local.layout = LAYOUT_PAGES;
	transfer->run = run;
	transfer->seed = below(run, U16_MAX + 1);
	transfer->buffer = buffer_alloc(local, size, transfer->seed);
	transfer->expected = options->match ? limit : 0;
	transfer->answered = put && !options->match;	/* no ACK will come */
	transfer->messages = 1;
	WARN_ON(xa_alloc_cyclic(&by_handle, &transfer->handle, transfer, xa_limit_31b, &next_handle,
				GFP_KERNEL | __GFP_NOFAIL) < 0);
	list_add_tail(&transfer->link, &run->transfers);
	run->open++;
	send_request(transfer, remote, limit);
}

/* If the transfer is over, puts it beyond the reach of an answer. */
static bool close_if_over(struct transfer *transfer)
{
	guard(spinlock)(&host_lock);
	if (transfer->messages)
		return false;
	if (!transfer->status && !transfer->answered) {
		if (!ni_active(transfer->run->ni))
			transfer->status = -ESHUTDOWN;
		else if (time_after(jiffies, transfer->deadline))
			transfer->status = -ETIME;	/* no driver reports this one */
		else
			return false;
	}
	xa_erase(&by_handle, transfer->handle);
	return true;
}

static bool verify_and_release(struct transfer *transfer)
{
	struct buffer *buffer = transfer->buffer;
	bool put = transfer->run->type == LNET_MSG_PUT;
	const u8 *data = pattern(transfer->seed);

	if (transfer->status)
		return buffer_release(buffer, put ? data : NULL, buffer->length);
	if (transfer->run->portal == PING_PORTAL) {
		u32 magic = *(u32 *)bvec_virt(buffer->kiov);

		return buffer_release(buffer, NULL, transfer->moved) && magic == PING_MAGIC;
	}
	if (transfer->moved != transfer->expected)
		pr_err("lnet_host: %u bytes moved, not %u\n", transfer->moved, transfer->expected);
	return buffer_release(buffer, data, put ? buffer->length : transfer->moved) &&
	       transfer->moved == transfer->expected && !transfer->corrupt;
}

static void account(struct transfer *transfer)
{
	struct totals *totals = transfer->run->totals;

	if (!verify_and_release(transfer)) {
		totals->corrupt++;
		transfer->status = -EBADMSG;
	}
	if (!transfer->status) {
		totals->messages++;
		totals->bytes += transfer->moved;
		totals->rdma_gets += transfer->by_rdma;
	} else if (!totals->errors++) {
		totals->status = transfer->status;
		totals->health = transfer->health;
	}
}

static void reap(struct run *run)
{
	struct transfer *transfer, *next;

	list_for_each_entry_safe(transfer, next, &run->transfers, link) {
		if (!close_if_over(transfer))
			continue;
		account(transfer);
		list_del(&transfer->link);
		kfree(transfer);
		run->open--;
	}
}

static bool may_go_on(struct run *run)
{
	return ni_active(run->ni) && !signal_pending(current) &&
	       (!run->totals->errors || run->options->keep_going);
}

/* Returns once the driver has finalized every message, with the first failure if there was one. */
int traffic_run(u32 type, u32 portal, lnet_nid_t to, const struct options *options,
		struct totals *totals)
{
	struct run run = {
		.ni = ni_find(to >> 32), .type = type, .portal = portal, .to = to,
		.options = options, .totals = totals,
	};
	u32 left = options->count;

	if (!run.ni)
		return -ENETUNREACH;
	prandom_seed_state(&run.random, options->seed);
	INIT_LIST_HEAD(&run.transfers);
	init_completion(&run.progress);
	do {
		for (; left && run.open < options->concurrency && may_go_on(&run); left--)
			launch(&run);
		wait_for_completion_timeout(&run.progress, HZ / 10);
		reap(&run);
		cond_resched();
	} while (run.open || (left && may_go_on(&run)));
	ni_put(run.ni);
	return totals->status ?: left ? -ECANCELED : 0;
}
