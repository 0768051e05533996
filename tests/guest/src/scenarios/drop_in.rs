// SPDX-License-Identifier: GPL-2.0
//! What administrators' tools and files see of both drivers, which must be the same.

use crate::inputs::Driver::{self, C, Ours};
use crate::link::Link;
use crate::lnet::Net;
use crate::node::{Node, PARAMETERS};
use crate::scenario::{Need, Scenario};
use crate::vm::quote;
use anyhow::{Result, ensure};

pub fn all() -> [Scenario; 3] {
    [
        Scenario::new("drop-in/commands", Link::Rxe, |nodes| {
            alike(nodes, commands)
        }),
        Scenario::new("drop-in/option-lines", Link::Rxe, |nodes| {
            alike(nodes, option_lines)
        }),
        Scenario::new("drop-in/both-loaded", Link::Rxe, both_loaded),
    ]
    .map(|scenario| scenario.needs(Need::CDriver))
}

/// LNet would panic if a second driver registered.
fn both_loaded([node]: &[Node; 1]) -> Result<()> {
    node.up(C, "")?;
    node.allow_log(&["another o2ib driver is loaded"]);
    ensure!(
        !node.try_load_driver(Ours, "")?.succeeded(),
        "both are loaded"
    );
    node.ping(node)
}

fn alike(nodes: &[Node; 2], session: fn(&[Node; 2], Driver) -> Result<String>) -> Result<()> {
    let (ours, c) = (session(nodes, Ours)?, session(nodes, C)?);
    let difference = similar::TextDiff::from_lines(&c, &ours);
    ensure!(
        ours == c,
        "{}",
        difference.unified_diff().header("C", "ours")
    );
    Ok(())
}

fn commands([node, peer]: &[Node; 2], driver: Driver) -> Result<String> {
    let mut said = String::new();
    let mut run = |command: &str| -> Result<String> {
        // Traffic's counts vary, and the number in brackets is a listed difference.
        let mask =
            r"sed -E 's/\[[0-9]+\]$/[n]/; s/^( *([a-z]+_count|put|get|reply|ack)): [0-9]+$/\1/'";
        let output = node.lustre(&format!("{{ {command} 2>&1 || echo status $?; }} | {mask}"))?;
        said += &format!("$ {command}\n{output}");
        Ok(output)
    };
    node.allow_failures_between(peer);
    peer.up(C, "")?;
    node.load_driver(driver, "")?;
    node.lustre("lnetctl set discovery 0")?;
    node.add_net(Net {
        peer_credits: Some(16),
        conns_per_peer: Some(2),
        ..Net::O2IB
    })?;
    let shown = run("lnetctl net show --net o2ib --verbose")?;
    ensure!(shown.contains("conns_per_peer: 2"), "{shown}");
    run("lnetctl export --backup | tee saved.yaml")?;
    run("lnetctl net del --net o2ib")?;
    // Lustre 2.17.0 cannot read this line of its own.
    run("sed /map_on_demand/d saved.yaml | lnetctl import")?;
    run("lnetctl net show --net o2ib --verbose")?;
    run("lnetctl net set --nid 192.0.2.1@o2ib --conns-per-peer 3")?;
    run("lnetctl net show --net o2ib --verbose")?;

    let lctl = |arguments: &str| format!("lctl --net o2ib {arguments}");
    for ending in ["disconnect", "del_peer"] {
        run(&lctl("peer_list"))?;
        run(&lctl("conn_list"))?;
        run(&lctl(&format!("{ending} {}", peer.nid())))?;
        node.ping(peer)?;
        node.await_connections(2)?;
        node.await_quiet()?;
        run(&lctl("peer_list"))?;
        run(&lctl("conn_list"))?;
        run(&lctl(&format!("{ending} 192.0.2.99@o2ib")))?;
        run(&lctl(&format!("{ending} {}", peer.nid())))?;
        node.await_connections(0)?;
        peer.await_connections(0)?;
    }
    node.unload_driver()?;
    peer.unload_driver()?;
    Ok(said)
}

/// Each is the whole of a file in modprobe.d, and the name to load.
const FILES: [(&str, &str); 3] = [
    (
        "options ko2iblnd peer-credits=0x20 credits=0x400 \\\n\tconcurrent-sends=040 ipif_name=\"eth0\" # tuned",
        "ko2iblnd",
    ),
    // Names from older releases, and one given twice.
    (
        "options ko2iblnd pmr_pool_size=512 ib_mtu=0 map_on_demand=32 timeout=100\noptions ko2iblnd timeout=+30 ntx=5120 fmr_pool_size=1280",
        "ko2iblnd",
    ),
    ("", "ko2iblnd-opa"),
];

fn option_lines([node, _]: &[Node; 2], driver: Driver) -> Result<String> {
    let inputs = node.inputs();
    let shipped = quote(inputs.lustre()?.tree.join("lustre/conf/ko2iblnd.conf"));
    let module = quote(inputs.driver(driver)?);
    node.allow_log(&["unknown parameter"]);
    node.allow_lustre_errors();
    node.up(driver, "")?;
    let mut said = String::new();
    for (lines, name) in FILES {
        node.unload_driver()?;
        node.run(format!(
            "tree=root/lib/modules/$(uname -r); mkdir -p $tree; ln -sf {module} $tree/ko2iblnd.ko\n\
             depmod -b root 2> /dev/null; grep -v ^install {shipped} > site.conf\n\
             cat >> site.conf <<'END'\n{lines}\nEND\n\
             modprobe -C site.conf -d root {name}"
        ))?;
        node.add_net_unaided(Net::O2IB)?;
        said += &node.lustre(&format!(
            "grep -r . {PARAMETERS} | grep -vE '/(enable_siw|extensions|max_handshakes|path_cache):' | sort\n\
             lnetctl net show --net o2ib --verbose"
        ))?;
    }
    ensure!(
        said.contains("/credits:1024") && said.contains("/conns_per_peer:4"),
        "{said}"
    );
    node.unload_driver()?;
    Ok(said)
}
