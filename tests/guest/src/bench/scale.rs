// SPDX-License-Identifier: GPL-2.0
//! How costs grow with the number of connections: ten peers, each the node's own NID on a
//! network, with 1, 10 or 100 connections apiece.

use super::lab::{C, Contender, Lab, OURS};
use super::memory;
use super::rate::{self, Load, TIMERS};
use super::report::{Ratio, print_costs};
use crate::lnet::{KIB, Net, Operation};
use crate::node::Node;
use crate::stopwatch;
use anyhow::Result;
use std::time::Duration;

const CONNS_PER_PEER: [u32; 3] = [1, 10, 100];
/// Two rounds of keepalives.
const IDLE_WINDOW: Duration = Duration::from_secs(200);

const FIGURES: [&str; 5] = [
    "time to connect, millions of instructions",
    "memory of both ends, MiB",
    "idle, thousands of instructions a second",
    "ping x32, thousands of instructions per RPC",
    "write 16 KiB x8, thousands of instructions per RPC",
];

pub fn run(lab: &Lab) -> Result<()> {
    let columns = lab.count(&[C, OURS], |node, contender| {
        let steps = CONNS_PER_PEER.map(|count| measure(lab, node, contender, count));
        let steps = steps.into_iter().collect::<Result<Vec<_>>>()?;
        let by_figure = (0..FIGURES.len()).flat_map(|at| steps.iter().map(move |step| step[at]));
        Ok(by_figure.collect())
    })?;
    let labels = FIGURES.map(|figure| {
        CONNS_PER_PEER.map(|count| format!("{}: {figure}", count as usize * Net::TEN.len()))
    });
    let title = "By the number of connections (share of C's)";
    print_costs(title, Ratio::Share, labels.as_flattened(), &columns);
    Ok(())
}

fn measure(lab: &Lab, node: &Node, contender: Contender, count: u32) -> Result<[f64; 5]> {
    eprintln!("Measuring {}: conns_per_peer={count}", contender.name);
    let options = format!("{} conns_per_peer={count}", lab.options(contender));
    node.load_driver(contender.driver, &options)?;
    // Or LNet would take the ten for one peer.
    node.lustre("lnetctl set discovery 0")?;
    Net::TEN.iter().try_for_each(|&net| node.add_net(net))?;
    let nids = Net::TEN.map(|net| net.nid(node)).join(" ");

    let mut connecting = Vec::new();
    let kib = memory::taken_by(node, || {
        connecting = stopwatch::time(node, &format!("connect {} {nids}", 2 * count))?;
        Ok(())
    })?;
    let [first, last] = node.sample(&[TIMERS], Duration::ZERO, IDLE_WINDOW)?;
    let idle = rate::busy_time(&first, &last, 0)?.div_duration_f64(last.at - first.at);
    let ping = rate::cost(lab, node, &nids, Load::new(Operation::Ping, 0, 32), &[])?;
    // Small messages keep to one connection of a peer's; these go round them all.
    let write = rate::cost(
        lab,
        node,
        &nids,
        Load::new(Operation::Write, 16 * KIB, 8),
        &[],
    )?;
    node.stop_traffic()?;
    node.unload_driver()?;
    Ok([
        connecting[0].as_secs_f64() * 1e3,
        kib / 1024.0,
        idle * 1e6,
        ping.instructions / 1e3,
        write.instructions / 1e3,
    ])
}
