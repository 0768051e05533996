// SPDX-License-Identifier: GPL-2.0
//! How long one LNet ping takes, alone and behind bulk traffic to the same peer.

use super::lab::{C, Lab, OURS, SIW, SOCKLND, STANDARD};
use super::rate::Load;
use super::report::{Ratio, percentile, print_costs};
use crate::lnet::{MIB, Operation};
use crate::node::Node;
use crate::stopwatch;
use anyhow::Result;

const BULK: Load = Load::new(Operation::Write, MIB, 8);
const PINGS_ALONE: usize = 1000;
const PINGS_BEHIND_BULK: usize = 200;
/// About as long as one RPC of the bulk traffic takes.
const PAUSE_MICROS: usize = 3000;

pub const LABELS: [&str; 4] = [
    "alone, median",
    "alone, 99th percentile",
    "behind write 1 MiB x8, median",
    "behind write 1 MiB x8, 99th percentile",
];

pub fn run(lab: &Lab) -> Result<()> {
    let columns = lab.count(&[C, OURS, STANDARD, SIW, SOCKLND], |node, contender| {
        lab.up(node, contender)?;
        microseconds(node, node)
    })?;
    let title = "A ping's latency in thousands of instructions (speed beside C)";
    print_costs(title, Ratio::Speed, &LABELS, &columns);
    Ok(())
}

/// A figure for each of [`LABELS`].
pub fn microseconds(node: &Node, peer: &Node) -> Result<Vec<f64>> {
    let nid = peer.nid();
    let pings = |count, pause| {
        let times = stopwatch::time(node, &format!("ping {nid} {count} {pause}"))?;
        let times = Vec::from_iter(times.iter().map(|time| time.as_secs_f64() * 1e6));
        Ok([0.5, 0.99].map(|rank| percentile(&times, rank)))
    };
    node.ping(peer)?;
    let behind_bulk = || pings(PINGS_BEHIND_BULK, PAUSE_MICROS);
    Ok([
        pings(PINGS_ALONE, 0)?,
        BULK.during(node, peer.end(&nid), behind_bulk)?,
    ]
    .concat())
}
