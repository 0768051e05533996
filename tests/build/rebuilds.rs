// SPDX-License-Identifier: GPL-2.0

use crate::{root, scratch};
use xshell::cmd;

/// A package's files keep their old dates, so make alone would see no change. Only the probes'
/// results are built, for speed.
#[test]
fn a_changed_stack_or_lustre_is_probed_again() {
    let (shell, _directory, here) = scratch();
    let root = root();
    let kdir = cmd!(shell, "{root}/build/guest-kernel").read().unwrap();
    let archive = cmd!(shell, "{root}/build/package dist")
        .env("OUT", &here)
        .read()
        .unwrap();
    cmd!(shell, "tar --strip-components=1 -xf {archive}")
        .run()
        .unwrap();
    let script = format!(
        "mkdir -p stack/include lustre/lnet; cp -R {kdir}/include/rdma stack/include
         cp {0}/tests/host/config.h lustre; cp {0}/tests/host/include/* lustre/lnet
         touch stack/Module.symvers lustre/Module.symvers
         sed -i 's/^ko2iblnd-y .*//; s/^obj-m .*/always-y := compat_probes.h lnet_probes.h/' Kbuild
         sed -i '/^say \"OFED level/d' build/modules",
        root.display()
    );
    cmd!(shell, "sh -ec {script}").run().unwrap();
    let answers = || {
        let build = cmd!(shell, "build/modules").env("KDIR", &kdir);
        let module = build
            .envs([("LUSTRE", "lustre"), ("O2IB", "stack")])
            .read()
            .unwrap();
        let read = |name| {
            shell
                .read_file(module.replace("ko2iblnd.ko", name))
                .unwrap()
        };
        read("compat_probes.cfg") + &read("lnet_probes.cfg")
    };
    for (header, name) in [
        ("stack/include/rdma/ib_verbs.h", "ib_dma_map_single"),
        ("lustre/lnet/lib-lnet.h", "lnd_get_timeout"),
    ] {
        assert!(answers().contains(name));
        let text = shell.read_file(header).unwrap();
        shell
            .write_file(header, text.replace(name, "renamed"))
            .unwrap();
        cmd!(shell, "touch -d 2001-01-01 {header}").run().unwrap();
        assert!(!answers().contains(name));
    }
}
