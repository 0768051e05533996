// SPDX-License-Identifier: GPL-2.0

//! Turning queued work into one chain of work requests.

use super::awaiting::{Needs, Transfer};
use super::receive::Target;
use super::send_queue::{ANSWER_BYTES, Held, Pending};
use super::{Adapter, Link, Message, Queued, Registration, Slot, Span, Unmapped};
use crate::cause::Cause;
use crate::errno::Errno;
use crate::outcome::{Health, Outcome};
use crate::time::Instant;
use crate::wire::{self, Body, Completion, Cookie, Descriptor, Fragment, Order};
use crate::wire::{MAX_PAYLOAD, PAYLOAD_AT};

/// The longest message without a payload that we send: a GET_REQ of one fragment.
const LONGEST_CONTROL: u32 = (Body::GET_REQ_LIST_AT + Fragment::LEN) as u32;

/// A PUT of the peer's that waits for its sink to be registered.
pub(super) struct Sink<M> {
    pub(super) message: M,
    pub(super) cookie: Cookie,
    pub(super) slot: Slot,
    pub(super) since: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    PutNak,
    PutDone,
    GetDone,
}

/// The last message of a transfer, and the writes that must go before it.
///
/// It keeps the buffer of the message that it answers, which bounds how many there can be.
pub(super) struct Answer<M> {
    ending: Ending,
    end: Completion,
    slot: Slot,
    target: Option<Target>,
    unwritten: u32,
    pub(super) pending: Pending<M>,
}

impl<M> Answer<M> {
    pub(super) fn new(ending: Ending, cookie: Cookie, slot: Slot, now: Instant) -> Self {
        Self {
            ending,
            end: Completion { cookie, status: 0 },
            slot,
            target: None,
            unwritten: 0,
            pending: Pending::new(Held::Nothing, Outcome::DONE, now),
        }
    }

    pub(super) fn writing(mut self, source: M, len: u32, target: Target) -> Self {
        self.pending.held = Held::Message(source);
        self.target = Some(target);
        self.unwritten = len;
        self.end.status = len as i32;
        if len > MAX_PAYLOAD {
            self.fail(Errno::EMSGSIZE);
        }
        self
    }

    /// Tells the peer, and in due course LNet, that the transfer has failed here.
    pub(super) fn fail(&mut self, errno: Errno) {
        self.unwritten = 0;
        self.end.status = errno.code();
        self.pending.outcome = Outcome::Failed(errno, Health::LocalError);
    }
}

/// The descriptor of a registration, whose region is encoded in `list`.
fn descriptor<'a>(sink: &Registration, list: &'a [u8]) -> Descriptor<'a> {
    Descriptor {
        key: sink.key,
        order: Order::Native,
        list,
    }
}

impl<A: Adapter> Link<A> {
    pub(super) fn queue_answer(&mut self, answer: Answer<A::Message>) {
        // There is a place for every buffer that an answer can keep.
        let _ = self.answers.push(answer);
    }

    /// Posts all that may leave, unless a service under way will do so.
    #[inline(always)]
    pub(super) fn flush(&mut self, now: Instant) {
        if !self.in_service && self.closing.is_none() && self.terms.is_some() {
            self.post_all(now);
        }
    }

    fn post_all(&mut self, now: Instant) {
        // A request cannot overtake a stalled one. On rxe, posting it would also restart the
        // retransmission timer, and so delay the failover to another rail.
        let is_stalled = self.queue.check_stalled(self.adapter.staged(), now);
        if !is_stalled && now >= self.silent_until {
            // Writes come after requests, so that small messages do not wait behind them.
            while self.invalidate() {}
            while self.offer_sink(now) {}
            while self.request(now) {}
            while self.write_and_answer(now) {}
            // Answering a PUT frees a reserved buffer.
            while self.request(now) {}
            self.noop(now);
            self.probe(now);
        }
        if let Err(errno) = self.adapter.post() {
            self.close(Cause::PostFailed(errno));
        }
    }

    fn fits_answer(&self) -> bool {
        self.queue.fits_answer(self.adapter.staged())
    }

    /// Records that a step ends when all that is staged has completed.
    #[inline(always)]
    pub(super) fn track(&mut self, held: Held<A::Message>, outcome: Outcome, since: Instant) {
        let pending = Pending::new(held, outcome, since);
        self.queue.push(self.adapter.staged(), pending);
    }

    /// Stages a SEND, which carries all owed credits.
    pub(super) fn send(
        &mut self,
        body: &Body<'_>,
        payload: Option<&A::Message>,
        invalidating: Option<u32>,
        now: Instant,
    ) {
        let Some(terms) = &self.terms else { return };
        let header = terms.header(self.credits.repay());
        let limit = payload.map_or(LONGEST_CONTROL, |message| {
            message.payload_len().saturating_add(PAYLOAD_AT as u32)
        });
        let span = self.queue.place(limit);
        let buffer = self.adapter.send_buffer(span);
        let mut len = header.emit(body, buffer);
        if let (Some(message), Some(rest)) = (payload, buffer.get_mut(len..)) {
            message.read(0, rest);
            len = buffer.len();
        }
        let message = buffer.get_mut(..len).unwrap_or_default();
        wire::seal(message, header.order, self.checksum);
        self.queue.claim(len as u32);
        let len = len as u16;
        self.adapter.send(Span { len, ..span }, invalidating);
        self.note_sent(now);
    }

    pub(super) fn note_sent(&mut self, now: Instant) {
        self.last_sent = now;
        self.noop_wanted = false;
    }

    /// Records that the SEND just staged asks the peer for an answer.
    fn await_answer(&mut self, cookie: Cookie, needs: Needs<A::Message>, since: Instant) {
        self.awaiting.insert(Transfer {
            needs,
            cookie,
            delivered: false,
            since,
        });
        self.track(Held::Awaiting(cookie), Outcome::DONE, since);
    }

    fn invalidate(&mut self) -> bool {
        if self.spent_keys.is_empty() || !self.fits_answer() {
            return false;
        }
        if let Some(pending) = self.spent_keys.pop() {
            if let Held::Mapped(lane) = pending.held {
                self.adapter.invalidate(lane);
            }
            self.queue.push(self.adapter.staged(), pending);
        }
        true
    }

    fn offer_sink(&mut self, now: Instant) -> bool {
        if self.sinks.is_empty() || !self.fits_answer() || !self.adapter.has_sink_lane() {
            return false;
        }
        let Some(cookie) = self.awaiting.next_cookie() else {
            return false;
        };
        let Some(put) = self.sinks.pop() else {
            return false;
        };
        match self.adapter.register(put.message) {
            Ok(sink) => {
                // The buffer now awaits the PUT_DONE, so its credit is not yet owed.
                self.adapter.repost(put.slot);
                let list = sink.region.encode();
                let body = Body::PutAck {
                    source: put.cookie,
                    cookie,
                    sink: descriptor(&sink, &list),
                };
                self.send(&body, None, None, now);
                let needs = Needs::PutDone(sink.lane, sink.region.len);
                self.await_answer(cookie, needs, put.since);
            }
            Err(Unmapped(message, errno)) => {
                let mut answer = Answer::new(Ending::PutNak, put.cookie, put.slot, now);
                answer.pending.held = Held::Message(message);
                answer.fail(errno);
                self.queue_answer(answer);
            }
        }
        true
    }

    /// Stages the oldest of LNet's messages that can leave.
    fn request(&mut self, now: Instant) -> bool {
        if (self.small.is_empty() && self.bulk.is_empty())
            || !self.credits.can_send()
            || !self.queue.fits_request(self.adapter.staged())
        {
            return false;
        }
        let small_since = self.small.front().map_or(now, |queued| queued.since);
        let bulk_is_next = self.bulk.front().is_some_and(|queued| {
            (self.small.is_empty() || queued.since <= small_since)
                && self.credits.can_await_answer()
                && (queued.message.reply_len().is_none() || self.adapter.has_sink_lane())
        });
        if let (true, Some(cookie)) = (bulk_is_next, self.awaiting.next_cookie()) {
            let Some(Queued { message, since }) = self.bulk.pop() else {
                return false;
            };
            match self.ask(message, cookie, now) {
                Ok(needs) => {
                    self.credits.spend();
                    self.credits.reserve();
                    self.await_answer(cookie, needs, since);
                }
                Err(Unmapped(message, errno)) => {
                    let outcome = Outcome::Failed(errno, Health::LocalError);
                    self.track(Held::Message(message), outcome, since);
                }
            }
            return true;
        }
        !self.small.is_empty() && self.send_small(now)
    }

    /// Stages the PUT_REQ or GET_REQ of a message.
    fn ask(
        &mut self,
        mut message: A::Message,
        cookie: Cookie,
        now: Instant,
    ) -> Result<Needs<A::Message>, Unmapped<A::Message>> {
        let header = message.header();
        if message.payload_len() > MAX_PAYLOAD {
            return Err(Unmapped(message, Errno::EMSGSIZE));
        }
        if message.reply_len().is_none() {
            self.send(&Body::PutReq(&header, cookie), None, None, now);
            return Ok(Needs::Verdict(message));
        }
        // Not sooner: until it has a reply, a failed GET is one that LNet can send again.
        if let Err(errno) = message.expect_reply(MAX_PAYLOAD) {
            return Err(Unmapped(message, errno));
        }
        let sink = self.adapter.register(message)?;
        let list = sink.region.encode();
        let body = Body::GetReq(&header, cookie, descriptor(&sink, &list));
        self.send(&body, None, None, now);
        Ok(Needs::GetDone(sink.lane, sink.region.len))
    }

    /// Stages as many of the oldest answer's writes as fit, and says whether none is left.
    fn write(&mut self) -> bool {
        let Some(answer) = self.answers.front_mut() else {
            return false;
        };
        while answer.unwritten > 0 {
            if !self.queue.fits_write(self.adapter.staged()) {
                return false;
            }
            if let Held::Mapped(lane) = answer.pending.held {
                let written = answer.target.as_mut().and_then(|target| {
                    let mut room = target.room(self.adapter.received(answer.slot))?;
                    room.len = room.len.min(answer.unwritten);
                    let written = self.adapter.write(lane, target.key, room);
                    target.fill(written);
                    (written > 0).then_some(written)
                });
                match written {
                    Some(len) => {
                        answer.unwritten = answer.unwritten.saturating_sub(len);
                        self.queue.note_write(self.adapter.staged());
                    }
                    None => answer.fail(Errno::EIO),
                }
            } else if !self.adapter.has_source_lane() {
                return false;
            } else if let Held::Message(message) =
                core::mem::replace(&mut answer.pending.held, Held::Nothing)
            {
                match self.adapter.map_source(message) {
                    Ok(lane) => answer.pending.held = Held::Mapped(lane),
                    Err(Unmapped(message, errno)) => {
                        answer.pending.held = Held::Message(message);
                        answer.fail(errno);
                    }
                }
            } else {
                answer.fail(Errno::EIO);
            }
        }
        true
    }

    fn write_and_answer(&mut self, now: Instant) -> bool {
        if !self.write() || !self.fits_answer() {
            return false;
        }
        let Some(answer) = self.answers.pop() else {
            return false;
        };
        self.adapter.repost(answer.slot);
        match answer.ending {
            Ending::PutDone => self.credits.unreserve(),
            Ending::PutNak | Ending::GetDone => self.credits.owe(),
        }
        let body = match answer.ending {
            Ending::PutNak => Body::PutNak(answer.end),
            Ending::PutDone => Body::PutDone(answer.end),
            Ending::GetDone => Body::GetDone(answer.end),
        };
        // A C peer's key may be of a kind that cannot be invalidated.
        let key = answer
            .target
            .filter(|_| self.extended)
            .map(|target| target.key);
        self.send(&body, None, key, now);
        self.queue.push(self.adapter.staged(), answer.pending);
        true
    }

    /// Sends a NOOP if credits or a keepalive are due and nothing else has carried them.
    fn noop(&mut self, now: Instant) {
        let due = self.noop_wanted || self.credits.noop_due();
        let can_wait = self.queue.completes_soon(self.adapter.staged());
        if due && !can_wait && !self.queue.has_noop() && self.fits_answer() {
            self.send(&Body::Noop, None, None, now);
            self.queue.note_noop(self.adapter.staged());
            self.track(Held::Nothing, Outcome::DONE, now);
        }
    }
}

// An answer may have to skip the end of a buffer, and both are rounded up.
const _: () = assert!(ANSWER_BYTES / LONGEST_CONTROL > 2);
