// SPDX-License-Identifier: GPL-2.0

//! Several LNet messages in one SEND, or in a run of them. This is an extension.
//!
//! The first SEND holds every LNet header. The payloads follow without padding, and run on
//! through further SENDs that hold nothing else.

use super::bytes::{Reader, Writer};
use super::lnet_header::{self, LnetHeader};
use super::{HEADER_LEN, MAX_MESSAGE, Violation};

/// The start of a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bundle<'a> {
    /// How many LNet messages it has.
    pub count: u8,
    /// Their headers, and as much of their payloads as the first SEND holds.
    pub contents: &'a [u8],
}

impl<'a> Bundle<'a> {
    /// The most messages in a bundle.
    pub const MAX_COUNT: u8 = 8;
    /// The most SENDs in a bundle.
    pub const MAX_PARTS: usize = 8;
    /// The largest payload of a bundled message.
    pub const MAX_PAYLOAD: u32 = 8192;
    /// Where the first LNet header starts.
    pub const CONTENTS_AT: usize = HEADER_LEN + 8;

    /// Where header `index` starts, or the payloads if there are that many.
    #[inline]
    pub const fn header_at(index: u8) -> usize {
        Self::CONTENTS_AT.wrapping_add(size_of::<LnetHeader>().wrapping_mul(index as usize))
    }

    pub(super) fn parse(reader: &mut Reader<'a>) -> Result<Self, Violation> {
        let &[count, ..] = reader.verbatim::<8>()?;
        if !(1..=Self::MAX_COUNT).contains(&count) {
            return Err(Violation::Limit("message count", count.into()));
        }
        let bundle = Self {
            count,
            contents: reader.rest,
        };
        let mut len = Self::header_at(count);
        for _ in 0..count {
            match lnet_header::payload_len(lnet_header::check(reader.verbatim()?)?) {
                part @ ..=Self::MAX_PAYLOAD => len = len.wrapping_add(part as usize),
                part => return Err(Violation::PayloadLength(part)),
            }
        }
        let here = Self::CONTENTS_AT.saturating_add(bundle.contents.len());
        if len > Self::MAX_PARTS * MAX_MESSAGE {
            Err(Violation::Limit("bundle size", len as u32))
        } else if here < len.min(MAX_MESSAGE) {
            Err(Violation::Truncated)
        } else {
            Ok(bundle)
        }
    }

    #[inline]
    pub(super) fn emit(&self, writer: &mut Writer<'_>) {
        writer.verbatim(&[self.count, 0, 0, 0, 0, 0, 0, 0]);
        writer.rest_of_message(self.contents);
    }

    /// The LNet header of each message.
    #[inline]
    pub fn headers(&self) -> impl Iterator<Item = &'a LnetHeader> {
        let headers = self.contents.chunks_exact(size_of::<LnetHeader>());
        headers
            .take(self.count.into())
            .filter_map(|header| header.try_into().ok())
    }

    /// The bytes in all its SENDs together.
    #[inline]
    pub fn size(&self) -> usize {
        self.headers()
            .fold(Self::header_at(self.count), |size, header| {
                size.saturating_add(lnet_header::payload_len(header) as usize)
            })
    }
}
