// SPDX-License-Identifier: GPL-2.0
//! The same fault again and again under load, so that it meets the driver in many states.

use super::faults::{LEAVING_LIMIT, exchange_afresh, recovers_from_stale};
use super::{both_up, for_each_link};
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{MIB, Net, Operation, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::Scenario;
use crate::stopwatch::timed;
use crate::vm::Rail;
use anyhow::{Result, ensure};
use std::time::Duration;

/// No guest has the hardware address that goes with this number.
const NOBODY: usize = 9;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("churn/net-del", net_del));
    all.extend(for_each_link("churn/disconnect", disconnect));
    all.extend(for_each_link("churn/flush", flush));
    // Only RoCE's connection manager follows the neighbours.
    all.push(Scenario::new("churn/neighbour", Link::Rxe, neighbour));
    all.push(Scenario::new(
        "churn/flap-during-dial",
        Link::Rxe,
        flap_during_dial,
    ));
    all
}

fn up(nodes @ [a, b]: &[Node; 2], options: &str) -> Result<()> {
    a.allow_failures_between(b);
    // A request that comes while there is no interface has no NID to be named by.
    a.allow_log(&[DRIVER_PREFIX, &b.address()]);
    both_up(nodes, [Ours; 2], options)
}

/// Runs `work` while each node floods the other. Afterwards both must be well.
fn flooded([a, b]: &[Node; 2], work: impl FnOnce() -> Result<()>) -> Result<()> {
    let floods = [a.start_flood(b)?, b.start_flood(a)?];
    work()?;
    floods
        .into_iter()
        .try_for_each(|flood| flood.kill().map(drop))?;
    recovers_from_stale(a, b)?;
    recovers_from_stale(b, a)
}

fn await_traffic(node: &Node) -> Result<()> {
    node.wait_until(4 * SETTLE, || {
        node.await_sending(Rail::First, 20_000, 4 * SETTLE)?;
        ensure!(node.connections()? > 0, "there is no connection");
        Ok(())
    })
}

fn net_del(nodes @ [a, _]: &[Node; 2]) -> Result<()> {
    up(nodes, "")?;
    a.del_net(Net::O2IB, LEAVING_LIMIT)?;
    let mut slowest = Duration::ZERO;
    let mut rounds = |count| {
        a.add_net(Net::O2IB)?;
        flooded(nodes, || {
            (0..count).try_for_each(|_| {
                await_traffic(a)?;
                slowest = slowest.max(timed(|| a.del_net(Net::O2IB, LEAVING_LIMIT))?);
                a.add_net(Net::O2IB)
            })
        })?;
        a.del_net(Net::O2IB, LEAVING_LIMIT)
    };
    rounds(2)?;
    a.keeps_its_memory(|| rounds(a.inputs().length(5, 100)))?;
    println!("note: the slowest took {slowest:.1?}");
    Ok(())
}

fn disconnect(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    up(nodes, "")?;
    flooded(nodes, || {
        (0..a.inputs().length(10, 100)).try_for_each(|_| {
            await_traffic(a)?;
            a.lnet().disconnect(a, &Net::O2IB, &b.nid())
        })
    })
}

/// Four full send queues, which share a completion queue, are flushed at once. rxe would log
/// an overflow.
fn flush(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    up(nodes, "peer_credits=32 conns_per_peer=4 nscheds=1")?;
    a.ping(b)?;
    a.await_connections(4)?;
    let writes = Transfer::new(Operation::Write, MIB).repeated(64, 1000);
    a.lnet().start_load(a, b.end(&b.nid()), &[writes])?;
    a.await_sending(Rail::First, 4 * MIB, 4 * SETTLE)?;
    b.lnet().disconnect(b, &Net::O2IB, &a.nid())?;
    recovers_from_stale(a, b)
}

/// A change of the peer's hardware address makes every id for it "unreachable", whether it is in
/// use or closing.
fn neighbour(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    up(nodes, "")?;
    for round in 0..a.inputs().length(6, 60) {
        recovers_from_stale(a, b)?;
        nodes.iter().try_for_each(Node::await_quiet)?;
        if round % 2 == 1 {
            // Its farewell is not answered, so the connection manager keeps the id.
            b.go_silent()?;
            a.lnet().disconnect(a, &Net::O2IB, &b.nid())?;
        }
        a.pin_neighbour(b, NOBODY)?;
        a.await_connections(0)?;
        a.pin_neighbour(b, b.number())?;
        b.mend()?;
    }
    a.expect_log(&[DRIVER_PREFIX, "closed a connection", "unreachable"])?;
    exchange_afresh(nodes)
}

fn flap_during_dial(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    up(nodes, "")?;
    b.go_silent()?;
    // Otherwise ARP may fail the attempt first, on a slow host.
    a.add_static_neighbor(b)?;
    let ping = a.start_ping(b)?;
    a.wait_until(SETTLE, || {
        ensure!(a.resource("qp")? > 1, "the dial has not begun");
        Ok(())
    })?;
    a.report_link(false)?;
    a.pin_neighbour(b, NOBODY)?;
    let has_worked = ping.within(SETTLE).outcome()?.succeeded();
    ensure!(!has_worked, "a silent peer answered");
    a.expect_log(&[DRIVER_PREFIX, "cannot connect", "unreachable"])?;
    a.report_link(true)?;
    a.forget_neighbours()?;
    b.mend()?;
    recovers_from_stale(a, b)?;
    a.exchange(b)
}
