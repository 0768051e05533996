// SPDX-License-Identifier: GPL-2.0
//! Common mistakes, and the lines that explain them.

use super::both_up;
use crate::drills;
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::Net;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::vm::Rail;
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    let scenario = |name, body: fn(&[Node; 2]) -> Result<()>| {
        Scenario::new(format!("explain/{name}"), Link::Rxe, body)
    };
    vec![
        scenario("no-listener", no_listener),
        scenario("no-route", no_route),
        scenario("address-removed", explain_removed_address)
            .own_guests("")
            .needs(Need::Host),
        scenario("wrong-network", wrong_network),
        scenario("depth", depth),
        scenario("privileged-port", privileged_port),
        scenario("mtu", mtu).own_guests(""),
        scenario("retries", retries),
        scenario("device-gone", device_gone),
        scenario("settings", settings),
        scenario("ipv6", ipv6).own_guests("").needs(Need::Lustre),
    ]
}

/// One line has both NIDs, the cause and the cure, and `lctl dk` has it too.
pub fn explains(node: &Node, peer: &str, cause: &str, cure: &str) -> Result<()> {
    node.allow_lustre_errors();
    node.allow_log(&[DRIVER_PREFIX, peer]);
    let line = node.expect_log(&[DRIVER_PREFIX, &node.nid(), peer, cause, "Cure: ", cure])?;
    if node.inputs().lustre().is_ok() {
        let (text, dumped) = (
            line.text.trim_start_matches(DRIVER_PREFIX),
            node.lustre("unshare -m sh -c 'mount -t tmpfs dump /tmp; lctl dk'")?,
        );
        ensure!(dumped.contains(text), "lctl dk lacks `{text}`:\n{dumped}");
    }
    Ok(())
}

fn no_listener([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    a.ping_fails(b, SETTLE)?;
    explains(a, &b.nid(), "no listener", "LNet is up")
}

/// The address is outside the interface's subnet, and nobody has it.
fn no_route([a, _]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    let nid = "192.0.2.200@o2ib";
    let outcome = a.lnet().start_ping(a, nid, 4 * SETTLE)?.outcome()?;
    ensure!(!outcome.succeeded(), "the ping worked");
    explains(a, nid, "cannot resolve the address", "subnet")
}

fn explain_removed_address(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.allow_log(&[DRIVER_PREFIX, "the link is down"]);
    a.run(format!("ip address del {}/25 dev eth0", a.address()))?;
    a.ping_fails(b, SETTLE)?;
    explains(a, &b.nid(), "has the local address", "add the address")
}

fn wrong_network([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    b.load_driver(Ours, "")?;
    b.add_net(Net {
        name: "o2ib1",
        ..Net::O2IB
    })?;
    let nid = Net::O2IB.nid(b);
    let outcome = a.lnet().start_ping(a, &nid, 4 * SETTLE)?.outcome()?;
    ensure!(!outcome.succeeded(), "the ping worked");
    explains(a, &nid, "rejected", "has this network")?;
    explains(b, &a.nid(), &format!("it asks for {nid}"), "network number")
}

fn depth([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "peer_credits=32")?;
    b.up(Ours, "")?;
    a.ping(b)?;
    explains(a, &b.nid(), "the queue depth is 8, not 32", "peer_credits")
}

fn privileged_port([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "use_privileged_port=0")?;
    b.up(Ours, "require_privileged_port=1")?;
    a.ping_fails(b, SETTLE)?;
    explains(a, &b.nid(), "rejected", "require_privileged_port")?;
    explains(b, &a.nid(), "is unprivileged", "use_privileged_port=1")
}

fn mtu(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    b.run("ip link set eth0 mtu 1500")?;
    both_up(nodes, [Ours; 2], "")?;
    a.ping(b)?;
    explains(
        b,
        &a.nid(),
        "its MTU is 4096 and this port's 1024",
        "same MTU",
    )
}

fn retries(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    drills::silent_connected(nodes)?;
    explains(a, &b.nid(), "retries exceeded", "MTU")
}

fn device_gone(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    both_up(nodes, [Ours; 2], "")?;
    a.ping(b)?;
    b.allow_failures_with(a);
    a.link().delete(a, Rail::First)?;
    a.expect_log(&[
        DRIVER_PREFIX,
        &format!("{}: the RDMA device is gone", a.address()),
    ])?;
    explains(a, &b.nid(), "the RDMA device is gone", "driver")?;
    a.link().add(a, Rail::First)?;
    a.await_state(true)
}

/// Each value that cannot hold is named once, and no other.
fn settings([a, _]: &[Node; 2]) -> Result<()> {
    for (options, expected) in [
        ("", &[][..]),
        (
            "peer_credits=32 peer_credits_hiw=16 concurrent_sends=64 nscheds=1 ib_mtu=1024",
            &[],
        ),
        (
            "peer_credits=4 peer_credits_hiw=30 concurrent_sends=2 retry_count=9 conns_per_peer=200",
            &[
                "retry_count=9 is taken as 7",
                "peer_credits=4 is taken as 8",
                "peer_credits_hiw=30 is taken as 7",
                "concurrent_sends=2 is taken as 4",
                "conns_per_peer=200 is taken as 127",
            ],
        ),
        ("nscheds=99", &["nscheds=99 is taken as "]),
    ] {
        a.check_log()?;
        a.forget_log()?;
        a.up(Ours, options)?;
        let lines = a
            .log()?
            .into_iter()
            .filter(|line| line.text.contains(" is taken as "));
        let lines = Vec::from_iter(lines.map(|line| line.text));
        let agree = |(line, words): (&String, &&str)| line.contains(words);
        ensure!(
            lines.len() == expected.len() && lines.iter().zip(expected).all(agree),
            "`{options}` gave {lines:#?}"
        );
        a.unload_driver()?;
    }
    Ok(())
}

fn ipv6([a, _]: &[Node; 2]) -> Result<()> {
    a.run("ip address flush eth0; echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6\nip address add 2001:db8::1/64 dev eth0 nodad")?;
    a.load_driver(Ours, "")?;
    a.allow_lustre_errors();
    ensure!(!a.try_add_net(Net::O2IB)?.succeeded(), "it was accepted");
    a.expect_log(&[DRIVER_PREFIX, "eth0", "needs an IPv4 address"])
        .map(drop)
}
