# SPDX-License-Identifier: GPL-2.0

define usage
make modules                     build ko2iblnd.ko; see docs/install.md for
                                 KVER=, KDIR=, KSRC=, LUSTRE= and O2IB=
make o2ibctl                     build the tool; see docs/o2ibctl.md for ACM= and GLIBC=
make install | uninstall         put the driver beside Lustre's own, and select it;
                                 and the tool, if it is built
make deb | rpm | dist            make packages for DKMS, or an archive of the driver's source
make kmod-deb | kmod-rpm         make binary packages for one kernel, Lustre and RDMA stack

make demo                        move verified traffic in a guest
make test [ONLY=<name>]          run the unit, property and guest tests
make soak [SEEDS=<count>]        run a million simulated schedules
make fuzz [SECONDS=<each>]       fuzz the parsers, and sequences of messages
make mutants                     show that the tests notice changes to the core
make bench LUSTRE=<tree>         measure this driver beside the C driver
make setup | lint | clean

demo and test use the stand-in LNet of tests/host unless LUSTRE= is given.
test also takes KERNEL=, LNET=, STACK=, DMA=, ADAPTER= and LONG=1; see docs/testing.md.
endef

# These reach the scripts through the environment, and must not reach Kbuild as arguments.
ours := KDIR KERNEL KSRC KVER LNET LUSTRE O2IB STACK
MAKEOVERRIDES := $(filter-out $(addsuffix =%,$(ours)),$(MAKEOVERRIDES))

require = $(if $($(1)),,$(error Give $(1)=<$(2)>))

.PHONY: help modules o2ibctl install uninstall deb rpm kmod-deb kmod-rpm dist setup demo test soak fuzz mutants bench lint clean

help:
	@: $(info $(usage))

modules:
	@rm -f ko2iblnd.ko && module=$$(build/modules) && cp "$$module" ko2iblnd.ko

o2ibctl:
	@build/tool

MODULE = ko2iblnd.ko
install:
	@build/install module '$(MODULE)'

uninstall:
	@build/install remove

deb rpm kmod-deb kmod-rpm dist:
	@build/package $@

setup:
	@build/setup

demo: setup
	@build/in-guest demo

test: setup
	@build/in-guest test $(if $(ONLY),$(ONLY),--with-unit-tests) $(DMA:%=--dma %) \
		$(ADAPTER:%=--adapter %) $(if $(LONG),--long)

SEEDS = 1000000
soak: setup
	@bash -c '. build/env.sh; cargo run --locked --profile soak -p o2ib-sim -- --count $(SEEDS)'

SECONDS = 300
fuzz: setup
	@build/fuzz $(SECONDS)

mutants: setup
	@build/mutants $(ARGS)

bench: setup
	$(call require,LUSTRE,built Lustre tree)
	@build/in-guest bench $(ARGS)

lint: setup
	@build/lint

clean:
	rm -rf target ko2iblnd.ko
