// SPDX-License-Identifier: GPL-2.0
/* A message's life, from allocation through the driver to lnet_finalize. */
#include <linux/hashtable.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "host.h"

/* Looked up by address, so that a second lnet_finalize is caught without touching freed memory. */
static DEFINE_HASHTABLE(unfinalized, 8);

static bool plant_fault;
module_param(plant_fault, bool, 0644);
MODULE_PARM_DESC(plant_fault, "give the driver page arrays that overrun their allocations");

void check_context(const char *function)
{
	/* Held spinlocks show only on a kernel that counts preemption, such as the debug guest. */
	BREACH(!in_task() || in_atomic() || irqs_disabled(), "%s in atomic context", function);
	might_sleep();
}

static struct message *lookup(struct lnet_msg *msg, const char *function)
{
	struct message *message;

	lockdep_assert_held(&host_lock);
	hash_for_each_possible(unfinalized, message, link, (unsigned long)msg)
		if (&message->msg == msg)
			return message;
	BREACH(true, "%s on a message that is finalized or unknown", function);
	return NULL;
}

static struct message *from_driver(struct lnet_msg *msg, const char *function)
{
	guard(spinlock)(&host_lock);
	return lookup(msg, function);
}

struct message *message_alloc(struct host_ni *ni, void (*done)(struct message *, int), void *owner)
{
	struct message *message = kzalloc(sizeof(*message), GFP_NOFS | __GFP_NOFAIL);

	ni_get(ni);
	message->ni = ni;
	message->done = done;
	message->owner = owner;
	guard(spinlock)(&host_lock);
	hash_add(unfinalized, &message->link, (unsigned long)&message->msg);
	return message;
}

/* Makes the first @length bytes of @buffer the payload. An empty payload has no page array. */
void message_attach(struct message *message, struct buffer *buffer, u32 length)
{
	struct lnet_msg *msg = &message->msg;

	msg->msg_md = buffer->md;
	msg->msg_len = length;
	msg->msg_hdr.payload_length = length;
	if (length) {
		msg->msg_kiov = (void *)buffer->md + offsetof(struct lnet_libmd, md_kiov);
		msg->msg_niov = buffer->md->md_niov;
		msg->msg_offset = buffer->offset;
	}
}

void message_address(struct message *message, u32 type, lnet_nid_t to)
{
	struct lnet_msg *msg = &message->msg;

	msg->msg_type = type;
	lnet_nid4_to_nid(to, &msg->msg_target.nid);
	msg->msg_target.pid = LUSTRE_PID;
	msg->msg_hdr.type = type;
	msg->msg_hdr.dest_nid = msg->msg_target.nid;
	msg->msg_hdr.dest_pid = LUSTRE_PID;
	msg->msg_hdr.src_nid = message->ni->ni.ni_nid;
	msg->msg_hdr.src_pid = LUSTRE_PID;
}

static void check_outcome(struct message *message, int status)
{
	enum lnet_msg_hstatus health = message->msg.msg_health_status;

	BREACH(status > 0 || status < -MAX_ERRNO, "status %d is not an errno", status);
	if (!BREACH(health >= LNET_MSG_STATUS_END, "health was not written (status %d)", status))
		BREACH(!status && health, "success with health %d", health);
	BREACH(message->simulate && !status, "a message with a simulated error succeeded");
}

/* The order and status of the two halves of a GET that went by RDMA. Under host_lock. */
static void check_get_and_reply(struct message *message, int status)
{
	if (message->reply) {
		message->reply->get = NULL;
		message->reply->get_status = status;
	} else if (BREACH(message->get, "a reply was finalized before its GET")) {
		message->get->reply = NULL;
	} else if (!message->outgoing && message->msg.msg_type == LNET_MSG_GET) {
		BREACH(status != message->get_status, "a GET ended with %d but its reply with %d",
		       message->get_status, status);
		BREACH(!status && !message->length_set, "a reply succeeded without a length");
	}
}

static void finish(struct lnet_msg *msg, int status, bool by_driver)
{
	struct message *message;

	scoped_guard(spinlock, &host_lock) {
		message = lookup(msg, by_driver ? "lnet_finalize" : "an error return");
		if (!message)
			return;
		hash_del(&message->link);
		check_get_and_reply(message, status);
	}
	if (by_driver)
		check_outcome(message, status);
	else
		msg->msg_health_status = LNET_MSG_STATUS_OK;
	if (message->done)
		message->done(message, status);
	receive_nested();
	ni_put(message->ni);
	/* A driver that reads the message from now on gets no plausible value. */
	kfree(message->planted);
	kfree_sensitive(message);
}

void lnet_finalize(struct lnet_msg *msg, int status)
{
	check_context(__func__);
	if (msg)
		finish(msg, status, true);
}
EXPORT_SYMBOL(lnet_finalize);

/* krealloc shrinks in place, so the driver reads the right values and only KASAN can object. */
static void plant(struct message *message)
{
	struct lnet_msg *msg = &message->msg;
	void *copy = kmemdup_array(msg->msg_kiov, msg->msg_niov, sizeof(*msg->msg_kiov),
				   GFP_NOFS | __GFP_NOFAIL);

	message->planted = krealloc(copy, offsetof(struct bio_vec, bv_len), GFP_NOFS);
	msg->msg_kiov = message->planted;
}

void message_send(struct message *message)
{
	struct host_ni *ni = message->ni;
	int rc;

	if (plant_fault && message->msg.msg_niov)
		plant(message);
	message->outgoing = true;
	/* A resent message still holds its last health code, so the driver must always write one. */
	message->msg.msg_health_status = LNET_MSG_STATUS_END;
	ni_get(ni);
	message->msg.msg_txni = &ni->ni;
	/* The second argument must be ignored; this one faults if it is not. */
	message->msg.msg_private = LIST_POISON1;
	rc = ni->net.net_lnd->lnd_send(&ni->ni, message->msg.msg_private, &message->msg);
	if (rc < 0)
		finish(&message->msg, rc, false);
	ni_put(ni);
}

/* Spends the driver's @token. With no @message, the @offered bytes are discarded. */
void message_receive(struct host_ni *ni, void *token, struct message *message, bool delayed,
		     u32 offered)
{
	static const struct lnet_msg discard;
	struct lnet_msg *msg = message ? &message->msg : NULL;
	const struct lnet_msg *sink = msg ?: &discard;
	int rc;

	rc = ni->net.net_lnd->lnd_recv(&ni->ni, token, msg, delayed, sink->msg_niov, sink->msg_kiov,
				       sink->msg_offset, sink->msg_len, offered);
	if (rc < 0 && msg)
		finish(msg, rc, false);
}

struct lnet_msg *lnet_create_reply_msg(struct lnet_ni *ni, struct lnet_msg *msg)
{
	struct message *get = from_driver(msg, __func__), *reply;

	check_context(__func__);
	if (!get ||
	    BREACH(ni != &get->ni->ni, "a reply on another NI than its GET") ||
	    BREACH(!get->outgoing || msg->msg_type != LNET_MSG_GET, "a reply to no GET") ||
	    BREACH(msg->msg_routing || msg->msg_target_is_router, "RDMA for a routed GET") ||
	    BREACH(get->reply, "two replies to one GET"))
		return NULL;
	reply = traffic_rdma_reply(get);
	reply->msg.msg_type = LNET_MSG_GET;
	guard(spinlock)(&host_lock);
	reply->get = get;
	get->reply = reply;
	return &reply->msg;
}
EXPORT_SYMBOL(lnet_create_reply_msg);

void lnet_set_reply_msg_len(struct lnet_ni *ni, struct lnet_msg *msg, unsigned int length)
{
	struct message *reply = from_driver(msg, __func__);

	if (!reply ||
	    BREACH(reply->outgoing || msg->msg_type != LNET_MSG_GET, "a length for no reply") ||
	    BREACH(length > msg->msg_len, "a reply of %u bytes to a sink of %u", length,
		   msg->msg_len))
		return;
	msg->msg_len = length;
	reply->length_set = true;
}
EXPORT_SYMBOL(lnet_set_reply_msg_len);

bool lnet_send_error_simulation(struct lnet_msg *msg, enum lnet_msg_hstatus *health)
{
	struct message *message = msg ? from_driver(msg, __func__) : NULL;

	if (!message || !message->simulate)
		return false;
	*health = message->simulate;
	return true;
}
EXPORT_SYMBOL(lnet_send_error_simulation);
