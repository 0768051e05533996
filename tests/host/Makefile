# SPDX-License-Identifier: GPL-2.0
# make KDIR=<built kernel> OUT=<directory> [MINOR=15]
# Leaves OUT laid out like a built Lustre tree, as far as the driver's build looks.

ifeq ($(and $(KDIR),$(OUT)),)
$(error Usage: make KDIR=<built kernel> OUT=<directory>)
endif

MINOR = 17

# Kbuild 6.12 writes beside the sources, so it gets copies. install -C leaves unchanged ones alone.
.PHONY: modules
modules:
	@install -C -D -m 644 -t $(OUT) Kbuild $(filter-out config.h,$(wildcard *.c *.h))
	@sed s/17/$(MINOR)/ config.h | install -C -m 644 /dev/stdin $(OUT)/config.h
	@install -C -D -m 644 -t $(OUT)/adapter $(wildcard adapter/*)
	@install -C -D -m 644 -t $(OUT)/lnet/include/lnet $(wildcard include/*.h)
	@$(MAKE) --no-print-directory -C $(KDIR) M=$(abspath $(OUT)) CONFIG_DEBUG_INFO_BTF_MODULES= modules
