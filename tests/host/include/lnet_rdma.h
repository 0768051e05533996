/* SPDX-License-Identifier: GPL-2.0 */
/* GPU Direct, as LNet offers it to a driver. */
#include <linux/dma-mapping.h>

unsigned int lnet_get_dev_prio(struct device *device, unsigned int gpu);
int lnet_rdma_map_sg_attrs(struct device *device, struct scatterlist *list, int entries,
			   enum dma_data_direction direction);
int lnet_rdma_unmap_sg(struct device *device, struct scatterlist *list, int entries,
		       enum dma_data_direction direction);
bool lnet_is_rdma_only_page(struct page *page);
