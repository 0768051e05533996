// SPDX-License-Identifier: GPL-2.0
//! The course of a run, and the choice of what happens next.

use crate::heap::Heap;
use crate::lnet::Plan;
use crate::world::{KEEPALIVE, TIMEOUT, World};
use o2ib_proto::cause::Cause;
use o2ib_proto::handshake::ConnectFailure;
use o2ib_proto::time::Instant;
use o2ib_proto::tunables::high_water;
use std::collections::BTreeMap;

/// Far more than any run needs, so that it is reached only by something that spins.
const MOST_STEPS: u32 = 2_000_000;

/// How often each notable thing happened, which shows what a set of seeds has covered.
#[derive(Default)]
pub struct Census(pub BTreeMap<String, u64>);

impl Census {
    pub(crate) fn count(&mut self, name: &str) {
        self.add(name, 1);
    }

    pub(crate) fn add(&mut self, name: &str, count: u64) {
        *self.0.entry(name.into()).or_default() += count;
    }

    pub(crate) fn ended(&mut self, connect_failure: ConnectFailure) {
        self.count(&match connect_failure {
            ConnectFailure::Fail(cause) => format!("ended: {cause}"),
            ConnectFailure::Retry(_) => "dialled again".into(),
            ConnectFailure::Race => "lost a race".into(),
            ConnectFailure::Detour => "took another path".into(),
        });
    }

    pub fn merge(mut self, other: Self) -> Self {
        other
            .0
            .iter()
            .for_each(|(name, &count)| self.add(name, count));
        self
    }
}

#[derive(Clone, Copy)]
enum Actor {
    Peer,
    Worker,
    Device,
    Wire,
    Acknowledgement,
    Poller,
    Service,
    Cm,
    Lnet,
}

const ACTORS: usize = 9;

/// Runs the schedule of `seed`, and panics if a promise is broken.
pub fn run(seed: u64) -> Census {
    Heap::fail_after(None);
    let mut world = World::new(seed);
    world.has_faults = !seed.is_multiple_of(4);
    if seed % 5 == 1 && !world.nodes[0].profile.is_iwarp {
        world.load_some_paths();
    }
    world.traffic();
    world.recover();

    world
        .census
        .add("messages that succeeded", world.lnet.successes);
    world
        .census
        .add("messages that failed", world.lnet.failures);
    for node in &world.nodes {
        world
            .census
            .count(&format!("nodes with {}", node.profile.name));
    }
    world.census
}

impl World {
    /// Ends the faults, requires traffic to work again, and shuts down.
    pub fn recover(&mut self) {
        self.has_faults = false;
        Heap::fail_after(None);
        // What the faults have left behind is found by a keepalive, and then by its timeout.
        let silences = self.nodes.iter().map(|node| node.silent_until);
        let quiet = silences.fold(self.now, Ord::max);
        self.run_until(quiet.after(KEEPALIVE + 2 * TIMEOUT), 0);
        self.traffic();
        self.check_idle_links();
        self.shut_down();
    }

    /// Sends messages until all have ended. Without faults, all must succeed.
    fn traffic(&mut self) {
        let messages = self.rng.u32(4..400) >> self.rng.u8(..4);
        self.run_until(self.now, messages.max(1));
        let limit = self.now.after(4 * TIMEOUT);
        while !self.lnet.held.is_empty() || !self.offered.is_empty() {
            assert!(self.now < limit, "never finalized: {:?}", self.lnet.held);
            self.run_until(self.now.after(TIMEOUT / 10), 0);
        }
        self.lnet.check_all_ended();
    }

    /// Runs until `messages` have been sent and nothing is due before `end`.
    pub fn run_until(&mut self, end: Instant, messages: u32) {
        self.run_unless(end, messages, &mut |_| false);
    }

    /// The same, but stops as soon as `stop` holds. Each kind of actor has its own pace, so that
    /// schedules have slow pollers, slow devices and slow LNets.
    pub fn run_unless(
        &mut self,
        end: Instant,
        mut messages: u32,
        stop: &mut dyn FnMut(&mut Self) -> bool,
    ) {
        let pace: [usize; ACTORS + 1] = std::array::from_fn(|_| [1, 1, 4, 30][self.rng.usize(..4)]);
        let fault_odds = 30 << self.rng.u8(..6);
        // Some runs have one busy pair, which fills its queues.
        let senders = self.rng.usize(1..=self.nodes.len());
        let mut ready = Vec::new();
        for _ in 0..MOST_STEPS {
            if stop(self) {
                return;
            }
            if messages > 0 && self.unlucky(fault_odds) {
                self.strike();
            }
            let next = self.list_ready(&mut ready);
            let sending = if messages > 0 { pace[ACTORS] } else { 0 };
            let total: usize = ready.iter().map(|&(actor, _)| pace[actor as usize]).sum();
            if total + sending == 0 {
                self.now = next.map_or(end, |next| next.min(end)).max(self.now);
                if next.is_none_or(|next| next > end) {
                    return;
                }
                continue;
            }
            let mut draw = self.rng.usize(..total + sending);
            let chosen = ready.iter().find(|(actor, _)| {
                let is_chosen = draw < pace[*actor as usize];
                draw = draw.saturating_sub(pace[*actor as usize]);
                is_chosen
            });
            match chosen {
                Some(&(actor, index)) => self.act(actor, index),
                None => {
                    messages -= 1;
                    self.originate(senders);
                }
            }
            if self.unlucky(50) {
                self.now = self.now.after(self.rng.u64(..300));
            }
        }
        panic!("it spins");
    }

    fn originate(&mut self, senders: usize) {
        let from = self.rng.usize(..senders);
        // A node may be its own peer.
        let to = (from + self.rng.usize(1..=senders)) % self.nodes.len();
        let page_sizes = [from, to].map(|node| self.nodes[node].page_size);
        let plan = Plan::random(&mut self.rng, page_sizes, !self.has_faults);
        let parcel = self.lnet.message(plan);
        self.send(from, to, parcel);
    }

    /// Lists who can act now, and returns when the next of the others can.
    fn list_ready(&mut self, ready: &mut Vec<(Actor, usize)>) -> Option<Instant> {
        let (now, mut next) = (self.now, None);
        ready.clear();
        let mut note = |actor, index, due: Option<Instant>| match due {
            Some(due) if due <= now => ready.push((actor, index)),
            Some(due) => next = Some(next.map_or(due, |next: Instant| next.min(due))),
            None => {}
        };
        for (index, peer) in self.peers.iter().enumerate() {
            note(Actor::Peer, index, peer.due);
        }
        for index in 0..self.connections.len() {
            let end = &self.connections[index];
            note(
                Actor::Service,
                index,
                end.dispatchers.iter().map(|&(due, _)| due).min(),
            );
            if end.is_over {
                continue;
            }
            note(Actor::Worker, index, end.due);
            note(
                Actor::Poller,
                index,
                end.completions.front().map(|_| self.now),
            );
            let acknowledgement = end.unacknowledged.front().filter(|_| !end.is_broken);
            note(
                Actor::Acknowledgement,
                index,
                acknowledgement.map(|_| self.now),
            );
            note(Actor::Wire, index, self.delivery_due(index));
            note(Actor::Device, index, self.transmission_due(index));
        }
        for (index, (due, _)) in self.signals.iter().enumerate() {
            note(Actor::Cm, index, Some(*due));
        }
        for (index, offered) in self.offered.iter().enumerate() {
            note(Actor::Lnet, index, Some(offered.due));
        }
        next
    }

    fn act(&mut self, actor: Actor, index: usize) {
        match actor {
            Actor::Peer => self.run_peer(index),
            Actor::Worker => self.run_connection(index),
            Actor::Device => self.transmit(index),
            Actor::Wire => self.deliver_packet(index),
            Actor::Acknowledgement => self.acknowledge(index),
            Actor::Poller => {
                let count = self.rng.usize(1..=32);
                self.poll(index, count);
            }
            Actor::Service => self.serve(index),
            Actor::Cm => {
                let (_, signal) = self.signals.swap_remove(index);
                self.deliver(signal);
            }
            Actor::Lnet => {
                let offered = self.offered.swap_remove(index);
                self.answer_request(offered);
            }
        }
    }

    /// Every buffer is posted again, and no end keeps back more credits than it may.
    fn check_idle_links(&mut self) {
        for index in 0..self.connections.len() {
            let end = &self.connections[index];
            let (Some(terms), Some(remote), false) = (end.terms, end.remote, end.is_over) else {
                continue;
            };
            let keeper = &self.nodes[self.connections[remote].node];
            let may_keep = high_water(keeper.peer_credits_hiw, keeper.peer_credits, terms.depth);
            assert!(end.audit.outstanding < may_keep.into(), "credits were lost");
            assert!(
                self.connections[index].link().adapter().is_idle(),
                "a buffer was lost"
            );
        }
    }

    fn shut_down(&mut self) {
        for peer in 0..self.peers.len() {
            self.dismiss(peer, Cause::Shutdown);
        }
        self.run_until(self.now.after(TIMEOUT), 0);
        let left = self.connections.iter().position(|end| !end.is_over);
        assert_eq!(left, None, "a connection outlived the shutdown");
        self.lnet.check_all_ended();
    }
}
