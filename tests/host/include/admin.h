/* SPDX-License-Identifier: GPL-2.0 */
/* What administration tools exchange with a driver: tunables, netlink keys and ioctls. */
#ifndef LNET_HOST_ADMIN_H
#define LNET_HOST_ADMIN_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Shared by a network's NIs; -1 until set. */
struct lnet_ioctl_config_lnd_cmn_tunables {
	__s32 lct_peer_timeout;
	__s32 lct_peer_tx_credits;
	__s32 lct_peer_rtr_credits;
	__s32 lct_max_tx_credits;
};

struct lnet_ioctl_config_o2iblnd_tunables {
	__u32 lnd_version;
	__u32 lnd_peercredits_hiw;
	__u32 lnd_map_on_demand;
	__u32 lnd_concurrent_sends;
	__u32 lnd_fmr_pool_size;
	__u32 lnd_fmr_flush_trigger;
	__u32 lnd_fmr_cache;
	__u16 lnd_conns_per_peer;
	__u16 lnd_ntx;
#if LUSTRE_MINOR > 15
	__u32 lnd_timeout;
	__s16 lnd_tos;
#endif
};

struct lnet_lnd_tunables {
	union {
		struct lnet_ioctl_config_o2iblnd_tunables lnd_o2ib;
	} lnd_tun_u;
};

enum lnet_commands { LNET_CMD_NETS = 2 };
enum lnet_net_local_ni_attrs { LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES = 11 };
enum lnet_nl_scalar_attrs { LN_SCALAR_ATTR_INT_VALUE = 6 };

struct ln_key_props {
	char *lkp_value;
	__u16 lkp_key_format;
	__u16 lkp_data_type;
};

struct ln_key_list {
	__u16 lkl_maxattr;
	struct ln_key_props lkl_list[];		/* indexed by attribute, from 1 */
};

struct libcfs_ioctl_data {
	__u64 ioc_nid;
	__u32 ioc_count;
	__u32 ioc_net;
	__u32 ioc_u32[7];
};

#define IOC_LIBCFS_CLOSE_CONNECTION	_IOWR('e', 71, long)
#define IOC_LIBCFS_GET_CONN		_IOWR('e', 73, long)
#define IOC_LIBCFS_DEL_PEER		_IOWR('e', 74, long)
#define IOC_LIBCFS_GET_PEER		_IOWR('e', 76, long)

#endif
