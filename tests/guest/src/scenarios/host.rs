// SPDX-License-Identifier: GPL-2.0
//! What only the stand-in LNet can ask of the driver: awkward buffers, late receives and faults.

use super::{both_up, for_each_link};
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Host, HostReport};
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

/// Values of `enum lnet_msg_hstatus`.
pub mod health {
    pub const OK: u32 = 0;
    pub const LOCAL_DROPPED: u32 = 2;
    pub const LOCAL_ERROR: u32 = 5;
    pub const LOCAL_TIMEOUT: u32 = 6;
    pub const REMOTE_ERROR: u32 = 7;
    pub const REMOTE_DROPPED: u32 = 8;
    pub const REMOTE_TIMEOUT: u32 = 9;
    pub const NETWORK_TIMEOUT: u32 = 10;
}

/// Each is run as a PUT and as a GET. 1 MiB at an offset is 257 pages, one more than siw registers.
const OFFSETS: &[&str] = &[
    "size=0",
    "size=1 source_offset=4095 sink_offset=4095",
    "size=3976 source_offset=121 sink_offset=4095",
    "size=3977 source_offset=4095 sink_offset=1",
    "size=8192 source_offset=1 sink_offset=2049",
    "size=8193 source_offset=4095 sink_offset=1",
    "size=1048576 source_offset=1",
    "size=1048576 sink_offset=4095",
    "size=1048576 source_offset=1000 sink_offset=3001",
    "size=2000 source=slice sink=slice source_offset=3000 sink_offset=4000",
    "size=1048576 source=slice sink=slice source_offset=77 sink_offset=1234",
];
const GAPS: &[&str] = &[
    "size=3976 source=gaps sink=gaps count=6",
    "size=4000 source=gaps sink=gaps count=6",
    "size=100000 source=gaps count=3",
    "size=100000 sink=gaps count=3",
    "size=1000000 source=gaps sink=gaps count=2",
    "size=1048575 source=gaps sink=gaps",
];
const SHARED_PAGES: &[&str] = &[
    "size=3000 source=packed sink=packed count=4",
    "size=60000 source=packed sink=packed count=4",
];
/// The target has less than the initiator: a truncated PUT, or a short reply.
const SHORT: &[&str] = &[
    "size=2000 limit=0",
    "size=2000 limit=7",
    "size=65536 limit=0",
    "size=65536 limit=1",
    "size=65536 limit=4097 source_offset=5",
    "size=1048576 limit=70001 sink_offset=9",
    "size=200000 min_limit=0 source=gaps sink=gaps count=6",
];
const ROUTED: &[&str] = &[
    "size=100 route=router",
    "size=65536 route=router sink_offset=3",
    "size=65536 route=router limit=100",
    "size=100 route=forwarded",
    "size=600000 route=forwarded source_offset=100 sink_offset=2000",
];
/// Far more are open at once than the connection has credits.
const RANDOM: &[&str] = &[
    "size=20000 min_size=0 source=random sink=random count=100 concurrency=40",
    "size=1048576 min_size=0 source=random sink=random count=30 concurrency=12 seed=2",
];
/// Enough at once for bundles to form, which changes how a GET of these sizes is answered.
const CROWDED: &[&str] = &[
    "size=8300 min_size=3900 min_limit=0 source=random sink=random count=100 concurrency=16",
    "size=8192 count=40 concurrency=16 delay=20",
];
pub const DELAYED: &[&str] = &[
    "size=500 delay=100 count=20 concurrency=20",
    "size=20000 delay=100 count=20 concurrency=20 sink=random",
];
pub const SHAPES: [(&str, &[&str]); 7] = [
    ("offsets", OFFSETS),
    ("gaps", GAPS),
    ("shared-pages", SHARED_PAGES),
    ("short", SHORT),
    ("routed", ROUTED),
    ("random", RANDOM),
    ("crowded", CROWDED),
];

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    for (name, shapes) in SHAPES {
        all.extend(Link::ALL.map(|link| {
            Scenario::new(format!("host/{name}"), link, move |nodes: &[Node; 2]| {
                both_up(nodes, [Ours; 2], "")?;
                put_and_get(&nodes[0], &nodes[1], shapes)?;
                nodes[0].set_parameter("extensions", "0")?;
                nodes[0].disconnect(&nodes[1])?;
                put_and_get(&nodes[0], &nodes[1], shapes)
            })
        }));
    }
    all.extend(for_each_link("host/no-match", no_match));
    all.extend(for_each_link("host/delayed", delayed));
    all.extend(for_each_link("host/delayed-past-close", delayed_past_close));
    all.extend(for_each_link("host/simulated-errors", simulated_errors));
    all.extend(for_each_link("host/no-listener", no_listener));
    all.into_iter().map(|s| s.needs(Need::Host)).collect()
}

/// The host verifies lengths, data and guard bytes, and fails the command if any is wrong.
pub fn put_and_get(from: &Node, to: &Node, shapes: &[&str]) -> Result<()> {
    for shape in shapes {
        for verb in ["put", "get"] {
            Host::command(from, &format!("{verb} {} {shape}", to.nid()))?;
        }
    }
    Ok(())
}

/// Requires that the node's last command failed in this way.
pub fn failed_with(node: &Node, errno: Errno, health: u32) -> Result<HostReport> {
    let report = Host::report(node)?;
    let wanted = (-errno.raw_os_error(), health);
    ensure!(
        (report.get("status")?, report.get("health")?) == wanted,
        "status and health are not {wanted:?} in {report:?}"
    );
    Ok(report)
}

pub fn fails(node: &Node, command: &str, errno: Errno, health: u32) -> Result<HostReport> {
    Host::start(node, command)?.outcome()?;
    failed_with(node, errno, health).with_context(|| format!("`{command}`"))
}

fn counter(node: &Node, name: &str) -> Result<usize> {
    Host::command(node, "stats")?.get(name)
}

pub fn await_held(node: &Node, wanted: usize) -> Result<()> {
    node.wait_until(2 * SETTLE, || {
        let held = counter(node, "held")?;
        ensure!(held == wanted, "{held} receives are held, not {wanted}");
        Ok(())
    })
}

fn no_match(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    let to = b.nid();
    // More than the connection has credits, so each refusal must give its credit back.
    for size in [100, 65536] {
        Host::command(a, &format!("put {to} size={size} match=0 count=20"))?;
    }
    let get = format!("get {to} match=0 count=20 concurrency=20 keep_going=1");
    let by_rdma = format!("{get} size=65536");
    let report = fails(a, &by_rdma, Errno::NODATA, health::REMOTE_ERROR)?;
    ensure!(report.get::<usize>("errors")? == 20, "{report:?}");
    fails(
        a,
        &format!("{get} size=100 wait=200"),
        Errno::TIME,
        health::OK,
    )?;
    ensure!(counter(b, "served")? == 0, "a request matched");
    a.await_connections(1)?;
    a.exchange(b)
}

fn delayed(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    put_and_get(a, b, DELAYED)?;
    // These wait until the target finalizes something, and are received from inside that call.
    for request in ["put", "get"].map(|verb| format!("{verb} {}", b.nid())) {
        for size in [500, 20000] {
            let nested = counter(b, "nested")?;
            let job = Host::start(a, &format!("{request} size={size} delay=60000 nested=1"))?;
            await_held(b, 1)?;
            a.ping(b)?;
            job.output()?;
            ensure!(counter(b, "nested")? == nested + 1, "nothing was nested");
        }
    }
    Ok(())
}

/// The receive tokens outlive their connection, and are spent while its successor is at work.
fn delayed_past_close(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    let start = |(verb, size)| {
        let keys = "delay=60000 nested=1 wait=1";
        Host::start(a, &format!("{verb} {} size={size} {keys}", b.nid()))
    };
    let jobs = [("put", 500), ("get", 500), ("put", 65536), ("get", 65536)].map(start);
    await_held(b, jobs.len())?;
    b.disconnect(a)?;
    for job in jobs {
        ensure!(!job?.outcome()?.succeeded(), "an unreceived request worked");
    }
    await_held(b, 4)?;
    a.exchange(b)?;
    await_held(b, 0)?;
    let failed = counter(b, "failed")?;
    ensure!(
        (2..=4).contains(&failed),
        "{failed} receives failed; both RDMA requests must"
    );
    Ok(())
}

fn simulated_errors(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.allow_failures_between(b);
    for (verb, size, health) in [
        ("put", 100, health::LOCAL_DROPPED),
        ("get", 100, health::LOCAL_TIMEOUT),
        ("put", 65536, health::REMOTE_DROPPED),
        ("get", 65536, health::NETWORK_TIMEOUT),
    ] {
        a.ping(b)?;
        let command = format!("{verb} {} size={size} simulate={health}", b.nid());
        fails(a, &command, Errno::INVAL, health)?;
        a.await_connections(0)?;
        b.await_connections(0)?;
    }
    a.exchange(b)
}

fn no_listener([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    a.allow_failures_with(b);
    let get = format!("get {} size=65536", b.nid());
    match a.link() {
        Link::Rxe => fails(a, &get, Errno::HOSTUNREACH, health::NETWORK_TIMEOUT),
        Link::Siw => fails(a, &get, Errno::CONNREFUSED, health::REMOTE_DROPPED),
    }?;
    a.wait_until(SETTLE, || {
        ensure!(
            counter(a, "notified")? > 0,
            "LNet was not told of the dead peer"
        );
        Ok(())
    })
}
