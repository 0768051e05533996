// SPDX-License-Identifier: GPL-2.0

//! A link's behaviour, on a model of the device.

mod blocked_upcalls;
mod closing;
mod extensions;
mod flow;
mod gpu;
mod invalid_messages;
mod node;
mod view;
mod watch;

use crate::common::endpoint;
use node::{NOW, Node, budget};
use o2ib_proto::cause::Cause;
use o2ib_proto::errno::Errno;
use o2ib_proto::link::{Message, NotTaken, Opening, Sequence};
use o2ib_proto::outcome::{Health, Outcome};
use o2ib_proto::wire::*;
use o2ib_sim::device;
use o2ib_sim::parcel::{Parcel, pattern};

const BULK: u32 = 8192;

fn names(messages: &[Vec<u8>]) -> Vec<&'static str> {
    messages
        .iter()
        .map(|bytes| Header::parse(bytes).unwrap().1.name())
        .collect()
}

fn immediate(id: u32) -> Body<'static> {
    Body::Immediate(Box::leak(Parcel::put(id, 0).header().into()), &[])
}

fn descriptor(list: &[u8]) -> Descriptor<'_> {
    Descriptor {
        key: 1,
        order: Order::Native,
        list,
    }
}

/// A node with a PUT, a GET and a sink of its own outstanding, and their cookies.
fn with_transfers() -> (Node, [Cookie; 3]) {
    let mut node = Node::new(1);
    node.submit(Parcel::put(0, BULK as usize));
    node.submit(Parcel::get(1, BULK));
    node.hear(
        node.peer_header(0),
        Body::PutReq(&Parcel::put(2, BULK as usize).header(), 9),
    );
    let (_, request) = node.offered.remove(0);
    node.answer(request, Some(Parcel::put(2, BULK as usize)));
    let cookie = |bytes: &Vec<u8>| match Header::parse(bytes).unwrap().1 {
        Body::PutReq(_, cookie) | Body::GetReq(_, cookie, _) | Body::PutAck { cookie, .. } => {
            cookie
        }
        other => panic!("{other:?}"),
    };
    let cookies: Vec<_> = node.sent_messages().iter().map(cookie).collect();
    node.poll(usize::MAX);
    (node, cookies.try_into().unwrap())
}

#[test]
fn an_idle_link_posts_at_once_and_a_busy_one_in_chains() {
    let mut node = Node::new(1);
    (0..8).for_each(|id| node.submit(Parcel::put(id, 100)));
    assert_eq!(node.sent_messages().len(), 1);
    assert!(node.finalized.is_empty());
    node.poll(usize::MAX);
    assert_eq!(node.outcomes(), [(0, Outcome::DONE)]);
    let device = node.link.adapter();
    assert_eq!((device.queue.len(), device.doorbells), (7, 2));
}

#[test]
fn the_carrier_changes_above_3976_bytes() {
    for (parcel, name) in [
        (Parcel::put(0, 3976), "IMMEDIATE"),
        (Parcel::put(0, 3977), "PUT_REQ"),
        (Parcel::get(0, 3976), "IMMEDIATE"),
        (Parcel::get(0, 3977), "GET_REQ"),
    ] {
        let mut node = Node::new(1);
        node.submit(parcel);
        assert_eq!(names(&node.sent_messages()), [name]);
    }
}

#[test]
fn a_peers_many_fragments_are_filled_in_order() {
    let (mut node, [put, ..]) = with_transfers();
    let fragments: Vec<_> = (0..257)
        .map(|index| Fragment {
            address: 1_000_000 - 100 * index,
            len: 1 + index as u32 % 50,
        })
        .collect();
    let list: Vec<u8> = fragments
        .iter()
        .flat_map(|fragment| fragment.encode())
        .collect();
    let body = Body::PutAck {
        source: put,
        cookie: 77,
        sink: descriptor(&list),
    };
    node.hear(node.peer_header(0), body);

    let (mut written, mut last) = (vec![], vec![]);
    while let Some((sequence, request, _)) = node.link.adapter().queue.pop_front() {
        match request {
            device::Request::Write { from, to, .. } => written.push((from, to)),
            device::Request::Send(span, _) => {
                last = node.link.adapter().bytes(span).to_vec();
                break;
            }
            other => panic!("{other:?}"),
        }
        node.completions.push_back(node::Completion::Sent(sequence));
        node.poll(1);
    }
    let mut total = 0;
    let offset = |fragment: &Fragment| {
        total += fragment.len as usize;
        (total - fragment.len as usize, *fragment)
    };
    assert_eq!(written, fragments.iter().map(offset).collect::<Vec<_>>());
    let end = Completion {
        cookie: 77,
        status: total as i32,
    };
    assert_eq!(Header::parse(&last).unwrap().1, Body::PutDone(end));
}

#[test]
fn each_unexpected_message_closes_the_link_and_loses_nothing() {
    use Violation::*;
    let (_, [put, get, sink]) = with_transfers();
    let end = |cookie, status: u32| Completion {
        cookie,
        status: status as i32,
    };
    let too_long = o2ib_proto::wire::Fragment {
        address: 0,
        len: BULK + 1,
    }
    .encode();
    let ack = |source| Body::PutAck {
        source,
        cookie: 0,
        sink: descriptor(&too_long),
    };
    let good = Node::new(1).peer_header(0);
    let stranger = endpoint(3);
    for (header, body, violation) in [
        (good, ack(get), UnknownCookie("PUT_ACK")),
        (good, ack(put + (1 << 16)), UnknownCookie("PUT_ACK")),
        (good, Body::PutNak(end(sink, 0)), UnknownCookie("PUT_NAK")),
        (
            good,
            Body::PutDone(end(get, BULK)),
            UnknownCookie("PUT_DONE"),
        ),
        (
            good,
            Body::GetDone(end(sink, BULK)),
            UnknownCookie("GET_DONE"),
        ),
        (
            good,
            Body::ConnReq(Limits::default()),
            Unexpected("CONNREQ"),
        ),
        (Header { credits: 3, ..good }, Body::Noop, ExcessCredits),
        (
            Header {
                from: stranger,
                ..good
            },
            Body::Noop,
            Identity(stranger),
        ),
        (
            Header {
                to: stranger,
                ..good
            },
            Body::Noop,
            Identity(stranger),
        ),
    ] {
        let (mut node, _) = with_transfers();
        node.hear(header, body);
        assert_eq!(node.link.closing(), Some(violation.into()));
        node.hear(good, immediate(5));
        assert!(node.offered.is_empty());
        node.destroy();
        let aborted = Outcome::Failed(Errno::ECONNABORTED, Health::Ok);
        assert_eq!(node.outcomes(), [0, 1, 2].map(|id| (id, aborted)));
    }
}

#[test]
fn a_request_without_a_credit_closes_the_link() {
    let mut node = Node::new(1);
    (0..9).for_each(|id| node.hear(node.peer_header(0), immediate(id)));
    assert_eq!(node.offered.len(), 8);
    assert_eq!(node.link.closing(), Some(Violation::NoCredit.into()));
}

#[test]
fn one_way_traffic_gets_its_credits_back_at_the_high_water_mark() {
    let mut node = Node::new(1);
    for id in 0..4 {
        assert!(node.sent_messages().is_empty());
        node.hear(node.peer_header(0), immediate(id));
        let (_, request) = node.offered.remove(0);
        node.answer(request, None);
    }
    let messages = node.sent_messages();
    let (header, body) = Header::parse(&messages[0]).unwrap();
    assert_eq!((header.credits, body), (4, Body::Noop));
}

#[test]
fn messages_that_overtake_the_handshake_are_delivered_in_order() {
    let mut node = Node::connecting(1, &budget(8), 1);
    (0..3).for_each(|id| node.hear(node.peer_header(0), immediate(id)));
    assert!(node.offered.is_empty() && node.link.has_early_arrivals());
    node.establish(Opening::Either);
    node.poll(0);
    assert_eq!(
        node.offered.iter().map(|(id, _)| *id).collect::<Vec<_>>(),
        [0, 1, 2]
    );
}

#[test]
fn on_iwarp_the_dialler_speaks_first() {
    let [mut dialler, mut acceptor] = [1, 2].map(|host| Node::connecting(host, &budget(8), 1));
    dialler.establish(Opening::Speak);
    acceptor.establish(Opening::Listen);
    acceptor.submit(Parcel::put(0, 1));
    assert!(acceptor.sent_messages().is_empty());
    assert_eq!(acceptor.link.tick(50_000, None, NOW), Some(NOW.after(500)));
    dialler.poll(0);
    assert!(dialler.transmit(&mut acceptor));
    acceptor.poll(1);
    assert_eq!(names(&acceptor.sent_messages()), ["IMMEDIATE"]);
}

#[test]
fn on_iwarp_an_overlooked_first_word_is_followed_by_another() {
    let [mut dialler, mut acceptor] = [1, 2].map(|host| Node::connecting(host, &budget(8), 1));
    dialler.establish(Opening::Speak);
    acceptor.establish(Opening::Listen);
    dialler.submit(Parcel::put(0, 1));
    assert_eq!(names(&dialler.sent_messages()), ["IMMEDIATE"]);

    assert!(acceptor.link.begin_service(NOW));
    assert!(acceptor.link.end_service(NOW.after(1000)));
    dialler.poll(usize::MAX);
    assert!(acceptor.transmit(&mut dialler));
    dialler.poll(usize::MAX);
    assert_eq!(names(&dialler.sent_messages()), ["NOOP"]);
}

#[test]
fn a_keepalive_is_sent_only_when_due() {
    let mut node = Node::new(1);
    for (keepalive, elapsed, count) in
        [(None, 9000, 0), (Some(1000), 999, 0), (Some(1000), 1000, 1)]
    {
        node.link.tick(50_000, keepalive, NOW.after(elapsed));
        node.poll(0);
        assert_eq!(names(&node.sent_messages()), vec!["NOOP"; count]);
    }
}

#[test]
fn a_peers_error_fails_one_message_and_keeps_the_link() {
    let (mut node, [_, get, _]) = with_transfers();
    let end = Completion {
        cookie: get,
        status: Errno::ENODATA.code(),
    };
    node.hear(node.peer_header(1), Body::GetDone(end));
    assert!(node.finalized.is_empty(), "its key is still valid");
    node.sent_messages();
    node.poll(1);
    assert_eq!(
        node.outcomes(),
        [(1, Outcome::Failed(Errno::ENODATA, Health::RemoteError))]
    );
    assert_eq!(node.link.closing(), None);
}

#[test]
fn sequence_numbers_wrap_and_stale_completions_retire_nothing() {
    let (mut sender, mut receiver) = (Node::new(1), Node::new(2));
    for id in 0..70_000 {
        sender.submit(Parcel::put(id, 1));
        sender.link.sent(Sequence(id as u16));
        sender.link.sent(Sequence((id + 2) as u16));
        sender.poll(0);
        assert!(sender.finalized.is_empty());
        while sender.transmit(&mut receiver) {}
        sender.poll(usize::MAX);
        receiver.poll(usize::MAX);
        let (_, request) = receiver.offered.pop().unwrap();
        receiver.answer(request, Some(Parcel::put(0, 1)));
        while receiver.transmit(&mut sender) {}
        assert_eq!(receiver.finalized.pop().unwrap().0.data, pattern(id, 1));
        assert_eq!(sender.finalized.pop().unwrap().1, Outcome::DONE);
    }
}
