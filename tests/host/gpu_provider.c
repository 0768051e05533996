// SPDX-License-Identifier: GPL-2.0
/*
 * Registers with Lustre's LNet as NVIDIA's driver does, and claims the memory of programs.
 * It needs real_dma.ko, with which a bus address is the virtual one.
 */
#include <linux/dma-direction.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/scatterlist.h>

#define ALL_FEATURES 0xf
#define NOT_OURS (-2)

struct provider {
	u64 features;
	void *map_block_request;
	int (*map)(struct device *, struct scatterlist *, int, enum dma_data_direction, unsigned long);
	int (*unmap)(struct device *, struct scatterlist *, int, enum dma_data_direction);
	bool (*owns)(struct page *);
	unsigned int (*gpu_of)(struct page *);
	unsigned int (*distance)(struct device *, unsigned int);
};

int lustre_v1_register_nvfs_dma_ops(struct provider *provider);
void lustre_v1_unregister_nvfs_dma_ops(void);

static unsigned int mappings;
module_param(mappings, uint, 0444);

static bool owns(struct page *page)
{
	return PageAnon(page);
}

static int map(struct device *device, struct scatterlist *list, int entries,
	       enum dma_data_direction direction, unsigned long attributes)
{
	struct scatterlist *entry;
	int i;

	if (WARN_ON(!device || !owns(sg_page(list))))
		return NOT_OURS;
	for_each_sg(list, entry, entries, i) {
		sg_dma_address(entry) = (unsigned long)sg_virt(entry);
		sg_dma_len(entry) = entry->length;
	}
	mappings++;
	return entries;
}

static int unmap(struct device *device, struct scatterlist *list, int entries,
		 enum dma_data_direction direction)
{
	return entries;
}

static unsigned int gpu_of(struct page *page)
{
	return owns(page) ? 0 : UINT_MAX;
}

static unsigned int distance(struct device *device, unsigned int gpu)
{
	return 1;
}

static struct provider provider = { ALL_FEATURES, NULL, map, unmap, owns, gpu_of, distance };

static int __init provider_init(void)
{
	int (*join)(struct provider *) = symbol_get(lustre_v1_register_nvfs_dma_ops);

	return join ? join(&provider) : -ENOENT;
}
module_init(provider_init);

static void __exit provider_exit(void)
{
	void (*leave)(void) = symbol_get(lustre_v1_unregister_nvfs_dma_ops);

	leave();
	symbol_put(lustre_v1_unregister_nvfs_dma_ops);
	symbol_put(lustre_v1_register_nvfs_dma_ops);
}
module_exit(provider_exit);

MODULE_DESCRIPTION("A stand-in for a GPU's driver, for testing ko2iblnd on Lustre's LNet");
MODULE_LICENSE("GPL");
