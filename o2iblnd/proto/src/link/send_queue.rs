// SPDX-License-Identifier: GPL-2.0

//! What has been posted and not yet completed.
//!
//! A send queue completes in order. So one completion retires everything before it, and
//! outgoing messages can be packed into a ring of buffers that is freed from its tail.

use super::adapter::{Lane, Sequence, Span};
use crate::budget::Budget;
use crate::errno::Errno;
use crate::fifo::{Fifo, Heap};
use crate::outcome::Outcome;
use crate::time::{Instant, Millis, SECOND};
use crate::wire::{Cookie, MAX_MESSAGE};

const BUFFER: u32 = MAX_MESSAGE as u32;
/// Messages start on cache lines of their own.
const ALIGNMENT: u32 = 64;
/// Enough of the ring for any answer, and for skipping a buffer's end.
pub(super) const ANSWER_BYTES: u32 = 512;
/// A registration and a SEND.
const ANSWER_REQUESTS: u16 = 2;

/// Longer than the round trip of any link.
const COMPLETION_STALL_TIMEOUT: Millis = SECOND / 4;

/// Where the message of a step is.
pub(super) enum Held<M> {
    Nothing,
    Message(M),
    Mapped(Lane),
    /// With the transfer of this cookie, which waits for the peer.
    Awaiting(Cookie),
}

/// A step that ends when the send queue has completed up to a point.
pub(super) struct Pending<M> {
    pub(super) held: Held<M>,
    pub(super) outcome: Outcome,
    pub(super) since: Instant,
}

impl<M> Pending<M> {
    pub(super) fn new(held: Held<M>, outcome: Outcome, since: Instant) -> Self {
        Self {
            held,
            outcome,
            since,
        }
    }
}

struct Entry<M> {
    last: Sequence,
    ring_bytes: u32,
    pending: Pending<M>,
}

pub(super) struct SendQueue<M, H: Heap> {
    entries: Fifo<Entry<M>, H>,
    capacity: u16,
    completed: Sequence,
    /// `completed` when it was last seen to advance or the queue was idle, and that time.
    last_progress: (Sequence, Instant),
    last_write: Option<Sequence>,
    last_noop: Option<Sequence>,
    ring_size: u32,
    ring_head: u32,
    ring_free: u32,
    /// Taken from the ring since the last entry.
    ring_claimed: u32,
}

impl<M, H: Heap> SendQueue<M, H> {
    pub(super) fn new(budget: &Budget) -> Result<Self, Errno> {
        let ring_size = BUFFER.saturating_mul(budget.send_buffers.into());
        Ok(Self {
            entries: Fifo::new(budget.sends as usize)?,
            capacity: budget.sends as u16,
            completed: Sequence::default(),
            last_progress: Default::default(),
            last_write: None,
            last_noop: None,
            ring_size,
            ring_head: 0,
            ring_free: ring_size,
            ring_claimed: 0,
        })
    }

    fn free_requests(&self, staged: Sequence) -> u16 {
        self.capacity.saturating_sub(staged.since(self.completed))
    }

    pub(super) fn fits_answer(&self, staged: Sequence) -> bool {
        self.free_requests(staged) >= ANSWER_REQUESTS
            && self.ring_free >= ANSWER_BYTES
            && !self.entries.is_full()
    }

    /// Requests leave room behind them, so that answers are never starved.
    pub(super) fn fits_request(&self, staged: Sequence) -> bool {
        self.free_requests(staged) >= 2 * ANSWER_REQUESTS
            && self.ring_free >= 2 * BUFFER + ANSWER_BYTES
            && !self.entries.is_full()
    }

    /// How many SENDs and how many steps a bundle may have, with the same room left behind it.
    pub(super) fn room_for_bundle(&self, staged: Sequence) -> (usize, usize) {
        // Its first part may have to skip the rest of a buffer.
        let buffers = self.ring_free.saturating_sub(BUFFER + ANSWER_BYTES) / BUFFER;
        let requests = self.free_requests(staged).saturating_sub(ANSWER_REQUESTS);
        (buffers.min(requests.into()) as usize, self.entries.room())
    }

    /// Writes leave a quarter of the queue, so that small messages need not wait for room.
    /// One may always be in flight, so that they in turn cannot starve it.
    pub(super) fn fits_write(&self, staged: Sequence) -> bool {
        let keep = if self.is_writing() {
            self.capacity / 4
        } else {
            0
        };
        self.free_requests(staged) > keep
    }

    fn is_in_flight(&self, request: Sequence, staged: Sequence) -> bool {
        request.is_between(self.completed, staged)
    }

    /// Whether a completion is about to come, so that a message can wait for it and gain
    /// company. One behind bulk data is far off, and waiting for it would leave the wire empty.
    pub(super) fn completes_soon(&self, staged: Sequence) -> bool {
        self.completed != staged && !self.is_writing()
    }

    /// Whether requests are in flight and none has completed for `COMPLETION_STALL_TIMEOUT`.
    /// Call it before staging any.
    pub(super) fn check_stalled(&mut self, staged: Sequence, now: Instant) -> bool {
        if self.completed == staged || self.completed != self.last_progress.0 {
            self.last_progress = (self.completed, now);
        }
        now >= self.last_progress.1.after(COMPLETION_STALL_TIMEOUT)
    }

    fn is_writing(&self) -> bool {
        self.last_write.is_some()
    }

    pub(super) fn note_write(&mut self, request: Sequence) {
        self.last_write = Some(request);
    }

    /// Whether a NOOP is in flight. The peer keeps only two buffers for them.
    pub(super) fn has_noop(&self) -> bool {
        self.last_noop.is_some()
    }

    pub(super) fn note_noop(&mut self, request: Sequence) {
        self.last_noop = Some(request);
    }

    /// Notes a completion. One that names no request in flight is ignored.
    pub(super) fn complete(&mut self, request: Sequence, staged: Sequence) {
        if self.is_in_flight(request, staged) {
            self.completed = request;
            for last in [&mut self.last_write, &mut self.last_noop] {
                *last = last.filter(|last| last.is_between(request, staged));
            }
        }
    }

    /// The place for a next message of up to `limit` bytes; [`Self::claim`] takes it.
    pub(super) fn place(&mut self, limit: u32) -> Span {
        let rest = BUFFER.saturating_sub(self.ring_head % BUFFER);
        if rest < limit {
            self.claim(rest);
        }
        Span {
            buffer: (self.ring_head / BUFFER) as u16,
            offset: (self.ring_head % BUFFER) as u16,
            len: limit as u16,
        }
    }

    pub(super) fn claim(&mut self, len: u32) {
        let len = len.saturating_add(ALIGNMENT - 1) & !(ALIGNMENT - 1);
        let head = self.ring_head.saturating_add(len);
        self.ring_head = if head < self.ring_size { head } else { 0 };
        self.ring_free = self.ring_free.saturating_sub(len);
        self.ring_claimed = self.ring_claimed.saturating_add(len);
    }

    /// Records a step that ends with request `last`. One of the `fits` tests has made sure of room.
    #[inline(always)]
    pub(super) fn push(&mut self, last: Sequence, pending: Pending<M>) {
        let _ = self.entries.push(Entry {
            last,
            ring_bytes: core::mem::take(&mut self.ring_claimed),
            pending,
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.is_writing()
    }

    pub(super) fn can_retire(&self, staged: Sequence) -> bool {
        let done = |entry: &Entry<M>| !self.is_in_flight(entry.last, staged);
        self.entries.front().is_some_and(done)
    }

    /// Takes the oldest step, whether or not it has completed.
    pub(super) fn pop(&mut self) -> Option<Pending<M>> {
        let entry = self.entries.pop()?;
        self.ring_free = self.ring_free.saturating_add(entry.ring_bytes);
        Some(entry.pending)
    }

    pub(super) fn oldest(&self) -> Option<Instant> {
        self.entries.iter().map(|entry| entry.pending.since).min()
    }
}
