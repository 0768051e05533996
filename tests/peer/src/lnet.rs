// SPDX-License-Identifier: GPL-2.0
//! What the LNet above the driver understands: pings on either, test traffic on `tests/host`.

use crate::wire::Message;

pub const ACK: u64 = 0;
pub const PUT: u64 = 1;
pub const GET: u64 = 2;
pub const REPLY: u64 = 3;

const PID: u64 = 12345;
pub const PING_MAGIC: u32 = 0x7069_6e67;
pub const PING_SIZE: usize = 48;

/// In the match bits of an ACK: the data arrived wrong.
pub const CORRUPT: u64 = 1 << 50;

/// The buffer that a request is aimed at.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// A GET reads the node's list of NIs; a PUT pushes ours.
    Ping,
    /// The host's: `limit` bytes of the pattern for `seed`, with gaps between the fragments.
    Test { seed: u16, limit: usize },
    /// None: a PUT is dropped without an ACK.
    Nothing,
}

impl Target {
    const PING_BITS: u64 = 1 << 63;
    const TEST_PORTAL: u64 = 40;
    const WITH_GAPS: u64 = 1 << 28;
    const NO_MATCH: u64 = 1 << 49;

    fn fields(request: &Message) -> (&'static str, &'static str) {
        match request.get("lnet_type") {
            PUT => ("put_portal", "put_offset"),
            _ => ("get_portal", "get_offset"),
        }
    }

    pub fn of(request: &Message) -> Self {
        let (portal, offset) = Self::fields(request);
        match (request.get(portal), request.get("match_bits")) {
            (0, Self::PING_BITS) => Self::Ping,
            (Self::TEST_PORTAL, bits) if bits & Self::NO_MATCH == 0 => Self::Test {
                seed: bits as u16,
                limit: request.get(offset) as usize,
            },
            _ => Self::Nothing,
        }
    }

    pub fn aim(self, request: &mut Message) {
        let (portal, bits, offset) = match self {
            Self::Ping => (0, Self::PING_BITS, 0),
            Self::Test { seed, limit } => (
                Self::TEST_PORTAL,
                Self::WITH_GAPS | u64::from(seed),
                limit as u64,
            ),
            Self::Nothing => (Self::TEST_PORTAL, Self::NO_MATCH, 0),
        };
        let fields = Self::fields(request);
        request
            .set(fields.0, portal)
            .set("match_bits", bits)
            .set(fields.1, offset);
    }

    /// How many of `wanted` bytes the buffer has.
    pub fn clamp(self, wanted: usize) -> usize {
        match self {
            Self::Ping => wanted.min(PING_SIZE),
            Self::Test { limit, .. } => wanted.min(limit),
            Self::Nothing => 0,
        }
    }

    /// The first `length` bytes that the node `nid` would send.
    pub fn data(self, nid: u64, length: usize) -> Vec<u8> {
        let mut data = match self {
            Self::Ping => ping_info(nid),
            Self::Test { seed, .. } => (seed.into()..).take(length).map(pattern_byte).collect(),
            Self::Nothing => Vec::new(),
        };
        data.resize(length, 0);
        data
    }
}

fn pattern_byte(index: u32) -> u8 {
    let mixed = index.wrapping_mul(0x9e37_79b1);
    ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 24) as u8
}

fn ping_info(nid: u64) -> Vec<u8> {
    const FEATURES: u32 = 3;
    const LOOPBACK: u64 = 9 << 48;
    const UP: u64 = 0x15aa_c0de;
    let head = [PING_MAGIC, FEATURES, PID as u32, 2].map(u32::to_le_bytes);
    let interfaces = [LOOPBACK, UP, nid, UP].map(u64::to_le_bytes);
    [head.as_flattened(), interfaces.as_flattened()].concat()
}

/// Fills in an LNet header between the two ends of the connection.
pub fn address(message: &mut Message, lnet_type: u64) {
    let (from, to) = (message.get("srcnid"), message.get("dstnid"));
    message
        .set("src_nid", from)
        .set("dest_nid", to)
        .set("lnet_type", lnet_type);
    message.set("src_pid", PID).set("dest_pid", PID);
}
