// SPDX-License-Identifier: GPL-2.0
//! How long faults take to show and to pass, by the clock. Each figure has new guests.

use super::lab::{self, C, Contender, Lab, OURS};
use super::report::{self, percentile};
use crate::drills::{self, Drill};
use crate::node::Node;
use crate::peer_bench::{Bench, printed};
use crate::runner::with_logs;
use crate::stopwatch::timed;
use crate::vm::{Clock, Cluster};
use anyhow::Result;
use std::time::Duration;

const ROWS: [(&str, Drill); 13] = [
    ("silent peer, connected", drills::silent_connected),
    ("silent peer, first dial", drills::silent_address),
    (
        "silent peer, first dial, ARP held",
        drills::silent_neighbour,
    ),
    ("it comes back", |nodes| {
        drills::silent_connected(nodes).and_then(|_| drills::comes_back(nodes))
    }),
    ("it comes back during a dial", drills::returns_during_dial),
    ("slow peer is kept for", slow_peer),
    ("one rail lost: 8 MiB on the other", |nodes| {
        drills::rail_lost(nodes, true)
    }),
    ("the rail returns: 8 MiB on it", |nodes| {
        drills::rail_lost(nodes, true).and_then(|_| drills::rail_returns(nodes))
    }),
    ("100 dials to a peer that rejects", rejecting_peer),
    ("1 MiB with lost packets", |nodes| drills::lossy(nodes, 0)),
    ("device removed under load", drills::device_removed),
    ("net del under load", drills::net_deleted),
    ("reboot under load", drills::reboot),
];

/// The peer's device answers, and the peer never finishes its PUT.
fn slow_peer([node, peer]: &[Node; 2]) -> Result<Duration> {
    peer.unload_driver()?;
    let bench = Bench { node, peer };
    let script = "set patience=100; dial; send PUT_REQ; expect PUT_ACK; closed";
    let job = bench.start(script)?.within(Duration::from_secs(110));
    timed(|| job.output().map(drop))
}

/// Worked out from five seconds under a flood of pings.
fn rejecting_peer([node, peer]: &[Node; 2]) -> Result<Duration> {
    const WINDOW: Duration = Duration::from_secs(5);
    peer.unload_driver()?;
    let script = "listen; raise ready; reject-until done reason=FATAL";
    let output = Bench { node, peer }.during(script, || {
        let flood = node.start_flood(peer)?;
        std::thread::sleep(WINDOW);
        flood.kill().map(drop)
    })?;
    Ok(WINDOW * 100 / u32::try_from(printed(&output, "rejects")?.max(1))?)
}

fn measure(lab: &Lab, contender: Contender, drill: Drill) -> Result<Duration> {
    let mut cluster = Cluster::new(&lab.inputs()?, 2, Clock::Real)?;
    let guests = cluster.guests(2)?;
    with_logs(guests, || {
        let node = |index: usize| lab::node(&guests[index], contender.link);
        let nodes = [node(0)?, node(1)?];
        nodes.iter().try_for_each(|node| lab.up(node, contender))?;
        drill(&nodes)
    })
}

fn cell(lab: &Lab, contender: Contender, drill: Drill) -> String {
    let seconds = |_| measure(lab, contender, drill).map(|taken| taken.as_secs_f64());
    match (0..lab.rounds).map(seconds).collect::<Result<Vec<_>>>() {
        Ok(times) => {
            let [least, median, most] = [0.0, 0.5, 1.0].map(|rank| percentile(&times, rank));
            format!("{median:.1} ({least:.1}-{most:.1})")
        }
        Err(error) => {
            eprintln!("{}: {error:#}", contender.name);
            "fails".into()
        }
    }
}

pub fn run(lab: &Lab) -> Result<()> {
    let rows = lab.rows(ROWS, |(label, _)| label.to_string())?;
    let column = |contender: Contender| {
        let cells = rows.iter().map(|&(_, drill)| cell(lab, contender, drill));
        (contender.name, cells.collect())
    };
    let contenders = lab.choose(&[C, OURS], |contender| contender.name)?;
    let columns = Vec::from_iter(contenders.into_iter().map(column));
    let labels = Vec::from_iter(rows.iter().map(|(label, _)| label));
    report::print("Faults, in seconds: median (spread)", &labels, &columns);
    Ok(())
}
