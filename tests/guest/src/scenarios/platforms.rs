// SPDX-License-Identifier: GPL-2.0
//! Traffic on other kernels, RDMA stacks and machines.

use super::traffic::{both_ways, offsets, sizes};
use crate::drills;
use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link::{self, Rxe, Siw};
use crate::lnet::Host;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::Node;
use crate::platform::Platform::{
    Arm64, ChangedStack, Level101, Level101Virtual, Own, Stock, Stock5_10, Stock6_1,
};
use crate::scenario::{Need, Scenario};
use crate::vm::quote;
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    for (name, platform, link, stack, level) in [
        ("stock", Stock, Rxe, "in-kernel", "102"),
        ("changed-stack", ChangedStack, Rxe, "stack-changed", "102"),
        ("changed-stack", ChangedStack, Siw, "stack-changed", "102"),
        ("level-101", Level101, Rxe, "stack-level101", "101"),
    ] {
        let body = move |nodes: &[Node; 2]| {
            built_for(&nodes[1], stack, level)?;
            traffic(nodes, Ours)
        };
        all.push(Scenario::new(format!("platform/{name}"), link, body).on([Own, platform]));
    }
    for (series, platform) in [("5.10", Stock5_10), ("6.1", Stock6_1)] {
        let body = move |nodes: &[Node; 2]| run_on_older_kernel(nodes, series);
        all.push(Scenario::new(format!("platform/stock-{series}"), Rxe, body).on([platform, Own]));
    }
    let refusal = Scenario::new("platform/level-101/no-dma-device", Rxe, no_dma_device);
    all.push(refusal.on([Level101Virtual]));
    for (peer, link) in [(Ours, Rxe), (Ours, Siw), (C, Rxe)] {
        all.push(arm64(peer, link));
    }
    all
}

fn arm64(peer: Driver, link: Link) -> Scenario {
    let body = move |nodes: &[Node; 2]| {
        let page = nodes[1].run("uname -m; grep -m1 KernelPageSize /proc/self/smaps")?;
        ensure!(
            page.contains("aarch64") && page.contains(" 64 kB"),
            "{page}"
        );
        traffic(nodes, peer)
    };
    let scenario = Scenario::new(format!("platform/arm64/{peer}-ours"), link, body);
    let scenario = scenario.on([Own, Arm64]).needs(Need::Long);
    match peer {
        C => scenario.needs(Need::CDriver),
        _ => scenario,
    }
}

/// The first node has Linux `series`. It ends by deleting its network under load.
fn run_on_older_kernel(nodes @ [node, _]: &[Node; 2], series: &str) -> Result<()> {
    let release = node.run("uname -r")?;
    ensure!(
        release.starts_with(&format!("{series}.")),
        "expected Linux {series}, not {release}"
    );
    traffic(nodes, Ours)?;
    drills::net_deleted(nodes).map(drop)
}

fn built_for(node: &Node, stack: &str, level: &str) -> Result<()> {
    let driver = quote(node.inputs().driver(Ours)?);
    let shown = |field| node.run(format!("modinfo -F {field} {driver}"));
    let shown = [shown("o2ib_stack")?, shown("o2ib_level")?];
    ensure!(
        shown[0].contains(stack) && shown[1].trim() == level,
        "modinfo shows {shown:?}"
    );
    Ok(())
}

fn traffic(nodes @ [a, b]: &[Node; 2], peer: Driver) -> Result<()> {
    let mut transfers = sizes();
    if a.inputs().lustre().is_ok() {
        transfers.extend(offsets());
    }
    both_ways(nodes, [peer, Ours], &transfers)?;
    b.disconnect(a)?;
    b.exchange(a)?;
    if a.inputs().lustre().is_err() {
        for verb in ["put", "get"] {
            Host::command(b, &format!("{verb} {} size=200000 sink=gaps", a.nid()))?;
        }
    }
    Ok(())
}

fn no_dma_device([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "")?;
    node.allow_lustre_errors();
    let outcome = node.try_add_net(Ours.net())?;
    ensure!(!outcome.succeeded(), "the device was accepted");
    node.expect_log(&[DRIVER_PREFIX, "eth0", "RDMA device"])
        .map(drop)
}
