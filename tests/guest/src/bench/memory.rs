//! The memory that an interface and a connection take.

use super::lab::{C, Contender, Lab, OURS};
use super::report::{Ratio, print_costs};
use crate::lnet::Net;
use crate::node::Node;
use anyhow::{Context, Result};

/// Enough to spread what the first connection and the allocator's batches cost.
const CONNECTIONS: u32 = 16;
const PAGE_KIB: i64 = 4;

const DEPTHS: [u32; 2] = [8, 32];

pub fn run(lab: &Lab) -> Result<()> {
    let columns = lab.count(&[C, OURS], |node, contender| measure(lab, node, contender))?;
    let mut labels = vec!["an idle interface".to_string()];
    labels.extend(DEPTHS.map(|depth| format!("one connection end, peer_credits={depth}")));
    print_costs(
        "Memory in KiB (share of C's)",
        Ratio::Share,
        &labels,
        &columns,
    );
    Ok(())
}

fn measure(lab: &Lab, node: &Node, contender: Contender) -> Result<Vec<f64>> {
    let load = || node.load_driver(contender.driver, &lab.options(contender));
    // A first round pays for what is allocated only once, and brings the tools into the cache.
    lab.up(node, contender)?;
    node.ping(node)?;
    node.unload_driver()?;

    load()?;
    let mut footprints = vec![taken_by(node, || node.add_net(Net::O2IB))?];
    node.unload_driver()?;

    for depth in DEPTHS {
        load()?;
        node.add_net(Net {
            peer_credits: Some(depth),
            conns_per_peer: Some(CONNECTIONS),
            ..Net::O2IB
        })?;
        // To its own NID, a node has both ends of each connection.
        let ends = 2 * CONNECTIONS;
        let kib = taken_by(node, || {
            node.ping(node)?;
            node.await_connections(ends as usize)
        })?;
        node.unload_driver()?;
        footprints.push(kib / f64::from(ends));
    }
    Ok(footprints)
}

/// In KiB.
pub fn taken_by(node: &Node, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = unused_kib(node)?;
    work()?;
    Ok((before - unused_kib(node)?) as f64)
}

/// `MemFree` alone moves by megabytes with the page cache and the per-CPU lists of free pages.
fn unused_kib(node: &Node) -> Result<i64> {
    // The pause lets deferred frees happen.
    let text = node.run("sleep 1; cat /proc/meminfo /proc/zoneinfo")?;
    Ok(sum(&text, "MemFree:")? + sum(&text, "Cached:")? + sum(&text, "count:")? * PAGE_KIB)
}

/// Adds the numbers that follow `key` at the start of a line.
fn sum(text: &str, key: &str) -> Result<i64> {
    let values = text
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix(key));
    let values = values.filter_map(|rest| rest.split_whitespace().next()?.parse::<i64>().ok());
    values
        .reduce(|a, b| a + b)
        .with_context(|| format!("the kernel reports no {key}"))
}
