/* SPDX-License-Identifier: GPL-2.0 */
/* One interface to the functions that differ between Lustre 2.15 and later releases. */

#ifdef O2IB_HAVE_lnd_keys

/* Its header moves from release to release. */
int libcfs_setup(void);

static inline int o2ib_enumerate_interfaces(struct lnet_inetdev **list, struct net *net)
{
	return lnet_inet_enumerate(list, net, false);
}

/* Returns 0 for an IPv6 address. */
static inline u32 o2ib_get_ipv4_address(const struct lnet_inetdev *interface)
{
	return interface->li_size == 4 ? ntohl(interface->li_ipaddr) : 0;
}

static inline void o2ib_notify_down(struct lnet_ni *ni, struct lnet_nid *peer, time64_t when)
{
	lnet_notify(ni, peer, false, false, when);
}

#else

/* Only the pages tell. */
#define lnet_md_is_gpu(md) (md)

/* libcfs sets itself up when it is loaded. */
static inline int libcfs_setup(void)
{
	return 0;
}

static inline int o2ib_enumerate_interfaces(struct lnet_inetdev **list, struct net *net)
{
	return lnet_inet_enumerate(list, net);
}

static inline u32 o2ib_get_ipv4_address(const struct lnet_inetdev *interface)
{
	return interface->li_ipaddr;
}

static inline void o2ib_notify_down(struct lnet_ni *ni, struct lnet_nid *peer, time64_t when)
{
	lnet_notify(ni, lnet_nid_to_nid4(peer), false, false, when);
}

/* An NI can name its interface, and not its address. */
static inline int lnet_inet_select(struct lnet_ni *ni, struct lnet_inetdev *list, int count)
{
	for (int index = 0; ni->ni_interface && index < count; index++)
		if (!strcmp(ni->ni_interface, list[index].li_name))
			return index;
	return -ENODEV;
}

/* The C driver also leaves ni_interface unset. */
static inline int lnet_ni_add_interface(struct lnet_ni *ni, char *name)
{
	return 0;
}

static inline u32 lnet_set_link_fatal_state(struct lnet_ni *ni, unsigned int fatal)
{
	return atomic_xchg(&ni->ni_fatal_error_on, fatal);
}

/* LNet does not push a change of link state to its peers. */
static inline void lnet_mark_ping_buffer_for_update(void)
{
}

#endif
