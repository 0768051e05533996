// SPDX-License-Identifier: GPL-2.0

//! Bundles and remote invalidation.

use super::names;
use super::node::Node;
use o2ib_proto::outcome::Outcome;
use o2ib_proto::wire::{Body, Violation};
use o2ib_sim::device::Request;
use o2ib_sim::parcel::{Parcel, pattern};

/// The SENDs with which a busy link sends PUTs of these sizes.
fn sends_of(sizes: &[usize]) -> Vec<Vec<u8>> {
    let mut node = Node::extended(2);
    assert!(node.link.begin_service(super::NOW));
    (0..)
        .zip(sizes)
        .for_each(|(id, &len)| node.submit(Parcel::put(id, len)));
    assert!(node.link.end_service(super::NOW));
    node.sent_messages()
}

#[test]
fn small_messages_share_sends() {
    let lengths = |sizes: &[usize]| sends_of(sizes).iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(lengths(&[160]), [280]);
    assert_eq!(lengths(&[160; 9]), [56 + 8 * 232, 280]);
    assert_eq!(lengths(&[4096]), [4096, 128]);
    assert_eq!(lengths(&[8192, 0]), [4096, 4096, 200]);
    assert_eq!(names(&sends_of(&[8193])), ["PUT_REQ"]);
}

#[test]
fn a_buffer_is_reposted_when_its_last_payload_has_gone() {
    let sizes = [100, 8000, 100];
    let mut node = Node::extended(1);
    let free = node.link.adapter().free_receives();
    sends_of(&sizes)
        .into_iter()
        .for_each(|send| node.hear_bytes(send));
    for (id, kept) in [(2, 3), (1, 1), (0, 0)] {
        let (_, request) = node.offered.remove(id);
        node.answer(request, Some(Parcel::put(99, sizes[id])));
        assert_eq!(
            node.finalized.pop().unwrap().0.data,
            pattern(id as u32, sizes[id])
        );
        assert_eq!(node.link.adapter().free_receives(), free - kept);
    }
}

#[test]
fn a_malformed_bundle_closes_the_link_and_delivers_nothing() {
    type Spoil = fn(&mut Vec<Vec<u8>>);
    let short_part = Violation::TransferLength {
        given: 127,
        expected: 128,
    };
    let cases: [(Spoil, Violation); 6] = [
        (
            |sends| sends[0][48] = 0,
            Violation::Limit("message count", 0),
        ),
        (
            |sends| sends[0][48] = 9,
            Violation::Limit("message count", 9),
        ),
        (|sends| sends[0][80] = 4, Violation::LnetType(4)),
        (
            |sends| sends[0][85] = 0x21,
            Violation::PayloadLength(0x2100),
        ),
        (|sends| sends[0][9] = 0x0f, Violation::Truncated),
        (|sends| sends[1].truncate(127), short_part),
    ];
    for (spoil, violation) in cases {
        let (mut node, mut sends) = (Node::extended(1), sends_of(&[4096]));
        spoil(&mut sends);
        sends.into_iter().for_each(|send| node.hear_bytes(send));
        assert_eq!(node.link.closing(), Some(violation.into()));
        assert!(node.offered.is_empty());
    }
}

#[test]
fn a_bundle_that_was_not_agreed_closes_the_link() {
    let mut node = Node::new(1);
    node.hear_bytes(sends_of(&[1, 2]).remove(0));
    assert_eq!(
        node.link.closing(),
        Some(Violation::Unexpected("BUNDLE").into())
    );
}

#[test]
fn only_an_extended_peer_is_sent_an_invalidation() {
    for (make, extended) in [(Node::extended as fn(u8) -> Node, true), (Node::new, false)] {
        let (mut requester, mut responder) = (make(1), make(2));
        requester.submit(Parcel::get(0, 9000));
        while requester.transmit(&mut responder) {}
        responder.poll(1);
        let (_, request) = responder.offered.remove(0);
        responder.answer(request, Some(Parcel::put(0, 9000)));
        let last = &responder.link.adapter().queue.back().unwrap().1;
        assert_eq!(matches!(last, Request::Send(_, Some(_))), extended);

        while responder.transmit(&mut requester) {}
        requester.poll(usize::MAX);
        let done = Outcome::Done { written: 9000 };
        assert_eq!(requester.outcomes() == [(0, done)], extended);
    }
}

#[test]
fn a_get_of_a_few_pages_uses_rdma_unless_the_link_is_crowded() {
    let mut node = Node::extended(1);
    let carrier = |node: &mut Node| {
        node.submit(Parcel::get(1, 4096));
        let sent = names(&node.sent_messages());
        node.poll(usize::MAX);
        sent
    };
    assert_eq!(carrier(&mut node), ["GET_REQ"]);
    node.hear_bytes(sends_of(&[0, 0]).remove(0));
    for _ in 0..8 {
        assert_eq!(carrier(&mut node), ["IMMEDIATE"]);
        node.hear(node.peer_header(1), Body::Noop);
    }
    assert_eq!(carrier(&mut node), ["GET_REQ"]);
}
