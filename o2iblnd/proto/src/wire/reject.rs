// SPDX-License-Identifier: GPL-2.0

//! The private data of a refused connection.

use super::bytes::{Order, Reader, Writer};
use super::{Limits, MAGIC, OLD_VERSION, VERSION, Violation};
use core::fmt;

/// LNet's own magic, which a reject may carry instead of ours.
const LNET_MAGIC: u32 = 0x4572_6963;

/// Why a listener refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    /// Its own dial to the requester takes precedence.
    pub const RACE: Self = Self(1);
    /// It is out of memory or queue pairs.
    pub const NO_RESOURCES: Self = Self(2);
    /// The request can never succeed.
    pub const FATAL: Self = Self(3);
    /// It wants another protocol version.
    pub const INCOMPATIBLE: Self = Self(4);
    /// One side has restarted.
    pub const STALE: Self = Self(5);
    /// It wants another fragment limit.
    pub const FRAGMENTS: Self = Self(6);
    /// It wants a smaller queue depth.
    pub const DEPTH: Self = Self(7);
    /// Nothing listens there.
    pub const INVALID_SERVICE: Self = Self(8);
    /// Its interface is still starting.
    pub const EARLY: Self = Self(9);
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::RACE => "it is dialling this node",
            Self::NO_RESOURCES => "it is out of resources",
            Self::FATAL => "it will never accept this request",
            Self::INCOMPATIBLE => "incompatible protocol version",
            Self::STALE => "stale incarnation",
            Self::FRAGMENTS => "no common fragment limit",
            Self::DEPTH => "no common queue depth",
            Self::INVALID_SERVICE => "invalid service",
            Self::EARLY => "its interface is still starting",
            Self(code) => return write!(f, "unknown reason {code}"),
        })
    }
}

/// A refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The version that the listener speaks.
    pub version: u16,
    /// Why it refused.
    pub reason: Reason,
    /// Its incarnation; 0 if it gave none.
    pub stamp: u64,
    /// Its limits; 0 where it gave none.
    pub limits: Limits,
}

impl Reject {
    /// Its length.
    pub const LEN: usize = 24;

    /// Parses a reject. Old and short ones end after the reason.
    pub fn parse(received: &[u8]) -> Result<Self, Violation> {
        let mut reader = Reader {
            rest: received,
            order: Order::Native,
        };
        let magic = reader.u32()?;
        reader.order = Order::of(magic, MAGIC)
            .or(Order::of(magic, LNET_MAGIC))
            .ok_or(Violation::Magic(magic))?;
        let version = reader.u16()?;
        let mut reject = Self {
            version,
            reason: Reason(reader.u8()?),
            stamp: 0,
            limits: Limits::default(),
        };
        match version {
            VERSION if received.len() >= Self::LEN => {
                let _padding = reader.u8()?;
                reject.stamp = reader.u64()?;
                reject.limits = Limits::parse(&mut reader)?;
            }
            VERSION | OLD_VERSION => {}
            _ => return Err(Violation::Version(version)),
        }
        Ok(reject)
    }

    /// Its bytes.
    pub fn emit(&self, order: Order) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut writer = Writer {
            rest: &mut bytes,
            order,
        };
        writer.u32(MAGIC);
        writer.u16(self.version);
        writer.verbatim(&[self.reason.0, 0]);
        writer.u64(self.stamp);
        self.limits.emit(&mut writer);
        bytes
    }
}
