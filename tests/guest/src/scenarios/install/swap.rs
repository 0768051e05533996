// SPDX-License-Identifier: GPL-2.0
//! `ko2iblnd-select --now` on Lustre's LNet. `tests/swap` covers a failure at each step.

use super::{MODULES, expect_exit, install_built, install_lustre, is_loaded, select};
use crate::inputs::Driver::Ours;
use crate::lnet::Net;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, PARAMETERS, SETTLE};
use crate::scenarios::faults::recovers_from_stale;
use crate::vm::{Rail, quote};
use anyhow::{Result, ensure};

/// Everything that a swap must keep, without counters. It does not use the selector's parser.
fn read_settings(node: &Node) -> Result<String> {
    node.lustre(&format!(
        "lctl list_nids\n\
         lnetctl net show -v 4 | grep -Ev '_count|put:|get:|reply:|ack:|hello:|next_ping|dropped|aborted|no route|timeouts|error:'\n\
         lnetctl route show -v | grep -Ev 'state:|type:' | paste - - - - | sort\n\
         lnetctl udsp show; lnetctl global show\n\
         for nid in $(cat /run/peers 2>/dev/null); do\n\
           lnetctl peer show --nid $nid -v 4 | grep -E 'nid|NID|Multi|priority|health value'\n\
           state=$(lnetctl peer show --nid $nid -v 3 | sed -n 's/.*peer state: //p')\n\
           echo configured and locked: $((state & 0x100008))\n\
         done\n\
         cd {PARAMETERS}; grep '' timeout keepalive peer_credits peer_credits_hiw service"
    ))
}

fn expect_settings(node: &Node, driver: &str, expected: &str) -> Result<()> {
    is_loaded(node, driver)?;
    let actual = read_settings(node)?;
    ensure!(actual == expected, "{expected}\nbecame\n{actual}");
    Ok(())
}

/// Adds o2ib with zeros as settings, and tcp after it.
fn add_networks(node: &Node) -> Result<()> {
    let socklnd = quote(&node.inputs().lustre()?.socklnd);
    node.add_net_unaided(Net::O2IB)?;
    node.lustre(&format!(
        "insmod {socklnd}\n\
         lnetctl net del --net o2ib\n\
         add() {{ lnetctl net add --skip-mr-route-setup \"$@\"; }}\n\
         add --net o2ib --if eth0 --peer-timeout 0 --tos 0 --peer-credits 32 --credits 300 --cpt [0]\n\
         add --net tcp --if eth0 --peer-timeout 0 --tos 0 --conns-per-peer 3"
    ))
    .map(drop)
}

fn delete_tcp(node: &Node) -> Result<()> {
    node.lustre("lnetctl net del --net tcp; rmmod ksocklnd")
        .map(drop)
}

pub fn swap_under_traffic([peer, node]: &[Node; 2]) -> Result<()> {
    peer.up(Ours, "")?;
    node.allow_failures_between(peer);
    install_lustre(node)?;
    node.add_net_unaided(Net {
        conns_per_peer: Some(2),
        ..Net::O2IB
    })?;
    let gateway = peer.nid();
    node.lustre(&format!(
        "lnetctl route add --net o2ib9 --gateway {gateway}"
    ))?;
    let export_settings = || node.lustre("lnetctl export --backup | sed '/^peer:/,$d'");
    node.wait_until(SETTLE, || node.ping(peer))?;
    peer.ping(node)?;
    let before = export_settings()?;
    install_built(node, node.inputs())?;
    select(node, "rust", "rust")?;
    is_loaded(node, "c")?;
    for driver in ["rust", "c"] {
        node.lustre(&format!("ko2iblnd-select {driver} --now"))?;
        is_loaded(node, driver)?;
        recovers_from_stale(node, peer)?;
        let after = export_settings()?;
        ensure!(after == before, "{before}\nbecame\n{after}");
    }
    node.exchange(peer)
}

pub fn compare_settings([node]: &[Node; 1]) -> Result<()> {
    // The gateway and the configured peers do not exist.
    node.allow_lustre_errors();
    node.allow_log(&[DRIVER_PREFIX, "cannot connect"]);
    node.add_device(Rail::Second)?;
    install_lustre(node)?;
    add_networks(node)?;
    let gateway = "192.0.2.40@o2ib";
    // With a health sensitivity of 0, health values do not change by themselves.
    node.lustre(&format!(
        "lnetctl set health_sensitivity 0\n\
         lnetctl net add --skip-mr-route-setup --net o2ib --if eth1 --conns-per-peer 2 --tos 8\n\
         lnetctl route add --net o2ib9 --gateway {gateway} --hop 2 --priority 3\n\
         lnetctl route add --net o2ib8 --gateway {gateway} --hop 1\n\
         lnetctl peer add --prim_nid 192.0.2.50@o2ib --nid 192.0.2.51@o2ib,192.0.2.50@tcp --lock_prim\n\
         lnetctl peer add --prim_nid 192.0.2.60@o2ib7 --nid 192.0.2.60@o2ib\n\
         lnetctl peer add --prim_nid 192.0.2.70@o2ib\n\
         lnetctl peer set --nid 192.0.2.50@tcp --health 300\n\
         lnetctl net set --nid {address}@tcp --health 500\n\
         echo 192.0.2.50@o2ib 192.0.2.60@o2ib7 192.0.2.70@o2ib >/run/peers\n\
         lnetctl udsp add --src tcp --priority 2\n\
         lnetctl udsp add --src {own_nid} --dst 192.0.2.51@o2ib\n\
         lnetctl udsp add --dst 192.0.2.60@o2ib7 --rte {gateway}\n\
         echo 33 >{PARAMETERS}/timeout; echo 44 >{PARAMETERS}/keepalive\n\
         echo options ko2iblnd peer_credits=64 peer_credits_hiw=20 >/etc/modprobe.d/site.conf",
        own_nid = node.nid(),
        address = node.address(),
    ))?;
    let expected = read_settings(node)?;
    install_built(node, node.inputs())?;
    let dry_run = "ko2iblnd-select rust --now --dry-run";
    expect_exit(node, dry_run, 0, &["c to rust", "@tcp", "peers (3)"])?;
    expect_settings(node, "c", &expected)?;
    for driver in ["rust", "c"] {
        let command = format!("ko2iblnd-select {driver} --now");
        expect_exit(node, &command, 0, &[&format!("next: {driver}")])?;
        expect_settings(node, driver, &expected)?;
    }
    delete_tcp(node)
}

pub fn inject_faults([node]: &[Node; 1]) -> Result<()> {
    node.allow_lustre_errors();
    install_lustre(node)?;
    add_networks(node)?;
    let expected = read_settings(node)?;
    node.run("touch /etc/modprobe.d/00-ko2iblnd-rs.conf")?;
    install_built(node, node.inputs())?;
    let swap = "ko2iblnd-select rust --now";

    // The NID would change.
    node.run("ip link add other type bond; ip address add 192.0.2.200/32 dev other; ip link set other up")?;
    node.lustre(
        "lnetctl net add --skip-mr-route-setup --net tcp1 --if other; ip address flush other",
    )?;
    expect_exit(node, swap, 2, &["nothing was changed", "192.0.2.200@tcp1"])?;
    node.lustre("lnetctl net del --net tcp1; ip link del other")?;
    expect_settings(node, "c", &expected)?;

    // The kernel rejects the new driver.
    node.allow_log(&["max_handshakes"]);
    node.run("echo options ko2iblnd max_handshakes=many >/etc/modprobe.d/bad.conf")?;
    expect_exit(node, swap, 2, &["max_handshakes", "rolled back to 'c'"])?;
    expect_settings(node, "c", &expected)?;
    expect_exit(node, "ko2iblnd-select status", 0, &["next: c"])?;
    node.run("rm /etc/modprobe.d/bad.conf")?;

    // Signals reach the swap's process group while it has no network.
    let swap_with_signals = |driver: &str, signals: &str| {
        format!(
            "mkdir -p /run/bin; printf '%s\\n' '#!/bin/bash' \
             'for name in {signals}; do kill -$name 0; done; exec /sbin/insmod \"$@\"' >/run/bin/insmod\n\
             chmod +x /run/bin/insmod; PATH=/run/bin:$PATH setsid -w ko2iblnd-select {driver} --now"
        )
    };
    expect_exit(
        node,
        &swap_with_signals("rust", "HUP INT TERM"),
        0,
        &["next: rust"],
    )?;
    expect_settings(node, "rust", &expected)?;

    node.lustre(&format!("{} || true", swap_with_signals("c", "KILL")))?;
    expect_exit(
        node,
        "ko2iblnd-select status",
        1,
        &["loaded: none", "unfinished"],
    )?;
    expect_exit(node, "ko2iblnd-select c --now", 2, &["c --resume"])?;
    // Going back needs no Rust driver.
    node.run(format!("rm {MODULES}/extra/ko2iblnd-rs.ko; depmod"))?;
    expect_exit(node, "ko2iblnd-select c --resume", 0, &["next: c"])?;
    expect_settings(node, "c", &expected)?;
    delete_tcp(node)
}
