// SPDX-License-Identifier: GPL-2.0
//! A thread that is blocked inside LNet must delay neither closing nor other peers.

use super::both_up;
use super::host::await_held;
use crate::drills;
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Host, KIB, Net, Operation, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let blocked = |(upcall, keys)| {
        let body = move |nodes: &[Node; 2]| serve_while_blocked(nodes, keys);
        Scenario::new(format!("blocked/{upcall}"), Link::Rxe, body).needs(Need::Host)
    };
    let mut all = Vec::from(
        [
            ("parse", "block=1 size=8"),
            ("finalize", "block=2 size=65536"),
        ]
        .map(blocked),
    );
    let deletion = Scenario::new("blocked/net-del", Link::Rxe, delete_primary_network);
    all.push(deletion.own_guests("").needs(Need::Lustre));
    all
}

/// Both networks share the server's polling thread and completion queue.
fn serve_while_blocked(nodes @ [client, server]: &[Node; 2], keys: &str) -> Result<()> {
    let other_net = Net::TEN[0];
    both_up(nodes, [Ours; 2], "nscheds=1")?;
    nodes.iter().try_for_each(|node| node.add_net(other_net))?;
    let other_peer = other_net.nid(server);
    let get_from_other_peer = format!("get {other_peer} size=65536 count=20 concurrency=4");
    Host::command(client, &get_from_other_peer)?;
    let idle_qp_count = server.resource("qp")?;

    let delay = client.inputs().scaled(SETTLE + SETTLE / 5).as_millis();
    let put = format!("put {} {keys} delay={delay} wait=600000", server.nid());
    let blocked_put = Host::start(client, &put)?;
    await_held(server, 1)?;
    Host::command(client, &get_from_other_peer)?;
    // Its GET_DONE arrives behind the blocked request.
    Host::command(server, &format!("get {} size=65536 count=20", client.nid()))?;
    server.disconnect(client)?;
    server.wait_until(SETTLE, || {
        let qp_count = server.resource("qp")?;
        ensure!(
            qp_count == idle_qp_count,
            "{qp_count} QPs are left of {idle_qp_count}"
        );
        Ok(())
    })?;
    let held_count: usize = Host::command(server, "stats")?.get("held")?;
    ensure!(held_count == 1, "the above waited for the blocked upcall");
    blocked_put.within(2 * SETTLE).output().map(drop)
}

/// LNet deletes the whole peer with its primary NID, and waits for the messages on the other
/// network while it holds the mutex that the next `lnet_parse` needs.
fn delete_primary_network(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    drills::add_second_rail(nodes)?;
    a.lustre(&format!("lnetctl discover {}", b.nid()))?;
    let load = [Operation::Read, Operation::Write]
        .map(|operation| Transfer::new(operation, 64 * KIB).repeated(16, 50));
    a.lnet().start_load(a, b.end(&b.nid()), &load)?;
    for rail in Rail::ALL {
        drills::carries(a, rail)?;
    }
    a.allow_failures_between(b);
    for (node, peer) in [(a, b), (b, a)] {
        node.allow_log(&[DRIVER_PREFIX, &Net::SECOND.nid(peer)]);
    }
    a.del_net(Net::O2IB, 2 * SETTLE)?;
    let target = Net::SECOND.nid(b);
    a.wait_until(2 * SETTLE, || {
        a.lnet().start_ping(a, &target, SETTLE)?.output().map(drop)
    })
}
