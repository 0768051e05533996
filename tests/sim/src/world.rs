// SPDX-License-Identifier: GPL-2.0
//! Everything that exists in one run.

use crate::cm::Signal;
use crate::connection::Connection;
use crate::fabric::Fabric;
use crate::layout::PAGE;
use crate::lnet::Lnet;
use crate::peer::Peer;
use crate::profile::{PROFILES, Profile};
use crate::schedule::Census;
use fastrand::Rng;
use o2ib_proto::handshake::Refusal;
use o2ib_proto::link::Request;
use o2ib_proto::nid::Nid;
use o2ib_proto::time::{Instant, Millis, SECOND};
use o2ib_proto::wire::{Endpoint, MAX_FRAGMENTS, MAX_PAYLOAD};
use std::collections::BTreeMap;

pub const TIMEOUT: Millis = 50 * SECOND;
pub const KEEPALIVE: Millis = 100 * SECOND;
/// 192.0.2.1@o2ib.
const FIRST_NID: u64 = 0x0005_0000_c000_0201;

#[derive(Debug)]
pub struct Node {
    pub local: Endpoint,
    pub profile: Profile,
    pub peer_credits: u8,
    pub peer_credits_hiw: u32,
    pub concurrent_sends: u32,
    pub conns_per_peer: u16,
    pub extensions: u8,
    pub checksum: bool,
    pub page_size: u32,
    /// A C node with large pages takes few.
    pub max_fragments: u16,
    pub merges_mappings: bool,
    /// Its answer to every request.
    pub refusal: Option<Refusal>,
    /// Its kernel answers ARP, and its listener nothing.
    pub ignores_requests: bool,
    /// The place in `World::peers` of each other node's record.
    pub peers: BTreeMap<usize, usize>,
    pub silent_until: Instant,
}

impl Node {
    pub fn use_large_pages(&mut self) {
        self.page_size = 16 * PAGE;
        self.max_fragments = (MAX_PAYLOAD / self.page_size + 1) as u16;
    }
}

/// A request that LNet has yet to answer.
pub struct Offered {
    pub due: Instant,
    pub connection: usize,
    pub id: u32,
    pub request: Request,
}

/// Things name each other by their places in these lists, which only grow.
pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub nodes: Vec<Node>,
    pub peers: Vec<Peer>,
    pub connections: Vec<Connection>,
    pub signals: Vec<(Instant, Signal)>,
    pub offered: Vec<Offered>,
    pub lnet: Lnet,
    pub(crate) fabric: Fabric,
    pub has_faults: bool,
    pub census: Census,
}

pub fn node_of(nid: Nid) -> usize {
    (nid.to_bits() - FIRST_NID) as usize
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let is_iwarp = rng.u8(..3) == 0;
        let profiles = Vec::from_iter(PROFILES.iter().filter(|p| p.is_iwarp == is_iwarp));
        let node = |index| {
            // Below 8 only by `credits`.
            let peer_credits = [1, 2, 5, 8, 8, 8, 8, 8, 8, 32, 32, 128, 255][rng.usize(..13)];
            let depth = u32::from(peer_credits);
            let mut node = Node {
                local: Endpoint {
                    nid: Nid::from_bits(FIRST_NID + index),
                    stamp: 1,
                },
                profile: *profiles[rng.usize(..profiles.len())],
                peer_credits,
                peer_credits_hiw: rng.u32(depth / 2..depth),
                concurrent_sends: rng.u32(depth / 2..=2 * depth),
                conns_per_peer: [1, 1, 1, 2, 3][rng.usize(..5)],
                extensions: u8::from(rng.u8(..4) > 0),
                checksum: rng.u8(..10) == 0,
                page_size: PAGE,
                max_fragments: MAX_FRAGMENTS,
                merges_mappings: rng.bool(),
                refusal: None,
                ignores_requests: false,
                peers: BTreeMap::new(),
                silent_until: Instant::default(),
            };
            if rng.u8(..8) == 0 {
                node.use_large_pages();
            }
            node
        };
        Self {
            nodes: (0..2 + seed % 3).map(node).collect(),
            rng,
            now: Instant(SECOND),
            peers: Vec::new(),
            connections: Vec::new(),
            signals: Vec::new(),
            offered: Vec::new(),
            lnet: Lnet::default(),
            fabric: Fabric::default(),
            has_faults: false,
            census: Census::default(),
        }
    }

    /// When two nodes will next be able to hear each other.
    pub fn audible_at(&self, nodes: [usize; 2]) -> Instant {
        let [first, second] = nodes.map(|node| self.nodes[node].silent_until);
        first.max(second).max(self.now)
    }

    /// True once in so many times, while there are faults.
    pub fn unlucky(&mut self, odds: u32) -> bool {
        self.has_faults && self.rng.u32(..odds) == 0
    }
}
