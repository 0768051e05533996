// SPDX-License-Identifier: GPL-2.0
/*
 * A GPU's driver. As with NVIDIA's, a buffer lists pages that only stand for the GPU's memory.
 * That memory is other pages, which buffer.c links to them.
 */
#include <linux/module.h>
#include <lnet/lnet_rdma.h>

#include "host.h"

static uint gpu_distance = UINT_MAX;
module_param(gpu_distance, uint, 0644);

unsigned int lnet_get_dev_prio(struct device *device, unsigned int gpu)
{
	return device ? gpu_distance : UINT_MAX;
}
EXPORT_SYMBOL(lnet_get_dev_prio);

bool lnet_is_rdma_only_page(struct page *page)
{
	return page_private(page);
}
EXPORT_SYMBOL(lnet_is_rdma_only_page);

/* With real_dma.ko, a bus address is the virtual one. */
int lnet_rdma_map_sg_attrs(struct device *device, struct scatterlist *list, int entries,
			   enum dma_data_direction direction)
{
	struct scatterlist *entry;
	int i;

	if (BREACH(!device, "GPU memory was mapped for no device"))
		return -EIO;
	for_each_sg(list, entry, entries, i) {
		if (BREACH(!lnet_is_rdma_only_page(sg_page(entry)), "a CPU's page was mapped as a GPU's"))
			return -EIO;
		sg_dma_address(entry) = page_private(sg_page(entry)) + entry->offset;
		sg_dma_len(entry) = entry->length;
	}
	atomic_add(entries, &counters.gpu_mapped);
	return entries;
}
EXPORT_SYMBOL(lnet_rdma_map_sg_attrs);

int lnet_rdma_unmap_sg(struct device *device, struct scatterlist *list, int entries,
		       enum dma_data_direction direction)
{
	BREACH(atomic_sub_return(entries, &counters.gpu_mapped) < 0, "GPU memory was unmapped twice");
	return entries;
}
EXPORT_SYMBOL(lnet_rdma_unmap_sg);
