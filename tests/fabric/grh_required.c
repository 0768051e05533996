// SPDX-License-Identifier: GPL-2.0

/*
 * Makes the simulated port require a GRH, as an SR-IOV virtual function does. It replaces
 * libibverbs, which reports that, and checks each datagram's address as the kernel does.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_mad.h>
#include <string.h>
#include <unistd.h>

#undef ibv_query_port

#define MAD_SIZE 256

static struct ibv_device device = { .name = "ibsim0" };
static struct ibv_device *device_list[] = { &device, NULL };
static struct ibv_context context;

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = 1;
	return device_list;
}

void ibv_free_device_list(struct ibv_device **list) {}
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
struct ibv_context *ibv_open_device(struct ibv_device *device) { return &context; }
int ibv_close_device(struct ibv_context *context) { return 0; }

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	((struct ibv_port_attr *)attr)->flags = IBV_QPF_GRH_REQUIRED;
	return 0;
}

ssize_t write(int fd, const void *buffer, size_t count)
{
	static const uint8_t sa_gid[16] = { 0xfe, 0x80, [8] = 2, [15] = 2 };
	ssize_t (*next_write)(int, const void *, size_t) = dlsym(RTLD_NEXT, "write");
	const struct ib_user_mad_hdr *header = buffer;
	int is_datagram = count == MAD_SIZE + sizeof(struct ib_user_mad_hdr) ||
			  count == MAD_SIZE + sizeof(struct ib_user_mad_hdr_old);

	/* ibsim's own messages go to a socket with a low descriptor. */
	if (fd >= 1024 && is_datagram && (!header->grh_present || memcmp(header->gid, sa_gid, 16))) {
		errno = EINVAL;
		return -1;
	}
	return next_write(fd, buffer, count);
}
