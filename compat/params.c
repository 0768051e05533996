// SPDX-License-Identifier: GPL-2.0

/* The module's parameters: all of the C driver's, with their modes and defaults, and our own. */

#include <linux/module.h>

#include "params.h"

struct ko2iblnd_params ko2iblnd_params = {
	.service = 987,
	/* Before Lustre 2.17 the default is 0, so that it follows LNet's timeouts. */
#ifdef O2IB_HAVE_lnd_get_timeout
	.timeout = 50,
#endif
	.keepalive = 100,
	.retry_count = 5,
	.rnr_retry_count = 6,
	.use_privileged_port = 1,
	.credits = 256,
	.peer_credits = 8,
	.peer_timeout = 180,
	.conns_per_peer = 1,
	.ipif_name = "ib0",
	.tos = -1,
	.ntx = 512,
	.fmr_pool_size = 512,
	.fmr_flush_trigger = 384,
	.fmr_cache = 1,
	.map_on_demand = 1,
	.wrq_sge = 2,
	.extensions = 1,
	.max_handshakes = 16384,
};

#define PARAM(name, type, mode, text) \
	module_param_named(name, ko2iblnd_params.name, type, mode); \
	MODULE_PARM_DESC(name, text)

PARAM(service, int, 0444, "port to listen on and to dial");
PARAM(cksum, int, 0644, "put a checksum on outgoing messages, though not on RDMA data");
PARAM(timeout, int, 0644, "seconds that a message may take; 0 takes LNet's value");
PARAM(keepalive, int, 0644, "idle seconds before a NOOP is sent; 0 sends none");
PARAM(retry_count, int, 0644, "retransmissions without an acknowledgement, up to 7");
PARAM(rnr_retry_count, int, 0644, "retransmissions to a receiver that is not ready, up to 7");
PARAM(require_privileged_port, int, 0644, "refuse peers that dial from an unprivileged port");
PARAM(use_privileged_port, int, 0644, "dial from a privileged port");
PARAM(credits, int, 0444, "sends in flight on one interface");
PARAM(peer_credits, int, 0444, "sends in flight to one peer, 8 to 255");
PARAM(peer_credits_hiw, int, 0444, "owed credits at which they are returned unasked");
PARAM(concurrent_sends, int, 0444, "send buffers of one connection; 0 takes peer_credits");
PARAM(peer_buffer_credits, int, 0444, "router buffers that one peer may use");
PARAM(peer_timeout, int, 0444, "silent seconds after which LNet takes a peer for dead");
PARAM(conns_per_peer, uint, 0444, "connections to open to each peer");
PARAM(ipif_name, charp, 0444, "interface to use when LNet names none");
PARAM(ib_mtu, int, 0444, "256, 512, 1024, 2048 or 4096; 0 takes the path's");
PARAM(tos, int, 0444, "type of service of outgoing connections; -1 sets none");
PARAM(nscheds, int, 0444, "polling threads in each CPU partition; 0 chooses");
PARAM(ntx, int, 0444, "no effect: buffers belong to connections");
PARAM(fmr_pool_size, int, 0444, "no effect: registrations follow use");
PARAM(fmr_flush_trigger, int, 0444, "no effect");
PARAM(fmr_cache, int, 0444, "no effect");
PARAM(map_on_demand, int, 0444, "no effect");
PARAM(use_fastreg_gaps, int, 0444, "no effect: buffers with gaps always work");
PARAM(wrq_sge, uint, 0444, "no effect: the device's limit is used");
PARAM(dev_failover, int, 0444, "also look every 10 seconds whether an address has moved to another device");
PARAM(extensions, int, 0644, "offer faster formats to peers that run this driver");
PARAM(max_handshakes, int, 0644, "requests under way at one address; 0 sets no limit");
PARAM(enable_siw, int, 0644, "allow interfaces on siw, whose listener any TCP client can crash");
#ifdef PATH_CACHE
PARAM(path_cache, int, 0444, "take InfiniBand paths from those that o2ibctl has loaded");
#endif
