/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The part of LNet's interface that an o2ib driver uses. Names, types and constants are those of
 * Lustre 2.17 or 2.15; structure layouts are not, so a driver is compiled for one LNet or another.
 */
#ifndef LNET_HOST_LIB_LNET_H
#define LNET_HOST_LIB_LNET_H

#include <linux/bvec.h>
#include <linux/cpumask.h>
#include <linux/netdevice.h>
#include <net/genetlink.h>

#include "admin.h"
#include "wire.h"

struct cfs_cpt_table;
struct lnet_nid_md_entry;

enum lnet_msg_hstatus {
	LNET_MSG_STATUS_OK,
	LNET_MSG_STATUS_LOCAL_INTERRUPT,
	LNET_MSG_STATUS_LOCAL_DROPPED,
	LNET_MSG_STATUS_LOCAL_ABORTED,
	LNET_MSG_STATUS_LOCAL_NO_ROUTE,
	LNET_MSG_STATUS_LOCAL_ERROR,
	LNET_MSG_STATUS_LOCAL_TIMEOUT,
	LNET_MSG_STATUS_REMOTE_ERROR,
	LNET_MSG_STATUS_REMOTE_DROPPED,
	LNET_MSG_STATUS_REMOTE_TIMEOUT,
	LNET_MSG_STATUS_NETWORK_TIMEOUT,
	LNET_MSG_STATUS_END,
};

enum lnet_ni_state { LNET_NI_STATE_INIT, LNET_NI_STATE_ACTIVE, LNET_NI_STATE_DELETING };

struct lnet_libmd {
	unsigned int md_length;
	unsigned int md_niov;
	bool md_on_gpu;
	/* Allocated for md_niov entries, which may be fewer or more than declared. */
	struct bio_vec md_kiov[LNET_MAX_IOV];
};

#if LUSTRE_MINOR > 15
static inline bool lnet_md_is_gpu(struct lnet_libmd *md)
{
	return md && md->md_on_gpu;
}
#endif

struct lnet_msg {
	struct lnet_processid msg_target;
	__u32 msg_type;
	enum lnet_msg_hstatus msg_health_status;
	/* As in Lustre's, a field here must skip to the next word, which bindgen gets wrong. */
	bool msg_unused;
	unsigned int msg_unused_first:16;
	unsigned int msg_unused_second:15;
	unsigned int msg_target_is_router:1;
	unsigned int msg_routing:1;
	struct lnet_ni *msg_txni;
	void *msg_private;
	struct lnet_libmd *msg_md;
	unsigned int msg_len;
	unsigned int msg_offset;
	unsigned int msg_niov;
	struct bio_vec *msg_kiov;
	struct lnet_hdr msg_hdr;
};

struct lnet_net {
	struct lnet_ioctl_config_lnd_cmn_tunables net_tunables;
	const struct lnet_lnd *net_lnd;
};

struct lnet_ni {
	struct lnet_nid ni_nid;
	enum lnet_ni_state ni_state;
	void *ni_data;
	struct lnet_net *ni_net;
	char *ni_interface;
	struct net *ni_net_ns;
	__u32 *ni_cpts;
	int ni_ncpts;
	int ni_dev_cpt;
	struct lnet_lnd_tunables ni_lnd_tunables;
	bool ni_lnd_tunables_set;
	atomic_t ni_fatal_error_on;
	spinlock_t ni_lock;
	__u32 *ni_status;
	int **ni_refs;
};

#define LNET_NI_STATUS_UP	0x15aac0de
#define LNET_NI_STATUS_DOWN	0xdeadface

#define lnet_ni_lock(ni)	spin_lock(&(ni)->ni_lock)
#define lnet_ni_unlock(ni)	spin_unlock(&(ni)->ni_lock)

static inline void lnet_ni_set_status_locked(struct lnet_ni *ni, __u32 status)
{
	*ni->ni_status = status;
}

struct lnet_inetdev {
	u32 li_cpt;
	u32 li_ipaddr;		/* network order; host order in Lustre 2.15 */
#if LUSTRE_MINOR > 15
	u32 li_size;
#endif
	char li_name[IFNAMSIZ];
};

struct lnet_lnd {
	__u32 lnd_type;
	int (*lnd_startup)(struct lnet_ni *ni);
	void (*lnd_shutdown)(struct lnet_ni *ni);
	int (*lnd_ctl)(struct lnet_ni *ni, unsigned int cmd, void *arg);
	int (*lnd_send)(struct lnet_ni *ni, void *private, struct lnet_msg *msg);
	int (*lnd_recv)(struct lnet_ni *ni, void *private, struct lnet_msg *msg, int delayed,
			unsigned int niov, struct bio_vec *kiov, unsigned int offset,
			unsigned int mlen, unsigned int rlen);
	int (*lnd_eager_recv)(struct lnet_ni *ni, void *private, struct lnet_msg *msg,
			      void **replacement);
	void (*lnd_notify_peer_down)(struct lnet_nid *peer);
	int (*lnd_accept)(struct lnet_ni *ni, struct socket *sock);
	unsigned int (*lnd_get_dev_prio)(struct lnet_ni *ni, unsigned int dev_idx);
#if LUSTRE_MINOR > 15
	int (*lnd_get_timeout)(void);
	int (*lnd_tun_defaults)(struct lnet_lnd_tunables *own,
				struct lnet_ioctl_config_lnd_cmn_tunables *common);
	int (*lnd_nl_get)(int cmd, struct sk_buff *skb, int type, void *data, bool export_backup);
	int (*lnd_nl_set)(int cmd, struct nlattr *attr, int type, void *data);
	int (*lnd_get_nid_metadata)(struct lnet_ni *ni, struct lnet_nid_md_entry *entry);
	const struct ln_key_list *lnd_keys;
#endif
};

struct lnet {
	struct cfs_cpt_table *ln_cpt_table;
	const struct lnet_lnd *ln_lnds[O2IBLND + 1];
	struct mutex ln_api_mutex;
};

extern struct lnet the_lnet;

/* The debug log */
#define S_LND		0x800
#define D_NETERROR	0x100

struct libcfs_debug_msg_data {
	const char *msg_file, *msg_fn;
	int msg_subsys, msg_mask;
};

void libcfs_debug_msg(struct libcfs_debug_msg_data *source, const char *format, ...);

/* Loading */
void lnet_register_lnd(const struct lnet_lnd *lnd);
void lnet_unregister_lnd(const struct lnet_lnd *lnd);
unsigned int lnet_get_lnd_timeout(void);

/* Interfaces */
#if LUSTRE_MINOR > 15
int libcfs_setup(void);
int lnet_inet_enumerate(struct lnet_inetdev **list, struct net *ns, bool v6);
int lnet_inet_select(struct lnet_ni *ni, struct lnet_inetdev *list, int count);
int lnet_ni_add_interface(struct lnet_ni *ni, char *name);
__u32 lnet_set_link_fatal_state(struct lnet_ni *ni, unsigned int fatal);
void lnet_mark_ping_buffer_for_update(void);
int lnet_notify(struct lnet_ni *ni, struct lnet_nid *peer, bool alive, bool reset, time64_t when);
#else
int lnet_inet_enumerate(struct lnet_inetdev **list, struct net *ns);
int lnet_notify(struct lnet_ni *ni, lnet_nid_t peer, bool alive, bool reset, time64_t when);
#endif

/* Messages */
int lnet_parse(struct lnet_ni *ni, struct lnet_hdr *hdr, struct lnet_nid *from, void *private,
	       int rdma_req);
void lnet_finalize(struct lnet_msg *msg, int status);
struct lnet_msg *lnet_create_reply_msg(struct lnet_ni *ni, struct lnet_msg *get);
void lnet_set_reply_msg_len(struct lnet_ni *ni, struct lnet_msg *reply, unsigned int length);
bool lnet_send_error_simulation(struct lnet_msg *msg, enum lnet_msg_hstatus *health);

/* CPU partitions */
#define lnet_cpt_table() (the_lnet.ln_cpt_table)
int cfs_cpt_number(struct cfs_cpt_table *table);
cpumask_var_t *cfs_cpt_cpumask(struct cfs_cpt_table *table, int cpt);
int lnet_nid2cpt(struct lnet_nid *nid, struct lnet_ni *ni);

#endif
