// SPDX-License-Identifier: GPL-2.0

//! What holds a message back, and what a service may not leave behind.

use super::*;
use o2ib_proto::budget::Budget;
use std::collections::BTreeSet;

/// The cookies of the PUT_REQs that have been posted, which are then completed.
fn cookies(node: &mut Node) -> Vec<Cookie> {
    let cookie = |bytes: &Vec<u8>| match Header::parse(bytes).unwrap().1 {
        Body::PutReq(_, cookie) => cookie,
        other => panic!("{other:?}"),
    };
    let mut all = Vec::new();
    loop {
        let messages = node.sent_messages();
        node.poll(usize::MAX);
        if messages.is_empty() {
            return all;
        }
        all.extend(messages.iter().map(cookie));
    }
}

fn refuse(node: &mut Node, cookie: Cookie, credits: u8) {
    let end = Completion { cookie, status: 0 };
    node.hear(node.peer_header(credits), Body::PutNak(end));
}

#[test]
fn a_request_waits_for_a_buffer_for_its_answer_although_it_has_a_credit() {
    let mut node = Node::new(1);
    (0..10).for_each(|id| node.submit(Parcel::put(id, BULK as usize)));
    let first = cookies(&mut node);
    node.hear(node.peer_header(8), Body::Noop);
    assert_eq!((first.len(), cookies(&mut node).len()), (8, 0));
    refuse(&mut node, first[0], 0);
    assert_eq!(cookies(&mut node).len(), 1);
}

#[test]
fn no_cookie_is_used_twice() {
    let (mut node, mut seen) = (Node::new(1), BTreeSet::new());
    for id in 0..100 {
        node.submit(Parcel::put(id, BULK as usize));
        let cookie = cookies(&mut node)[0];
        assert!(seen.insert(cookie));
        refuse(&mut node, cookie, 1);
    }
}

#[test]
fn a_request_is_in_flight_from_its_post_until_its_completion() {
    for completed in [0, u16::MAX - 1] {
        let after = |count| Sequence(completed.wrapping_add(count));
        let is_in_flight = |count| after(count).is_between(after(0), after(2));
        assert_eq!([0, 1, 2, 3].map(is_in_flight), [false, true, true, false]);
    }
}

#[test]
fn a_service_does_not_end_while_there_is_something_for_lnet() {
    let mut node = Node::new(1);
    node.submit(Parcel::put(0, 1));
    assert!(node.link.begin_service(NOW));
    node.link.sent(Sequence(1));
    assert!(!node.link.end_service(NOW));

    let mut node = Node::new(1);
    assert!(node.link.begin_service(NOW));
    let noop = crate::common::emit(&node.peer_header(0), &Body::Noop, false);
    let slot = node.link.adapter().take_in(noop);
    node.link.arrived(slot);
    assert!(!node.link.end_service(NOW));
    assert!(
        node.link
            .next_upcall(&mut Default::default(), NOW.after(7))
            .is_none()
    );
    assert_eq!(node.link.last_heard(), NOW.after(7));
}

/// Submits all within one service, each a millisecond after the last, and returns what is posted.
fn posted_of(node: &mut Node, sizes: &[usize]) -> Vec<Vec<u8>> {
    assert!(node.link.begin_service(NOW));
    for (id, &len) in (0..).zip(sizes) {
        let now = NOW.after(id.into());
        assert!(node.link.submit(Parcel::put(id, len), now).is_ok());
    }
    assert!(node.link.end_service(NOW.after(100)));
    node.sent_messages()
}

fn with_send_buffers(send_buffers: u16, extensions: u8) -> Node {
    let budget = Budget {
        send_buffers,
        ..budget(32)
    };
    let mut node = Node::connecting(1, &budget, 1);
    node.terms.extensions = extensions;
    node.establish(Opening::Either);
    node
}

#[test]
fn messages_leave_in_the_order_in_which_they_came() {
    let posted = posted_of(&mut Node::new(1), &[9000, 1, 9000]);
    assert_eq!(names(&posted), ["PUT_REQ", "IMMEDIATE", "PUT_REQ"]);
}

#[test]
fn requests_leave_room_for_one_that_is_full_and_an_answer() {
    // Each takes 128 bytes, and two buffers and 512 bytes must be free before it.
    assert_eq!(posted_of(&mut with_send_buffers(3, 0), &[1; 32]).len(), 29);
}

#[test]
fn a_bundle_fills_its_sends_to_the_byte_and_leaves_room_for_an_answer() {
    let first_count = |send_buffers, sizes: &[usize]| {
        let posted = posted_of(&mut with_send_buffers(send_buffers, 1), sizes);
        match Header::parse(&posted[0]).unwrap().1 {
            Body::Bundle(bundle) => bundle.count,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(first_count(34, &[8192, 8192, 8192, 7848]), 4);
    assert_eq!(first_count(34, &[8192, 8192, 8192, 7849]), 3);
    assert_eq!(first_count(6, &[4500; 4]), 3);
}

/// A node that has been given a sink of 257 fragments.
fn writing(writes_nothing: bool) -> Node {
    let (mut node, [put, ..]) = with_transfers();
    node.link.adapter().writes_nothing = writes_nothing;
    let list = Fragment { address: 0, len: 1 }.encode().repeat(257);
    let offer = Body::PutAck {
        source: put,
        cookie: 1,
        sink: descriptor(&list),
    };
    node.hear(node.peer_header(0), offer);
    node
}

#[test]
fn writes_leave_a_quarter_of_the_queue_and_one_noop_passes_them() {
    let mut node = writing(false);
    assert_eq!(node.link.adapter().queue.len(), 63 - 15);
    for _ in 0..3 {
        node.link.tick(50_000, Some(1), NOW.after(10));
        node.poll(0);
    }
    assert_eq!(names(&node.sent_messages()), ["NOOP"]);
}

#[test]
fn a_mapping_that_runs_out_fails_its_message() {
    let mut node = writing(true);
    assert_eq!(names(&node.sent_messages()), ["PUT_DONE"]);
    node.poll(usize::MAX);
    let failed = Outcome::Failed(Errno::EIO, Health::LocalError);
    assert_eq!(node.outcomes(), [(0, failed)]);
}
