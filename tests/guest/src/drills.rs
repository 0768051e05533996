// SPDX-License-Identifier: GPL-2.0
//! Faults that are timed. The scenarios hold our driver to limits, and the benchmark sets C beside it.

use crate::lnet::{KIB, MIB, Net, Transfer};
use crate::node::{Node, SETTLE};
use crate::stopwatch::timed;
use crate::vm::Rail;
use anyhow::{Context, Result, ensure};
use std::thread;
use std::time::{Duration, Instant};

/// Takes two nodes that are up, and returns how long the part that matters took.
pub type Drill = fn(&[Node; 2]) -> Result<Duration>;

/// After this a drill counts as hung.
const LIMIT: Duration = Duration::from_secs(30);

fn silence([a, b]: &[Node; 2]) -> Result<()> {
    a.allow_failures_between(b);
    b.go_silent()
}

/// Until a ping fails.
pub fn silent_connected(nodes @ [a, b]: &[Node; 2]) -> Result<Duration> {
    a.ping(b)?;
    nodes.iter().try_for_each(Node::await_quiet)?;
    silence(nodes)?;
    timed(|| a.ping_fails(b, LIMIT))
}

/// The same for a first dial, when not even ARP is answered.
pub fn silent_address(nodes @ [a, b]: &[Node; 2]) -> Result<Duration> {
    silence(nodes)?;
    a.forget_neighbours()?;
    timed(|| a.ping_fails(b, LIMIT))
}

/// The same when the address resolves, and then the connection request is not answered.
pub fn silent_neighbour(nodes @ [a, b]: &[Node; 2]) -> Result<Duration> {
    silence(nodes)?;
    a.pin_neighbour(b, b.number())?;
    timed(|| a.ping_fails(b, LIMIT))
}

/// From the end of a silence until a ping works.
pub fn comes_back([a, b]: &[Node; 2]) -> Result<Duration> {
    b.mend()?;
    timed(|| a.wait_until(LIMIT, || a.ping(b)))
}

/// The same for a ping whose dial is under way.
pub fn returns_during_dial(nodes @ [a, b]: &[Node; 2]) -> Result<Duration> {
    silence(nodes)?;
    a.pin_neighbour(b, b.number())?;
    let ping = a.start_ping(b)?;
    thread::sleep(Duration::from_millis(1300));
    b.mend()?;
    timed(|| ping.within(LIMIT).output().map(drop))
}

/// Until the first node's device has been deleted under load.
pub fn device_removed([a, b]: &[Node; 2]) -> Result<Duration> {
    a.allow_failures_between(b);
    a.start_load(b)?;
    timed(|| a.link().delete(a, Rail::First))
}

/// Until the first node's network has been deleted under load.
pub fn net_deleted([a, b]: &[Node; 2]) -> Result<Duration> {
    a.allow_failures_between(b);
    a.start_load(b)?;
    timed(|| a.del_net(Net::O2IB, LIMIT))
}

/// Until the second node has gone down under load. It is booted again, with nothing loaded.
pub fn reboot([a, b]: &[Node; 2]) -> Result<Duration> {
    a.allow_failures_between(b);
    b.start_load(a)?;
    let taken = b.reboot()?;
    b.boot_again().map(|()| taken)
}

pub fn add_second_rail(nodes: &[Node; 2]) -> Result<()> {
    nodes.iter().try_for_each(|node| {
        node.add_device(Rail::Second)?;
        node.add_net(Net::SECOND)
    })
}

/// Until a rail has carried 8 MiB more.
pub fn carries(node: &Node, rail: Rail) -> Result<Duration> {
    timed(|| node.await_sending(rail, 8 * MIB, 2 * LIMIT))
}

/// From the loss of the first rail of two until the second carries the load, which is verified.
pub fn rail_lost(nodes @ [a, b]: &[Node; 2], is_reported: bool) -> Result<Duration> {
    add_second_rail(nodes)?;
    a.lustre(&format!("lnetctl discover {}", b.nid()))?;
    a.start_load(b)?;
    for rail in Rail::ALL {
        carries(a, rail)?;
    }
    a.allow_failures_between(b);
    for node in nodes {
        node.go_silent()?;
        if is_reported {
            node.report_link(false)?;
        }
    }
    carries(a, Rail::Second)
}

/// From its return until it carries the load again.
pub fn rail_returns(nodes @ [a, _]: &[Node; 2]) -> Result<Duration> {
    for node in nodes {
        node.mend()?;
        node.report_link(true)?;
    }
    carries(a, Rail::First)
}

/// By default, `lnet_selftest` waits 64 seconds for each RPC whose reply is lost.
pub fn shorten_rpc_timeout(node: &Node) -> Result<()> {
    node.modprobe("lnet_selftest")?;
    let timeout = node.inputs().scaled(SETTLE).as_secs().to_string();
    node.write("/sys/module/lnet_selftest/parameters/rpc_timeout", &timeout)
}

/// Each end's packets are lost and reordered. Until 1 MiB is verified and `length` seconds are
/// over. Transfers may fail: when rxe repeats requests it repeats registrations too, and then
/// fails the queue pair.
pub fn lossy(nodes @ [a, b]: &[Node; 2], length: u64) -> Result<Duration> {
    a.allow_failures_between(b);
    if a.inputs().lustre().is_ok() {
        shorten_rpc_timeout(a)?;
    }
    (nodes.iter()).try_for_each(|node| node.impair("loss 1% delay 1ms reorder 5%"))?;
    let transfers = Transfer::reads_and_writes(&[KIB, 6 * KIB, 100_000]).into_iter();
    let mut batches = transfers.map(|transfer| transfer.repeated(2, 8)).cycle();
    let start = Instant::now();
    let (mut verified, mut broken) = (0, 0);
    while start.elapsed().as_secs() < length || verified < MIB {
        let batch = batches.next().context("there is no batch")?;
        match a.transfer(b, &[batch]) {
            Ok(()) => verified += batch.bytes(),
            Err(error) if broken > 20 + length => return Err(error),
            Err(_) => broken += 1,
        }
    }
    let taken = start.elapsed();
    println!(
        "note: {} MiB in whole batches; {broken} were cut short",
        verified / MIB
    );
    let dropped =
        |node: &Node| node.run("tc -statistics qdisc show dev eth0 | grep -o 'dropped [0-9]*'");
    ensure!(
        dropped(a)? + &dropped(b)? != "dropped 0\n".repeat(2),
        "nothing was lost"
    );
    Ok(taken)
}
