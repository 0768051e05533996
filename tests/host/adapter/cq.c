// SPDX-License-Identifier: GPL-2.0
/* Completion queues: the order in which completions are polled, and the failure of a CQ. */
#include <linux/version.h>

#include "adapter.h"

/* One send completion in this many waits for the next receive, or for MAX_SEND_DELAY_MS. */
#define DELAYED_SEND_INTERVAL 4
#define MAX_SEND_DELAY_MS 4

static DEFINE_MUTEX(cq_list_lock);
static LIST_HEAD(cq_list);

void queue_wc(struct list_head *list, const struct ib_wc *wc)
{
	struct queued_wc *entry = kmalloc(sizeof(*entry), GFP_ATOMIC);

	if (WARN_ON_ONCE(!entry))
		return;
	entry->wc = *wc;
	list_add_tail(&entry->node, list);
}

static bool dequeue_wc(struct list_head *list, struct ib_wc *wc)
{
	struct queued_wc *entry = list_first_entry_or_null(list, struct queued_wc, node);

	if (!entry)
		return false;
	*wc = entry->wc;
	list_del(&entry->node);
	kfree(entry);
	return true;
}

void free_wcs(struct list_head *list)
{
	struct ib_wc wc;

	while (dequeue_wc(list, &wc))
		;
}

void raise_interrupt(struct ib_cq *cq)
{
	cq->comp_handler(cq, cq->cq_context);
}

static void release_delayed(struct work_struct *work)
{
	struct strict_cq *cq = container_of(work, struct strict_cq, release_work.work);

	scoped_guard(spinlock_irqsave, &cq->lock) {
		if (list_empty(&cq->delayed))
			return;
		list_splice_tail_init(&cq->delayed, &cq->ready);
	}
	raise_interrupt(cq->cq);
}

/* Takes over a completion of rxe's that must not be polled yet. Send completions stay in order. */
static bool delay_wc(struct strict_cq *cq, const struct ib_wc *wc)
{
	bool is_first = list_empty(&cq->delayed);

	if (wc->status != IB_WC_SUCCESS) {
		if (is_first)
			return false;
		queue_wc(&cq->delayed, wc);
		list_splice_tail_init(&cq->delayed, &cq->ready);
		return true;
	}
	if (wc->opcode & IB_WC_RECV) {
		list_splice_tail_init(&cq->delayed, &cq->ready);
		return false;
	}
	if (is_first && ++cq->send_count % DELAYED_SEND_INTERVAL)
		return false;
	queue_wc(&cq->delayed, wc);
	schedule_delayed_work(&cq->release_work, msecs_to_jiffies(MAX_SEND_DELAY_MS));
	return true;
}

static bool poll_hardware_wc(struct strict_cq *cq, struct ib_wc *wc)
{
	while (!dequeue_wc(&cq->ready, wc)) {
		if (real.poll_cq(cq->cq, 1, wc) <= 0)
			return false;
		if (!profile.delays_send_completions || !delay_wc(cq, wc))
			break;
	}
	/* Otherwise wc->qp may have been freed. */
	if (profile.cleans_cq)
		record_completion(wc);
	return true;
}

static bool poll_software_wc(struct strict_cq *cq, struct ib_wc *wc)
{
	if (!dequeue_wc(&cq->flushed, wc))
		return false;
	BREACH_IF(!wc->qp, "poll_cq reads a destroyed QP for the software flush of wr_id %#llx",
		  wc->wr_id);
	return true;
}

static int poll_cq(struct ib_cq *ib_cq, int capacity, struct ib_wc *batch)
{
	struct strict_cq *cq = get_strict_cq(ib_cq);
	int count = 0;

	if (!cq)
		return real.poll_cq(ib_cq, capacity, batch);
	guard(spinlock_irqsave)(&cq->lock);
	if (cq->has_failed)
		return -EIO;
	while (count < capacity &&
	       (poll_hardware_wc(cq, &batch[count]) || poll_software_wc(cq, &batch[count])))
		count++;
	return count ? append_repeated_wcs(cq, batch, count, capacity) : 0;
}

static int req_notify_cq(struct ib_cq *ib_cq, enum ib_cq_notify_flags flags)
{
	struct strict_cq *cq = get_strict_cq(ib_cq);
	int rc = real.req_notify_cq(ib_cq, flags);

	if (rc || !cq || !(flags & IB_CQ_REPORT_MISSED_EVENTS))
		return rc;
	guard(spinlock_irqsave)(&cq->lock);
	return !list_empty(&cq->ready) || !list_empty(&cq->flushed);
}

/* The software flush entries stay, as in irdma_destroy_qp, and lose their QP. */
void remove_qp_completions(struct strict_cq *cq, struct ib_qp *qp)
{
	struct queued_wc *entry, *next;
	struct ib_wc wc;

	if (cq->saved_send.qp == qp)
		cq->saved_send.qp = NULL;
	if (cq->saved_receive.qp == qp)
		cq->saved_receive.qp = NULL;
	if (!profile.cleans_cq)
		return;
	list_splice_tail_init(&cq->delayed, &cq->ready);
	while (real.poll_cq(cq->cq, 1, &wc) > 0)
		queue_wc(&cq->ready, &wc);
	list_for_each_entry_safe(entry, next, &cq->ready, node) {
		if (entry->wc.qp == qp) {
			list_del(&entry->node);
			kfree(entry);
		}
	}
	list_for_each_entry(entry, &cq->flushed, node)
		if (entry->wc.qp == qp)
			entry->wc.qp = NULL;
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 11, 0)
typedef struct uverbs_attr_bundle cq_user_data;
#else
typedef struct ib_udata cq_user_data;
#endif

static int create_cq(struct ib_cq *ib_cq, const struct ib_cq_init_attr *attr, cq_user_data *attrs)
{
	struct strict_cq *cq = get_strict_cq(ib_cq);
	int rc = real.create_cq(ib_cq, attr, attrs);

	if (rc || !cq)
		return rc;
	run_command();
	cq->cq = ib_cq;
	spin_lock_init(&cq->lock);
	INIT_LIST_HEAD(&cq->ready);
	INIT_LIST_HEAD(&cq->delayed);
	INIT_LIST_HEAD(&cq->flushed);
	INIT_DELAYED_WORK(&cq->release_work, release_delayed);
	guard(mutex)(&cq_list_lock);
	list_add(&cq->node, &cq_list);
	return 0;
}

static int destroy_cq(struct ib_cq *ib_cq, struct ib_udata *udata)
{
	struct strict_cq *cq = get_strict_cq(ib_cq);

	if (cq) {
		run_command();
		scoped_guard(mutex, &cq_list_lock)
			list_del(&cq->node);
		cancel_delayed_work_sync(&cq->release_work);
		free_wcs(&cq->ready);
		free_wcs(&cq->delayed);
		free_wcs(&cq->flushed);
	}
	return real.destroy_cq(ib_cq, udata);
}

static int fail_cqs(const char *value, const struct kernel_param *param)
{
	struct strict_cq *cq;
	bool is_requested;
	int rc = kstrtobool(value, &is_requested);

	if (rc || !is_requested)
		return rc;
	guard(mutex)(&cq_list_lock);
	list_for_each_entry(cq, &cq_list, node) {
		struct ib_event event = {
			.device = cq->cq->device, .element.cq = cq->cq, .event = IB_EVENT_CQ_ERR,
		};

		scoped_guard(spinlock_irqsave, &cq->lock)
			cq->has_failed = true;
		atomic_inc(&injected_count);
		/* Providers report it from their interrupt handlers. */
		guard(irqsave)();
		if (cq->cq->event_handler)
			cq->cq->event_handler(&event, cq->cq->cq_context);
	}
	return 0;
}
module_param_call(fail_cqs, fail_cqs, NULL, NULL, 0200);
MODULE_PARM_DESC(fail_cqs, "1: every existing CQ gets IB_EVENT_CQ_ERR, and poll_cq fails on it");

void override_cq_ops(struct ib_device_ops *ops)
{
	ops->size_ib_cq += sizeof(struct strict_cq);
	ops->create_cq = create_cq;
	ops->destroy_cq = destroy_cq;
	ops->poll_cq = poll_cq;
	ops->req_notify_cq = req_notify_cq;
}
