// SPDX-License-Identifier: GPL-2.0

/* Compiles on Lustre 2.16 and later. */

#include "control.c"

const void *probe(struct lnet_lnd *lnd)
{
	return lnd->lnd_keys;
}
