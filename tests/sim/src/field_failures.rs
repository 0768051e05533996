// SPDX-License-Identifier: GPL-2.0
//! The C driver's failures in the field, by their rows in `docs/reliability.md`.
//!
//! Each test sets one trigger off under many seeds. The simulator's own checks apply throughout,
//! and afterwards traffic must work and shutdown must leave nothing.

use crate::cm::{CONSUMER_REJECT, Signal};
use crate::connection::Connection;
use crate::heap::Heap;
use crate::layout::{Layout, PAGE};
use crate::lnet::Plan;
use crate::profile::{CRAMPED, CXGB4, Profile, RXE};
use crate::seeded::seeded;
use crate::traffic::Completion;
use crate::world::{TIMEOUT, World};
use o2ib_proto::cause::Cause;
use o2ib_proto::cm::{Event, Phase};
use o2ib_proto::errno::Errno;
use o2ib_proto::handshake::{Refusal, rejection};
use o2ib_proto::link::Sequence;
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::peer::Role;
use o2ib_proto::time::{Millis, SECOND};
use o2ib_proto::wire::MAX_PAYLOAD;

const MIB: usize = MAX_PAYLOAD as usize;
const BULK: usize = 30_000;
const SEEDS: u64 = 24;

/// Runs `trigger` between nodes 0 and 1, which have one connection at most and equal credits.
pub fn under_many_schedules(trigger: impl Fn(&mut World)) {
    let run = |seed| {
        let mut world = World::new(seed);
        for node in &mut world.nodes {
            (node.peer_credits, node.peer_credits_hiw) = (8, 4);
            (node.concurrent_sends, node.conns_per_peer) = (8, 1);
            (node.page_size, node.max_fragments) = (PAGE, 257);
        }
        trigger(&mut world);
        world.recover();
    };
    (0..SEEDS).for_each(|seed| seeded(seed, run));
}

pub fn put(len: usize) -> Plan {
    Plan {
        is_get: false,
        len,
        matched: Some(len),
        pages: [(Layout::SCATTERED, true); 2],
        is_safe: false,
    }
}

fn get(len: usize) -> Plan {
    Plan {
        is_get: true,
        ..put(len)
    }
}

fn failed(errno: Errno, health: Health) -> Outcome {
    Outcome::Failed(errno, health)
}

impl World {
    pub fn equip(&mut self, profile: Profile) {
        (self.nodes.iter_mut()).for_each(|node| node.profile = profile);
    }

    pub fn start(&mut self, from: usize, to: usize, plan: Plan) -> usize {
        let parcel = self.lnet.message(plan);
        let id = parcel.id as usize;
        self.send(from, to, parcel);
        id
    }

    /// Starts PUTs and GETs in both directions.
    fn start_load(&mut self, each: usize) {
        for _ in 0..each {
            for plan in [put(100), put(BULK), get(BULK)] {
                self.start(0, 1, plan);
                self.start(1, 0, plan);
            }
        }
    }

    /// Stops at the very step that makes `condition` true.
    fn advance_to(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        self.run_unless(self.now.after(2 * TIMEOUT), 0, &mut condition);
        assert!(condition(self), "it never came to that");
    }

    /// The first connection that comes to be as `wanted`.
    fn connection_that(&mut self, wanted: impl Fn(&mut Connection) -> bool) -> usize {
        let find = |world: &mut Self| world.connections.iter_mut().position(&wanted);
        self.advance_to(|world| find(world).is_some());
        find(self).unwrap()
    }

    fn outcome(&mut self, id: usize) -> Outcome {
        self.advance_to(|world| world.lnet.records[id].outcome.is_some());
        self.lnet.records[id].outcome.unwrap()
    }

    /// Waits for every message, and returns how long that took.
    pub fn drain(&mut self) -> Millis {
        let start = self.now;
        self.advance_to(|world| world.lnet.held.is_empty());
        start.until(self.now)
    }

    /// The message must succeed, with its data intact.
    fn transfer(&mut self, from: usize, to: usize, plan: Plan) {
        let is_safe = true;
        self.start(from, to, Plan { is_safe, ..plan });
        self.drain();
    }

    fn transfer_both_ways(&mut self, len: usize, layouts: [Layout; 2]) {
        let pages = layouts.map(|layout| (layout, true));
        for plan in [put(len), get(len)] {
            self.transfer(0, 1, Plan { pages, ..plan });
        }
    }

    /// Returns node 0's end of a new and idle connection.
    pub fn connect(&mut self) -> usize {
        self.transfer(0, 1, put(1));
        self.run_until(self.now.after(2 * SECOND), 0);
        self.connection_that(|end| end.node == 0 && end.terms.is_some() && !end.is_over)
    }

    fn event(&mut self, index: usize, event: Event) {
        self.deliver(Signal::Event(index, event, Vec::new()));
    }

    pub fn count(&self, name: &str) -> u64 {
        self.census.0.get(name).copied().unwrap_or(0)
    }

    fn ends(&self) -> u64 {
        let ended = self
            .census
            .0
            .iter()
            .filter(|(name, _)| name.starts_with("ended"));
        ended.map(|(_, count)| count).sum()
    }
}

#[test]
fn row_01_unreachable_after_a_disconnect_changes_nothing() {
    under_many_schedules(|world| {
        let end = world.connect();
        world.event(end, Event::Disconnected);
        for _ in 0..2 {
            world.event(end, Event::Unreachable);
            world.run_until(world.now.after(SECOND), 0);
        }
        assert_eq!(world.count("ended: the peer disconnected"), 2);
        assert_eq!(world.ends(), 2);
    });
}

#[test]
fn row_02_unreachable_before_there_is_a_queue_pair_fails_the_dial() {
    under_many_schedules(|world| {
        let id = world.start(0, 1, put(BULK));
        let dial = world.connection_that(|end| end.link.is_none());
        world.event(dial, Event::Unreachable);
        assert_eq!(
            world.outcome(id),
            failed(Errno::ENETDOWN, Health::LocalDropped)
        );
        world.transfer(0, 1, put(BULK));
    });
}

#[test]
fn row_03_the_last_connection_closes_while_its_receives_are_in_use() {
    under_many_schedules(|world| {
        let end = world.connect();
        world.start_load(4);
        world.advance_to(|world| {
            let is_held = world.offered.iter().any(|held| held.connection == end);
            is_held && !world.connections[end].dispatchers.is_empty()
        });
        let peer = world.peer(0, 1);
        world.dismiss(peer, Cause::Requested);
        world.run_peer(peer);
        world.run_connection(end);
        assert!(world.connections[end].is_over && !world.offered.is_empty());
        world.drain();
    });
}

#[test]
fn row_04_events_that_overlap_their_handling_end_in_one_teardown() {
    let error = Event::AddressError(Errno::ENODEV);
    under_many_schedules(|world| {
        let id = world.start(0, 1, put(1));
        let dial = world.connection_that(|_| true);
        world.event(dial, error);
        assert_eq!(
            world.outcome(id),
            failed(Errno::EHOSTUNREACH, Health::NetworkTimeout)
        );
        assert_eq!(world.ends(), 1);
    });
    under_many_schedules(|world| {
        world.start(0, 1, put(BULK));
        let acceptor = world.connection_that(|end| matches!(end.phase, Phase::Accepting(_)));
        world.advance_to(|world| world.connections[0].can_receive);
        world.event(acceptor, Event::Established);
        world.event(acceptor, Event::Disconnected);
        world.run_connection(acceptor);
        assert!(world.connections[acceptor].is_over);
        assert_eq!(world.ends(), 1);
    });
}

#[test]
fn row_06_a_mebibyte_in_257_pages_arrives_intact() {
    under_many_schedules(|world| {
        let layouts = [(); 2].map(|()| Layout {
            skip: world.rng.u32(1..PAGE),
            ..Layout::SCATTERED
        });
        assert_eq!(layouts[0].map(MAX_PAYLOAD, false).len(), 257);
        world.transfer_both_ways(MIB, layouts);
    });
}

#[test]
fn row_07_any_event_in_any_state_closes_one_connection_at_worst() {
    let states: [fn(&mut Connection) -> bool; 5] = [
        |end| matches!(end.phase, Phase::ResolvingAddress(_)),
        |end| matches!(end.phase, Phase::ResolvingRoute(_)),
        |end| matches!(end.phase, Phase::Connecting(_)),
        |end| matches!(end.phase, Phase::Accepting(_)),
        |end| matches!(end.phase, Phase::Established),
    ];
    let error = Event::ConnectError(Errno::EIO);
    for event in [
        Event::Unreachable,
        error,
        Event::Established,
        Event::ConnectResponse,
    ] {
        for state in states {
            under_many_schedules(|world| {
                world.equip(RXE);
                // Its own NID is the bystander.
                world.transfer(0, 0, put(1));
                world.run_until(world.now.after(SECOND), 0);
                world.start(0, 1, put(BULK));
                let find = |world: &mut World| world.connections[2..].iter_mut().position(state);
                world.advance_to(|world| find(world).is_some());
                let end = 2 + find(world).unwrap();
                world.connections[end].takes_bad_answers = true;
                world.event(end, event);
                world.drain();
                world.run_until(world.now.after(SECOND), 0);
                assert!(!world.connections[..2].iter().any(|end| end.is_over));
                assert!(
                    world.connections[end].is_over || ![Event::Unreachable, error].contains(&event)
                );
            });
        }
    }
}

#[test]
fn row_08_a_reject_that_comes_as_a_dial_times_out_is_ignored() {
    under_many_schedules(|world| {
        world.nodes[1].ignores_requests = true;
        let id = world.start(0, 1, put(1));
        let timed_out = failed(Errno::ENETDOWN, Health::LocalDropped);
        assert_eq!(world.outcome(id), timed_out);
        let reject = rejection(&Refusal::Race.into(), None).into();
        world.deliver(Signal::Event(0, Event::Rejected(CONSUMER_REJECT), reject));
        world.run_until(world.now.after(TIMEOUT), 0);
        assert_eq!((world.count("dials"), world.ends()), (1, 1));
        world.nodes[1].ignores_requests = false;
    });
}

#[test]
fn row_10_an_extra_completion_retires_nothing() {
    under_many_schedules(|world| {
        let end = world.connect();
        for _ in 0..20 {
            let is_safe = true;
            world.start(
                0,
                1,
                Plan {
                    is_safe,
                    ..put(BULK)
                },
            );
            let this = &mut world.connections[end];
            let old = this
                .link()
                .adapter()
                .reaped
                .0
                .wrapping_sub(world.rng.u16(..9));
            this.completions
                .push_front(Completion::Repeated(Sequence(old)));
            world.drain();
        }
        // A part of the chain completes although the post has failed.
        world.connections[end].link().adapter().refuses_posts = true;
        world.start_load(3);
        world.drain();
        world.advance_to(|world| world.connections[end].is_over);
        assert_eq!(
            world.count("ended: cannot post a work request: out of memory"),
            1
        );
    });
}

#[test]
fn row_11_limits_apply_to_the_slice_of_a_long_descriptor() {
    under_many_schedules(|world| {
        let slice = Layout {
            skip: 700 * PAGE + world.rng.u32(..PAGE),
            ..Layout::SCATTERED
        };
        world.transfer_both_ways(MIB, [slice; 2]);
    });
}

#[test]
fn row_14_the_lower_nid_gets_through_a_dial_that_never_ends() {
    under_many_schedules(|world| {
        world.nodes[0].ignores_requests = true;
        world.start(1, 0, put(1));
        world.connection_that(|end| matches!(end.phase, Phase::Connecting(_)));
        world.transfer(0, 1, put(1));
        assert_eq!(world.count("lost a race"), 20);
        world.nodes[0].ignores_requests = false;
    });
}

#[test]
fn row_16_data_that_overtakes_a_lost_confirmation_is_delivered_in_order() {
    under_many_schedules(|world| {
        world.equip(RXE);
        let ids = [(); 6].map(|()| world.start(0, 1, put(100)) as u32);
        world.advance_to(|world| {
            world
                .connections
                .first()
                .is_some_and(|dial| dial.can_receive)
        });
        world.signals.clear();
        let mut heard = Vec::new();
        world.advance_to(|world| {
            let newest = world
                .offered
                .iter()
                .map(|held| held.id)
                .find(|id| !heard.contains(id));
            heard.extend(newest);
            heard.len() == ids.len()
        });
        assert_eq!(heard, ids);
        assert!(world.count("messages before the handshake's end") > 0);
    });
}

#[test]
fn row_18_shutdown_under_load_takes_no_time() {
    under_many_schedules(|world| {
        let end = world.connect();
        world.start_load(6);
        world.advance_to(|world| world.connections[end].link().adapter().keys > 2);
        let (peer, start) = (world.peer(0, 1), world.now);
        world.connections[end].link().close(Cause::Shutdown);
        let late = world.start(0, 1, put(BULK));
        world.dismiss(peer, Cause::Shutdown);
        assert_eq!(
            world.outcome(late),
            failed(Errno::ESHUTDOWN, Health::LocalAborted)
        );
        world.advance_to(|world| world.connections[end].is_over);
        assert_eq!(world.now, start);
    });
}

#[test]
fn row_19_both_ends_agree_on_a_depth_that_a_small_device_can_hold() {
    for small in [0, 1] {
        under_many_schedules(|world| {
            world.equip(RXE);
            world.nodes[small].profile = CRAMPED;
            (world.nodes.iter_mut()).for_each(|node| node.peer_credits = 128);
            world.connect();
            let depths = world.connections.iter().filter_map(|end| end.terms);
            assert_eq!(Vec::from_iter(depths.map(|terms| terms.depth)), [29, 29]);
            world.start_load(20);
            world.drain();
            assert_eq!(world.lnet.failures, 0);
        });
    }
}

#[test]
fn row_20_flushing_a_full_send_queue_overflows_nothing() {
    under_many_schedules(|world| {
        world.equip(CRAMPED);
        let end = world.connect();
        (0..8).for_each(|_| _ = world.start(0, 1, put(MIB)));
        world.advance_to(|world| {
            let device = world.connections[end].link().adapter();
            device.queue.len() as u32 >= device.budget.sends * 3 / 4
        });
        world.break_pair(end, Cause::Transport("reset"));
        world.drain();
        assert!(world.lnet.failures > 0);
    });
}

#[test]
fn row_22_traffic_goes_on_without_memory_and_nothing_spins() {
    under_many_schedules(|world| {
        world.connect();
        Heap::exhaust(true);
        for _ in 0..5 {
            world.start_load(2);
            world.drain();
        }
        assert_eq!(world.lnet.failures, 0);
        let dial = world.start(0, 0, put(1));
        assert_eq!(
            world.outcome(dial),
            failed(Errno::ENOMEM, Health::LocalDropped)
        );
        Heap::exhaust(false);
    });
}

#[test]
fn row_24_buffers_with_gaps_arrive_or_fail_for_a_clear_reason() {
    let gaps = Layout {
        fragment: 3000,
        ..Layout::SCATTERED
    };
    under_many_schedules(|world| {
        let end = world.connect();
        (0..10).for_each(|_| world.transfer_both_ways(BULK, [gaps; 2]));
        assert_eq!(world.connections[end].link().adapter().bounced, 10);
        Heap::exhaust(true);
        let pages = [(gaps, true); 2];
        let id = world.start(0, 1, Plan { pages, ..put(BULK) });
        assert_eq!(
            world.outcome(id),
            failed(Errno::ENOMEM, Health::RemoteError)
        );
        Heap::exhaust(false);
    });
}

#[test]
fn row_25_a_registration_that_was_never_posted_is_not_used() {
    under_many_schedules(|world| {
        let end = world.connect();
        (0..3).for_each(|_| world.transfer(0, 1, get(BULK)));
        let device = world.connections[end].link().adapter();
        assert_eq!(device.keys, 3);
        device.refuses_posts = true;
        let id = world.start(0, 1, get(BULK));
        assert_eq!(world.outcome(id), failed(Errno::EIO, Health::RemoteDropped));
        world.transfer(0, 1, get(BULK));
    });
}

#[test]
fn row_26_a_mapping_that_merges_pages_is_intact() {
    let adjacent = Layout {
        stride: PAGE,
        skip: 77,
        ..Layout::SCATTERED
    };
    assert_eq!(adjacent.map(MAX_PAYLOAD, true).len(), 1);
    for profile in [RXE, CXGB4] {
        under_many_schedules(|world| {
            world.equip(profile);
            (world.nodes.iter_mut()).for_each(|node| node.merges_mappings = true);
            world.transfer_both_ways(MIB, [adjacent; 2]);
        });
    }
}

#[test]
fn row_28_a_node_with_large_pages_connects_from_either_side() {
    for large in [0, 1] {
        under_many_schedules(|world| {
            world.nodes[large].use_large_pages();
            let mut layouts = [Layout::SCATTERED; 2];
            layouts[large] = Layout {
                fragment: 16 * PAGE,
                stride: 32 * PAGE,
                skip: 9,
            };
            world.transfer_both_ways(MIB, layouts);
            let end = world.connection_that(|end| end.role == Role::Dialler && !end.is_over);
            assert_eq!(world.connections[end].terms.unwrap().fragments, 17);
        });
    }
}

#[test]
fn row_29_a_lost_rail_fails_soon_and_works_as_soon_as_it_returns() {
    under_many_schedules(|world| {
        world.equip(RXE);
        let end = world.connect();
        world.start_load(4);
        world.advance_to(|world| world.connections[end].link().adapter().keys > 0);
        let back = world.now.after(20 * SECOND + world.rng.u64(..5 * SECOND));
        world.nodes[1].silent_until = back;
        assert!(world.drain() <= 5 * SECOND);
        // Its own NID stands for the other rail.
        world.transfer(0, 0, put(BULK));
        loop {
            let (id, start) = (world.start(0, 1, put(BULK)), world.now);
            let outcome = world.outcome(id);
            assert!(start.until(world.now) <= 5 * SECOND);
            if outcome == Outcome::DONE {
                break;
            }
            assert_eq!(outcome, failed(Errno::ENETDOWN, Health::LocalDropped));
            world.run_until(world.now.after(50), 0);
        }
        assert!(back.until(world.now) <= SECOND);
    });
}

#[test]
fn row_30_a_refusal_counts_against_the_peer_and_an_unanswered_request_is_resent() {
    under_many_schedules(|world| {
        world.nodes[1].refusal = Some(Refusal::TooMany);
        let id = world.start(0, 1, put(1));
        assert_eq!(
            world.outcome(id),
            failed(Errno::ECONNREFUSED, Health::RemoteDropped)
        );
        world.nodes[1].refusal = None;
        world.nodes[1].silent_until = world.now.after(TIMEOUT);
        let id = world.start(0, 1, put(1));
        assert_eq!(
            world.outcome(id),
            failed(Errno::ENETDOWN, Health::LocalDropped)
        );
    });
}
