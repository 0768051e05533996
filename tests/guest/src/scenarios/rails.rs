// SPDX-License-Identifier: GPL-2.0
//! Links that go down, and nodes with more than one.

use super::faults::exchange_afresh;
use super::{both_up, for_each_link};
use crate::drills;
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{KIB, Net, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("rails/state", state));
    for (name, is_reported) in [("rails/lost-link", true), ("rails/lost-silently", false)] {
        let body = move |nodes: &[Node; 2]| one_of_two(nodes, is_reported);
        all.push(Scenario::new(name, Link::Rxe, body).needs(Need::Lustre));
    }
    all.push(Scenario::new("rails/resend", Link::Rxe, resend_on_other_rail).needs(Need::Lustre));
    all.push(Scenario::new("rails/bond", Link::Rxe, bond).own_guests(""));
    all.push(Scenario::new("rails/one-subnet", Link::Rxe, one_subnet).on_one_segment());
    all.push(Scenario::new("rails/address-moves", Link::Rxe, address_moves).on_one_segment());
    all
}

/// LNet hears of each way in which a link can be down, from the start too.
fn state([node]: &[Node; 1]) -> Result<()> {
    node.report_link(false)?;
    node.up(Ours, "")?;
    node.await_state(false)?;
    node.report_link(true)?;
    node.await_state(true)?;
    let flap = |commands: [String; 2]| {
        commands
            .iter()
            .zip([false, true])
            .try_for_each(|(command, is_up)| {
                node.run(format!("ip {command}"))?;
                node.await_state(is_up)
            })
    };
    flap(["del", "add"].map(|verb| format!("address {verb} {}/25 dev eth0", node.address())))?;
    node.wait_until(SETTLE, || node.ping(node))?;
    node.disconnect(node)?;
    // After this rxe can make no more connections.
    flap(["down", "up"].map(|state| format!("link set eth0 {state}")))
}

fn one_of_two(nodes @ [a, b]: &[Node; 2], is_reported: bool) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    // A reply must take its request's rail, so with either driver every RPC in flight can be lost.
    drills::shorten_rpc_timeout(a)?;
    let moved_over = drills::rail_lost(nodes, is_reported)?;
    // By now the first rail's connections have failed.
    a.expect_log(&[DRIVER_PREFIX, "closed a connection", &b.nid()])?;
    drills::carries(a, Rail::Second)?;
    let moved_back = drills::rail_returns(nodes)?;
    println!(
        "note: 8 MiB on the other rail after {moved_over:.1?}, and on this one {moved_back:.1?} after its return"
    );
    Ok(())
}

/// The first rail drops all packets while its ARP entry is valid, and has no connection.
fn resend_on_other_rail(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    drills::add_second_rail(nodes)?;
    a.lustre(&format!("lnetctl discover {}", b.nid()))?;
    a.await_quiet()?;
    a.disconnect(b)?;
    a.allow_failures_between(b);
    b.go_silent()?;
    a.pin_neighbour(b, b.number())?;
    // LNet alternates between the rails, so one of these is first sent on the dead one.
    (0..3).try_for_each(|_| a.start_ping(b)?.within(3 * SETTLE).output().map(drop))?;
    a.expect_log(&[DRIVER_PREFIX, "cannot connect to", &b.nid()])?;
    let stats = a.lustre("lnetctl stats show")?;
    ensure!(
        !stats.contains("resend_count: 0\n"),
        "LNet resent nothing:\n{stats}"
    );
    Ok(())
}

/// The bond takes the place and the name of the first rail's interface.
fn bond(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    for node in nodes {
        node.link().delete(node, Rail::First)?;
        node.modprobe("bonding")?;
        node.run(format!(
            "for leg in 0 1; do ip link set eth$leg down name leg$leg; ip address flush leg$leg; done\n\
             ip link add eth0 mtu 9000 type bond mode active-backup miimon 100 primary leg0\n\
             for leg in 0 1; do ip link set leg$leg master eth0; done\n\
             ip address add {}/25 dev eth0; ip link set eth0 up",
            node.address()
        ))?;
        node.link().add(node, Rail::First)?;
        node.allow_log(&[DRIVER_PREFIX, "the link is down"]);
    }
    both_up(nodes, [Ours; 2], "")?;
    a.await_state(true)?;
    a.exchange(b)?;
    a.await_quiet()?;
    // The kernel replaces the device's addresses, which may end a connection.
    a.allow_failures_between(b);
    for node in nodes {
        node.run("ip link set leg0 down")?;
    }
    for node in nodes {
        node.wait_until(SETTLE, || {
            let leg = node.read("/sys/class/net/eth0/bonding/active_slave")?;
            ensure!(leg.trim() == "leg1", "the bond uses {leg}");
            Ok(())
        })?;
        node.await_state(true)?;
    }
    exchange_afresh(nodes)?;
    a.await_quiet()?;
    a.run("ip link set leg1 down")?;
    a.await_state(false)?;
    a.run("ip link set leg1 up")?;
    a.await_state(true)
}

/// Connects the nodes, and gives the first a second device to which its address can move.
pub(super) fn prepare_address_move(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.add_device(Rail::Second)?;
    for node in nodes {
        node.write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")?;
    }
    a.ping(b)?;
    nodes.iter().try_for_each(Node::await_quiet)?;
    a.allow_failures_between(b);
    Ok(())
}

/// To the driver, this is what a bond between two adapters does. rxe cannot serve a bond's leg.
fn address_moves(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    prepare_address_move(nodes)?;
    a.allow_log(&[DRIVER_PREFIX, "the link is down"]);
    let incarnation = a.record("interfaces")?.number("incarnation")?;
    let address = a.address();
    a.run(format!(
        "ip address add {address}/25 dev eth1; ip address del {address}/25 dev eth0"
    ))?;
    b.forget_neighbours()?;
    a.expect_log(&[DRIVER_PREFIX, "moving to rxe1"])?;
    a.await_state(true)?;
    (a.record("interfaces")?).expect(&format!("device=rxe1 incarnation={incarnation}"))?;
    let before = a.bytes_sent_on(Rail::Second)?;
    exchange_afresh(nodes)?;
    ensure!(
        a.bytes_sent_on(Rail::Second)? > before + 256 * KIB,
        "the traffic did not move"
    );
    Ok(())
}

/// By default either port answers ARP for both addresses. Here the wrong one always wins.
fn one_subnet(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    for (node, rail) in nodes
        .iter()
        .flat_map(|node| Rail::ALL.map(|rail| (node, rail)))
    {
        let (address, interface) = (rail.address(node.number()), rail.interface());
        node.run(format!(
            "ip address flush {interface}; ip address add {address}/24 dev {interface}"
        ))?;
    }
    // The wrong port answers ARP, so only the connect timeout, here 6 s, ends the attempt.
    both_up(nodes, [Ours; 2], "timeout=4")?;
    drills::add_second_rail(nodes)?;
    if a.inputs().lustre().is_ok() {
        // Otherwise LNet would choose the rail.
        (nodes.iter()).try_for_each(|node| node.lustre("lnetctl set discovery 0").map(drop))?;
    }
    b.write("/proc/sys/net/ipv4/conf/eth1/arp_ignore", "8")?;
    let [from, to] = [a, b].map(|node| Net::SECOND.nid(node));
    a.allow_lustre_errors();
    let ping = a.lnet().start_ping(a, &to, 100 * SETTLE)?;
    let has_worked = ping.within(4 * SETTLE).outcome()?.succeeded();
    ensure!(!has_worked, "the wrong port answered a ping");
    a.expect_log(&[DRIVER_PREFIX, &from, &to, "Cure: ", "ARP"])?;

    for (node, rail) in nodes
        .iter()
        .flat_map(|node| Rail::ALL.map(|rail| (node, rail)))
    {
        let (address, interface) = (rail.address(node.number()), rail.interface());
        let table = 100 + rail.index();
        node.run(format!(
            "cd /proc/sys/net/ipv4/conf/{interface}; echo 1 > arp_ignore; echo 2 > arp_announce\n\
             ip route add 192.0.2.0/24 dev {interface} src {address} table {table}\n\
             ip rule add from {address} table {table}; ip neighbour flush dev {interface}"
        ))?;
    }
    for net in [Net::O2IB, Net::SECOND] {
        let before = a.bytes_sent_on(net.rail)?;
        let transfers = Transfer::reads_and_writes(&[256 * KIB]);
        a.lnet().transfer(a, b.end(&net.nid(b)), &transfers)?;
        let sent = a.bytes_sent_on(net.rail)? - before;
        ensure!(sent > 256 * KIB, "{} has carried {sent} bytes", net.name);
    }
    Ok(())
}
