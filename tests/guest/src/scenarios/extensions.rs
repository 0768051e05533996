//! The wire extensions, on one end or both, and the standard protocol between two of our nodes.

use super::traffic::sizes;
use crate::inputs::Driver::Ours;
use crate::link::Link;
use crate::lnet::{Operation, Transfer};
use crate::node::Node;
use crate::scenario::Scenario;
use anyhow::{Result, ensure};

/// The `extensions` of the dialler and of the acceptor.
const SETTINGS: [(&str, [u8; 2]); 4] = [
    ("on-on", [1, 1]),
    ("on-off", [1, 0]),
    ("off-on", [0, 1]),
    ("off-off", [0, 0]),
];

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    for (name, settings) in SETTINGS {
        all.extend(Link::ALL.map(|link| {
            Scenario::new(format!("extensions/{name}"), link, move |nodes| {
                traffic(nodes, settings)
            })
        }));
    }
    all
}

fn traffic(nodes: &[Node; 2], settings: [u8; 2]) -> Result<()> {
    let [a, b] = nodes;
    for (node, setting) in nodes.iter().zip(settings) {
        node.up(Ours, &format!("extensions={setting}"))?;
    }
    a.ping(b)?;
    // Around the largest bundled payload, and enough at once to run through several SENDs.
    let crowded = Transfer::reads_and_writes(&[4096, 8192, 8200]);
    let crowded = crowded.into_iter().map(|transfer| transfer.repeated(8, 3));
    let transfers: Vec<_> = sizes().into_iter().chain(crowded).collect();
    a.transfer(b, &transfers)?;
    match a.link() {
        Link::Rxe => counts_sends(a, b, settings == [1, 1]),
        Link::Siw => Ok(()),
    }
}

/// Only bundles take fewer SENDs than there are messages. Only rxe counts them.
fn counts_sends(node: &Node, peer: &Node, bundled: bool) -> Result<()> {
    let counter = node.device_counter("rdma_sends");
    let pings = Transfer::new(Operation::Ping, 0).repeated(32, 20);
    let before = node.read_number(&counter)?;
    node.transfer(peer, &[pings])?;
    let (sends, requests) = (node.read_number(&counter)? - before, pings.requests());
    ensure!(
        (sends < requests) == bundled,
        "{requests} requests took {sends} SENDs"
    );
    Ok(())
}
