// SPDX-License-Identifier: GPL-2.0
/* Memory regions: the size of the key table, page sizes, and the state of each key. */
#include "adapter.h"

/* Above the greatest index that rxe puts in the upper 24 bits of a key. */
#define KEY_INDEX_LIMIT (1 << 20)

static COUNTER(mr_count, "calls of alloc_mr");

/* For all devices together. */
static atomic_t allocated_keys;
static DECLARE_BITMAP(valid_keys, KEY_INDEX_LIMIT);

static unsigned int get_key_index(u32 key)
{
	return (key >> 8) % KEY_INDEX_LIMIT;
}

/* rxe fails the request too, but a driver could take that for a fault of the network. */
void validate_key(u32 key)
{
	bool was_valid = test_and_set_bit(get_key_index(key), valid_keys);

	BREACH_IF(was_valid && profile.requires_invalid_key, "REG_MR of the valid key %#x", key);
}

void invalidate_key(u32 key)
{
	clear_bit(get_key_index(key), valid_keys);
}

static struct ib_mr *get_dma_mr(struct ib_pd *pd, int access)
{
	run_command();
	return real.get_dma_mr(pd, access);
}

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 max_num_sg)
{
	struct ib_mr *mr;

	atomic_inc(&mr_count);
	run_command();
	if (!atomic_add_unless(&allocated_keys, 1, pd->device->attrs.max_mr)) {
		atomic_inc(&injected_count);
		return ERR_PTR(-ENOMEM);
	}
	mr = real.alloc_mr(pd, type, max_num_sg);
	if (IS_ERR(mr))
		atomic_dec(&allocated_keys);
	return mr;
}

static int dereg_mr(struct ib_mr *mr, struct ib_udata *udata)
{
	if (!mr->uobject)
		run_command();
	if (mr->type == IB_MR_TYPE_MEM_REG) {
		invalidate_key(mr->rkey);
		atomic_dec(&allocated_keys);
		if (profile.waits_for_rcu)
			synchronize_rcu();
	}
	return real.dereg_mr(mr, udata);
}

static int map_mr_sg(struct ib_mr *mr, struct scatterlist *list, int count, unsigned int *offset)
{
	u64 supported = mr->device->attrs.page_size_cap;

	BREACH_IF(!is_power_of_2(mr->page_size) || !(mr->page_size & supported),
		  "page_size %#x is not in page_size_cap %#llx", mr->page_size, supported);
	return real.map_mr_sg(mr, list, count, offset);
}

void override_mr_ops(struct ib_device_ops *ops)
{
	ops->get_dma_mr = get_dma_mr;
	ops->alloc_mr = alloc_mr;
	ops->dereg_mr = dereg_mr;
	ops->map_mr_sg = map_mr_sg;
}
