// SPDX-License-Identifier: GPL-2.0

/* Compiles on Lustre after 2.17. */

#include "control.c"

int probe(struct lnet_lnd *lnd, struct iov_iter *to)
{
	return lnd->lnd_recv(NULL, NULL, NULL, 0, to, 0);
}
