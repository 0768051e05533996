//! The driver as an LNet router between two devices.

use super::traffic;
use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::{Counter, Net, Transfer};
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::routes;
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let cases = [
        (Ours, Ours, Link::Rxe, Need::Lustre),
        (Ours, Ours, Link::Siw, Need::Lustre),
        (C, Ours, Link::Rxe, Need::CDriver),
        (Ours, C, Link::Rxe, Need::CDriver),
    ];
    let scenario = |(ends, router, link, need)| {
        let name = format!("routing/{ends}-{router}-{ends}");
        Scenario::new(name, link, move |nodes| route(nodes, ends, router)).needs(need)
    };
    let mut all = Vec::from(cases.map(scenario));
    let detour = Scenario::new("routing/same-network", Link::Rxe, route_within_network);
    all.push(detour.needs(Need::Lustre));
    all
}

fn route(nodes @ [router, near, far]: &[Node; 3], ends: Driver, middle: Driver) -> Result<()> {
    for (node, driver) in nodes.iter().zip([middle, ends, ends]) {
        node.load_driver(driver, "")?;
    }
    routes::join(nodes)?;
    near.ping(far)?;
    let transfers = [traffic::sizes(), traffic::offsets()].concat();
    near.transfer(far, &transfers)?;
    far.transfer(near, &transfers)?;

    let routed = Counter::BytesRouted.parse(&router.read(Counter::FILE)?)?;
    let moved = 2 * transfers.iter().map(Transfer::bytes).sum::<usize>();
    ensure!(
        routed >= moved,
        "the router forwarded {routed} of {moved} bytes"
    );

    // From here LNet will complain of routes and peers that outlive their networks.
    for node in [router, near, far] {
        node.check_log()?;
        node.allow_log(&["LNetError", "(router.c:"]);
        node.allow_log(&["LNetError", "(lib-move.c:"]);
        node.allow_log(&["LNetError", "gone from up to down"]);
    }
    // The ends go first, or they would dial a router that has gone.
    for node in [near, far] {
        // The router will try to tell them of each network that it loses.
        router.allow_log(&[DRIVER_PREFIX, &node.nid()]);
        node.stop_traffic()?;
        node.unload_driver()?;
    }
    Ok(())
}

/// The server's second link is down, so the router forwards to its NID on the client's network.
fn route_within_network(nodes @ [router, client, server]: &[Node; 3]) -> Result<()> {
    for node in nodes {
        node.load_driver(Ours, "")?;
        node.allow_lustre_errors();
    }
    client.lustre("lnetctl set discovery 0")?;
    routes::start_forwarding(router)?;
    nodes.iter().try_for_each(|node| node.add_net(Net::O2IB))?;
    for node in [router, server] {
        node.add_device(Rail::Second)?;
        node.add_net(Net::SECOND)?;
    }
    server.allow_log(&[DRIVER_PREFIX, "the link is down"]);
    server.run("ip link set eth1 mode dormant state dormant")?;
    server.expect_log(&[DRIVER_PREFIX, "the link is down"])?;
    router.lustre(&format!("lnetctl discover {}", server.nid()))?;
    let gateway = router.nid();
    client.lustre(&format!(
        "lnetctl route add --net o2ib1 --gateway {gateway}"
    ))?;
    let target = Net::SECOND.nid(server);
    let ping = || client.lnet().start_ping(client, &target, SETTLE)?.output();
    client.wait_until(2 * SETTLE, ping)?;
    (0..6).try_for_each(|_| ping().map(drop))?;
    // The last one is counted only once its send has completed.
    let routed_count = Counter::MessagesRouted.parse(&router.read(Counter::FILE)?)?;
    ensure!(
        routed_count >= 6,
        "the router forwarded {routed_count} messages"
    );
    server.run("ip link set eth1 mode default state up")?;
    for node in nodes {
        node.check_log()?;
        node.allow_log(&[DRIVER_PREFIX, "no listener"]);
    }
    Ok(())
}
