// SPDX-License-Identifier: GPL-2.0
//! Rejects in both directions, and peers that stall or race.

use super::host::{failed_with, fails, health};
use super::peer::with_both_drivers;
use crate::inputs::Driver::{self, Ours};
use crate::link::Link;
use crate::lnet::Host;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::peer_bench::{Bench, printed};
use crate::scenario::{Need, Scenario};
use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use std::time::{Duration, Instant};

/// A fault in a CONNREQ, and the reject that it earns.
const BAD_REQUESTS: &[(&str, &str)] = &[
    ("queue_depth=9", "reason=MSG_QUEUE_SIZE queue_depth=8"),
    ("max_frags=258", "reason=RDMA_FRAGS max_frags=257"),
    ("dststamp=1", "reason=CONN_STALE"),
    ("dstnid=+0x100000000", "reason=FATAL"),
    ("max_msg_size=4097", "reason=FATAL"),
    ("magic=0x45726963", "reason=FATAL"),
    ("version=0x13", "reason=FATAL version=0x12"),
    ("type=0xc1", "reason=FATAL"),
    ("nob=55", "reason=FATAL"),
    ("cksum=1", "reason=FATAL"),
];
/// C lets these in.
const BAD_REQUESTS_FOR_OURS: &[&str] = &["version=0x11", "queue_depth=0", "max_frags=0"];

/// A reject, and what the next request must hold. The limits only fall, so it does not matter
/// whether the driver remembers them.
const RETRIED: &[(&str, &str)] = &[
    ("reject reason=CONN_RACE", ""),
    ("reject reason=CONN_RACE magic=0x45726963", ""),
    ("reject reason=CONN_UNCOMPAT", "version=0x12"),
    ("set stamp=42; reject reason=CONN_STALE", "dststamp=42"),
    ("reject reason=RDMA_FRAGS max_frags=32", "max_frags=32"),
    (
        "set order=big; reject reason=MSG_QUEUE_SIZE queue_depth=4",
        "queue_depth=4",
    ),
];
const FINAL: &[&str] = &[
    "reason=NO_RESOURCES",
    "reason=FATAL",
    "reason=INVALID_SRV_ID",
    "reason=EARLY",
    "reason=77",
    "reason=RDMA_FRAGS max_frags=258",
    "reason=MSG_QUEUE_SIZE queue_depth=8",
    "reason=CONN_RACE magic=1",
];
const BAD_CONNACKS: &[&str] = &[
    "queue_depth=+1",
    "max_frags=+1",
    "max_msg_size=4097",
    "dststamp=+1",
    "version=0x11",
];

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(with_both_drivers("peer/bad-requests", bad_requests));
    all.extend(with_both_drivers("peer/rejects/retried", retried));
    all.extend(with_both_drivers("peer/rejects/final", final_rejects));
    all.extend(with_both_drivers("peer/bad-connacks", bad_connacks));
    all.push(Scenario::new(
        "peer/rejects/retried",
        Link::Siw,
        retried_on_iwarp,
    ));
    all.push(Scenario::new(
        "peer/rejects/endless",
        Link::Rxe,
        endless_rejects,
    ));
    all.push(Scenario::new("peer/never-answers", Link::Rxe, never_answers).needs(Need::Host));
    all.push(Scenario::new("peer/slow-to-accept", Link::Rxe, slow_to_accept).needs(Need::Host));
    for (name, body) in [
        ("peer/rejects/late", late_rejects as fn(&_) -> _),
        ("peer/rejects/remembered", remembered),
        ("peer/race", race),
        ("peer/lost-confirmation", lost_confirmation),
    ] {
        all.push(Scenario::new(name, Link::Rxe, body));
    }
    all.into_iter().map(|s| s.needs(Need::Peer)).collect()
}

fn bad_requests(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let bench = Bench::new(nodes, driver, "")?;
    // A request that cannot be parsed has no NID to be named by.
    bench
        .node
        .allow_log(&[DRIVER_PREFIX, &bench.peer.address()]);
    let mut cases = BAD_REQUESTS.to_vec();
    if driver == Ours {
        cases.extend(
            BAD_REQUESTS_FOR_OURS
                .iter()
                .map(|&fault| (fault, "reason=FATAL")),
        );
    }
    let steps = |(fault, reject)| format!("dial {fault}; rejected {reject}; ");
    let script: String = cases.into_iter().map(steps).collect();
    bench.run(&format!("{script} dial max_frags=256; get ping"))?;
    // A restarted node loses its old connection. C also refuses its first request.
    let restart = match driver {
        Ours => "dial; switch; closed",
        _ => "dial; rejected reason=CONN_STALE; closed; dial",
    };
    bench
        .run(&format!(
            "dial; get ping; set stamp=42; {restart}; get ping"
        ))
        .map(drop)
}

fn retried(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let bench = Bench::new(nodes, driver, "")?;
    let mut first = match driver {
        Ours => "queue_depth=8 max_frags=256 dststamp=0",
        _ => "queue_depth=8 max_frags=257 dststamp=0",
    };
    for (reject, second) in RETRIED {
        let script = format!(
            "listen; raise ready; request {first}; {reject}; request {second}; accept; serve; await done"
        );
        bench.during(&script, || bench.node.ping(bench.peer))?;
        first = "";
    }
    Ok(())
}

/// siw reports a reject as a reset, and loses its payload if the close is seen first. Either way
/// the driver must dial again, but what it then asks for is not certain.
fn retried_on_iwarp(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let script = "listen; raise ready; request; reject reason=CONN_RACE; \
                  request; reject reason=CONN_STALE; request; accept; serve; await done";
    bench
        .during(script, || bench.node.ping(bench.peer))
        .map(drop)
}

/// The ping must fail soon, with no second dial. The wait for one outlasts any back-off.
fn refused(bench: &Bench, answer: &str, errno: Errno, health: u32) -> Result<()> {
    let script = format!("listen; raise ready; request; {answer}; await done; no-request ms=250");
    let ping = || {
        bench.node.ping_fails(bench.peer, SETTLE)?;
        if bench.on_host() {
            failed_with(bench.node, errno, health)?;
        }
        Ok(())
    };
    bench.during(&script, ping).map(drop)
}

fn final_rejects(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let bench = Bench::new(nodes, driver, "")?;
    FINAL.iter().try_for_each(|fields| {
        let reject = format!("reject {fields}");
        refused(&bench, &reject, Errno::CONNREFUSED, health::REMOTE_DROPPED)
    })
}

fn bad_connacks(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let bench = Bench::new(nodes, driver, "")?;
    BAD_CONNACKS.iter().try_for_each(|fields| {
        let accept = format!("accept {fields}; closed");
        refused(&bench, &accept, Errno::CONNABORTED, health::LOCAL_ERROR)
    })
}

/// With this `timeout`, all attempts together get 16 s.
fn endless_rejects(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "timeout=4")?;
    let script = "set patience=60; listen; raise ready; reject-until done reason=CONN_RACE";
    let output = bench.during(script, || {
        let start = Instant::now();
        bench.node.ping_fails(bench.peer, Duration::from_secs(18))?;
        let taken = start.elapsed();
        ensure!(
            taken > Duration::from_secs(15),
            "it gave up after {taken:?}"
        );
        Ok(())
    })?;
    // Without back-off there are hundreds.
    let rejects = printed(&output, "rejects")?;
    ensure!(
        (3..=90).contains(&rejects),
        "the driver dialled {rejects} times"
    );
    Ok(())
}

/// The peer's device takes the messages, but the peer returns neither answers nor credits.
fn never_answers(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "timeout=2")?;
    let to = bench.peer.nid();
    for (command, health) in [
        (format!("put {to} size=65536"), health::REMOTE_TIMEOUT),
        (
            format!("put {to} size=8 match=0 count=9"),
            health::LOCAL_TIMEOUT,
        ),
    ] {
        let script = "listen; raise ready; request; accept; await done; closed";
        bench.during(script, || {
            let report = fails(bench.node, &command, Errno::CONNABORTED, health)?;
            let taken = Duration::from_millis(report.get("ms").context("no duration")?);
            let window =
                Duration::from_millis(2900)..bench.node.inputs().scaled(Duration::from_secs(5));
            ensure!(window.contains(&taken), "it failed after {taken:?}");
            Ok(())
        })?;
    }
    Ok(())
}

/// The peer's kernel answers ARP while its listener takes longer than a silent peer is given.
fn slow_to_accept(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let script =
        "listen; raise ready; request; no-request ms=7000; accept; expect IMMEDIATE; await done";
    let put = format!("put {} size=8 match=0", bench.peer.nid());
    bench
        .during(script, || Host::command(bench.node, &put).map(drop))
        .map(drop)
}

/// Sixteen dials time out after 6 s, and their rejects come just before, during and after that.
/// An early reject starts another attempt, so the ping fails only within the 16 s of all attempts.
fn late_rejects(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "timeout=4 conns_per_peer=16")?;
    let script = "set patience=60; listen; raise ready; reject-late ms=5850 every=20 reason=CONN_RACE; await done";
    let output = bench.during(script, || {
        bench.node.ping_fails(bench.peer, Duration::from_secs(18))?;
        if bench.on_host() {
            failed_with(bench.node, Errno::NETDOWN, health::LOCAL_DROPPED)?;
        }
        Ok(())
    })?;
    ensure!(printed(&output, "requests")? == 16, "{output}");
    Ok(())
}

/// A second connection asks for the agreed limits at once, until the peer restarts.
fn remembered(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    for dials in [
        "request queue_depth=8; reject reason=MSG_QUEUE_SIZE queue_depth=4; request queue_depth=4",
        "request queue_depth=4",
        "request queue_depth=4; set stamp=42; reject reason=CONN_STALE; request queue_depth=8",
    ] {
        let script = format!("listen; raise ready; {dials}; accept; serve; await done");
        bench.during(&script, || bench.node.ping(bench.peer))?;
    }
    Ok(())
}

/// The node has the higher NID. Each side in turn has a dial that never ends.
fn race([peer, node]: &[Node; 2]) -> Result<()> {
    let bench = Bench::between(node, peer, Ours, "timeout=400")?;
    let refused = "dial; rejected reason=CONN_RACE; ".repeat(20);
    let refusing = "request; reject reason=CONN_RACE; ".repeat(20);
    for steps in [
        format!("request; {refused} dial"),
        format!("{refusing} request; accept"),
    ] {
        let script = format!("listen; raise ready; {steps}; serve; await done");
        bench.during(&script, || node.ping(peer))?;
        // The abandoned dial ends as the peer exits, and is held against it for a moment.
        node.await_quiet()?;
    }
    Ok(())
}

/// The last packet of the handshake never comes, so only the data can complete it.
fn lost_confirmation(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let script = "dial confirm=0; send GET_REQ cookie=1; send GET_REQ cookie=2; \
                  expect GET_DONE cookie=1; expect GET_DONE cookie=2; get ping";
    bench.run(script).map(drop)
}
