// SPDX-License-Identifier: GPL-2.0
/* DMA mappings that have fewer entries than their scatterlists. */
#include <linux/kprobes.h>
#include "adapter.h"

PARAM(merge, "1: mappings join adjacent entries, as an IOMMU does");

static int save_list(struct kretprobe_instance *call, struct pt_regs *regs)
{
	*(unsigned long *)call->data = regs_get_kernel_argument(regs, 1);
	return !merge;
}

static int merge_list(struct kretprobe_instance *call, struct pt_regs *regs)
{
	struct scatterlist *last = *(struct scatterlist **)call->data, *entry;
	int given = regs_return_value(regs), mapped = 1, i;

	for_each_sg(sg_next(last), entry, given - 1, i) {
		dma_addr_t address = sg_dma_address(entry);
		unsigned int length = sg_dma_len(entry);

		sg_dma_address(entry) = DMA_MAPPING_ERROR;
		if (sg_dma_address(last) + sg_dma_len(last) == address) {
			sg_dma_len(last) += length;
			atomic_inc(&injected_count);
			continue;
		}
		last = sg_next(last);
		sg_dma_address(last) = address;
		sg_dma_len(last) = length;
		mapped++;
	}
	regs_set_return_value(regs, mapped);
	return 0;
}

static struct kretprobe mapping_probe = {
	.kp.symbol_name = "ib_dma_virt_map_sg",
	.entry_handler = save_list,
	.handler = merge_list,
	.data_size = sizeof(unsigned long),
};

int register_mapping_probe(void)
{
	return register_kretprobe(&mapping_probe);
}

void unregister_mapping_probe(void)
{
	unregister_kretprobe(&mapping_probe);
}
