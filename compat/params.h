/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KO2IBLND_PARAMS_H
#define KO2IBLND_PARAMS_H

/* The values of the module's parameters. */
struct ko2iblnd_params {
	int service;
	int cksum;
	int timeout;
	int keepalive;
	int retry_count;
	int rnr_retry_count;
	int require_privileged_port;
	int use_privileged_port;
	int credits;
	int peer_credits;
	int peer_credits_hiw;
	int concurrent_sends;
	int peer_buffer_credits;
	int peer_timeout;
	unsigned int conns_per_peer;
	char *ipif_name;
	int ib_mtu;
	int tos;
	int nscheds;
	int ntx;
	int fmr_pool_size;
	int fmr_flush_trigger;
	int fmr_cache;
	int map_on_demand;
	int use_fastreg_gaps;
	unsigned int wrq_sge;
	int dev_failover;
	int extensions;
	int max_handshakes;
	int enable_siw;
	int path_cache;
};

extern struct ko2iblnd_params ko2iblnd_params;

#endif
