// SPDX-License-Identifier: GPL-2.0

//! The bytes of the o2ib protocol.
//!
//! Parsing accepts any bytes: it gives a validated value or a [`Violation`], and never panics.

mod bundle;
mod bytes;
mod checksum;
mod descriptor;
mod lnet_header;
mod message;
mod reject;
mod violation;

pub use bundle::Bundle;
pub use bytes::Order;
pub use checksum::{Bytes, checksum};
pub use descriptor::{Descriptor, Fragment};
pub(crate) use lnet_header::{ANY_TYPE, check_request};
pub use lnet_header::{LnetHeader, LnetType, encode_local_copy, parse_local_copy, payload_len};
pub use message::{Body, Completion, Cookie, Endpoint, Header, Limits, seal};
pub use reject::{Reason, Reject};
pub use violation::Violation;

/// Opens every message, and tells its byte order.
pub const MAGIC: u32 = 0x0be9_1b91;
/// The one version that this driver speaks.
pub const VERSION: u16 = 0x12;
/// The version of Lustre 1.8.0 and earlier.
pub const OLD_VERSION: u16 = 0x11;
/// The largest message, and the size of every receive buffer.
pub const MAX_MESSAGE: usize = 4096;
/// The length of the header that every message has.
pub const HEADER_LEN: usize = 48;
/// The length of a CONNREQ or CONNACK.
pub const HANDSHAKE_LEN: usize = 56;
/// Where the payload of an IMMEDIATE starts.
pub const PAYLOAD_AT: usize = HEADER_LEN + size_of::<LnetHeader>();
/// The largest payload of an IMMEDIATE.
pub const MAX_IMMEDIATE: u32 = (MAX_MESSAGE - PAYLOAD_AT) as u32;
/// The largest payload of an LNet message.
pub const MAX_PAYLOAD: u32 = 1 << 20;
/// The most fragments that a descriptor may list.
pub const MAX_FRAGMENTS: u16 = 257;
