// SPDX-License-Identifier: GPL-2.0
//! A guest that is broken in each way that `o2ibctl doctor` knows. `install/other-stack` has the
//! findings about the installed modules.

use super::{both_up, for_each_link};
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Context, Result};

pub fn all() -> Vec<Scenario> {
    let lasting = |name, body: fn(&[Node; 1]) -> Result<()>| {
        Scenario::new(format!("ctl/doctor/{name}"), Link::Rxe, body).own_guests("")
    };
    let mut all = Vec::from(for_each_link("ctl/doctor/healthy", healthy));
    all.extend([
        Scenario::new("ctl/doctor/no-device", Link::Rxe, no_device),
        Scenario::new("ctl/doctor/options", Link::Rxe, options),
        Scenario::new("ctl/doctor/peer-mtu", Link::Rxe, peer_mtu).own_guests(""),
        lasting("port", port),
        lasting("path-mtu", path_mtu),
        lasting("one-subnet", one_subnet),
    ]);
    all.into_iter()
        .map(|scenario| scenario.needs(Need::Peer))
        .collect()
}

fn comes_to(node: &Node, checks: &[&str]) -> Result<()> {
    node.wait_until(SETTLE, || node.diagnosis("", checks).map(drop))
}

fn healthy([a, b]: &[Node; 2]) -> Result<()> {
    a.diagnosis("", &["driver"])?;
    a.up(Ours, "")?;
    a.diagnosis("", &[])?;
    a.diagnosis(&b.nid(), &["unreachable"])?;
    b.up(Ours, "")?;
    a.ping(b)?;
    a.diagnosis(&b.nid(), &[]).map(drop)
}

fn no_device([node]: &[Node; 1]) -> Result<()> {
    node.up(Ours, "")?;
    node.diagnosis("192.0.2.200", &["no-device"])?;
    node.allow_log(&[DRIVER_PREFIX, "the RDMA device is gone"]);
    node.link().delete(node, Rail::First)?;
    node.diagnosis("", &["no-device"])?;
    // Another device does not serve the interface.
    node.add_device(Rail::Second)?;
    node.diagnosis("", &["no-device"])?;
    node.link().add(node, Rail::First)?;
    node.await_state(true)?;
    comes_to(node, &[])
}

fn options([node]: &[Node; 1]) -> Result<()> {
    node.up(Ours, "")?;
    let site = "# Ours\\noptions ko2iblnd peer-credits=0x20 \\\\\\n\\tcredits=64 # many\\n";
    node.run(format!(
        "mkdir -p options; printf '{site}' > options/a.conf"
    ))?;
    node.diagnosis("", &[])?;
    node.run("echo options ko2iblnd peer_credits=128 > options/b.conf")?;
    node.diagnosis("", &["options", "options"])?;
    node.run("rm -r options").map(drop)
}

fn peer_mtu(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    b.run("ip link set eth0 mtu 1500")?;
    both_up(nodes, [Ours; 2], "")?;
    b.allow_failures_with(a);
    a.ping(b)?;
    b.diagnosis("", &["mtu"])?;
    b.await_quiet()?;
    b.disconnect(a)?;
    b.diagnosis("", &[])?;
    b.run("echo options ko2iblnd ib_mtu=4096 > options/a.conf")?;
    b.diagnosis("", &["mtu"]).map(drop)
}

/// Addresses that nothing is sent to fill the table of GIDs.
fn port([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "")?;
    node.run("ip address flush eth0")?;
    comes_to(node, &["no-address"])?;
    node.allow_log(&["unable to add gid"]);
    node.run(
        "echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6\n\
         seq -f 'address add 2001:db8::%g/128 dev eth0 nodad' 1024 | ip -batch -\n\
         ip address add 192.0.2.1/25 dev eth0",
    )?;
    node.diagnosis("", &["no-gid"])?;
    node.run("ip link set eth0 down")?;
    comes_to(node, &["port-down"])
}

/// Unlike the guests' wire, a veth drops what is too large for its far end.
fn path_mtu([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "")?;
    node.run(
        "ip address flush eth1; unshare -n sleep 600 & far=$!\n\
         while [ /proc/$far/ns/net -ef /proc/1/ns/net ]; do sleep 0.1; done\n\
         echo $far > far; ip link add near mtu 9000 type veth peer name far mtu 9000 netns $far\n\
         ip address add 192.0.2.201/28 dev near; ip link set near up\n\
         nsenter -n -t $far sh -c 'ip address add 192.0.2.202/28 dev far; ip link set far up'\n\
         rdma link add rxe_near type rxe netdev near",
    )?;
    comes_to(node, &[])?;
    node.diagnosis("192.0.2.202", &["unreachable"])?;
    node.run("nsenter -n -t $(cat far) ip link set far mtu 1500")?;
    node.diagnosis("192.0.2.202", &["mtu", "unreachable"])
        .map(drop)
}

/// The cures are commands, and they work.
fn one_subnet([node]: &[Node; 1]) -> Result<()> {
    node.load_driver(Ours, "")?;
    node.add_device(Rail::Second)?;
    node.run("ip address flush eth1; ip address add 192.0.2.101/25 dev eth1")?;
    let checks = ["loose-arp", "loose-arp", "no-source-route"];
    let report = node.wait_until(SETTLE, || node.diagnosis("", &checks))?;
    for place in 0..checks.len() {
        node.run(
            report["findings"][place]["cure"]
                .as_str()
                .context("no cure")?,
        )?;
    }
    node.diagnosis("", &[]).map(drop)
}
