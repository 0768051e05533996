// SPDX-License-Identifier: GPL-2.0

//! Dialling, racing and giving up.

use crate::common::endpoint;
use o2ib_proto::cause::Cause;
use o2ib_proto::handshake::{ConnectFailure, Offer, Refusal};
use o2ib_proto::link::Taken;
use o2ib_proto::peer::{Contact, Next, Policy, Role};
use o2ib_proto::rota::{Rota, is_bulk};
use o2ib_proto::time::Instant;
use o2ib_sim::parcel::Parcel;

const START: Instant = Instant(1000);
const DEADLINE: Instant = Instant(6000);

fn policy(connections: u16) -> Policy {
    Policy {
        connections,
        patience: 5000,
    }
}

fn offer(local: u8, peer: u8) -> Offer {
    Offer::new(endpoint(local), endpoint(peer).nid, 8, 0)
}

fn dialling(local: u8, peer: u8, connections: u16) -> Contact {
    let mut contact = Contact::new(offer(local, peer));
    for _ in 0..connections {
        let next = contact.next(true, policy(connections), START);
        assert_eq!(next, Next::Dial(offer(local, peer)));
    }
    assert_eq!(
        contact.next(true, policy(connections), START),
        Next::Wait(Some(DEADLINE))
    );
    contact
}

#[test]
fn a_silent_peer_is_given_up_at_the_deadline() {
    let next = dialling(1, 2, 1).next(true, policy(1), DEADLINE);
    assert_eq!(next, Next::GiveUp(Cause::ConnectTimeout));
}

#[test]
fn a_failure_counts_only_once_no_attempt_is_left() {
    let mut contact = dialling(1, 2, 2);
    contact.not_connected(
        Role::Dialler,
        ConnectFailure::Fail(Cause::NoListener),
        START,
    );
    assert_eq!(
        contact.next(true, policy(2), START),
        Next::Wait(Some(DEADLINE))
    );
    contact.not_connected(
        Role::Dialler,
        ConnectFailure::Fail(Cause::NoListener),
        START,
    );
    assert_eq!(
        contact.next(true, policy(2), START),
        Next::Fail(Cause::NoListener)
    );
}

#[test]
fn all_connections_are_opened_even_after_renegotiation() {
    let mut contact = dialling(1, 2, 2);
    let lower = Offer::new(endpoint(1), endpoint(2).nid, 4, 0);
    for waiting in [true, false] {
        contact.not_connected(Role::Dialler, ConnectFailure::Retry(lower), START);
        assert_eq!(contact.next(waiting, policy(2), START), Next::Dial(lower));
        contact.connected(Role::Dialler);
    }
    assert_eq!(contact.next(false, policy(2), START), Next::Wait(None));

    contact.disconnected(false);
    assert_eq!(contact.next(false, policy(2), DEADLINE), Next::Wait(None));
    contact.disconnected(false);
    assert_eq!(contact.next(true, policy(2), DEADLINE), Next::Dial(lower));
}

#[test]
fn endless_rejects_back_off_yet_outlast_a_c_listeners_race_count() {
    for connect_failure in [ConnectFailure::Race, ConnectFailure::Retry(offer(1, 2))] {
        let mut contact = dialling(1, 2, 1);
        let (mut now, mut rejects) = (START, 1);
        contact.not_connected(Role::Dialler, connect_failure, now);
        let cause = loop {
            match contact.next(true, policy(1), now) {
                Next::Dial(_) => {
                    rejects += 1;
                    contact.not_connected(Role::Dialler, connect_failure, now);
                }
                Next::Wait(time) => now = time.unwrap(),
                Next::GiveUp(cause) => break cause,
                other => panic!("{other:?}"),
            }
        };
        assert_eq!((cause, now), (Cause::ConnectTimeout, DEADLINE));
        assert!((22..30).contains(&rejects), "{rejects}");
    }
}

#[test]
fn a_peer_that_refuses_every_dial_gets_four_a_second() {
    let (mut contact, mut dialled_at) = (Contact::new(offer(1, 2)), vec![]);
    for now in (0..1200).map(|elapsed| START.after(elapsed)) {
        let mut next = contact.next(true, policy(1), now);
        if next != Next::FailAgain(Cause::NoListener) {
            assert_eq!(next, Next::Dial(offer(1, 2)));
            dialled_at.push(START.until(now));
            contact.not_connected(Role::Dialler, ConnectFailure::Fail(Cause::NoListener), now);
            next = contact.next(true, policy(1), now);
            assert_eq!(next, Next::Fail(Cause::NoListener));
        }
    }
    assert_eq!(
        dialled_at,
        [0, 1, 2, 3, 13, 33, 73, 153, 313, 563, 813, 1063]
    );

    // The peer's own dial ends the pause.
    assert!(contact.is_suspect() && contact.admit().is_ok());
    contact.connected(Role::Acceptor);
    assert!(!contact.is_suspect());
    contact.disconnected(false);
    assert_eq!(
        contact.next(true, policy(1), START.after(1200)),
        Next::Dial(offer(1, 2))
    );
}

#[test]
fn a_peer_is_remembered_only_for_its_limits_or_its_failure() {
    let lower = Offer::new(endpoint(1), endpoint(2).nid, 4, 0);
    let (forget, later) = (Next::GiveUp(Cause::Disconnected), START.after(30_000));
    for (agreed, is_fault) in [(offer(1, 2), false), (offer(1, 2), true), (lower, false)] {
        let mut contact = dialling(1, 2, 1);
        contact.not_connected(Role::Dialler, ConnectFailure::Retry(agreed), START);
        assert_eq!(contact.next(true, policy(1), START), Next::Dial(agreed));
        contact.connected(Role::Dialler);
        contact.disconnected(is_fault);
        if agreed == lower || is_fault {
            for now in [START, START.after(29_999)] {
                assert_eq!(contact.next(false, policy(1), now), Next::Wait(Some(later)));
            }
            assert_eq!(contact.next(false, policy(1), later), forget);
        } else {
            assert_eq!(contact.next(false, policy(1), START), forget);
        }
    }
}

#[test]
fn a_restarted_peer_is_asked_for_the_full_limits_again() {
    let terms = |depth, stamp| {
        let mut offer = Offer::new(endpoint(1), endpoint(2).nid, depth, 0);
        offer.0.peer.stamp = stamp;
        offer
    };
    let mut contact = dialling(1, 2, 1);
    for (revised, asked) in [((4, 7), (4, 7)), ((4, 7), (4, 7)), ((4, 9), (8, 9))] {
        let revised = terms(revised.0, revised.1);
        contact.not_connected(Role::Dialler, ConnectFailure::Retry(revised), START);
        assert_eq!(
            contact.next(true, policy(1), START),
            Next::Dial(terms(asked.0, asked.1))
        );
    }
}

#[test]
fn a_race_leaves_one_connection() {
    let (mut low, mut high) = (dialling(1, 2, 1), dialling(2, 1, 1));
    assert_eq!(high.admit(), Err(Refusal::Race));
    low.not_connected(Role::Dialler, ConnectFailure::Race, START);
    assert_eq!(low.admit(), Ok(()));
    low.connected(Role::Acceptor);
    assert_eq!(
        low.next(false, policy(1), START.after(1000)),
        Next::Wait(None)
    );
}

#[test]
fn the_loser_of_a_race_does_not_dial_again_once_the_winner_is_in() {
    let (lose, later) = (ConnectFailure::Race, START.after(10));
    let mut contact = dialling(1, 2, 1);
    contact.not_connected(Role::Dialler, lose, START);
    assert_eq!(contact.admit(), Ok(()));
    assert_eq!(
        contact.next(true, policy(1), later),
        Next::Wait(Some(DEADLINE))
    );

    for (is_connected, time) in [(false, Some(DEADLINE)), (true, None)] {
        let mut contact = dialling(1, 2, 1);
        assert_eq!(contact.admit(), Ok(()));
        if is_connected {
            contact.connected(Role::Acceptor);
        }
        contact.not_connected(Role::Dialler, lose, START);
        assert_eq!(contact.next(true, policy(1), later), Next::Wait(time));
    }
}

#[test]
fn the_loser_of_a_race_gets_in_after_twenty_refusals() {
    let mut high = dialling(2, 1, 1);
    assert_eq!((0..100).position(|_| high.admit().is_ok()), Some(20));
}

#[test]
fn a_node_lets_itself_in() {
    assert_eq!(dialling(1, 1, 1).admit(), Ok(()));
}

#[test]
fn messages_that_waited_for_a_failed_request_get_a_dial() {
    let mut contact = Contact::new(offer(1, 2));
    assert_eq!(contact.admit(), Ok(()));
    assert_eq!(
        contact.next(true, policy(1), START),
        Next::Wait(Some(DEADLINE))
    );
    contact.not_connected(Role::Acceptor, ConnectFailure::Fail(Cause::Reset), START);
    assert_eq!(
        contact.next(true, policy(1), START),
        Next::Dial(offer(1, 2))
    );
}

#[test]
fn a_peer_may_have_only_so_many_handshakes_and_connections() {
    let mut contact = Contact::new(offer(1, 2));
    for _ in 0..2 {
        (0..256).for_each(|_| assert_eq!(contact.admit(), Ok(())));
        assert_eq!(contact.admit(), Err(Refusal::TooMany));
        (0..256).for_each(|_| contact.connected(Role::Acceptor));
    }
    assert_eq!(contact.admit(), Err(Refusal::TooMany));
    contact.disconnected(false);
    assert_eq!(contact.admit(), Ok(()));
    assert!(Cause::from(Refusal::TooMany).is_fault());
}

#[test]
fn bulk_messages_take_turns_and_small_ones_follow_the_peer() {
    let rota = Rota::default();
    let send = |parcel: Parcel, taken| {
        let place = rota.pick(is_bulk(&parcel), 3).unwrap();
        rota.sent(is_bulk(&parcel), taken);
        place
    };
    for turn in [0, 1, 2, 0] {
        rota.heard(1);
        assert_eq!(send(Parcel::get(0, 8193), Taken::Sated), turn);
        let small = [Taken::Gathering, Taken::Sated, Taken::Gathering];
        assert_eq!(
            small.map(|taken| send(Parcel::put(0, 8192), taken)),
            [1, 1, 2]
        );
    }
    assert_eq!(rota.pick(false, 0), None);
}
