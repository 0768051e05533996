//! Nodes that disagree on the queue depth.

use super::{Pair, for_each_link};
use crate::inputs::Driver::{self, C, Ours};
use crate::lnet::{Host, KIB, Net, Transfer};
use crate::node::{Node, SETTLE};
use crate::scenario::{Need, Scenario};
use anyhow::Result;

const DEPTHS: [u32; 3] = [8, 32, 128];
/// At this depth C asks rxe for a larger CQ than it has.
const TOO_DEEP_FOR_C: u32 = 128;

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    for pair in Pair::ALL {
        for depths in DEPTHS.into_iter().flat_map(|a| DEPTHS.map(|b| [a, b])) {
            if possible(pair.drivers, depths) {
                let name = format!("peer-credits/{}-dials-{}", depths[0], depths[1]);
                all.push(
                    pair.scenario(&name, move |nodes, drivers| connect(nodes, drivers, depths)),
                );
            }
        }
    }
    let one_way = for_each_link("peer-credits/one-way", one_way);
    all.extend(one_way.map(|s| s.needs(Need::Host)));
    all
}

/// Nothing answers these PUTs, so only NOOPs can return their credits, and the threshold for
/// those is above the agreed depth.
fn one_way([a, b]: &[Node; 2]) -> Result<()> {
    a.up(Ours, "")?;
    b.up(
        Ours,
        "peer_credits=128 peer_credits_hiw=64 keepalive=0 extensions=0",
    )?;
    let put = format!("put {} size=100 match=0 count=200", b.nid());
    Host::start(a, &put)?.within(SETTLE).output().map(drop)
}

/// A dialler makes its queues for its own depth, and a listener for the agreed one.
fn possible([dialler, listener]: [Driver; 2], [asked, limit]: [u32; 2]) -> bool {
    !(dialler == C && asked >= TOO_DEEP_FOR_C
        || listener == C && asked.min(limit) >= TOO_DEEP_FOR_C)
}

fn connect(nodes: &[Node; 2], drivers: [Driver; 2], depths: [u32; 2]) -> Result<()> {
    for ((node, driver), depth) in nodes.iter().zip(drivers).zip(depths) {
        node.load_driver(driver, "")?;
        node.add_net(Net {
            peer_credits: Some(depth),
            ..Net::O2IB
        })?;
    }
    let [a, b] = nodes;
    if drivers[1] == C {
        // C reports the reject by which it asks for a smaller depth as an error.
        b.allow_log(&["LNetError", "queue depth too large"]);
    }
    a.ping(b)?;
    // More at once than either side has credits, so that some must wait for them.
    let burst = depths[0].max(depths[1]) as usize + 8;
    let transfers = Transfer::reads_and_writes(&[KIB, 8 * KIB]);
    let transfers: Vec<_> = transfers
        .iter()
        .map(|transfer| transfer.repeated(burst, 1))
        .collect();
    a.transfer(b, &transfers)?;
    b.transfer(a, &transfers)?;
    a.await_connections(1)?;
    b.await_connections(1)
}
