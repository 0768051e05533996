// SPDX-License-Identifier: GPL-2.0

//! Sizing a connection's queues from what the device reports.

/// The most entries in one completion queue. Connections share it until it is full.
const COMPLETION_QUEUE: u32 = 2047;
/// Transfers are posted in pieces, so a send queue needs room for a burst, not the worst case.
const SEND_QUEUE: core::ops::RangeInclusive<u32> = 63..=511;
/// Below this, a request cannot be posted while room is kept for answers.
const LEAST_SEND_QUEUE: u32 = 15;
/// A mebibyte then takes eight or nine writes; larger requests only make the queue fatter.
pub const MAX_SEGMENTS: u32 = 32;
/// The most full-size messages that one connection has in flight.
pub const MAX_SEND_BUFFERS: u32 = 64;
/// Two for NOOPs that return credits, as the protocol demands, and two for those that do not:
/// on iWARP a message that finds no buffer is fatal.
const NOOP_BUFFERS: u16 = 4;

/// What a device can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceLimits {
    /// Work requests in one queue.
    pub requests: u32,
    /// Scatter-gather entries in one send request.
    pub segments: u32,
    /// Entries in one completion queue.
    pub completions: u32,
}

/// The sizes of one connection's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The greatest queue depth that they can serve.
    pub depth: u8,
    /// Work requests in the send queue.
    pub sends: u32,
    /// Scatter-gather entries in each of them.
    pub segments: u32,
    /// Buffers of the largest message's size, into which outgoing messages are packed.
    pub send_buffers: u16,
}

impl DeviceLimits {
    /// The size of each completion queue.
    pub fn completion_queue(&self) -> u32 {
        self.completions.min(COMPLETION_QUEUE)
    }

    /// The longest send or receive queue; a completion queue must hold one of each.
    fn queue(&self) -> u32 {
        self.requests.min(self.completion_queue() / 2)
    }

    /// The greatest queue depth that the device can hold, up to `wanted`.
    pub fn depth(&self, wanted: u8) -> u8 {
        (self.queue().saturating_sub(NOOP_BUFFERS.into()) / 2).min(wanted.into()) as u8
    }

    /// The queues for a connection of `depth`.
    pub fn budget(&self, depth: u8, concurrent_sends: u32) -> Budget {
        let sends = u32::from(depth).saturating_mul(8).saturating_sub(1);
        let full_messages = concurrent_sends.min(u32::from(depth).saturating_mul(2));
        Budget {
            depth,
            sends: sends
                .clamp(*SEND_QUEUE.start(), *SEND_QUEUE.end())
                .min(self.queue()),
            segments: self.segments.clamp(1, MAX_SEGMENTS),
            // Two more keep room for answers however the requests happen to be packed.
            send_buffers: full_messages.clamp(1, MAX_SEND_BUFFERS).saturating_add(2) as u16,
        }
    }
}

impl Budget {
    /// The most transfers that can be under way: a queue depth from each end.
    pub fn transfers(&self) -> u16 {
        u16::from(self.depth).saturating_mul(2)
    }

    /// Receive buffers: for the peer's requests, for answers to ours, and for NOOPs.
    pub fn receives(&self) -> u16 {
        self.transfers().saturating_add(NOOP_BUFFERS)
    }

    /// The completions that a failure can bring at once, unsignalled requests included.
    pub fn completions(&self) -> u32 {
        self.sends.saturating_add(self.receives().into())
    }

    /// A smaller budget of the same depth, for a device that refuses what it advertises.
    pub fn reduced(&self) -> Option<Self> {
        let smaller = Self {
            sends: (self.sends / 2).max(LEAST_SEND_QUEUE).min(self.sends),
            segments: (self.segments / 2).max(1),
            ..*self
        };
        (smaller != *self).then_some(smaller)
    }
}
