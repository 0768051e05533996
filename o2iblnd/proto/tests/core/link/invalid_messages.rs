// SPDX-License-Identifier: GPL-2.0

//! Checks that the C driver lacks. Each fails one message and keeps the connection.

use super::*;
use o2ib_proto::nid::Nid;

const PROTOCOL_ERROR: Outcome = Outcome::Failed(Errno::EPROTO, Health::RemoteError);

fn encode_header(target: u64, source: u64) -> LnetHeader {
    let mut header = Parcel::put(0, 0).header();
    header[..16].copy_from_slice([target, source].map(u64::to_le_bytes).as_flattened());
    header
}

/// Completes all posted work, and returns the status of each PUT_DONE and GET_DONE in it.
fn collect_statuses(node: &mut Node) -> Vec<i32> {
    let messages = node.sent_messages();
    node.poll(usize::MAX);
    let get_status = |bytes: &Vec<u8>| match Header::parse(bytes).unwrap().1 {
        Body::PutDone(end) | Body::GetDone(end) => Some(end.status),
        _ => None,
    };
    messages.iter().filter_map(get_status).collect()
}

fn assert_message_error(node: &mut Node, expected: Violation) {
    assert_eq!(node.link.take_message_error(), Some(expected));
    assert_eq!(node.link.take_message_error(), None);
    assert_eq!(node.link.closing(), None);
}

#[test]
fn a_router_may_forward_from_any_network() {
    let [own, peer, neighbor] = [1, 2, 3].map(|host| endpoint(host).nid.to_bits());
    let remote = neighbor + (1 << 32);
    for (target, source) in [(own, peer), (own, remote), (remote, own), (own, neighbor)] {
        let mut node = Node::new(1);
        let header = encode_header(target, source);
        node.hear(node.peer_header(0), Body::Immediate(&header, &[]));
        assert_eq!((node.offered.len(), node.link.closing()), (1, None));
    }
}

#[test]
fn an_invalid_request_is_discarded_and_its_buffer_reposted() {
    let loopback = 9 << 48;
    let forged = encode_header(endpoint(1).nid.to_bits(), loopback);
    let (put, get) = (Parcel::put(0, 5).header(), Parcel::get(0, 5).header());
    let contents = [forged, Parcel::put(1, 0).header()].concat();
    let bundle = Bundle {
        count: 2,
        contents: &contents,
    };
    let list = Fragment { address: 0, len: 5 }.encode();
    let source = Violation::Source(Nid::from_bits(loopback));
    for (body, error, delivered_count) in [
        (Body::Immediate(&forged, &[]), source, 0),
        (Body::PutReq(&forged, 1), source, 0),
        (Body::Bundle(bundle), source, 1),
        (Body::Immediate(&put, &[0; 4]), Violation::Truncated, 0),
        (Body::PutReq(&get, 1), Violation::LnetType(2), 0),
        (
            Body::GetReq(&put, 1, descriptor(&list)),
            Violation::LnetType(1),
            0,
        ),
    ] {
        let mut node = Node::extended(1);
        node.hear(node.peer_header(0), body);
        assert_message_error(&mut node, error);
        assert_eq!(node.offered.len(), delivered_count);
        for (_, request) in std::mem::take(&mut node.offered) {
            node.answer(request, None);
        }
        assert!(node.link.adapter().is_idle());
        assert_eq!(
            node.link.view().unwrap().owed,
            u8::from(node.sent_messages().is_empty())
        );
    }
}

#[test]
fn an_invalid_length_fails_its_transfer() {
    let (_, [put, get, sink]) = with_transfers();
    let end = |cookie, status: u32| Completion {
        cookie,
        status: status as i32,
    };
    let list = Fragment {
        address: 0,
        len: BULK + 1,
    }
    .encode();
    let ack = Body::PutAck {
        source: put,
        cookie: 0,
        sink: descriptor(&list),
    };
    for (body, id, given, expected, statuses) in [
        (ack, 0, BULK + 1, BULK, &[Errno::EPROTO.code()][..]),
        (Body::PutNak(end(put, 1)), 0, 1, 0, &[]),
        (Body::GetDone(end(get, BULK + 1)), 1, BULK + 1, BULK, &[]),
        (Body::PutDone(end(sink, BULK - 1)), 2, BULK - 1, BULK, &[]),
    ] {
        let (mut node, _) = with_transfers();
        node.hear(node.peer_header(0), body);
        assert_eq!(collect_statuses(&mut node), statuses);
        let given = given.into();
        assert_message_error(&mut node, Violation::TransferLength { given, expected });
        assert_eq!(node.outcomes(), [(id, PROTOCOL_ERROR)]);
    }
}

/// Answers a GET_REQ whose sink has fragments of `lengths` with a reply of 9 bytes.
fn reply_to_get(lengths: &[u32]) -> Node {
    let mut node = Node::new(1);
    let encode = |&len| Fragment { address: 0, len }.encode();
    let list = Vec::from_iter(lengths.iter().flat_map(encode));
    let header = Parcel::get(0, 9).header();
    let body = Body::GetReq(&header, 1, descriptor(&list));
    node.hear(node.peer_header(0), body);
    let (_, request) = node.offered.remove(0);
    node.answer(request, Some(Parcel::put(0, 9)));
    node
}

#[test]
fn a_reply_is_not_written_to_a_sink_that_is_too_small() {
    let mut node = reply_to_get(&[8]);
    assert_eq!(node.link.adapter().queue.len(), 1);
    assert_eq!(collect_statuses(&mut node), [Errno::EPROTO.code()]);
    let error = Violation::TransferLength {
        given: 8,
        expected: 9,
    };
    assert_message_error(&mut node, error);
    assert_eq!(node.outcomes(), [(0, PROTOCOL_ERROR)]);
}

#[test]
fn empty_fragments_are_skipped() {
    let mut node = reply_to_get(&[0, 4, 0, 0, 5, 0]);
    assert_eq!(node.link.adapter().queue.len(), 3);
    assert_eq!(collect_statuses(&mut node), [9]);
    assert_eq!(node.outcomes(), [(0, Outcome::DONE)]);
}
