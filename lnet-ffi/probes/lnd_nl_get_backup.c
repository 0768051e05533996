// SPDX-License-Identifier: GPL-2.0

/* Compiles on Lustre 2.17 and later. */

#include "control.c"

int probe(struct lnet_lnd *lnd)
{
	return lnd->lnd_nl_get(0, NULL, 0, NULL, true);
}
