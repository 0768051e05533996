// SPDX-License-Identifier: GPL-2.0
/* The module, and its commands in /sys/kernel/debug/lnet_host. */
#include <linux/debugfs.h>
#include <linux/inet.h>
#include <linux/module.h>

#include "host.h"

#define COMMAND_MAX	512
#define RESULT_MAX	256

struct counters counters;

static struct dentry *directory;
static DEFINE_MUTEX(result_mutex);
static char last_result[RESULT_MAX];

static const char *const layouts[] = { "pages", "gaps", "slice", "packed", "random", "gpu" };
static const char *const routes[] = { "direct", "router", "forwarded" };

static const struct option_key {
	const char *name;
	size_t offset;
	u32 max;
	const char *const *words;	/* if the values have names */
} option_keys[] = {
#define KEY(name, member, max, words) { name, offsetof(struct options, member), max, words }
#define NUMBER(member, max) KEY(#member, member, max, NULL)
	NUMBER(size, LNET_MTU),
	NUMBER(min_size, LNET_MTU),
	NUMBER(limit, LNET_MTU),
	NUMBER(min_limit, LNET_MTU),
	NUMBER(count, U32_MAX),
	NUMBER(concurrency, 1024),
	NUMBER(seed, U32_MAX),
	KEY("source", source.layout, ARRAY_SIZE(layouts) - 1, layouts),
	KEY("sink", sink.layout, ARRAY_SIZE(layouts) - 1, layouts),
	KEY("source_offset", source.page_offset, 4095, NULL),
	KEY("sink_offset", sink.page_offset, 4095, NULL),
	KEY("route", route, ARRAY_SIZE(routes) - 1, routes),
	NUMBER(match, 1),
	NUMBER(delay, U16_MAX),
	NUMBER(nested, 1),
	NUMBER(block, BLOCK_IN_FINALIZE),
	NUMBER(simulate, LNET_MSG_STATUS_END - 1),
	NUMBER(wait, 600000),
	NUMBER(keep_going, 1),
	NUMBER(credits, S32_MAX),
	NUMBER(peer_credits, S32_MAX),
	NUMBER(conns_per_peer, S32_MAX),
};

static const struct options defaults = {
	.min_size = UNSET, .limit = UNSET, .min_limit = UNSET,
	.count = 1, .concurrency = 1, .seed = 1, .match = 1, .wait = 20000,
	.credits = UNSET, .peer_credits = UNSET, .conns_per_peer = UNSET,
};

/* An empty word means the end. */
static char *next_word(char **line)
{
	if (!*line)
		return "";
	*line = skip_spaces(*line);
	return strsep(line, " \t\n");
}

static int parse_option(char *value, struct options *options)
{
	const char *name = strsep(&value, "=");

	for (int i = 0; value && i < ARRAY_SIZE(option_keys); i++) {
		const struct option_key *key = &option_keys[i];
		u32 *member = (void *)options + key->offset;

		if (strcmp(name, key->name))
			continue;
		if (key->words)
			*member = match_string(key->words, key->max + 1, value);
		else if (kstrtou32(value, 0, member))
			break;
		return *member <= key->max ? 0 : -EINVAL;
	}
	return -EINVAL;
}

static int parse_options(char *line, struct options *options)
{
	*options = defaults;
	for (char *word = next_word(&line); *word; word = next_word(&line))
		if (parse_option(word, options))
			return -EINVAL;
	return options->concurrency ? 0 : -EINVAL;
}

static bool parse_net(const char *word, u32 *net)
{
	size_t prefix = str_has_prefix(word, "o2ib");
	u16 number = 0;

	if (!prefix || (word[prefix] && kstrtou16(word + prefix, 10, &number)))
		return false;
	*net = O2IBLND << 16 | number;
	return true;
}

static bool parse_nid(const char *word, lnet_nid_t *nid)
{
	const char *end;
	__be32 address;
	u32 net;

	if (!in4_pton(word, -1, (u8 *)&address, '@', &end) || *end != '@' ||
	    !parse_net(end + 1, &net))
		return false;
	*nid = (u64)net << 32 | ntohl(address);
	return true;
}

static int run_traffic(u32 type, u32 portal, char *line, char *result)
{
	struct totals totals = {};
	struct options options;
	ktime_t start = ktime_get();
	lnet_nid_t to;
	int rc;

	if (!parse_nid(next_word(&line), &to) || parse_options(line, &options))
		return -EINVAL;
	rc = traffic_run(type, portal, to, &options, &totals);
	snprintf(result, RESULT_MAX,
		 "messages=%llu bytes=%llu errors=%llu corrupt=%llu rdma_gets=%llu health=%d ms=%lld ",
		 totals.messages, totals.bytes, totals.errors, totals.corrupt, totals.rdma_gets,
		 totals.health, ktime_ms_delta(ktime_get(), start));
	return rc;
}

static int count_conns(u32 net, char *result)
{
	for (u32 count = 0; count < U16_MAX; count++) {
		struct libcfs_ioctl_data data = { .ioc_count = count };
		int rc = ni_ctl(net, IOC_LIBCFS_GET_CONN, &data);

		if (rc) {
			snprintf(result, RESULT_MAX, "conns=%u ", count);
			return rc == -ENOENT ? 0 : rc;
		}
	}
	return -EOVERFLOW;
}

static int show_state(u32 net, char *result)
{
	int up = ni_is_up(net);
	unsigned int distance;

	if (up < 0 || ni_gpu_distance(net, &distance))
		return -ENOENT;
	snprintf(result, RESULT_MAX, "up=%d gpu_distance=%u ", up, distance);
	return 0;
}

static int run_on_net(const char *verb, char *line, char *result)
{
	struct libcfs_ioctl_data data = {};
	struct options options;
	const char *argument;
	u32 net;

	if (!parse_net(next_word(&line), &net))
		return -EINVAL;
	argument = next_word(&line);
	if (!strcmp(verb, "add") && *argument)
		return parse_options(line, &options) ?: ni_add(net, argument, &options);
	if (!strcmp(verb, "del"))
		return ni_del(net);
	if (!strcmp(verb, "conns"))
		return count_conns(net, result);
	if (!strcmp(verb, "state"))
		return show_state(net, result);
	if (!strcmp(verb, "disconnect") && parse_nid(argument, &data.ioc_nid))
		return ni_ctl(net, IOC_LIBCFS_CLOSE_CONNECTION, &data);
	return -EINVAL;
}

static int run_command(char *line, char *result)
{
	const char *verb = next_word(&line);

	if (!strcmp(verb, "ping"))
		return run_traffic(LNET_MSG_GET, PING_PORTAL, line, result);
	if (!strcmp(verb, "put"))
		return run_traffic(LNET_MSG_PUT, TEST_PORTAL, line, result);
	if (!strcmp(verb, "get"))
		return run_traffic(LNET_MSG_GET, TEST_PORTAL, line, result);
	if (strcmp(verb, "stats"))
		return run_on_net(verb, line, result);
	snprintf(result, RESULT_MAX,
		 "served=%d failed=%d corrupt=%d held=%d nested=%d notified=%d link_updates=%d gpu_mapped=%d ",
		 atomic_read(&counters.served), atomic_read(&counters.failed),
		 atomic_read(&counters.corrupt), atomic_read(&counters.held),
		 atomic_read(&counters.nested), atomic_read(&counters.notified),
		 atomic_read(&counters.link_updates), atomic_read(&counters.gpu_mapped));
	return 0;
}

static ssize_t control_write(struct file *file, const char __user *text, size_t length,
			     loff_t *position)
{
	char result[RESULT_MAX] = "";
	char *line;
	int rc;

	if (length > COMMAND_MAX)
		return -E2BIG;
	line = memdup_user_nul(text, length);
	if (IS_ERR(line))
		return PTR_ERR(line);
	rc = run_command(line, result);
	kfree(line);
	guard(mutex)(&result_mutex);
	scnprintf(last_result, sizeof(last_result), "%sstatus=%d\n", result, rc);
	return rc ?: length;
}

static const struct file_operations control_fops = {
	.owner = THIS_MODULE,
	.write = control_write,
};

static int result_show(struct seq_file *file, void *unused)
{
	guard(mutex)(&result_mutex);
	seq_puts(file, last_result);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(result);

static int __init host_init(void)
{
	pattern_init();
	if (!partitions_init())
		receive_queue = alloc_workqueue("lnet_host", WQ_UNBOUND, 0);
	if (!receive_queue) {
		partitions_free();
		return -ENOMEM;
	}
	directory = debugfs_create_dir("lnet_host", NULL);
	debugfs_create_file("control", 0200, directory, NULL, &control_fops);
	debugfs_create_file("result", 0400, directory, NULL, &result_fops);
	return 0;
}
module_init(host_init);

/* No NI is left: each pins the driver, which pins this module. */
static void __exit host_exit(void)
{
	debugfs_remove_recursive(directory);
	destroy_workqueue(receive_queue);
	partitions_free();
}
module_exit(host_exit);

MODULE_DESCRIPTION("A small, strict stand-in for LNet, for testing ko2iblnd");
/* The selector and the build look for this name. */
MODULE_ALIAS("lnet");
MODULE_LICENSE("GPL");
