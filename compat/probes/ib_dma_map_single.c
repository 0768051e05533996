// SPDX-License-Identifier: GPL-2.0

/* Compiles on OFED 1.2 and later. */

#include "control.c"

u64 probe(struct ib_device *device, void *buffer)
{
	return ib_dma_map_single(device, buffer, 1, DMA_TO_DEVICE);
}
