// SPDX-License-Identifier: GPL-2.0
//! Two networks, joined by an LNet router with a device on each.

use crate::lnet::Net;
use crate::node::{Node, SETTLE};
use anyhow::{Result, ensure};

const NEAR: Net = Net::O2IB;
const FAR: Net = Net::SECOND;

/// Adds the networks and the routes to nodes whose drivers are loaded.
pub fn join([router, near, far]: &[Node; 3]) -> Result<()> {
    router.add_device(FAR.rail)?;
    start_forwarding(router)?;
    router.add_net(NEAR)?;
    router.add_net(FAR)?;
    far.add_device(FAR.rail)?;
    for (node, own, other) in [(near, NEAR, FAR), (far, FAR, NEAR)] {
        node.add_net(own)?;
        let gateway = own.nid(router);
        node.lustre(&format!(
            "lnetctl route add --hop 1 --net {} --gateway {gateway}",
            other.name
        ))?;
        node.wait_until(SETTLE, || {
            let routes = node.lustre("lnetctl route show --verbose")?;
            ensure!(routes.contains("state: up"), "the route is down:\n{routes}");
            Ok(())
        })?;
    }
    Ok(())
}

/// LNet holds back for the sum of two parameters, 110 s by default. They must not stay short:
/// a router also marks an interface down when it has been idle that long.
pub fn start_forwarding(router: &Node) -> Result<()> {
    let set_waits = |seconds| {
        ["alive_router_check_interval", "router_ping_timeout"]
            .iter()
            .try_for_each(|name| {
                router.write(&format!("/sys/module/lnet/parameters/{name}"), seconds)
            })
    };
    set_waits("1")?;
    router.lustre("lnetctl set routing 1")?;
    router.wait_until(2 * SETTLE, || {
        let state = router.run("head -n 1 /sys/kernel/debug/lnet/routes")?;
        ensure!(state.contains("enabled"), "LNet says: {state}");
        Ok(())
    })?;
    set_waits("600")
}
