// SPDX-License-Identifier: GPL-2.0
//! Each fallback to the C driver is logged with its cause, and fails `ko2iblnd-select status`.

use super::{MODULES, SELECTOR_PREFIX, expect_exit, install_built, is_loaded, prepare_lnet};
use crate::node::Node;
use anyhow::{Result, ensure};

const STATUS: &str = "ko2iblnd-select status";

fn expect_fallback(node: &Node, command: &str, cause: &str) -> Result<()> {
    node.run(command)?;
    is_loaded(node, "c")?;
    node.expect_log(&[SELECTOR_PREFIX, "loading the C driver", cause])
        .map(drop)
}

pub fn check_reports([node]: &[Node; 1]) -> Result<()> {
    prepare_lnet(node)?;
    node.run("modprobe ko2iblnd")?;
    install_built(node, node.inputs())?;
    expect_exit(node, STATUS, 0, &["loaded: c\nnext: rust"])?;

    // Only the Rust driver rejects this. The mock's C driver is a copy of it, so it needs a rule.
    node.allow_log(&["service=70000"]);
    node.run("rmmod ko2iblnd; echo options ko2iblnd service=70000 >/etc/modprobe.d/bad.conf")?;
    if node.inputs().lustre().is_err() {
        node.run(
            "echo 'install ko2iblnd case $MODPROBE_OPTIONS in -d*) modprobe -i ko2iblnd;; \
             *) modprobe -i ko2iblnd service=987;; esac' >>/etc/modprobe.d/bad.conf",
        )?;
    }
    expect_fallback(node, "modprobe -q ko2iblnd", "service=70000")?;
    expect_exit(node, STATUS, 1, &["loaded: c", "service=70000"])?;
    let report = node.try_ctl("", "doctor")?.output;
    ensure!(report.contains("fallback to C"), "{report}");
    expect_exit(
        node,
        "rmmod ko2iblnd; ko2iblnd-select status",
        1,
        &["service=70000"],
    )?;

    node.run("rm /etc/modprobe.d/bad.conf; modprobe ko2iblnd")?;
    is_loaded(node, "rust")?;
    expect_exit(node, STATUS, 0, &[])?;

    let read_only_run = "unshare -m sh -c 'mount -t tmpfs -o ro empty /run; modprobe ko2iblnd'";
    node.run("rmmod ko2iblnd")?;
    expect_fallback(node, read_only_run, "could not be created")?;
    expect_exit(node, STATUS, 1, &["no cause was recorded"])?;

    node.run(format!(
        "rmmod ko2iblnd; echo install ko2iblnd insmod {MODULES}/updates/ko2iblnd.ko \
         peer_credits=16 >/etc/modprobe.d/0-first.conf"
    ))?;
    expect_fallback(node, "modprobe ko2iblnd", "another 'install' line")?;
    expect_exit(node, STATUS, 1, &["another 'install' line"])?;

    // The documented way to select C without the script.
    node.run("rmmod ko2iblnd; cd /etc/modprobe.d; rm 0-first.conf; touch 00-ko2iblnd-rs.conf")?;
    node.run("modprobe ko2iblnd")?;
    is_loaded(node, "c")?;
    expect_exit(node, STATUS, 0, &["next: c"])?;

    node.run("rmmod ko2iblnd; rm /etc/modprobe.d/00-ko2iblnd-rs.conf")?;
    node.run(format!("rm {MODULES}/extra/ko2iblnd-rs.ko; depmod"))?;
    expect_fallback(node, "modprobe ko2iblnd", "has not been built")?;
    expect_exit(node, STATUS, 1, &["has not been built"])?;
    node.run("modprobe -r ko2iblnd; test ! -e /sys/module/ko2iblnd")?;
    // That also removed the mock LNet, which the teardown needs.
    node.run("modprobe ko2iblnd; rmmod ko2iblnd").map(drop)
}
