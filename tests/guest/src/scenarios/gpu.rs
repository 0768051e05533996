// SPDX-License-Identifier: GPL-2.0
//! GPU Direct, with the stand-in's provider.

use super::host_dma::up_with_real_dma;
use crate::link::Link;
use crate::lnet::Host;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

pub fn all() -> [Scenario; 2] {
    [
        Scenario::new("gpu/announced", Link::Rxe, announced),
        Scenario::new("gpu/unannounced", Link::Rxe, unannounced),
    ]
    .map(|s| s.own_guests("").needs(Need::Host).needs(Need::VirtualDma))
}

fn moves(node: &Node, requests: &[&str]) -> Result<()> {
    for request in requests {
        let (verb, keys) = request.split_once(' ').unwrap_or_default();
        Host::command(
            node,
            &format!("{verb} {} count=20 concurrency=4 {keys}", node.nid()),
        )?;
    }
    node.wait_until(SETTLE, || {
        let mapped: i32 = Host::command(node, "stats")?.get("gpu_mapped")?;
        ensure!(mapped == 0, "{mapped} pages are still mapped");
        Ok(())
    })
}

fn announced([node]: &[Node; 1]) -> Result<()> {
    up_with_real_dma(node)?;
    node.write("/sys/module/lnet_host/parameters/gpu_distance", "3")?;
    let distance: u32 = Host::command(node, "state o2ib")?.get("gpu_distance")?;
    ensure!(distance == 3, "LNet was told {distance}");
    moves(
        node,
        &[
            "put source=gpu min_size=1 size=300000",
            "get source=gpu min_size=1 size=300000",
            "get sink=gpu min_size=1 size=300000",
            "put sink=gpu size=4096",
            "put sink=gpu min_size=1 size=3976 sink_offset=3000",
            "put sink=gpu size=2000 limit=7",
            "get sink=gpu size=100 route=router",
            "put source=gpu sink=gpu size=1048576 sink_offset=512",
        ],
    )
}

/// The provider gives no distances, as if it had been loaded after the connection was made. So
/// the connection has the extensions, and up to 8 KiB come in SENDs.
fn unannounced([node]: &[Node; 1]) -> Result<()> {
    up_with_real_dma(node)?;
    moves(
        node,
        &["put sink=gpu min_size=1 size=8192 sink_offset=4000"],
    )?;
    let failures = node.records("failures")?;
    ensure!(failures.is_empty(), "{} connections failed", failures.len());
    Ok(())
}
