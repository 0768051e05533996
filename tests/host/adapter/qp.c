// SPDX-License-Identifier: GPL-2.0
/* Queue pairs: what a work request may hold, send queue slots, and irdma's software flush. */
#include <linux/delay.h>
#include "adapter.h"

/* IRDMA_FLUSH_DELAY_MS */
#define FLUSH_DELAY_MS 20

PARAM(max_created_send_wr, "create_qp fails for a longer send queue, although it is advertised");
PARAM(create_qp_delay_ms, "added to the duration of create_qp");
PARAM(fail_post, "1: the next post_send is carried out, and reported as failed");
PARAM(fail_qp, "1: the QP of the next post_send enters the error state just before it");
PARAM(flush_in_destroy, "1: the software flush runs just before destroy_qp would cancel it");
static COUNTER(qp_count, "calls of create_qp");

static struct strict_cq *get_cq_of(struct strict_qp *qp)
{
	return get_strict_cq(qp->qp->send_cq);
}

static void set_failed(struct strict_qp *qp)
{
	guard(spinlock_irqsave)(&get_cq_of(qp)->lock);
	qp->has_failed = true;
}

/* rxe's modify_qp does not sleep for this transition. */
static void enter_error_state(struct strict_qp *qp)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };

	set_failed(qp);
	real.modify_qp(qp->qp, &attr, IB_QP_STATE, NULL);
}

static void flush_in_software(struct work_struct *work)
{
	struct strict_qp *qp = container_of(work, struct strict_qp, flush_work.work);
	struct strict_cq *cq = get_cq_of(qp);

	scoped_guard(spinlock_irqsave, &cq->lock)
		list_splice_tail_init(&qp->unflushed, &cq->flushed);
	raise_interrupt(cq->cq);
}

/* irdma's hardware never sees a request that is posted after the failure. */
static void queue_software_flush(struct strict_qp *qp, u64 wr_id)
{
	struct ib_wc wc = { .wr_id = wr_id, .status = IB_WC_WR_FLUSH_ERR, .qp = qp->qp };

	queue_wc(&qp->unflushed, &wc);
	mod_delayed_work(system_wq, &qp->flush_work, msecs_to_jiffies(FLUSH_DELAY_MS));
}

/* The CQ's lock must be held. */
void record_completion(const struct ib_wc *wc)
{
	struct strict_qp *qp = get_strict_qp(wc->qp);

	if (!qp)
		return;
	if (wc->status != IB_WC_SUCCESS)
		qp->has_failed = true;
	else if (wc->wc_flags & IB_WC_WITH_INVALIDATE)
		invalidate_key(wc->ex.invalidate_rkey);
	else if (profile.frees_send_slots_on_poll && !(wc->opcode & IB_WC_RECV))
		WARN_ON_ONCE(!kfifo_get(&qp->signalled, &qp->tail));
}

static int reserve_send_slots(struct strict_qp *qp, const struct ib_send_wr *chain)
{
	u32 used = qp->head - qp->tail;
	const struct ib_send_wr *wr;

	for (wr = chain; wr; wr = wr->next)
		used++;
	if (BREACH_IF(used > qp->capacity, "%u unpolled send requests exceed max_send_wr %u", used,
		      qp->capacity))
		return -ENOMEM;
	for (wr = chain; wr; wr = wr->next) {
		qp->head++;
		if (wr->send_flags & IB_SEND_SIGNALED)
			kfifo_put(&qp->signalled, qp->head);
	}
	return 0;
}

/* Returns whether the adapter can execute the chain. */
static bool check_send_requests(const struct ib_send_wr *wr)
{
	for (; wr; wr = wr->next) {
		if (wr->opcode == IB_WR_REG_MR)
			validate_key(reg_wr(wr)->key);
		if (wr->opcode == IB_WR_LOCAL_INV)
			invalidate_key(wr->ex.invalidate_rkey);
		if (BREACH_IF(profile.reads_empty_sg_list && wr->opcode == IB_WR_RDMA_WRITE &&
			      !wr->num_sge && wr->sg_list,
			      "an RDMA write has num_sge 0 and an sg_list"))
			return false;
	}
	return true;
}

static int post_send(struct ib_qp *ib_qp, const struct ib_send_wr *chain,
		     const struct ib_send_wr **bad_wr)
{
	struct strict_qp *qp = get_strict_qp(ib_qp);
	int rc = 0;

	if (!qp)
		return real.post_send(ib_qp, chain, bad_wr);
	if (!check_send_requests(chain) || xchg(&fail_qp, 0)) {
		atomic_inc(&injected_count);
		enter_error_state(qp);
	}
	guard(spinlock_irqsave)(&get_cq_of(qp)->lock);
	if (qp->has_failed && profile.flushes_in_software) {
		for (; chain; chain = chain->next)
			queue_software_flush(qp, chain->wr_id);
		return 0;
	}
	*bad_wr = chain;
	if (!qp->has_failed && profile.frees_send_slots_on_poll)
		rc = reserve_send_slots(qp, chain);
	rc = rc ?: real.post_send(ib_qp, chain, bad_wr);
	if (rc || !xchg(&fail_post, 0))
		return rc;
	atomic_inc(&injected_count);
	return -EIO;
}

static int post_recv(struct ib_qp *ib_qp, const struct ib_recv_wr *chain,
		     const struct ib_recv_wr **bad_wr)
{
	struct strict_qp *qp = get_strict_qp(ib_qp);
	bool has_repeated = false;
	int rc = 0;

	if (!qp)
		return real.post_recv(ib_qp, chain, bad_wr);
	scoped_guard(spinlock_irqsave, &get_cq_of(qp)->lock) {
		if (qp->has_failed && profile.flushes_in_software) {
			for (; chain; chain = chain->next)
				queue_software_flush(qp, chain->wr_id);
		} else {
			rc = real.post_recv(ib_qp, chain, bad_wr);
			has_repeated = record_repost(get_cq_of(qp), ib_qp);
		}
	}
	if (has_repeated)
		raise_interrupt(ib_qp->recv_cq);
	return rc;
}

static int create_qp(struct ib_qp *ib_qp, struct ib_qp_init_attr *attr, struct ib_udata *udata)
{
	struct strict_qp *qp = get_strict_qp(ib_qp);
	int rc;

	if (!qp)
		return real.create_qp(ib_qp, attr, udata);
	atomic_inc(&qp_count);
	run_command();
	if (create_qp_delay_ms) {
		atomic_inc(&injected_count);
		msleep(create_qp_delay_ms);
	}
	if (max_created_send_wr && attr->cap.max_send_wr > max_created_send_wr) {
		atomic_inc(&injected_count);
		return -ENOMEM;
	}
	qp->qp = ib_qp;
	INIT_LIST_HEAD(&qp->unflushed);
	INIT_DELAYED_WORK(&qp->flush_work, flush_in_software);
	rc = real.create_qp(ib_qp, attr, udata);
	if (rc || !profile.frees_send_slots_on_poll)
		return rc;
	qp->capacity = attr->cap.max_send_wr;
	rc = kfifo_alloc(&qp->signalled, qp->capacity + 1, GFP_KERNEL);
	if (rc)
		real.destroy_qp(ib_qp, udata);
	return rc;
}

static int modify_qp(struct ib_qp *ib_qp, struct ib_qp_attr *attr, int mask,
		     struct ib_udata *udata)
{
	struct strict_qp *qp = get_strict_qp(ib_qp);

	if (qp) {
		run_command();
		if ((mask & IB_QP_STATE) && attr->qp_state == IB_QPS_ERR)
			set_failed(qp);
	}
	return real.modify_qp(ib_qp, attr, mask, udata);
}

static int destroy_qp(struct ib_qp *ib_qp, struct ib_udata *udata)
{
	struct strict_qp *qp = get_strict_qp(ib_qp);
	struct strict_cq *cq;
	bool has_completions;
	int rc;

	if (!qp)
		return real.destroy_qp(ib_qp, udata);
	cq = get_cq_of(qp);
	run_command();
	cancel_delayed_work_sync(&qp->flush_work);
	rc = real.destroy_qp(ib_qp, udata);
	scoped_guard(spinlock_irqsave, &cq->lock) {
		if (flush_in_destroy)
			list_splice_tail_init(&qp->unflushed, &cq->flushed);
		remove_qp_completions(cq, ib_qp);
		has_completions = !list_empty(&cq->ready) || !list_empty(&cq->flushed);
	}
	if (has_completions)
		raise_interrupt(cq->cq);
	free_wcs(&qp->unflushed);
	kfifo_free(&qp->signalled);
	return rc;
}

void override_qp_ops(struct ib_device_ops *ops)
{
	ops->size_ib_qp += sizeof(struct strict_qp);
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
}
