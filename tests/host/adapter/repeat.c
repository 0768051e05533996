// SPDX-License-Identifier: GPL-2.0
/* Completions that the device reports twice. */
#include "adapter.h"

enum { REPEAT_BEFORE_REPOST = 1, REPEAT_AFTER_REPOST };

PARAM(repeat_send, "1: a send completion comes again with a later batch");
PARAM(repeat_receive,
      "a receive completion comes again with each batch until the next post_recv (1), or after it (2)");

/* Appends completions of earlier batches to a batch of count, and returns the new count. */
int append_repeated_wcs(struct strict_cq *cq, struct ib_wc *batch, int count, int capacity)
{
	const struct ib_wc *end = batch + count;

	if (repeat_send && cq->saved_send.qp && count < capacity) {
		batch[count++] = cq->saved_send;
		cq->saved_send.qp = NULL;
		atomic_inc(&injected_count);
	}
	if (repeat_receive == REPEAT_BEFORE_REPOST && cq->saved_receive.qp && count < capacity) {
		batch[count++] = cq->saved_receive;
		atomic_inc(&injected_count);
	}
	for (const struct ib_wc *wc = batch; wc < end; wc++) {
		if (wc->status != IB_WC_SUCCESS)
			continue;
		if (!(wc->opcode & IB_WC_RECV)) {
			if (repeat_send)
				cq->saved_send = *wc;
		} else if (repeat_receive == REPEAT_AFTER_REPOST ||
			   (repeat_receive && !cq->saved_receive.qp)) {
			cq->saved_receive = *wc;
		}
	}
	return count;
}

/* Returns whether it has queued a completion, for which the caller must raise an interrupt. */
bool record_repost(struct strict_cq *cq, struct ib_qp *qp)
{
	bool repeats = repeat_receive == REPEAT_AFTER_REPOST;

	if (cq->saved_receive.qp != qp)
		return false;
	if (repeats) {
		queue_wc(&cq->ready, &cq->saved_receive);
		atomic_inc(&injected_count);
	}
	cq->saved_receive.qp = NULL;
	return repeats;
}
