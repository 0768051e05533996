// SPDX-License-Identifier: GPL-2.0
//! Dials that take their paths from the cache, or fall back to the SA.

use crate::fabric::{PATHS, gid, path};
use crate::field_failures::{put, under_many_schedules};
use crate::profile::RXE;
use crate::world::World;
use o2ib_proto::cause::Cause;
use o2ib_proto::handshake::Refusal;
use o2ib_proto::nid::Nid;
use o2ib_proto::time::SECOND;
use std::collections::BTreeSet;

/// Node 0 has the paths to nodes 0 and 1.
fn with_paths(trigger: impl Fn(&mut World)) {
    under_many_schedules(|world| {
        world.equip(RXE);
        world.load_paths(0, 2);
        trigger(world);
    });
}

impl World {
    fn lose_paths(&mut self, choices: impl IntoIterator<Item = u16>) {
        let lids = choices.into_iter().map(|choice| path(0, 1, choice).dlid());
        self.fabric.dead_lids.extend(lids);
    }

    fn paths_held(&self) -> usize {
        self.fabric.caches[&0].walk(gid(1)).count()
    }

    fn hang_up(&mut self) {
        (0..self.peers.len()).for_each(|peer| self.dismiss(peer, Cause::Requested));
        self.run_until(self.now.after(SECOND), 0);
    }
}

#[test]
fn ten_thousand_dials_from_a_loaded_cache_ask_the_sa_nothing() {
    let storm = |is_loaded: bool| {
        let mut totals = [0; 3];
        // A world's lists only grow, so each has a part of the dials.
        for seed in 0..500 {
            let mut world = World::new(seed);
            world.equip(RXE);
            for node in &mut world.nodes {
                (
                    node.peer_credits,
                    node.peer_credits_hiw,
                    node.conns_per_peer,
                ) = (8, 4, 5);
                node.max_fragments = 257;
            }
            world.load_paths(0, if is_loaded { 1000 } else { 0 });
            for _ in 0..4 {
                world.connect();
                world.hang_up();
            }
            for (total, name) in totals
                .iter_mut()
                .zip(["dials", "connections", "SA queries"])
            {
                *total += world.count(name);
            }
        }
        totals
    };
    assert_eq!(storm(true), [10_000, 20_000, 0]);
    assert_eq!(storm(false), [10_000, 20_000, 10_000]);
}

#[test]
fn the_connections_to_a_peer_take_different_paths() {
    with_paths(|world| {
        world.nodes[0].conns_per_peer = PATHS;
        world.connect();
        let paths = world.connections.iter().filter_map(|end| end.path);
        let lids = BTreeSet::from_iter(paths.map(|path| path.dlid()));
        assert_eq!((lids.len(), world.count("dials")), (4, 4));
    });
}

#[test]
fn a_failed_dial_tries_the_next_path() {
    with_paths(|world| {
        world.lose_paths([0]);
        let end = world.connect();
        assert_eq!(world.connections[end].path, Some(path(0, 1, 1)));
        assert_eq!((world.count("SA queries"), world.paths_held()), (0, 4));
    });
}

#[test]
fn stale_paths_delay_a_message_once_and_fail_none() {
    with_paths(|world| {
        world.lose_paths(0..PATHS);
        world.connect();
        assert_eq!((world.count("dials"), world.count("SA queries")), (3, 1));
        assert_eq!(world.paths_held(), 0);
        world.hang_up();
        world.connect();
        assert_eq!((world.count("dials"), world.count("SA queries")), (4, 2));
    });
}

#[test]
fn a_peer_that_was_not_ready_keeps_its_paths() {
    with_paths(|world| {
        world.nodes[1].refusal = Some(Refusal::UnknownNid(Nid::ANY));
        world.start(0, 1, put(1));
        world.drain();
        assert_eq!((world.lnet.failures, world.count("SA queries")), (1, 1));
        world.nodes[1].refusal = None;
        world.connect();
        assert_eq!((world.count("SA queries"), world.paths_held()), (1, 4));
    });
}

#[test]
fn a_miss_and_a_change_of_the_fabric_send_a_dial_to_the_sa() {
    with_paths(|world| {
        world.load_paths(0, 1);
        world.connect();
        assert_eq!((world.count("dials"), world.count("SA queries")), (1, 1));
        world.hang_up();
        world.load_paths(0, 2);
        world.fabric.caches.get_mut(&0).unwrap().invalidate(2);
        world.connect();
        assert_eq!((world.count("dials"), world.count("SA queries")), (2, 2));
    });
}
