// SPDX-License-Identifier: GPL-2.0
/*
 * Gives each rxe device made after loading the limits and the behaviour of a real adapter, by
 * replacing its verbs. The module cannot be unloaded, as devices keep the pointers.
 */
#include <linux/kprobes.h>
#include <linux/sizes.h>
#include "adapter.h"

static const struct profile profiles[] = {
	{ .name = "rxe" },
	{
		.name = "mlx5",
		.max_send_sge = 30,
		.command_delay_us = 1000,
		.frees_send_slots_on_poll = true,
		.delays_send_completions = true,
		.requires_invalid_key = true,
		.cleans_cq = true,
	},
	{
		.name = "irdma",
		.max_send_sge = 13,
		.max_fast_reg_pages = 262144,
		.page_size_cap = SZ_4K | SZ_2M | SZ_1G,
		.reads_empty_sg_list = true,
		.flushes_in_software = true,
		.cleans_cq = true,
	},
	{
		.name = "hfi1",
		.max_mr = 65536,
		.page_size_cap = PAGE_SIZE,
		.waits_for_rcu = true,
	},
};

static char *profile_name = "rxe";
module_param_named(profile, profile_name, charp, 0444);
MODULE_PARM_DESC(profile, "mlx5, irdma, hfi1, or rxe for the injected faults alone");

#define LIMIT(name) \
	static unsigned int name; \
	module_param(name, uint, 0444); \
	MODULE_PARM_DESC(name, "overrides the device attribute " #name)

LIMIT(max_qp_wr);
LIMIT(max_mr);
LIMIT(page_size_cap);

COUNTER(injected_count, "faults that have taken effect");

struct ib_device_ops real;
struct profile profile;

static int query_device(struct ib_device *device, struct ib_device_attr *attrs,
			struct ib_udata *udata)
{
	int rc = real.query_device(device, attrs, udata);

	attrs->max_qp_wr = max_qp_wr ?: attrs->max_qp_wr;
	attrs->max_mr = max_mr ?: profile.max_mr ?: attrs->max_mr;
	attrs->page_size_cap = page_size_cap ?: profile.page_size_cap ?: attrs->page_size_cap;
	attrs->max_send_sge = profile.max_send_sge ?: attrs->max_send_sge;
	if (profile.max_fast_reg_pages)
		attrs->max_fast_reg_page_list_len = profile.max_fast_reg_pages;
	return rc;
}

/* An ib_client would be called after the CM has offered the device to a waiting driver. */
static int override_ops(struct kprobe *probe, struct pt_regs *regs)
{
	struct ib_device *device = (void *)regs_get_kernel_argument(regs, 0);

	if (device->ops.driver_id != RDMA_DRIVER_RXE)
		return 0;
	real = device->ops;
	device->ops.query_device = query_device;
	override_command_ops(&device->ops);
	override_cq_ops(&device->ops);
	override_qp_ops(&device->ops);
	override_mr_ops(&device->ops);
	return 0;
}

static struct kprobe registration_probe = {
	.symbol_name = "ib_register_device",
	.pre_handler = override_ops,
};

static int __init strict_adapter_init(void)
{
	int rc;

	for (int i = 0; i < ARRAY_SIZE(profiles); i++)
		if (!strcmp(profiles[i].name, profile_name))
			profile = profiles[i];
	if (!profile.name) {
		pr_err(KBUILD_MODNAME ": unknown profile=%s\n", profile_name);
		return -EINVAL;
	}
	rc = register_mapping_probe();
	if (!rc && (rc = register_kprobe(&registration_probe)))
		unregister_mapping_probe();
	return rc;
}
module_init(strict_adapter_init);

MODULE_DESCRIPTION("Behaviour and faults of real RDMA adapters on rxe, for testing ko2iblnd");
MODULE_LICENSE("GPL");
