// SPDX-License-Identifier: GPL-2.0
//! The commands of `o2ibctl`, but for the doctor.

use super::{Pair, both_up, for_each_link};
use crate::ctl::{NOBODY, has};
use crate::inputs::Driver::{self, Ours};
use crate::inputs::workspace;
use crate::link::Link;
use crate::log_rules::DRIVER_PREFIX;
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use crate::stopwatch::timed;
use crate::vm::{Rail, quote};
use anyhow::{Result, ensure};
use serde_json::json;

const PATH_FILE: &str = "/dev/ko2iblnd-paths";

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("ctl/resolve", resolve));
    all.extend(for_each_link("ctl/devices", devices));
    all.extend(for_each_link("ctl/probe", probe));
    all.extend(Pair::ALL.map(|pair| pair.scenario("ctl/probe-under-load", probe_under_load)));
    all.extend(for_each_link("ctl/status", status));
    all.push(Scenario::new("ctl/paths", Link::Rxe, paths));
    all.into_iter()
        .map(|scenario| scenario.needs(Need::Peer))
        .collect()
}

/// Runs a command with a hosts file of its own, and no name server.
fn with_hosts(node: &Node, lines: &str) -> Result<&'static str> {
    node.run(format!(
        "echo '{lines}' > hosts; echo 'hosts: files' > nsswitch.conf"
    ))?;
    Ok(
        "unshare -m sh -c 'mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf; exec \"$@\"' -",
    )
}

fn resolve([a, b]: &[Node; 2]) -> Result<()> {
    let (device, is_roce) = (a.link().device(Rail::First), a.link() == Link::Rxe);
    let named = with_hosts(a, &format!("{} oss1", b.address()))?;
    for host in [&b.address(), &b.nid(), "oss1", "oss1@o2ib3"] {
        let expected = json!({
            "source": a.address(), "destination": b.address(), "service": 987, "device": device,
            "port": 1, "dlid": null, "mtu": is_roce.then_some(4096),
            "destination_gid": is_roce.then(|| format!("::ffff:{}", b.address())),
        });
        has(&a.ctl_as(named, &format!("resolve {host}"), 0)?, expected)?;
    }
    let own = json!({"source": a.address(), "destination": null, "device": device});
    has(
        &a.ctl_as(NOBODY, &format!("resolve --passive {}", a.address()), 0)?,
        own,
    )?;
    a.ctl_refuses(named, "resolve oss2", "unknown host 'oss2'")?;
    a.ctl_refuses(named, "probe oss2@o2ib", "unknown host 'oss2'")?;
    a.ctl_refuses(
        "",
        &format!("resolve --passive {}", b.address()),
        "no RDMA device has",
    )?;

    let switch = "/proc/sys/net/ipv6/conf/eth0/disable_ipv6";
    a.run(format!(
        "echo 0 > {switch}; ip address add 2001:db8::1/64 dev eth0 nodad"
    ))?;
    for arguments in ["--passive 2001:db8::1", "[2001:db8::1]"] {
        let found = a.wait_until(SETTLE, || a.ctl(&format!("resolve {arguments}")))?;
        has(&found, json!({"source": "2001:db8::1", "device": device}))?;
    }
    a.write(switch, "1")?;

    a.run("chmod 600 /dev/infiniband/rdma_cm")?;
    a.ctl_refuses(NOBODY, &format!("probe {}", b.nid()), "may not open")?;
    a.run("chmod 666 /dev/infiniband/rdma_cm").map(drop)
}

fn devices([node]: &[Node; 1]) -> Result<()> {
    let (link, device) = (node.link(), node.link().device(Rail::First));
    let transport = if link == Link::Rxe { "roce" } else { "iwarp" };
    let port = json!({"device": device, "state": "active", "mtu": 4096, "transport": transport});
    has(&node.ctl("devices")?[0], port)?;
    if link == Link::Siw {
        return node.ctl_as("", "devices --type v2", 1).map(drop);
    }
    // The first address leaves a hole before the second.
    let change = |verb, last| format!("ip address {verb} 192.0.2.{last}/32 dev eth0\n");
    let listed = || node.ctl("devices --type v2 --family ipv4");
    let await_entry = |place: usize, last| {
        let gid = json!({"gid": format!("::ffff:192.0.2.{last}"), "netdev": "eth0"});
        node.wait_until(SETTLE, || has(&listed()?[0]["gids"][place], gid.clone()))
    };
    node.run(change("add", 100) + &change("add", 101))?;
    await_entry(2, 101)?;
    node.run(change("del", 100))?;
    await_entry(1, 101)?;
    node.run(change("del", 101))?;
    let index = &node.ctl("devices --type v2 --family ipv4 --index")?["index"];
    let gid = node.read(&format!(
        "/sys/class/infiniband/{device}/ports/1/gids/{index}"
    ))?;
    ensure!(gid.ends_with(":ffff:c000:0201\n"), "entry {index} is {gid}");
    Ok(())
}

/// The first node has no module loaded.
fn probe([a, b]: &[Node; 2]) -> Result<()> {
    let fails = |before, nid: &str, cause: &str| -> Result<()> {
        let row = &a.ctl_as(before, &format!("probe {nid}"), 1)?[0];
        ensure!(
            row["cause"].to_string().contains(cause) && row["cure"].is_string(),
            "{row}"
        );
        Ok(())
    };
    fails("", &b.nid(), "no listener")?;
    b.up(Ours, "peer_credits=32")?;
    let incarnation = b.record("interfaces")?.number("incarnation")?;
    let answer = json!({
        "nid": b.nid(), "reachable": true, "version": "0x12", "depth": 32, "fragments": 257,
        "message_size": 4096, "incarnation": incarnation,
    });
    for before in ["", NOBODY] {
        has(
            &a.ctl_as(before, &format!("probe {}", b.nid()), 0)?[0],
            answer.clone(),
        )?;
    }
    // One after another, the silent ones would take two minutes.
    let taken = timed(|| {
        let rows = a.ctl_as("", "probe 192.0.2.[2-40]", 1)?;
        has(&rows[0], answer)?;
        has(
            &rows[38],
            json!({"nid": "192.0.2.40@o2ib", "reachable": false}),
        )
    })?;
    ensure!(taken < a.inputs().scaled(4 * SETTLE), "it took {taken:?}");
    ensure!(b.records("peers")?.is_empty() && b.records("failures")?.is_empty());

    b.allow_log(&[DRIVER_PREFIX, "cannot accept"]);
    fails("", &format!("{}@o2ib7", b.address()), "never accept")?;
    b.set_parameter("require_privileged_port", "1")?;
    fails(NOBODY, &b.nid(), "never accept")?;
    a.ctl(&format!("probe --source {} {}", a.address(), b.nid()))?;

    a.pin_neighbour(b, b.number())?;
    b.go_silent()?;
    fails("", &format!("--timeout 1 {}", b.nid()), "timed out")
}

/// Each probes the other. A connection that was replaced would have another queue pair.
fn probe_under_load(nodes @ [a, b]: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    both_up(nodes, drivers, "")?;
    a.start_load(b)?;
    let pairs =
        |node: &Node| node.run("rdma resource show qp | grep 'type RC' | grep -o 'lqpn [0-9]*'");
    let before = [pairs(a)?, pairs(b)?];
    for _ in 0..5 {
        for (node, peer) in [(a, b), (b, a)] {
            let answer = json!({"reachable": true, "version": "0x12", "depth": 8});
            has(&node.ctl(&format!("probe {}", peer.nid()))?[0], answer)?;
        }
    }
    a.await_sending(Rail::First, 1 << 20, 4 * SETTLE)?;
    a.wait_until(SETTLE, || {
        let after = [pairs(a)?, pairs(b)?];
        ensure!(after == before, "{before:?} became {after:?}");
        Ok(())
    })?;
    ran_cleanly(nodes)
}

/// Checks the logs now, since `lnet_selftest` complains at both ends when its load is stopped.
fn ran_cleanly(nodes: &[Node; 2]) -> Result<()> {
    nodes
        .iter()
        .try_for_each(Node::allow_lustre_errors_from_now)
}

fn status(nodes @ [a, b]: &[Node; 2]) -> Result<()> {
    a.ctl_refuses("", "status", "not loaded")?;
    a.up(Ours, "")?;
    a.allow_failures_with(b);
    a.ping_fails(b, SETTLE)?;
    b.up(Ours, "")?;
    a.wait_until(SETTLE, || a.ping(b))?;
    a.ctl_refuses(NOBODY, "status", "only root")?;
    nodes.iter().try_for_each(Node::await_quiet)?;
    let idle = a.ctl("status --interval 0.2")?;
    has(
        &idle["interfaces"][0],
        json!({"local": a.nid(), "state": "up", "tx_bytes/s": 0}),
    )?;
    has(
        &idle["peers"][0],
        json!({"peer": b.nid(), "state": "connected"}),
    )?;
    has(
        &idle["failures"][0],
        json!({"peer": b.nid(), "cause": "no listener"}),
    )?;

    let sent = a.record("connections")?.number("tx_messages")?;
    let metrics = a.try_ctl("", "status --prometheus")?.output;
    let is_it = |line: &str| {
        line.starts_with("o2ib_tx_messages_total{") && line.ends_with(&format!("}} {sent}"))
    };
    ensure!(metrics.lines().any(is_it), "{metrics}");

    a.start_load(b)?;
    let busy = a.ctl("status --interval 2")?;
    ensure!(
        busy["interfaces"][0]["tx_bytes/s"].as_u64() > Some(0),
        "{busy}"
    );
    let watched = a
        .try_ctl("", "status --watch --interval 0.2 | grep -m 3 -c ^Peers:")?
        .output;
    ensure!(watched == "3\n", "{watched}");
    ran_cleanly(nodes)
}

/// OpenSM's paths go to an rxe device that has the simulated adapter's name.
fn paths([a, b]: &[Node; 2]) -> Result<()> {
    let fabric = &quote(workspace().join("tests/fabric/run"));
    a.ctl_refuses("", "paths", "only InfiniBand")?;
    a.up(Ours, "")?;
    a.ctl_refuses("", "paths --cached", "path_cache=1")?;
    a.unload_driver()?;
    a.up(Ours, "path_cache=1")?;
    a.ctl_refuses(NOBODY, "paths --cached", "only root")?;
    let refused = a.try_ctl(fabric, "paths fe80::b1 --load")?;
    ensure!(
        refused.status == 3 && refused.output.contains("no interface"),
        "{}",
        refused.output
    );

    a.run("rdma dev set rxe0 name ibsim0")?;
    let mut loaded = Vec::new();
    for gid in ["fe80::b1", "fe80::c1"] {
        let rows = a.ctl_as(fabric, &format!("paths {gid} --load"), 0)?;
        loaded.extend(rows.as_array().into_iter().flatten().cloned());
    }
    loaded
        .iter_mut()
        .for_each(|row| row["from"] = "driver".into());
    let holds = |rows: &[serde_json::Value]| {
        let held = a.ctl_as("", "paths --cached", rows.is_empty().into())?;
        ensure!(held == json!(rows), "it holds {held:#}");
        Ok(())
    };
    ensure!(loaded.len() == 4, "{loaded:?}");
    holds(&loaded)?;

    // One destination's list again, then cut short, then with a LID of 0, then too long.
    a.run(format!("head -c 216 {PATH_FILE} > list"))?;
    for (bytes, words) in [
        ("cat list", "Stale"),
        ("head -c 215 list", "Invalid"),
        (
            "head -c 128 list; printf '\\0\\0'; tail -c +131 list",
            "Invalid",
        ),
        ("head -c 17000000 /dev/zero", "No space"),
    ] {
        let said = a.try_run(format!("({bytes}) > bad; dd if=bad of={PATH_FILE} bs=20M"))?;
        ensure!(
            !said.succeeded() && said.output.contains(words),
            "{}",
            said.output
        );
    }
    a.expect_log(&[DRIVER_PREFIX, "record 0: a LID"])?;
    holds(&loaded)?;
    a.ctl_as(
        fabric,
        &format!("paths fe80::b1 --load --dlid {}", loaded[1]["dlid"]),
        0,
    )?;
    holds(&loaded[1..])?;

    b.up(Ours, "")?;
    a.ping(b)?;
    holds(&loaded[1..])?;
    a.run("ip address add 192.0.2.100/32 dev eth0; ip address del 192.0.2.100/32 dev eth0")?;
    a.wait_until(SETTLE, || holds(&[]))?;
    a.run("rm bad; rdma dev set ibsim0 name rxe0").map(drop)
}
