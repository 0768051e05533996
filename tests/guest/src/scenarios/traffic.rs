//! Verified traffic of every size.

use super::{both_up, for_each_link, for_each_pair};
use crate::inputs::Driver::{self, Ours};
use crate::lnet::{KIB, MIB, Operation, Transfer};
use crate::node::Node;
use crate::scenario::{Need, Scenario};
use anyhow::{Result, ensure};

/// 3976 is the largest immediate payload; the others lie around the ends of pages.
const SIZES: [usize; 12] = [
    8,
    KIB,
    3968,
    3976,
    3984,
    4088,
    4096,
    4104,
    64 * KIB,
    100_000,
    MIB - 8,
    MIB,
];

/// Sizes with offsets that need no further page, which is all that `lnet_selftest` survives.
const UNALIGNED: [(usize, usize); 6] = [
    (8, 4088),
    (3976, 120),
    (3984, 8),
    (4104, 4088),
    (100_000, 2400),
    (MIB - 520, 520),
];

pub fn all() -> Vec<Scenario> {
    let mut all = Vec::new();
    all.extend(for_each_link("traffic/sizes/own-nid", |node| {
        to_own_nid(node, &sizes())
    }));
    all.extend(for_each_pair("traffic/sizes", |nodes, drivers| {
        both_ways(nodes, drivers, &sizes())
    }));
    let own = for_each_link("traffic/offsets/own-nid", |node| {
        to_own_nid(node, &offsets())
    });
    let pairs = for_each_pair("traffic/offsets", |nodes, drivers| {
        both_ways(nodes, drivers, &offsets())
    });
    all.extend(
        own.into_iter()
            .chain(pairs)
            .map(|scenario| scenario.needs(Need::Lustre)),
    );
    all.extend(for_each_pair("traffic/checksum", checksum));
    all
}

pub fn sizes() -> Vec<Transfer> {
    let mut transfers = Transfer::reads_and_writes(&SIZES);
    transfers.push(Transfer::new(Operation::Ping, 0).repeated(8, 10));
    transfers
}

pub fn offsets() -> Vec<Transfer> {
    let both = |(size, offset)| {
        [Operation::Read, Operation::Write].map(|way| Transfer::new(way, size).at_offset(offset))
    };
    UNALIGNED.into_iter().flat_map(both).collect()
}

fn to_own_nid([node]: &[Node; 1], transfers: &[Transfer]) -> Result<()> {
    node.up(Ours, "")?;
    node.ping(node)?;
    node.transfer(node, transfers)?;
    ensure!(
        node.connections()? > 0,
        "the traffic did not go through the driver"
    );
    Ok(())
}

/// The first node dials, and that one connection then carries each node's requests.
pub fn both_ways(nodes: &[Node; 2], drivers: [Driver; 2], transfers: &[Transfer]) -> Result<()> {
    let [a, b] = nodes;
    both_up(nodes, drivers, "")?;
    a.ping(b)?;
    a.transfer(b, transfers)?;
    b.transfer(a, transfers)?;
    a.await_connections(1)?;
    b.await_connections(1)
}

/// C leaves an immediate payload out of its own sum, so only our side sends checksums.
fn checksum(nodes: &[Node; 2], drivers: [Driver; 2]) -> Result<()> {
    for (node, driver) in nodes.iter().zip(drivers) {
        node.up(driver, if driver == Ours { "cksum=1" } else { "" })?;
    }
    let [a, b] = nodes;
    let transfers = Transfer::reads_and_writes(&[8, 3976, 64 * KIB]);
    a.transfer(b, &transfers)?;
    b.transfer(a, &transfers)
}
