// SPDX-License-Identifier: GPL-2.0

//! The ways in which a peer can break the protocol.

use super::{Endpoint, OLD_VERSION};
use crate::nid::Nid;
use core::fmt;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It ends before its last field.
    Truncated,
    /// Its magic number is this.
    Magic(u32),
    /// Its version is this.
    Version(u16),
    /// Its checksum does not match.
    Checksum,
    /// Its type is this.
    UnknownType(u8),
    /// A message of this type has no place here.
    Unexpected(&'static str),
    /// It names this sender or receiver, which is not the connection's.
    Identity(Endpoint),
    /// Its LNet header has this loopback NID as its source.
    Source(Nid),
    /// Its descriptor has this many fragments.
    FragmentCount(u32),
    /// A fragment wraps the address space.
    Fragment,
    /// Its LNet header has this type, which its carrier cannot hold.
    LnetType(u32),
    /// Its LNet header has this impossible payload length.
    PayloadLength(u32),
    /// It returns more credits than were spent.
    ExcessCredits,
    /// It is a request for which the peer had no credit.
    NoCredit,
    /// It is an answer of this type that nothing awaits.
    UnknownCookie(&'static str),
    /// It gives a length that does not fit the transfer's.
    #[allow(missing_docs)]
    TransferLength { given: u64, expected: u32 },
    /// This limit of a handshake has this value.
    Limit(&'static str, u32),
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Truncated => f.write_str("truncated message"),
            Self::Magic(magic) => write!(f, "bad magic {magic:#010x}"),
            Self::Version(OLD_VERSION) => {
                f.write_str("protocol version 0x11 is too old; upgrade the peer")
            }
            Self::Version(version) => write!(f, "unknown protocol version {version:#x}"),
            Self::Checksum => f.write_str("bad checksum"),
            Self::UnknownType(code) => write!(f, "unknown message type {code:#x}"),
            Self::Unexpected(name) => write!(f, "unexpected {name}"),
            Self::Identity(Endpoint { nid, stamp }) => {
                write!(f, "wrong NID or incarnation stamp: {nid}, {stamp:#x}")
            }
            Self::Source(nid) => write!(f, "the source is the loopback NID {nid}"),
            Self::FragmentCount(count) => write!(f, "descriptor of {count} fragments"),
            Self::Fragment => f.write_str("a fragment wraps the address space"),
            Self::LnetType(code) => write!(f, "LNet type {code} does not suit its carrier"),
            Self::PayloadLength(len) => write!(f, "impossible payload length {len}"),
            Self::ExcessCredits => f.write_str("more credits returned than were spent"),
            Self::NoCredit => f.write_str("request without a credit"),
            Self::UnknownCookie(name) => write!(f, "unexpected {name}: no such cookie awaits it"),
            Self::TransferLength { given, expected } => {
                write!(f, "length {given} for a transfer of {expected} bytes")
            }
            Self::Limit(name, value) => write!(f, "unacceptable {name} {value}"),
        }
    }
}
