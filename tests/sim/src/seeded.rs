// SPDX-License-Identifier: GPL-2.0
//! The quick, fixed part of `make soak` and of the fuzzing.

use crate::{Census, hostile};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Names the seed of a run that panics.
pub fn seeded<T>(seed: u64, run: impl Fn(u64) -> T) -> T {
    catch_unwind(AssertUnwindSafe(|| run(seed))).unwrap_or_else(|_| panic!("seed {seed}"))
}

#[test]
fn every_promise_holds_under_any_schedule() {
    let runs = (0..1500).map(|seed| seeded(seed, crate::run));
    let Census(census) = runs.fold(Census::default(), Census::merge);
    for name in [
        "bounced sinks",
        "concurrent services",
        "lost a race",
        "restarts",
        "took another path",
        "messages before the handshake's end",
        "ended: a message timed out",
        "ended: cannot make queues: out of memory",
        "ended: cannot post a work request: out of memory",
        "ended: refused: queue depth too large",
        "ended: refused: stale incarnation",
        "ended: its host does not answer ARP requests",
        "ended: the peer has gone silent",
        "ended: the peer restarted",
    ] {
        assert!(census.get(name) > Some(&20), "too seldom: {name}");
    }
}

#[test]
fn a_hostile_peer_ends_its_connection_and_nothing_else() {
    let converse = |seed| {
        let mut bytes = [0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        hostile::conversation(&bytes)
    };
    let heard: usize = (0..10_000).map(|seed| seeded(seed, converse)).sum();
    assert!(heard > 50_000, "only {heard} messages were heard");
}
