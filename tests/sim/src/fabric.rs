// SPDX-License-Identifier: GPL-2.0
//! InfiniBand's paths: those that nodes have cached, and those that lead nowhere.

use crate::heap::Heap;
use crate::world::World;
use o2ib_proto::paths::{Cache, Gid, Load, LoadHeader, Record, Wanted};
use std::collections::{BTreeMap, BTreeSet};

const PKEY: u16 = 0xffff;
/// Each port has this many LIDs, as with an LMC of 2.
pub const PATHS: u16 = 4;

pub fn gid(node: usize) -> Gid {
    Gid::new(0xfe80, 0, 0, 0, 0, 0, 1, node as u16)
}

/// One of the paths between two nodes, as the SA would give it.
pub fn path(from: usize, to: usize, choice: u16) -> Record {
    let lid = |node: usize| ((node as u16 + 1) * PATHS + choice).to_be_bytes();
    let Record(mut bytes) = Record::query(0, gid(from), Some(gid(to)), PKEY);
    bytes[40..44].copy_from_slice([lid(to), lid(from)].as_flattened());
    bytes[54..56].copy_from_slice(&[0x84, 0x83]);
    Record(bytes)
}

/// What a loader would write.
pub fn load_of(generation: u64, records: &[Record]) -> Vec<u8> {
    let header = LoadHeader::new(b"mlx5_0", 1, generation).emit(records.len());
    (header
        .into_iter()
        .chain(records.iter().flat_map(|path| path.0)))
    .collect()
}

#[derive(Default)]
pub(crate) struct Fabric {
    pub caches: BTreeMap<usize, Cache<Heap>>,
    pub dead_lids: BTreeSet<u16>,
}

impl Fabric {
    pub fn take_turn(&mut self, from: usize, to: usize) -> Option<Record> {
        self.caches.get_mut(&from)?.take_turn(Wanted {
            source: gid(from),
            destination: gid(to),
            pkey: PKEY,
        })
    }

    pub fn forget(&mut self, from: usize, to: usize) {
        (self.caches.get_mut(&from).expect("it has no cache")).forget(gid(to));
    }

    /// A path that the SA has just given always works.
    pub fn carries(&self, cached: Option<Record>) -> bool {
        cached.is_none_or(|path| !self.dead_lids.contains(&path.dlid()))
    }
}

impl World {
    /// Gives a node the paths to the first `count`.
    pub(crate) fn load_paths(&mut self, node: usize, count: usize) {
        let to = |to| (0..PATHS).map(move |choice| path(node, to, choice));
        let bytes = load_of(1, &Vec::from_iter((0..count).flat_map(to)));
        let mut cache = Cache::new().unwrap();
        cache.load(&Load::parse(&bytes).unwrap(), 1).unwrap();
        self.fabric.caches.insert(node, cache);
    }

    /// Some are missing, and some are out of date.
    pub(crate) fn load_some_paths(&mut self) {
        for node in 0..self.nodes.len() {
            let count = self.nodes.len() - self.rng.usize(..2);
            self.load_paths(node, count);
            let dead = (0..PATHS).filter(|_| self.rng.u8(..3) == 0);
            (self.fabric.dead_lids).extend(dead.map(|choice| path(0, node, choice).dlid()));
        }
    }
}
