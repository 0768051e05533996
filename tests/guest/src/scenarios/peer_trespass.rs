// SPDX-License-Identifier: GPL-2.0
//! A peer that reaches for what is not its own. Each attempt must end its connection.

use super::for_each_link;
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::Host;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::peer_bench::Bench;
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

/// Has the driver offer a sink of 48 bytes.
const OFFER: &str = "send PUT_REQ; expect PUT_ACK";

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("peer/trespass/write", write));
    all.extend(for_each_link("peer/trespass/stale-key", stale_key));
    // On iWARP a peer can read only if both ends agree to it.
    all.push(Scenario::new("peer/trespass/read", Link::Rxe, read));
    all.extend(for_each_link("peer/trespass/impostor", impostor));
    all.extend(for_each_link(
        "peer/trespass/privileged-port",
        privileged_port,
    ));
    all.into_iter().map(|s| s.needs(Need::Peer)).collect()
}

fn write(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    bench.run(&format!(
        "dial; {OFFER}; write; write offset=47; send PUT_DONE status=-5; get ping"
    ))?;
    for attempt in [
        "write offset=48",
        "write offset=-1",
        "write key=1",
        "dial; borrow; write",
    ] {
        bench.run(&format!("dial; {OFFER}; {attempt}; closed"))?;
    }
    if bench.on_host() {
        // The sink has gaps, so it is a bounce buffer, whose pages end beyond it.
        let get = format!("get {} size=20000 sink=gaps", bench.peer.nid());
        let script = "dial; raise ready; expect GET_REQ; write offset=20000; closed; await done";
        bench.during(script, || {
            Host::start(bench.node, &get)?.outcome().map(drop)
        })?;
    }
    Ok(())
}

fn stale_key(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    bench.run("dial; put ping rdma=1; write; closed")?;
    if bench.on_host() {
        let get = format!("get {} size=20000", bench.peer.nid());
        let script = "dial; raise ready; serve; await done; write; closed";
        bench.during(script, || Host::command(bench.node, &get).map(drop))?;
    }
    Ok(())
}

/// A listener can grant itself reads on the queue pair, so only the keys stand in its way.
fn read(nodes: &[Node; 2]) -> Result<()> {
    // Of `enum ibv_wc_status`: the responder's "invalid request" and "access error".
    const REFUSALS: [&str; 2] = ["status 9\n", "status 10\n"];
    let bench = Bench::new(nodes, Ours, "")?;
    let script =
        format!("listen; raise ready; request; accept reads=1; serve; await done; {OFFER}; read");
    let output = bench.during(&script, || bench.node.ping(bench.peer))?;
    ensure!(REFUSALS.iter().any(|end| output.ends_with(end)), "{output}");
    Ok(())
}

/// It asks as another NID, or for one at another address, or accepts as another.
fn impostor(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let Bench { node, peer } = bench;
    // siw may lose a reject to the close that follows it.
    let answer = "reason=FATAL lost=1";
    bench.run(&format!(
        "dial srcnid=+1; rejected {answer}; dial dstnid=+128; rejected {answer}"
    ))?;
    node.expect_log(&[
        DRIVER_PREFIX,
        &peer.address(),
        "claims to be 192.0.2.3@o2ib",
    ])?;
    node.expect_log(&[DRIVER_PREFIX, &node.address(), "asks for 192.0.2.129@o2ib"])?;
    let script = "listen; raise ready; request; accept srcnid=+1; closed; await done";
    bench.during(script, || node.ping_fails(peer, SETTLE))?;
    node.expect_log(&[DRIVER_PREFIX, "wrong NID", "192.0.2.3@o2ib"])
        .map(drop)
}

fn privileged_port(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "require_privileged_port=1")?;
    bench
        .run("set port=1024; dial; rejected reason=FATAL lost=1; set port=1023; dial; get ping")?;
    (bench.node)
        .expect_log(&[DRIVER_PREFIX, "port 1024 is unprivileged"])
        .map(drop)
}
