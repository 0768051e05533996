// SPDX-License-Identifier: GPL-2.0

//! The wire formats, against bytes that the C driver sent.

use crate::common::{captured, emit, endpoint};
use o2ib_proto::link::Message;
use o2ib_proto::wire::*;
use o2ib_sim::parcel::Parcel;

fn first(name: &str) -> Vec<u8> {
    captured().into_iter().find(|(n, _)| *n == name).unwrap().1
}

fn messages() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    captured().into_iter().filter(|(name, _)| *name != "REJECT")
}

#[test]
fn captured_messages_are_emitted_again_byte_for_byte() {
    let mut with_checksum = 0;
    for (name, bytes) in messages() {
        let (header, body) = Header::parse(&bytes).unwrap();
        assert_eq!(body.name(), name);
        let summed = bytes[12..16] != [0; 4];
        with_checksum += usize::from(summed);
        assert_eq!(emit(&header, &body, summed), bytes, "{name}");
    }
    assert_eq!((messages().count(), with_checksum), (46, 2));
}

#[test]
fn captured_reject_is_emitted_again_byte_for_byte() {
    let bytes = first("REJECT");
    let reject = Reject::parse(&bytes).unwrap();
    assert_eq!(
        (reject.reason, reject.stamp),
        (Reason::DEPTH, 0x6_6434_91d2_c2c2)
    );
    assert_eq!((reject.limits.depth, reject.limits.fragments), (8, 257));
    assert_eq!(reject.emit(Order::Native), bytes[..]);
    assert_eq!(Reject::parse(&reject.emit(Order::Swapped)), Ok(reject));
}

#[test]
fn captured_fields_have_their_values() {
    let bytes = first("CONNREQ");
    let (header, body) = Header::parse(&bytes).unwrap();
    assert_eq!(header.from.nid.to_string(), "192.0.2.1@o2ib");
    assert_eq!((header.to.nid, header.to.stamp), (endpoint(2).nid, 0));
    let limits = Limits {
        depth: 32,
        fragments: 257,
        message_size: 4096,
    };
    assert_eq!(body, Body::ConnReq(limits));

    for (_, bytes) in messages() {
        match Header::parse(&bytes).unwrap().1 {
            Body::PutReq(lnet, _) => assert_eq!(payload_len(lnet), 8192),
            Body::PutAck { sink, .. } | Body::GetReq(_, _, sink) => assert_eq!(sink.total(), 8192),
            Body::PutDone(end) | Body::GetDone(end) => assert_eq!(end.status, 8192),
            _ => {}
        }
    }
}

/// The offset and size of each field that a peer of the other byte order reverses.
fn swapped_fields(name: &str) -> Vec<(usize, usize)> {
    let header = [(0, 4), (4, 2), (8, 4), (16, 8), (24, 8), (32, 8), (40, 8)];
    let descriptor = |at| vec![(at, 4), (at + 4, 4), (at + 8, 4), (at + 12, 8)];
    let body = match name {
        "CONNREQ" | "CONNACK" => vec![(48, 2), (50, 2), (52, 4)],
        "PUT_DONE" | "GET_DONE" => vec![(56, 4)],
        "PUT_ACK" => descriptor(64),
        "GET_REQ" => descriptor(128),
        _ => vec![],
    };
    [&header[..], &body].concat()
}

#[test]
fn the_other_byte_order_gives_the_same_message() {
    for (name, mut native) in messages() {
        native[12..16].fill(0);
        let mut foreign = native.clone();
        for (at, len) in swapped_fields(name) {
            foreign[at..at + len].reverse();
        }
        let (mut header, body) = Header::parse(&foreign).unwrap();
        assert_eq!(header.order, Order::Swapped);
        assert!(Header::parse(&emit(&header, &body, true)).is_ok());
        header.order = Order::Native;
        assert_eq!(emit(&header, &body, false), native, "{name}");
    }
}

#[test]
fn both_kinds_of_checksum_are_accepted_and_no_other() {
    assert_eq!(checksum(&[0x01, 0x80, 0xff], Bytes::Unsigned), 0x203);
    assert_eq!(checksum(&[0x01, 0x80, 0xff], Bytes::Signed), 0xffff_ff04);
    assert_eq!(checksum(&[0; 8], Bytes::Unsigned), 1);
    for kind in [Bytes::Unsigned, Bytes::Signed] {
        let mut bytes = first("PUT_REQ");
        let sum = checksum(&bytes, kind);
        bytes[12..16].copy_from_slice(&sum.to_ne_bytes());
        assert!(Header::parse(&bytes).is_ok());
        bytes[100] ^= 1;
        assert_eq!(Header::parse(&bytes), Err(Violation::Checksum));
    }
}

#[test]
fn each_malformation_has_its_own_name() {
    use Violation::*;
    let cases: [(&str, usize, &[u8], Violation); 11] = [
        ("PUT_REQ", 0, &[1, 0, 0, 0], Magic(1)),
        ("PUT_REQ", 4, &[0x11], Version(0x11)),
        ("PUT_REQ", 6, &[0xd8], UnknownType(0xd8)),
        ("PUT_REQ", 8, &[129], Truncated),
        ("PUT_REQ", 8, &[127], Truncated),
        ("PUT_REQ", 72, &[4], LnetType(4)),
        ("PUT_REQ", 76, &[1, 0, 0x10], PayloadLength(0x10_0001)),
        ("GET_REQ", 76, &[1], PayloadLength(1)),
        ("PUT_ACK", 68, &[0], FragmentCount(0)),
        ("PUT_ACK", 68, &[2, 1], FragmentCount(258)),
        ("PUT_ACK", 76, &[0xff; 8], Fragment),
    ];
    for (name, at, patch, expected) in cases {
        let mut bytes = first(name);
        bytes[at..at + patch.len()].copy_from_slice(patch);
        assert_eq!(Header::parse(&bytes), Err(expected), "{name} at {at}");
    }
}

#[test]
fn no_prefix_of_a_message_parses() {
    for (_, bytes) in messages() {
        for len in 0..bytes.len() {
            assert_eq!(Header::parse(&bytes[..len]), Err(Violation::Truncated));
        }
    }
}

#[test]
fn whatever_survives_damage_is_emitted_as_it_was_parsed() {
    let mut rng = fastrand::Rng::with_seed(1);
    let corpus = captured();
    let mut parsed = 0;
    for _ in 0..50_000 {
        let mut bytes = rng.choice(&corpus).unwrap().1.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len().min(150));
            bytes[at] = rng.u8(..);
        }
        o2ib_sim::hostile::parsers(&bytes);
        parsed += usize::from(Header::parse(&bytes).is_ok());
    }
    assert!((10_000..45_000).contains(&parsed), "{parsed}");
}

#[test]
fn a_bundle_may_fill_eight_sends_and_no_more() {
    let header = Header::parse(&first("NOOP")).unwrap().0;
    for (last, result) in [
        (7848, Ok(())),
        (7849, Err(Violation::Limit("bundle size", 32_769))),
    ] {
        let headers = [8192, 8192, 8192, last].map(|len| Parcel::put(0, len).header());
        let mut contents = headers.concat();
        contents.resize(MAX_MESSAGE - Bundle::CONTENTS_AT, 0);
        let bundle = Body::Bundle(Bundle {
            count: 4,
            contents: &contents,
        });
        assert_eq!(
            Header::parse(&emit(&header, &bundle, false)).map(drop),
            result
        );
    }
}

#[test]
fn a_reject_may_end_after_its_reason_which_has_words() {
    let whole = first("REJECT");
    let short = Reject::parse(&whole[..7]).unwrap();
    assert_eq!(
        (short.reason, short.stamp),
        (Reject::parse(&whole).unwrap().reason, 0)
    );
    assert!(Reason::DEPTH.to_string().contains("queue depth"));
}
