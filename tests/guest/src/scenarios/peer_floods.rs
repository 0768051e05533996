// SPDX-License-Identifier: GPL-2.0
//! Peers that dial or reject without end, and the limits that they meet.

use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Host, Net};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::peer_bench::{Bench, printed};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};
use std::thread;
use std::time::{Duration, Instant};

pub fn all() -> Vec<Scenario> {
    let scenario = |name, body: fn(&[Node; 2]) -> Result<()>| {
        Scenario::new(format!("peer/flood/{name}"), Link::Rxe, body).needs(Need::Peer)
    };
    vec![
        scenario("rejects", rejects),
        scenario("dials", |nodes| dials(nodes, "", "accepted")),
        scenario("bad-dials", |nodes| dials(nodes, "magic=1", "reason-3")),
        scenario("interface-comes-and-goes", interface_comes_and_goes),
        scenario("early", early).needs(Need::Host),
        scenario("handshakes", handshakes),
        scenario("connections", connections).needs(Need::Host),
    ]
}

/// Runs `step` of the peer's for a while, during which the node must keep its memory and its
/// queue pairs, serve another peer (itself), and log little. Returns the output and the seconds.
fn endure(bench: &Bench, step: &str) -> Result<(String, usize)> {
    let node = bench.node;
    node.allow_log(&[DRIVER_PREFIX, &bench.peer.address()]);
    let (start, length) = (
        Instant::now(),
        Duration::from_secs(node.inputs().length(4, 180)),
    );
    let script = format!("set patience=1000; listen; raise ready; {step}");
    let output = bench.during(&script, || {
        node.ping(node)?;
        let pairs = node.resource("qp")?;
        node.keeps_its_memory(|| {
            while start.elapsed() < length {
                node.ping(node)?;
                let now = node.resource("qp")?;
                ensure!(now < pairs + 8, "{pairs} queue pairs became {now}");
                thread::sleep(Duration::from_millis(300));
            }
            Ok(())
        })?;
        node.lnet().disconnect(node, &Net::O2IB, &node.nid())
    })?;
    let seconds = start.elapsed().as_secs() as usize + 1;
    let log = node.log()?;
    let lines = log
        .iter()
        .filter(|line| line.text.starts_with(DRIVER_PREFIX))
        .count();
    // Ten in five seconds, and one to say how many were left out.
    ensure!(
        lines <= 11 * (seconds / 5 + 1),
        "{lines} lines in {seconds} s"
    );
    Ok((output, seconds))
}

fn rejects(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let flood = bench.node.start_flood(bench.peer)?;
    let (output, seconds) = endure(&bench, "reject-until done reason=FATAL")?;
    flood.kill()?;
    let rejects = printed(&output, "rejects")?;
    println!("note: {rejects} dials in {seconds} s");
    ensure!(
        (4..=10 + 4 * seconds).contains(&rejects),
        "that is no back-off"
    );
    Ok(())
}

fn dials(nodes: &[Node; 2], fields: &str, answer: &str) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let (output, seconds) = endure(&bench, &format!("dial-until done {fields}"))?;
    let count = printed(&output, answer)?;
    println!("note: {count} dials in {seconds} s");
    ensure!(count > 10 && output.lines().count() == 1, "{output}");
    Ok(())
}

/// The peer fails on any answer that is not well formed.
fn interface_comes_and_goes(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let node = bench.node;
    node.allow_log(&[DRIVER_PREFIX, &bench.peer.address()]);
    bench.run("dial dstnid=+0x100000000; rejected reason=FATAL")?;
    let output = bench.during("set patience=1000; raise ready; dial-until done", || {
        (0..node.inputs().length(5, 100)).try_for_each(|_| {
            node.del_net(Net::O2IB, SETTLE)?;
            thread::sleep(node.inputs().scaled(Duration::from_millis(100)));
            node.add_net(Net::O2IB)?;
            thread::sleep(node.inputs().scaled(Duration::from_millis(100)));
            Ok(())
        })
    })?;
    printed(&output, "accepted")?;
    printed(&output, "cm-8")?;
    bench.run("dial; get ping").map(drop)
}

/// The listener is live before LNet has finished starting the interface.
fn early(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    Host::command(bench.node, "del o2ib")?;
    let delay = bench
        .node
        .inputs()
        .scaled(Duration::from_secs(1))
        .as_millis();
    let output = bench.during("raise ready; dial-until done", || {
        Host::command(bench.node, &format!("add o2ib eth0 delay={delay}")).map(drop)
    })?;
    printed(&output, "reason-9")?;
    bench.run("dial; get ping").map(drop)
}

/// A handshake that ends makes room for another.
fn handshakes(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "timeout=4000")?;
    for (limit, parameter, cause) in [(4, "4", "max_handshakes"), (256, "0", "too many")] {
        bench.node.set_parameter("max_handshakes", parameter)?;
        let dials = "dial queue_depth=1 confirm=0; ".repeat(limit + 1);
        bench.run(&format!(
            "{dials} rejected reason=NO_RESOURCES; get ping; dial; get ping"
        ))?;
        bench
            .node
            .expect_log(&[DRIVER_PREFIX, &bench.peer.address(), cause])?;
    }
    Ok(())
}

/// It keeps the connections that it has, and other peers are served.
fn connections(nodes: &[Node; 2]) -> Result<()> {
    let bench = Bench::new(nodes, Ours, "")?;
    let dials = "dial queue_depth=1; ".repeat(513);
    let script = format!("{dials} rejected reason=NO_RESOURCES; raise ready; await done");
    bench
        .during(&script, || {
            let node = bench.node;
            node.expect_log(&[DRIVER_PREFIX, "too many connections"])?;
            node.await_connections(512)?;
            node.ping(node)?;
            node.lnet().disconnect(node, &Net::O2IB, &node.nid())
        })
        .map(drop)
}
