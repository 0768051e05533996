/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KO2IBLND_CONTROL_H
#define KO2IBLND_CONTROL_H

#include <linux/seq_file.h>

/* What is behind /dev/ko2iblnd-paths. */
struct o2ib_control {
	void (*read)(const struct o2ib_control *control, struct seq_file *to);
	int (*write)(const struct o2ib_control *control, const void *bytes, size_t len);
	size_t longest_write;
};

int o2ib_control_open(const struct o2ib_control *control);
void o2ib_control_close(void);

#endif
