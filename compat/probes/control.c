// SPDX-License-Identifier: GPL-2.0

/* Must compile. If it does not, the other probes say nothing about the stack. */

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

int control(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}
