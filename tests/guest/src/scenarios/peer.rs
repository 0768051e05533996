// SPDX-License-Identifier: GPL-2.0
//! The unusual but valid things that the scripted peer does.

use super::for_each_link;
use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::Host;
use crate::node::Node;
use crate::peer_bench::{Bench, printed};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

/// Also runs against C, which shows that the script expects nothing but the standard protocol.
pub fn with_both_drivers(name: &str, body: fn(&[Node; 2], Driver) -> Result<()>) -> [Scenario; 2] {
    let scenario = |driver| {
        Scenario::new(format!("{name}/{driver}"), Link::Rxe, move |nodes| {
            body(nodes, driver)
        })
    };
    [scenario(Ours), scenario(C).needs(Need::CDriver)]
}

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(with_both_drivers("peer/dialects", dialects));
    all.extend(with_both_drivers("peer/noops", noops));
    all.extend(for_each_link("peer/fragments", fragments).map(|s| s.needs(Need::Host)));
    all.into_iter().map(|s| s.needs(Need::Peer)).collect()
}

/// Each carrier, in the other byte order and with each kind of checksum, whoever dials.
fn dialects(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let bench = Bench::new(nodes, driver, "")?;
    let carriers = "get ping; get ping rdma=1 fragments=5; put ping; put ping rdma=1";
    let mut dialects = vec!["order=big", "checksum=unsigned order=big"];
    // C knows only the sum of its own compilation.
    dialects.extend((driver == Ours).then_some("checksum=signed"));
    for dialect in dialects {
        bench.run(&format!("set {dialect}; dial; {carriers}"))?;
        let listen =
            format!("set {dialect}; listen; raise ready; request; accept; serve; await done");
        bench.during(&listen, || bench.node.ping(bench.peer))?;
    }
    if bench.on_host() {
        served(&bench, "set order=big; dial", 3, "size=20000")?;
    }
    Ok(())
}

/// The return threshold of 64 must scale down to the agreed depth of 8, or the sender stalls.
fn noops(nodes: &[Node; 2], driver: Driver) -> Result<()> {
    let options = "peer_credits=128 peer_credits_hiw=64 keepalive=0";
    let bench = Bench::new(nodes, driver, options)?;
    let output = bench.run("dial queue_depth=8; put nothing count=96; noops 11")?;
    let noops = printed(&output, "noops")?;
    ensure!(noops <= 96 / 4, "{noops} NOOPs returned 96 credits");

    // C looks at idle connections only a few times in each `timeout`.
    bench.node.unload_driver()?;
    bench.node.up(driver, "keepalive=1 timeout=4")?;
    bench.run("dial; noops 2").map(drop)
}

/// The driver PUTs to the peer and GETs from it.
fn served(bench: &Bench, connect: &str, fragments: usize, shape: &str) -> Result<()> {
    let ready = if connect.contains("raise ready") {
        ""
    } else {
        "raise ready"
    };
    let script = format!("{connect}; {ready}; serve fragments={fragments}; serve; await done");
    let command = |verb| format!("{verb} {} {shape}", bench.peer.nid());
    let both = || {
        Host::command(bench.node, &command("put"))?;
        Host::command(bench.node, &command("get")).map(drop)
    };
    bench.during(&script, both).map(drop)
}

fn fragments(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    bench.run(
        "dial max_frags=257
         get test size=4000 fragments=256
         get test size=1048576 fragments=257
         get test size=100000 limit=33333 fragments=100
         put test size=100000
         put test size=100000 limit=5",
    )?;
    served(
        &bench,
        "dial",
        257,
        "size=1048576 source_offset=1 sink_offset=1",
    )?;
    served(&bench, "dial", 256, "size=300000 source=gaps sink=gaps")?;
    served(&bench, "dial", 7, "size=300000 limit=5000")?;
    // A node with 64 KiB pages takes few fragments, and must not be offered more.
    served(
        &bench,
        "dial max_frags=17",
        17,
        "size=1048576 sink_offset=9",
    )?;
    let listen = "listen; raise ready; request; reject reason=RDMA_FRAGS max_frags=17; \
                  request max_frags=17; accept";
    served(&bench, listen, 17, "size=1048576 sink_offset=9")
}
