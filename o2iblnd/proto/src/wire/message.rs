// SPDX-License-Identifier: GPL-2.0

//! Messages: a common header and a body.

use super::bytes::{Order, Reader, Writer};
use super::checksum::{self, Bytes, checksum};
use super::lnet_header;
use super::{Bundle, Descriptor, HEADER_LEN, LnetHeader, MAGIC, PAYLOAD_AT, VERSION, Violation};
use crate::nid::Nid;

const CONNREQ: u8 = 0xc0;
const CONNACK: u8 = 0xc1;
const NOOP: u8 = 0xd0;
const IMMEDIATE: u8 = 0xd1;
const PUT_REQ: u8 = 0xd2;
const PUT_NAK: u8 = 0xd3;
const PUT_ACK: u8 = 0xd4;
const PUT_DONE: u8 = 0xd5;
const GET_REQ: u8 = 0xd6;
const GET_DONE: u8 = 0xd7;
const BUNDLE: u8 = 0xe0;

/// Where the length field lies.
const LEN_AT: usize = 8;

/// One life of one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The interface.
    pub nid: Nid,
    /// Its incarnation, which changes when it restarts; 0 if unknown.
    pub stamp: u64,
}

/// What opens every message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The sender's byte order.
    pub order: Order,
    /// Send credits handed back.
    pub credits: u8,
    /// The sender.
    pub from: Endpoint,
    /// The receiver.
    pub to: Endpoint,
}

/// What a handshake asks for or grants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Requests in flight in each direction.
    pub depth: u16,
    /// Fragments in a descriptor.
    pub fragments: u16,
    /// Bytes in a message.
    pub message_size: u32,
}

/// Names a transfer. It means something only to the side that chose it.
pub type Cookie = u64;

/// The end of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The transfer.
    pub cookie: Cookie,
    /// A byte count or a negative error number.
    pub status: i32,
}

/// What follows the header.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    ConnReq(Limits),
    ConnAck(Limits),
    Noop,
    Immediate(&'a LnetHeader, &'a [u8]),
    PutReq(&'a LnetHeader, Cookie),
    PutNak(Completion),
    PutAck {
        source: Cookie,
        cookie: Cookie,
        sink: Descriptor<'a>,
    },
    PutDone(Completion),
    GetReq(&'a LnetHeader, Cookie, Descriptor<'a>),
    GetDone(Completion),
    Bundle(Bundle<'a>),
}

impl Endpoint {
    #[inline(always)]
    fn emit(&self, writer: &mut Writer<'_>) {
        writer.u64(self.nid.to_bits());
        writer.u64(self.stamp);
    }

    #[inline(always)]
    fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        Ok(Self {
            nid: Nid::from_bits(reader.u64()?),
            stamp: reader.u64()?,
        })
    }
}

impl Limits {
    pub(super) fn parse(reader: &mut Reader<'_>) -> Result<Self, Violation> {
        Ok(Self {
            depth: reader.u16()?,
            fragments: reader.u16()?,
            message_size: reader.u32()?,
        })
    }

    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        writer.u16(self.depth);
        writer.u16(self.fragments);
        writer.u32(self.message_size);
    }
}

impl Header {
    /// Parses and validates a whole message. Bytes past its end are ignored.
    #[inline]
    pub fn parse(received: &[u8]) -> Result<(Self, Body<'_>), Violation> {
        let mut reader = Reader {
            rest: received,
            order: Order::Native,
        };
        let magic = reader.u32()?;
        reader.order = Order::of(magic, MAGIC).ok_or(Violation::Magic(magic))?;
        let version = reader.u16()?;
        if version != VERSION {
            return Err(Violation::Version(version));
        }
        let mut fields = reader.block::<{ HEADER_LEN - 6 }>()?;
        let code = fields.u8()?;
        let credits = fields.u8()?;
        let len = fields.u32()? as usize;
        let sum = fields.u32()?;
        let header = Self {
            order: reader.order,
            credits,
            from: Endpoint::parse(&mut fields)?,
            to: Endpoint::parse(&mut fields)?,
        };

        let message = received.get(..len).ok_or(Violation::Truncated)?;
        reader.rest = message.get(HEADER_LEN..).ok_or(Violation::Truncated)?;
        let matches = |bytes| checksum(message, bytes) == sum;
        if sum != 0 && !matches(Bytes::Unsigned) && !matches(Bytes::Signed) {
            return Err(Violation::Checksum);
        }
        Ok((header, Body::parse(code, &mut reader)?))
    }

    /// Writes a message into `buffer`, which must have room, and returns its length; [`seal`]
    /// completes it. The payload of an IMMEDIATE may be left out here and appended before that.
    #[inline]
    pub fn emit(&self, body: &Body<'_>, buffer: &mut [u8]) -> usize {
        let room = buffer.len();
        let mut writer = Writer {
            rest: buffer,
            order: self.order,
        };
        writer.block::<HEADER_LEN>(|writer| {
            writer.u32(MAGIC);
            writer.u16(VERSION);
            writer.u8(body.kind().0);
            writer.u8(self.credits);
            writer.u64(0);
            self.from.emit(writer);
            self.to.emit(writer);
        });
        body.emit(&mut writer);
        room.saturating_sub(writer.rest.len())
    }
}

/// Fills in the length of `message` and, if wanted, its checksum.
#[inline]
pub fn seal(message: &mut [u8], order: Order, with_checksum: bool) {
    let put = |message: &mut [u8], at, value| {
        let rest = message.get_mut(at..).unwrap_or_default();
        Writer { rest, order }.u32(value);
    };
    let len = message.len() as u32;
    put(message, LEN_AT, len);
    if with_checksum {
        let sum = checksum(message, Bytes::Unsigned);
        put(message, checksum::FIELD.start, sum);
    }
}

impl<'a> Body<'a> {
    /// Where the fragments of a PUT_ACK start in its message.
    pub(crate) const PUT_ACK_LIST_AT: usize = HEADER_LEN + 24;
    /// Where the fragments of a GET_REQ start in its message.
    pub(crate) const GET_REQ_LIST_AT: usize = PAYLOAD_AT + 16;

    #[inline]
    fn parse(code: u8, reader: &mut Reader<'a>) -> Result<Self, Violation> {
        let lnet = |r: &mut Reader<'a>| lnet_header::check(r.verbatim()?);
        let cookie = |r: &mut Reader<'_>| r.verbatim().map(|&b| Cookie::from_ne_bytes(b));
        let completion = |r: &mut Reader<'_>| {
            Ok(Completion {
                cookie: cookie(r)?,
                status: r.i32()?,
            })
        };
        Ok(match code {
            CONNREQ => Self::ConnReq(Limits::parse(reader)?),
            CONNACK => Self::ConnAck(Limits::parse(reader)?),
            NOOP => Self::Noop,
            IMMEDIATE => {
                let header = lnet(reader)?;
                let payload = reader.rest.get(..lnet_header::payload_len(header) as usize);
                // A short payload fails only its own message, so the data path checks for it.
                Self::Immediate(header, payload.unwrap_or(reader.rest))
            }
            PUT_REQ => Self::PutReq(lnet(reader)?, cookie(reader)?),
            PUT_NAK => Self::PutNak(completion(reader)?),
            PUT_ACK => Self::PutAck {
                source: cookie(reader)?,
                cookie: cookie(reader)?,
                sink: Descriptor::parse(reader)?,
            },
            PUT_DONE => Self::PutDone(completion(reader)?),
            GET_REQ => Self::GetReq(lnet(reader)?, cookie(reader)?, Descriptor::parse(reader)?),
            GET_DONE => Self::GetDone(completion(reader)?),
            BUNDLE => Self::Bundle(Bundle::parse(reader)?),
            _ => return Err(Violation::UnknownType(code)),
        })
    }

    #[inline]
    fn emit(&self, writer: &mut Writer<'_>) {
        match self {
            Self::ConnReq(limits) | Self::ConnAck(limits) => limits.emit(writer),
            Self::Noop => {}
            Self::Immediate(header, payload) => {
                writer.verbatim(*header);
                writer.rest_of_message(payload);
            }
            Self::Bundle(bundle) => bundle.emit(writer),
            Self::PutReq(header, cookie) => {
                writer.verbatim(*header);
                writer.verbatim(&cookie.to_ne_bytes());
            }
            Self::PutNak(end) | Self::PutDone(end) | Self::GetDone(end) => {
                writer.verbatim(&end.cookie.to_ne_bytes());
                writer.i32(end.status);
            }
            Self::PutAck {
                source,
                cookie,
                sink,
            } => {
                writer.verbatim(&source.to_ne_bytes());
                writer.verbatim(&cookie.to_ne_bytes());
                sink.emit(writer);
            }
            Self::GetReq(header, cookie, sink) => {
                writer.verbatim(*header);
                writer.verbatim(&cookie.to_ne_bytes());
                sink.emit(writer);
            }
        }
    }

    #[inline]
    fn kind(&self) -> (u8, &'static str) {
        match self {
            Self::ConnReq(_) => (CONNREQ, "CONNREQ"),
            Self::ConnAck(_) => (CONNACK, "CONNACK"),
            Self::Noop => (NOOP, "NOOP"),
            Self::Immediate(..) => (IMMEDIATE, "IMMEDIATE"),
            Self::PutReq(..) => (PUT_REQ, "PUT_REQ"),
            Self::PutNak(_) => (PUT_NAK, "PUT_NAK"),
            Self::PutAck { .. } => (PUT_ACK, "PUT_ACK"),
            Self::PutDone(_) => (PUT_DONE, "PUT_DONE"),
            Self::GetReq(..) => (GET_REQ, "GET_REQ"),
            Self::GetDone(_) => (GET_DONE, "GET_DONE"),
            Self::Bundle(_) => (BUNDLE, "BUNDLE"),
        }
    }

    /// The name of its type.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.kind().1
    }
}
