//! Opening, keeping and closing connections when nothing goes wrong.

use super::{both_up, for_each_link, for_each_pair};
use crate::inputs::Driver::{self, Ours};
use crate::link::Link;
use crate::lnet::{KIB, Net, Transfer};
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};
use std::time::Duration;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_pair("connections/disconnect", disconnect));
    all.extend(for_each_pair("connections/four-per-peer", four_per_peer));
    all.extend(for_each_pair("connections/simultaneous", simultaneous));
    all.extend(for_each_pair(
        "connections/privileged-port",
        privileged_port,
    ));
    all.extend(for_each_link("connections/two-networks", two_networks));
    // Only rxe counts its SENDs.
    all.push(Scenario::new("connections/keepalive", Link::Rxe, keepalive));
    all.push(Scenario::new("connections/del-peer", Link::Rxe, del_peer).needs(Need::Lustre));
    all
}

/// Either end may close, and either may then dial again, with nothing logged.
fn disconnect(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    let [a, b] = nodes;
    both_up(nodes, drivers, "")?;
    for (dialler, listener, closer, other) in [(a, b, a, b), (a, b, b, a), (b, a, a, b)] {
        dialler.ping(listener)?;
        nodes.iter().try_for_each(Node::await_quiet)?;
        closer.disconnect(other)?;
    }
    a.exchange(b)
}

/// The number is the dialler's alone, and the listener must serve them all.
fn four_per_peer([a, b]: &[Node; 2], [first, second]: [Driver; 2]) -> Result<()> {
    a.load_driver(first, "")?;
    a.add_net(Net {
        conns_per_peer: Some(4),
        ..Net::O2IB
    })?;
    b.up(second, "")?;
    a.ping(b)?;
    a.await_connections(4)?;
    b.await_connections(4)?;
    let transfers = Transfer::reads_and_writes(&[KIB, 32 * KIB]);
    let transfers: Vec<_> = transfers
        .iter()
        .map(|transfer| transfer.repeated(4, 4))
        .collect();
    a.transfer(b, &transfers)?;
    b.transfer(a, &transfers)?;
    a.await_connections(4)
}

fn simultaneous(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    let [a, b] = nodes;
    both_up(nodes, drivers, "")?;
    for round in 0..3 {
        if round > 0 {
            nodes.iter().try_for_each(Node::await_quiet)?;
            a.disconnect(b)?;
        }
        // With ARP to do over a slow wire, each node has begun before the other's request lands.
        for node in nodes {
            node.impair("delay 100ms")?;
            node.forget_neighbours()?;
        }
        for ping in [a.start_ping(b)?, b.start_ping(a)?] {
            ping.output()?;
        }
        nodes.iter().try_for_each(Node::mend)?;
        // If neither gives way there are two, which is harmless.
        a.wait_until(SETTLE, || {
            let counts = [a.connections()?, b.connections()?];
            ensure!(
                counts == [1, 1] || counts == [2, 2],
                "the race left {counts:?} connections"
            );
            Ok(())
        })?;
    }
    a.exchange(b)
}

fn privileged_port([a, b]: &[Node; 2], [first, second]: [Driver; 2]) -> Result<()> {
    a.up(first, "use_privileged_port=0")?;
    b.up(second, "require_privileged_port=1")?;
    a.allow_failures_with(b);
    // The refusal comes before the request is read, so it may know only the address.
    b.allow_log(&[&a.address()]);
    b.allow_lustre_errors();
    a.ping_fails(b, SETTLE)?;
    b.await_connections(0)?;
    b.expect_log(&["privileged"])?;
    a.set_parameter("use_privileged_port", "1")?;
    a.ping(b)?;
    a.exchange(b)
}

/// The networks share a listener, which must outlive the one that made it.
fn two_networks(nodes: &[Node; 2]) -> Result<()> {
    let [a, b] = nodes;
    let nets = [
        Net::O2IB,
        Net {
            name: "o2ib1",
            ..Net::O2IB
        },
    ];
    for node in nodes {
        node.load_driver(Ours, "")?;
        if node.inputs().lustre().is_ok() {
            // Otherwise LNet learns that both NIDs are one peer's, and picks the network itself.
            node.lustre("lnetctl set discovery 0")?;
        }
        nets.iter().try_for_each(|&net| node.add_net(net))?;
    }
    for net in &nets {
        ensure!(
            a.lnet().connections(a, net)? == 0,
            "{} is connected too early",
            net.name
        );
        a.lnet().transfer(
            a,
            b.end(&net.nid(b)),
            &Transfer::reads_and_writes(&[KIB, 64 * KIB]),
        )?;
        ensure!(
            b.lnet().connections(b, net)? == 1,
            "{} has no connection of its own",
            net.name
        );
    }
    nodes.iter().try_for_each(Node::stop_traffic)?;
    nodes
        .iter()
        .try_for_each(|node| node.del_net(Net::O2IB, 2 * SETTLE))?;
    a.disconnect(b)?;
    b.ping(a)?;
    a.exchange(b)
}

fn keepalive([talker, mute]: &[Node; 2]) -> Result<()> {
    let interval = talker.inputs().scaled(Duration::from_secs(1));
    talker.up(Ours, &format!("keepalive={}", interval.as_secs()))?;
    mute.up(Ours, "keepalive=0")?;
    talker.ping(mute)?;
    mute.await_quiet()?;
    let counter = talker.device_counter("rdma_sends");
    let before = [talker.read_number(&counter)?, mute.read_number(&counter)?];
    std::thread::sleep(5 * interval);
    let sent = talker.read_number(&counter)? - before[0];
    ensure!(
        (2..=7).contains(&sent),
        "{sent} messages were sent in 5 idle intervals"
    );
    let sent = mute.read_number(&counter)? - before[1];
    ensure!(
        sent == 0,
        "keepalive=0 sent {sent} messages on an idle connection"
    );
    talker.await_connections(1)
}

fn del_peer(nodes: &[Node; 2]) -> Result<()> {
    let [a, b] = nodes;
    both_up(nodes, [Ours, Ours], "")?;
    a.ping(b)?;
    nodes.iter().try_for_each(Node::await_quiet)?;
    let peers = || a.inputs().lustre()?.list(a, &Net::O2IB, "peer_list");
    let listed = peers()?;
    ensure!(
        matches!(&listed[..], [peer] if peer.starts_with(&b.nid())),
        "peer_list: {listed:?}"
    );
    a.lustre(&format!("lctl --net o2ib del_peer {}", b.nid()))?;
    b.await_connections(0)?;
    a.wait_until(SETTLE, || {
        let listed = peers()?;
        ensure!(listed.is_empty(), "peer_list after del_peer: {listed:?}");
        Ok(())
    })?;
    a.exchange(b)
}
