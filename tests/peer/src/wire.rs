// SPDX-License-Identifier: GPL-2.0
//! Messages as bytes with named fields, so that a script can put any value anywhere.
//!
//! This shares nothing with the driver, so a misreading of the protocol there shows up here.

use anyhow::{Context, Result, ensure};
use std::ops::Range;

pub const MAGIC: u64 = 0x0be9_1b91;
pub const VERSION: u64 = 0x12;
pub const MESSAGE_LIMIT: usize = 4096;
pub const PAYLOAD_OFFSET: usize = 120;
const FRAGMENT_SIZE: usize = 12;
/// The bytes that mean something in the LNet header of an ACK, a PUT, a GET and a REPLY.
const LNET_HEADER_USED: [usize; 4] = [60, 72, 68, 48];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConnReq = 0xc0,
    ConnAck,
    Noop = 0xd0,
    Immediate,
    PutReq,
    PutNak,
    PutAck,
    PutDone,
    GetReq,
    GetDone,
    /// Has no common header, and so no code.
    Reject = 0x100,
}

/// Name, and length without payload or fragments.
const KINDS: [(Kind, &str, usize); 11] = [
    (Kind::ConnReq, "CONNREQ", 56),
    (Kind::ConnAck, "CONNACK", 56),
    (Kind::Noop, "NOOP", 48),
    (Kind::Immediate, "IMMEDIATE", PAYLOAD_OFFSET),
    (Kind::PutReq, "PUT_REQ", 128),
    (Kind::PutNak, "PUT_NAK", 60),
    (Kind::PutAck, "PUT_ACK", 72),
    (Kind::PutDone, "PUT_DONE", 60),
    (Kind::GetReq, "GET_REQ", 136),
    (Kind::GetDone, "GET_DONE", 60),
    (Kind::Reject, "REJECT", 24),
];

impl Kind {
    pub fn named(name: &str) -> Result<Self> {
        let found = KINDS.iter().find(|kind| kind.1 == name);
        Ok(found
            .with_context(|| format!("no message is called {name:?}"))?
            .0)
    }

    fn fixed_length(self) -> usize {
        KINDS
            .iter()
            .find(|kind| kind.0 == self)
            .expect("every kind is listed")
            .2
    }

    pub fn is_request(self) -> bool {
        matches!(self, Self::Immediate | Self::PutReq | Self::GetReq)
    }

    pub fn has_descriptor(self) -> bool {
        matches!(self, Self::PutAck | Self::GetReq)
    }
}

#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    size: usize,
    /// Otherwise it is little-endian whoever sends it, as LNet's header and cookies are.
    in_senders_order: bool,
}

const fn ordered(offset: usize, size: usize) -> Field {
    Field {
        offset,
        size,
        in_senders_order: true,
    }
}

const fn fixed(offset: usize, size: usize) -> Field {
    Field {
        offset,
        size,
        in_senders_order: false,
    }
}

fn field(kind: Kind, name: &str) -> Option<Field> {
    use Kind::*;
    Some(match (kind, name) {
        (_, "magic") => ordered(0, 4),
        (_, "version") => ordered(4, 2),

        (Reject, "reason") => ordered(6, 1),
        (Reject, "incarnation") => ordered(8, 8),
        (Reject, "queue_depth") => ordered(16, 2),
        (Reject, "max_frags") => ordered(18, 2),
        (Reject, "max_msg_size") => ordered(20, 4),
        (Reject, _) => return None,

        (_, "type") => ordered(6, 1),
        (_, "credits") => ordered(7, 1),
        (_, "nob") => ordered(8, 4),
        (_, "cksum") => ordered(12, 4),
        (_, "srcnid") => ordered(16, 8),
        (_, "srcstamp") => ordered(24, 8),
        (_, "dstnid") => ordered(32, 8),
        (_, "dststamp") => ordered(40, 8),

        (ConnReq | ConnAck, "queue_depth") => ordered(48, 2),
        (ConnReq | ConnAck, "max_frags") => ordered(50, 2),
        (ConnReq | ConnAck, "max_msg_size") => ordered(52, 4),
        (PutNak | PutAck | PutDone | GetDone, "cookie") => fixed(48, 8),
        (PutNak | PutDone | GetDone, "status") => ordered(56, 4),
        (PutAck, "dst_cookie") => fixed(56, 8),
        (PutAck, "key") => ordered(64, 4),
        (PutAck, "nfrags") => ordered(68, 4),
        (PutReq | GetReq, "cookie") => fixed(120, 8),
        (GetReq, "key") => ordered(128, 4),
        (GetReq, "nfrags") => ordered(132, 4),
        (Immediate | PutReq | GetReq, _) => lnet_field(name)?,
        _ => return None,
    })
}

fn lnet_field(name: &str) -> Option<Field> {
    let (offset, size) = match name {
        "dest_nid" => (0, 8),
        "src_nid" => (8, 8),
        "dest_pid" => (16, 4),
        "src_pid" => (20, 4),
        "lnet_type" => (24, 4),
        "payload_length" => (28, 4),
        "handle_interface" => (32, 8),
        "handle_object" => (40, 8),
        "match_bits" => (48, 8),
        "ack_length" | "get_portal" => (56, 4),
        "get_offset" => (60, 4),
        "put_portal" | "sink_length" => (64, 4),
        "put_offset" => (68, 4),
        _ => return None,
    };
    Some(fixed(48 + offset, size))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Checksum {
    #[default]
    None,
    Unsigned,
    Signed,
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fragment {
    pub address: u64,
    pub length: usize,
}

#[derive(Clone)]
pub struct Message {
    pub kind: Kind,
    pub bytes: Vec<u8>,
    big_endian: bool,
}

impl Message {
    pub fn new(kind: Kind, big_endian: bool) -> Self {
        let mut this = Self {
            kind,
            bytes: vec![0; kind.fixed_length()],
            big_endian,
        };
        this.set("magic", MAGIC).set("version", VERSION);
        if kind != Kind::Reject {
            this.set("type", kind as u64).append(&[]);
        }
        this
    }

    /// Checks all that can be checked without knowing the connection. Drops the CM's padding.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let code = *bytes
            .get(6)
            .context("a message is too short to have a type")?;
        let kind = KINDS.iter().find(|kind| kind.0 as u16 == code.into());
        let mut this = Self::parse_as(kind.with_context(|| format!("type {code:#x}"))?.0, bytes)?;
        let (length, received) = (this.get("nob") as usize, this.bytes.len());
        let fragments = this.try_get("nfrags").unwrap_or(0) as usize;
        let payload = match this.kind {
            Kind::Immediate => this.get("payload_length") as usize,
            _ => 0,
        };
        let needed = this.kind.fixed_length() + FRAGMENT_SIZE * fragments + payload;
        ensure!(
            length == needed && length <= received,
            "nob {length}, where {needed} are needed and {received} came"
        );
        this.require_zeros(length..received)?;
        this.bytes.truncate(length);
        let sum = this.get("cksum");
        ensure!(
            [0, this.sum(false), this.sum(true)].contains(&sum),
            "wrong checksum {sum:#x}"
        );
        Ok(this)
    }

    pub fn parse_as(kind: Kind, bytes: Vec<u8>) -> Result<Self> {
        ensure!(
            bytes.len() >= kind.fixed_length(),
            "a {kind:?} of {} bytes",
            bytes.len()
        );
        let this = Self {
            kind,
            big_endian: bytes[0] == (MAGIC >> 24) as u8,
            bytes,
        };
        this.require("magic", MAGIC)?;
        Ok(this)
    }

    /// Requires that the bytes to which no field gives a meaning hold nothing.
    pub fn check_spare_bytes(&self) -> Result<()> {
        match (self.kind, self.try_get("lnet_type")) {
            (Kind::Reject, _) => (self.require_zeros(7..8))
                .and(self.require_zeros(self.kind.fixed_length()..self.bytes.len())),
            (_, Ok(lnet_type)) => {
                let used = LNET_HEADER_USED.get(lnet_type as usize);
                self.require_zeros(48 + used.context("an unknown LNet type")?..PAYLOAD_OFFSET)
            }
            _ => Ok(()),
        }
    }

    fn require_zeros(&self, range: Range<usize>) -> Result<()> {
        let spare = &self.bytes[range];
        let is_blank = spare.iter().all(|&byte| byte == 0);
        ensure!(is_blank, "a {:?} has stale bytes: {spare:02x?}", self.kind);
        Ok(())
    }

    fn field(&self, name: &str) -> Result<Field> {
        field(self.kind, name).with_context(|| format!("a {:?} has no field {name:?}", self.kind))
    }

    fn read(&self, field: Field) -> u64 {
        let bytes = self.bytes[field.offset..][..field.size].iter();
        let shift_in = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        match self.big_endian && field.in_senders_order {
            true => bytes.fold(0, shift_in),
            false => bytes.rev().fold(0, shift_in),
        }
    }

    fn write(&mut self, field: Field, value: u64) {
        let bytes = &mut self.bytes[field.offset..][..field.size];
        bytes.copy_from_slice(&value.to_le_bytes()[..field.size]);
        if self.big_endian && field.in_senders_order {
            bytes.reverse();
        }
    }

    pub fn try_get(&self, name: &str) -> Result<u64> {
        Ok(self.read(self.field(name)?))
    }

    /// For names that are in the program, not in a script.
    pub fn get(&self, name: &str) -> u64 {
        self.try_get(name).expect("the field exists")
    }

    /// Keeps as many low bytes of `value` as fit.
    pub fn set(&mut self, name: &str, value: u64) -> &mut Self {
        self.write(self.field(name).expect("the field exists"), value);
        self
    }

    /// Compares as many low bytes of `wanted` as fit, so that a status can be negative.
    pub fn require(&self, name: &str, wanted: u64) -> Result<()> {
        let field = self.field(name)?;
        let (found, wanted) = (self.read(field), wanted & u64::MAX >> (64 - 8 * field.size));
        ensure!(
            found == wanted,
            "{name} of a {:?} is {found:#x}, not {wanted:#x}",
            self.kind
        );
        Ok(())
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.set("nob", self.bytes.len() as u64);
    }

    pub fn payload(&self) -> &[u8] {
        &self.bytes[PAYLOAD_OFFSET..][..self.get("payload_length") as usize]
    }

    fn fragment_fields(&self, index: usize) -> (Field, Field) {
        let offset = self.kind.fixed_length() + FRAGMENT_SIZE * index;
        (ordered(offset, 4), ordered(offset + 4, 8))
    }

    pub fn describe(&mut self, key: u32, fragments: &[Fragment]) {
        self.set("key", key.into())
            .set("nfrags", fragments.len() as u64);
        self.append(&vec![0; FRAGMENT_SIZE * fragments.len()]);
        for (index, fragment) in fragments.iter().enumerate() {
            let (length, address) = self.fragment_fields(index);
            self.write(length, fragment.length as u64);
            self.write(address, fragment.address);
        }
    }

    pub fn fragments(&self) -> Vec<Fragment> {
        (0..self.get("nfrags") as usize)
            .map(|index| self.fragment_fields(index))
            .map(|(length, address)| Fragment {
                address: self.read(address),
                length: self.read(length) as usize,
            })
            .collect()
    }

    fn sum(&self, signed: bool) -> u64 {
        let mut blank = self.clone();
        checksum(&blank.set("cksum", 0).bytes, signed).into()
    }

    pub fn seal(&mut self, checksum: Checksum) {
        let sum = match checksum {
            Checksum::None => return,
            Checksum::Unsigned => self.sum(false),
            Checksum::Signed => self.sum(true),
            Checksum::Wrong => {
                let right = [self.sum(false), self.sum(true)];
                (1..)
                    .find(|sum| !right.contains(sum))
                    .expect("two values exclude only two")
            }
        };
        self.set("cksum", sum);
    }
}

/// Whether the bytes count as signed depends on how the sender's C was compiled.
fn checksum(bytes: &[u8], signed: bool) -> u32 {
    let widen = |byte: u8| {
        if signed {
            byte as i8 as u32
        } else {
            byte.into()
        }
    };
    bytes
        .iter()
        .fold(0u32, |sum, &byte| {
            sum.rotate_left(1).wrapping_add(widen(byte))
        })
        .max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Captured between two nodes that ran Lustre's driver.
    const PUT_ACK: &str = "911be90b1200d4005400000000000000010200c00000050042e7c59134640600\
        020200c000000500c2c2d291346406000e000000000000002500000000000000\
        c5200000010000000020000000a0e2178088ffff";

    #[test]
    fn a_captured_message_is_rebuilt_from_its_fields() -> Result<()> {
        let digits = (0..PUT_ACK.len()).step_by(2).map(|at| &PUT_ACK[at..at + 2]);
        let bytes = digits
            .map(|pair| u8::from_str_radix(pair, 16))
            .collect::<Result<_, _>>()?;
        let captured = Message::parse(bytes)?;
        let sink = [Fragment {
            address: 0xffff_8880_17e2_a000,
            length: 8192,
        }];
        assert_eq!(captured.fragments(), sink);

        let mut built = Message::new(Kind::PutAck, false);
        built
            .set("srcnid", 0x5_0000_c000_0201)
            .set("srcstamp", 0x6_6434_91c5_e742);
        built
            .set("dstnid", 0x5_0000_c000_0202)
            .set("dststamp", 0x6_6434_91d2_c2c2);
        built
            .set("cookie", 0x0e)
            .set("dst_cookie", 0x25)
            .describe(0x20c5, &sink);
        assert_eq!(built.bytes, captured.bytes);
        Ok(())
    }

    #[test]
    fn a_big_endian_sender_swaps_the_status_but_not_the_cookie() {
        let mut done = Message::new(Kind::GetDone, true);
        done.set("cookie", 1).set("status", 2);
        assert_eq!(done.bytes[..6], [0x0b, 0xe9, 0x1b, 0x91, 0, 0x12]);
        assert_eq!(done.bytes[48..], [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]);
    }

    #[test]
    fn a_byte_that_means_nothing_must_be_zero() {
        for (kind, spare) in [
            (Kind::Reject, 7),
            (Kind::Immediate, 108),
            (Kind::Immediate, 119),
        ] {
            let mut message = Message::new(kind, false);
            assert!(message.check_spare_bytes().is_ok());
            message.bytes[spare] = 1;
            assert!(message.check_spare_bytes().is_err());
        }
        let noop = Message::new(Kind::Noop, false).bytes;
        let padded = |byte| Message::parse([&noop[..], &[byte]].concat()).is_ok();
        assert_eq!([0, 1].map(padded), [true, false]);
    }

    #[test]
    fn the_two_checksums_differ_on_high_bytes() {
        assert_eq!(checksum(&[0x01, 0x80, 0xff], false), 0x203);
        assert_eq!(checksum(&[0x01, 0x80, 0xff], true), 0xffff_ff04);
    }
}
