// SPDX-License-Identifier: GPL-2.0
//! When the packages repeat a DKMS build that has failed.

use super::{MODULES, SELECTOR_PREFIX, expect_exit, install_built, prepare_lnet};
use crate::node::Node;
use anyhow::{Result, ensure};

const AUTOMATIC: &str = "ko2iblnd-select rebuild --if-changed";
const MANUAL: &str = "ko2iblnd-select rebuild";
const CRITICAL_MESSAGE: &str = "will use the C driver";

fn expect_build_count(node: &Node, command: &str, status: i32, expected: usize) -> Result<()> {
    expect_exit(node, command, status, &[])?;
    let build_count = node.read("/run/builds")?.lines().count();
    ensure!(
        build_count == expected,
        "expected {expected} builds after `{command}`, not {build_count}"
    );
    Ok(())
}

/// DKMS is a mock, whose builds fail until /run/ko2iblnd-rs.ko exists.
pub fn check_retries([node]: &[Node; 1]) -> Result<()> {
    prepare_lnet(node)?;
    install_built(node, node.inputs())?;
    node.run(format!(
        "mv {MODULES}/extra/ko2iblnd-rs.ko /run/built.ko; depmod\n\
         install -D /dev/null /usr/src/ko2iblnd-rs-1/dkms.conf\n\
         echo '[ $1 = install ] && echo >>/run/builds && \
         cp /run/ko2iblnd-rs.ko {MODULES}/extra && depmod' >/usr/sbin/dkms"
    ))?;
    expect_build_count(node, AUTOMATIC, 1, 1)?;
    node.expect_log(&[SELECTOR_PREFIX, CRITICAL_MESSAGE])?;
    expect_build_count(node, AUTOMATIC, 0, 1)?;
    expect_build_count(node, MANUAL, 1, 2)?;
    node.run("echo '# 1' >/etc/dkms/ko2iblnd-rs.conf")?;
    expect_build_count(node, AUTOMATIC, 1, 3)?;

    node.run("ko2iblnd-select c; echo '# 2' >/etc/dkms/ko2iblnd-rs.conf")?;
    expect_build_count(node, AUTOMATIC, 0, 3)?;
    expect_build_count(node, MANUAL, 1, 4)?;
    let message_count = node.run(format!("dmesg | grep -c '{CRITICAL_MESSAGE}'"))?;
    ensure!(
        message_count == "3\n",
        "expected 3 critical messages, not {message_count}"
    );

    node.run("cp /run/built.ko /run/ko2iblnd-rs.ko; rm /etc/modprobe.d/00-ko2iblnd-rs.conf")?;
    expect_build_count(node, MANUAL, 0, 5)?;
    expect_build_count(node, AUTOMATIC, 0, 5)?;
    expect_exit(node, "ko2iblnd-select status", 0, &["next: rust"])
}
