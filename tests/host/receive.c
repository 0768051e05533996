// SPDX-License-Identifier: GPL-2.0
/* lnet_parse, and the target's side of PUT and GET. */
#include <linux/delay.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "host.h"

#define PING_FEATURES	3		/* the basics, and a status for each NI */
#define NI_UP		0x15aac0de
#define LOOPBACK_NID	(9ULL << 48)
#define PUSH_LIMIT	4096

/* What Lustre's LNet expects in reply to a ping, in the sender's byte order. */
struct ping_reply {
	u32 magic, features, pid, count;
	struct {
		u64 nid;
		u32 status, unused;
	} nis[2];
};

/* A message that the driver has announced and not yet been told to receive. */
struct arrival {
	struct host_ni *ni;
	struct lnet_hdr hdr;
	lnet_nid_t from;
	void *token;
	bool rdma;
	struct delayed_work work;
	struct list_head link;
};

/* A request being served. */
struct service {
	struct lnet_hdr request;
	lnet_nid_t from;
	struct buffer *buffer;
	const void *data;	/* what the buffer should hold in the end; NULL for anything */
};

struct workqueue_struct *receive_queue;
static LIST_HEAD(awaiting_finalize);

static u64 match_bits(const struct lnet_hdr *hdr)
{
	return le64_to_cpu(hdr->msg.match_bits);
}

static u32 portal(const struct lnet_hdr *hdr)
{
	return le32_to_cpu(hdr->type == LNET_MSG_PUT ? hdr->msg.put.portal : hdr->msg.get.portal);
}

static bool is_test_request(const struct lnet_hdr *hdr)
{
	return (hdr->type == LNET_MSG_PUT || hdr->type == LNET_MSG_GET) &&
	       portal(hdr) == TEST_PORTAL;
}

/* Sleeps as LNet does on its configuration mutex, if the request asks for that in this upcall. */
static void block_if_requested(const struct lnet_hdr *hdr, enum block upcall)
{
	if (!is_test_request(hdr) || FIELD_GET(MATCH_BLOCK, match_bits(hdr)) != upcall)
		return;
	atomic_inc(&counters.held);
	msleep(FIELD_GET(MATCH_DELAY_MS, match_bits(hdr)));
	atomic_dec(&counters.held);
}

static void address_answer(struct message *answer, u32 type, const struct service *service)
{
	struct lnet_hdr *hdr = &answer->msg.msg_hdr;

	message_address(answer, type, service->from);
	hdr->dest_nid = service->request.src_nid;
	hdr->msg.handle[0] = service->request.msg.handle[0];
	hdr->msg.handle[1] = service->request.msg.handle[1];
}

static void service_done(struct message *message, int status)
{
	struct service *service = message->owner;
	const struct lnet_hdr *request = &service->request;
	u32 length = service->buffer->length;
	bool intact = buffer_release(service->buffer, status ? NULL : service->data, length);

	block_if_requested(request, BLOCK_IN_FINALIZE);
	atomic_inc(status ? &counters.failed : &counters.served);
	if (!status && request->type == LNET_MSG_PUT && request->msg.handle[1] != ~(__le64)0) {
		struct message *ack = message_alloc(message->ni, NULL, NULL);

		address_answer(ack, LNET_MSG_ACK, service);
		ack->msg.msg_hdr.msg.match_bits =
			cpu_to_le64(match_bits(request) | (intact ? 0 : MATCH_CORRUPT));
		ack->msg.msg_hdr.msg.ack.length = cpu_to_le32(length);
		message_send(ack);
	}
	kfree(service);
}

static void match_ping(struct host_ni *ni, struct service *service, u32 wanted)
{
	struct shape shape = { LAYOUT_PAGES, 0 };
	struct ping_reply reply = {
		PING_MAGIC, PING_FEATURES, LUSTRE_PID, ARRAY_SIZE(reply.nis),
		{ { LOOPBACK_NID, NI_UP }, { lnet_nid_to_nid4(&ni->ni.ni_nid), NI_UP } },
	};

	/* A PUT here is discovery's push of the sender's own NIs, which is taken and ignored. */
	if (service->request.type == LNET_MSG_PUT) {
		service->buffer = buffer_alloc(shape, min_t(u32, wanted, PUSH_LIMIT), 0);
	} else {
		service->buffer = buffer_alloc(shape, min_t(u32, wanted, sizeof(reply)), 0);
		buffer_write(service->buffer, &reply, service->buffer->length);
	}
}

static void match_test(struct service *service, u32 wanted)
{
	const struct lnet_hdr *hdr = &service->request;
	bool put = hdr->type == LNET_MSG_PUT;
	u32 limit = le32_to_cpu(put ? hdr->msg.put.offset : hdr->msg.get.offset);
	u16 seed = FIELD_GET(MATCH_SEED, match_bits(hdr));
	struct shape shape = {
		FIELD_GET(MATCH_LAYOUT, match_bits(hdr)),
		FIELD_GET(MATCH_PAGE_OFFSET, match_bits(hdr)),
	};

	/* Not the initiator's seed, or both sides would split at the same places. */
	service->buffer = buffer_alloc(shape, min3(wanted, limit, LNET_MTU), seed / 3);
	service->data = pattern(seed);
	if (!put)
		buffer_write(service->buffer, service->data, service->buffer->length);
}

/* The sink of a PUT or the REPLY to a GET; NULL if the request matches nothing. */
static struct message *match(const struct arrival *arrival)
{
	const struct lnet_hdr *hdr = &arrival->hdr;
	bool put = hdr->type == LNET_MSG_PUT;
	bool ping = portal(hdr) == PING_PORTAL && match_bits(hdr) == PING_MATCH_BITS;
	u32 wanted = put ? hdr->payload_length : le32_to_cpu(hdr->msg.get.sink_length);
	struct service *service;
	struct message *message;

	if (!ping && (!is_test_request(hdr) || match_bits(hdr) & MATCH_NOTHING))
		return NULL;
	service = kzalloc(sizeof(*service), GFP_NOFS | __GFP_NOFAIL);
	service->request = *hdr;
	service->from = arrival->from;
	if (ping)
		match_ping(arrival->ni, service, wanted);
	else
		match_test(service, wanted);
	message = message_alloc(arrival->ni, service_done, service);
	message_attach(message, service->buffer, service->buffer->length);
	if (put)
		message->msg.msg_type = LNET_MSG_PUT;
	else
		address_answer(message, LNET_MSG_REPLY, service);
	return message;
}

static void deliver(const struct arrival *arrival, bool delayed)
{
	const struct lnet_hdr *hdr = &arrival->hdr;
	struct host_ni *ni = arrival->ni;
	bool request = hdr->type == LNET_MSG_PUT || hdr->type == LNET_MSG_GET;
	struct message *message = request ? match(arrival) : traffic_answer(ni, hdr);

	if (hdr->type != LNET_MSG_GET || !message) {
		message_receive(ni, arrival->token, message, delayed, hdr->payload_length);
	} else if (arrival->rdma) {
		message_receive(ni, arrival->token, message, delayed, message->msg.msg_len);
	} else {
		message_receive(ni, arrival->token, NULL, delayed, 0);
		message_send(message);
	}
	ni_put(ni);
}

static void deliver_held(struct arrival *arrival)
{
	deliver(arrival, true);
	atomic_dec(&counters.held);
	kfree(arrival);
}

static void delay_expired(struct work_struct *work)
{
	struct arrival *arrival = container_of(work, struct arrival, work.work);

	scoped_guard(spinlock, &host_lock)
		list_del(&arrival->link);
	deliver_held(arrival);
}

static void hold(const struct arrival *original, u32 milliseconds)
{
	struct arrival *arrival = kmemdup(original, sizeof(*original), GFP_NOFS | __GFP_NOFAIL);

	atomic_inc(&counters.held);
	INIT_DELAYED_WORK(&arrival->work, delay_expired);
	INIT_LIST_HEAD(&arrival->link);
	guard(spinlock)(&host_lock);
	if (match_bits(&arrival->hdr) & MATCH_NESTED)
		list_add_tail(&arrival->link, &awaiting_finalize);
	queue_delayed_work(receive_queue, &arrival->work, msecs_to_jiffies(milliseconds));
}

/* Receives one held message from inside lnet_finalize, as a router does when a buffer is freed. */
void receive_nested(void)
{
	static bool busy;	/* bounds the recursion */
	struct arrival *arrival;

	scoped_guard(spinlock, &host_lock) {
		arrival = list_first_entry_or_null(&awaiting_finalize, struct arrival, link);
		if (busy || !arrival || !cancel_delayed_work(&arrival->work))
			return;
		list_del(&arrival->link);
		busy = true;
	}
	atomic_inc(&counters.nested);
	deliver_held(arrival);
	guard(spinlock)(&host_lock);
	busy = false;
}

static bool acceptable(const struct arrival *arrival)
{
	const struct lnet_hdr *hdr = &arrival->hdr;
	bool has_payload = hdr->type == LNET_MSG_PUT || hdr->type == LNET_MSG_REPLY;

	if (BREACH(arrival->rdma && hdr->type == LNET_MSG_ACK, "an ACK as an RDMA request"))
		return false;
	return hdr->type <= LNET_MSG_REPLY && hdr->payload_length <= (has_payload ? LNET_MTU : 0) &&
	       lnet_nid_to_nid4(&hdr->dest_nid) == lnet_nid_to_nid4(&arrival->ni->ni.ni_nid);
}

int lnet_parse(struct lnet_ni *ni, struct lnet_hdr *hdr, struct lnet_nid *from, void *private,
	       int rdma_req)
{
	struct arrival arrival = {
		.hdr = *hdr, .from = lnet_nid_to_nid4(from), .token = private, .rdma = rdma_req,
	};
	u32 delay = is_test_request(hdr) ? FIELD_GET(MATCH_DELAY_MS, match_bits(hdr)) : 0;

	check_context(__func__);
	arrival.ni = ni_from_driver(ni, __func__);
	if (!arrival.ni)
		return -ESHUTDOWN;
	if (!acceptable(&arrival)) {
		ni_put(arrival.ni);
		return -EPROTO;
	}
	block_if_requested(hdr, BLOCK_IN_PARSE);
	if (delay && !FIELD_GET(MATCH_BLOCK, match_bits(hdr)))
		hold(&arrival, delay);
	else
		deliver(&arrival, false);
	return 0;
}
EXPORT_SYMBOL(lnet_parse);
