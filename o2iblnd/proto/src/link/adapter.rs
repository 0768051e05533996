// SPDX-License-Identifier: GPL-2.0

//! What a link needs from the queue pair below it and the messages above it.

use crate::errno::Errno;
use crate::fifo::Heap;
use crate::wire::{Fragment, LnetHeader};

/// One of a connection's receive buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u16);

/// A mapping of a message's pages, which owns that message until it is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// For the device to read.
    Source(u16),
    /// For the peer to write.
    Sink(u16),
}

/// The number of a work request in its send queue, counting from 1 and wrapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence(pub u16);

impl Sequence {
    /// The number after this one.
    #[inline]
    pub const fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// How many requests follow `earlier`, up to and including this one.
    #[inline]
    pub const fn since(self, earlier: Self) -> u16 {
        self.0.wrapping_sub(earlier.0)
    }

    /// Whether this is one of the requests after `completed`, up to and including `posted`.
    #[inline]
    pub const fn is_between(self, completed: Self, posted: Self) -> bool {
        self.since(completed).wrapping_sub(1) < posted.since(completed)
    }
}

/// A part of one send buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The buffer.
    pub buffer: u16,
    /// The first byte.
    pub offset: u16,
    /// The length.
    pub len: u16,
}

/// Why a message's pages were not mapped. The message comes back with it.
#[derive(Debug)]
pub struct Unmapped<M>(pub M, pub Errno);

/// A sink that the peer will be able to write.
#[derive(Clone, Copy, Debug)]
pub struct Registration {
    /// Its mapping.
    pub lane: Lane,
    /// Its remote key.
    pub key: u32,
    /// Its address and length under that key.
    pub region: Fragment,
}

/// An LNet message in the driver's care.
pub trait Message {
    /// Writes the header that it travels with.
    fn write_header(&self, to: &mut LnetHeader);

    /// That header.
    #[inline]
    fn header(&self) -> LnetHeader {
        let mut header = [0; size_of::<LnetHeader>()];
        self.write_header(&mut header);
        header
    }

    /// The bytes that it has to send, or has room for.
    fn payload_len(&self) -> u32;

    /// For a GET whose reply may come by RDMA, the size of its sink.
    fn reply_len(&self) -> Option<u32>;

    /// Whether its payload moves by RDMA at any size, as that of a GPU's memory does.
    fn requires_rdma(&self) -> bool;

    /// Turns such a GET into the sink of its reply, of at most `limit` bytes.
    fn expect_reply(&mut self, limit: u32) -> Result<(), Errno>;

    /// Fills `to` with its payload from `offset` on.
    fn read(&self, offset: u32, to: &mut [u8]);

    /// Copies as much of `chunks` into it as it has room for.
    fn write<'a>(&mut self, chunks: impl Iterator<Item = &'a [u8]>);
}

/// One connection's queue pair, with its buffers and mappings.
///
/// Work requests are staged, then posted together. A failure to stage is reported by `post`.
pub trait Adapter {
    /// What it carries.
    type Message: Message;
    /// Where the link's tables come from.
    type Heap: Heap;

    /// The bytes that arrived in a buffer which has not been reposted.
    fn received(&self, slot: Slot) -> &[u8];

    /// Stages a buffer for receiving again.
    fn repost(&mut self, slot: Slot);

    /// The memory of a span that no request in flight uses.
    fn send_buffer(&mut self, span: Span) -> &mut [u8];

    /// Stages a SEND, which may invalidate a key of the peer's.
    fn send(&mut self, span: Span, invalidating: Option<u32>);

    /// Stages an RDMA write of no bytes, which needs no key.
    fn probe(&mut self);

    /// Whether a source can be mapped now. If not, more lanes may come later.
    fn has_source_lane(&mut self) -> bool;

    /// Whether a sink can be registered now. If not, more lanes may come later.
    fn has_sink_lane(&mut self) -> bool;

    /// Maps a message's payload.
    fn map_source(&mut self, message: Self::Message) -> Result<Lane, Unmapped<Self::Message>>;

    /// Stages one RDMA write of a source's next bytes, and returns how much of `to` it fills.
    fn write(&mut self, source: Lane, key: u32, to: Fragment) -> u32;

    /// Maps a message's pages and stages their registration.
    fn register(&mut self, message: Self::Message)
    -> Result<Registration, Unmapped<Self::Message>>;

    /// Whether a message from the peer has invalidated a sink's key.
    fn is_invalidated(&self, sink: Lane) -> bool;

    /// Stages the invalidation of a sink's key.
    fn invalidate(&mut self, sink: Lane);

    /// Unmaps a lane that the device has finished with, into which the peer wrote `written`.
    fn release(&mut self, lane: Lane, written: u32) -> Option<Self::Message>;

    /// The number of the last request staged.
    fn staged(&self) -> Sequence;

    /// Posts the staged receives, then the other requests, of which it signals the last.
    fn post(&mut self) -> Result<(), Errno>;
}
