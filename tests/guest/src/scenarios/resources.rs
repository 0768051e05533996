// SPDX-License-Identifier: GPL-2.0
//! Memory and locks: pools follow use, and the message path shares no lock.

use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Host, KIB, Net, Transfer};
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};
use std::time::Duration;

/// Two of the driver's rounds of trimming, and its longest sleep before each.
const TRIMMED: Duration = Duration::from_secs(45);
/// With a stack trace for each allocation, rxe is too slow to answer ten peers in time.
const QUICKER: &str = "kmemleak=off stack_depot_disable=on";
/// Each belongs to one connection, one peer, a 256th of the peers, or one completion queue.
const NARROW_LOCKS: [&str; 6] = [
    "o2ib connection",
    "o2ib channel",
    "o2ib peer",
    "o2ib bucket",
    "o2ib poller",
    "o2ib cq",
];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("resources/follow-use", Link::Rxe, follow_use),
        Scenario::new("resources/threads", Link::Rxe, check_rescuer_threads),
        Scenario::new("resources/burst", Link::Rxe, burst).needs(Need::Host),
        (Scenario::new("resources/locks", Link::Rxe, locks).own_guests(QUICKER))
            .needs(Need::Host)
            .needs(Need::DebugKernel),
    ]
}

pub fn bulk() -> Vec<Transfer> {
    let transfers = Transfer::reads_and_writes(&[KIB, 64 * KIB]).into_iter();
    transfers.map(|transfer| transfer.repeated(8, 10)).collect()
}

fn follow_use([node]: &[Node; 1]) -> Result<()> {
    node.up(Ours, "")?;
    node.ping(node)?;
    // One for each end of the connection.
    let idle = 2;
    let check_idle = || {
        let now = node.resource("mr")?;
        ensure!(now == idle, "there are {now} registrations, not {idle}");
        Ok(())
    };
    node.wait_until(SETTLE, check_idle)?;
    node.transfer(node, &bulk())?;
    let busy = node.resource("mr")?;
    ensure!(busy > idle, "the load left {busy} registrations of {idle}");
    node.wait_until(TRIMMED, check_idle)
}

/// Only a workqueue with `WQ_MEM_RECLAIM` has a thread of its own, with which it can run during
/// reclaim.
fn check_rescuer_threads([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "")?;
    let threads = node.run("cat /proc/[0-9]*/comm 2>/dev/null || true")?;
    for queue in ["kiblnd_connd", "kiblnd_accept", "kiblnd_upcall"] {
        ensure!(
            threads.contains(&format!("kworker/R-{queue}")),
            "{queue} has no rescuer:\n{threads}"
        );
    }
    Ok(())
}

/// Makes each node ten peers of the other's.
fn ten_peers(nodes: &[Node; 2], options: &str) -> Result<()> {
    nodes.iter().try_for_each(|node| {
        node.load_driver(Ours, options)?;
        Net::TEN.iter().try_for_each(|&net| node.add_net(net))
    })
}

/// Runs PUTs and GETs with all ten at once.
fn from_all([from, to]: &[Node; 2], keys: &str) -> Result<()> {
    let commands =
        Net::TEN.map(|net| ["put", "get"].map(|verb| format!("{verb} {} {keys}", net.nid(to))));
    let jobs = commands
        .as_flattened()
        .iter()
        .map(|command| Host::start(from, command));
    let jobs = jobs.collect::<Result<Vec<_>>>()?;
    jobs.into_iter().try_for_each(|job| job.output().map(drop))
}

/// Forty new connections use all their credits at once, on a node whose LNet is slow.
fn burst(nodes: &[Node; 2]) -> Result<()> {
    ten_peers(nodes, "conns_per_peer=4")?;
    from_all(
        nodes,
        "size=12000 min_size=0 count=100 concurrency=100 delay=100",
    )?;
    for node in nodes {
        let stalls = node.read_number(&node.device_counter("send_rnr_err"))?;
        ensure!(stalls == 0, "the receiver was not ready {stalls} times");
    }
    Ok(())
}

/// The kernel's statistics add up all locks of a kind, so a kind that has a single lock must
/// stay far below one acquisition for each message.
fn locks(nodes: &[Node; 2]) -> Result<()> {
    const EACH: usize = 200;
    let transfers = 2 * Net::TEN.len() * EACH;
    ten_peers(nodes, "")?;
    from_all(nodes, "size=20000 count=16 concurrency=8")?;
    for node in nodes {
        node.write("/proc/sys/kernel/lock_stat", "1")?;
    }
    from_all(
        nodes,
        &format!("size=20000 min_size=0 count={EACH} concurrency=8"),
    )?;
    for node in nodes {
        let statistics = node.read("/proc/lock_stat")?;
        let mut narrow = 0;
        for (name, contended, taken) in statistics.lines().filter_map(driver_lock) {
            println!(
                "note: guest {}: {name}: taken {taken}, contended {contended}",
                node.number()
            );
            if NARROW_LOCKS.contains(&name) {
                narrow += 1;
            } else {
                ensure!(
                    taken < transfers / 4,
                    "{transfers} transfers took {name} {taken} times"
                );
            }
        }
        ensure!(narrow == NARROW_LOCKS.len(), "some locks are not listed");
    }
    Ok(())
}

/// The name, contentions and acquisitions in a line of `/proc/lock_stat`. A Rust lock that was
/// given no name has that of its file.
fn driver_lock(line: &str) -> Option<(&str, usize, usize)> {
    let (name, figures) = line.trim_start().rsplit_once(": ")?;
    let figure = |index| figures.split_whitespace().nth(index)?.parse().ok();
    (name.starts_with("o2ib ") || name.starts_with('/')).then_some((name, figure(1)?, figure(7)?))
}
