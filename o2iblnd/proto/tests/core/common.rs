// SPDX-License-Identifier: GPL-2.0

use o2ib_proto::nid::Nid;
use o2ib_proto::wire::{self, Body, Endpoint, Header};

/// 192.0.2.`host`@o2ib, in its incarnation 100 + `host`.
pub fn endpoint(host: u8) -> Endpoint {
    Endpoint {
        nid: Nid::from_bits(0x0005_0000_c000_0200 | u64::from(host)),
        stamp: 100 + u64::from(host),
    }
}

pub fn emit(header: &Header, body: &Body, checksum: bool) -> Vec<u8> {
    let mut bytes = vec![0; wire::MAX_MESSAGE];
    let len = header.emit(body, &mut bytes);
    bytes.truncate(len);
    wire::seal(&mut bytes, header.order, checksum);
    bytes
}

/// The type and bytes of each message of an exchange between two C nodes.
pub fn captured() -> Vec<(&'static str, Vec<u8>)> {
    let lines = include_str!("data/c-peer-exchange.txt").lines();
    let message = |line: &'static str| {
        let words: Vec<_> = line.split(' ').collect();
        (words[1], hex::decode(words[2]).unwrap())
    };
    lines
        .filter(|line| !line.starts_with('#'))
        .map(message)
        .collect()
}
