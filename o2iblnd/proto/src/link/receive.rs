// SPDX-License-Identifier: GPL-2.0

//! Incoming messages, and LNet's answers to them.

use super::awaiting::Needs;
use super::inbox::{Payload, Unpacking};
use super::send_queue::{Held, Pending};
use super::transmit::{Answer, Ending, Sink};
use super::{Adapter, Link, Message, Slot, Upcall};
use crate::cause::Cause;
use crate::errno::Errno;
use crate::outcome::{Health, Outcome};
use crate::time::Instant;
use crate::wire::{self, LnetType, Violation};
use crate::wire::{Body, Completion, Cookie, Descriptor, Fragment, Header, LnetHeader, Order};

/// A request of the peer's that LNet is considering. It keeps its buffer and its credit.
#[derive(Debug)]
pub struct Request(Carrier);

#[derive(Debug)]
enum Carrier {
    Immediate(Payload),
    Put(Slot, Cookie),
    Get(Slot, Cookie, Target),
}

impl Request {
    /// Whether its data moves by RDMA.
    pub fn is_rdma(&self) -> bool {
        !matches!(self.0, Carrier::Immediate(_))
    }
}

/// How far a peer's sink is filled. Its descriptor stays in the buffer in which it arrived.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub(super) key: u32,
    order: Order,
    total: u64,
    /// Where the current fragment is listed.
    listed_at: u16,
    filled: u32,
}

impl Target {
    fn new(sink: &Descriptor<'_>, listed_at: usize) -> Self {
        Self {
            key: sink.key,
            order: sink.order,
            total: sink.total(),
            listed_at: listed_at as u16,
            filled: 0,
        }
    }

    /// What is left of the first fragment that is not full.
    pub(super) fn room(&mut self, message: &[u8]) -> Option<Fragment> {
        let rest = Descriptor {
            key: self.key,
            order: self.order,
            list: message.get(self.listed_at.into()..)?,
        };
        for fragment in rest.fragments() {
            if self.filled < fragment.len {
                return Some(Fragment {
                    address: fragment.address.wrapping_add(self.filled.into()),
                    len: fragment.len.saturating_sub(self.filled),
                });
            }
            self.listed_at = self.listed_at.saturating_add(Fragment::LEN as u16);
            self.filled = 0;
        }
        None
    }

    pub(super) fn fill(&mut self, len: u32) {
        self.filled = self.filled.saturating_add(len);
    }
}

impl<A: Adapter> Link<A> {
    /// The latest protocol error that has failed a single message. Each is returned once.
    #[inline]
    pub fn take_message_error(&mut self) -> Option<Violation> {
        self.message_error.take()
    }

    #[cold]
    fn record_invalid_length(&mut self, given: u64, expected: u32) -> Outcome {
        self.message_error = Some(Violation::TransferLength { given, expected });
        Outcome::Failed(Errno::EPROTO, Health::RemoteError)
    }

    /// The outcome of a transfer whose byte count must be in `min_len..=max_len`.
    fn check_completion_status(&mut self, end: Completion, min_len: u32, max_len: u32) -> Outcome {
        match Errno::check(end.status) {
            Ok(written) if (min_len..=max_len).contains(&written) => Outcome::Done { written },
            Ok(written) => self.record_invalid_length(written.into(), max_len),
            Err(errno) => Outcome::Failed(errno, Health::RemoteError),
        }
    }

    /// Passes a request on to LNet, or discards it if its `header` is invalid.
    #[inline(always)]
    fn validate_request(
        &mut self,
        carrier: Carrier,
        header: &LnetHeader,
        is_truncated: bool,
        now: Instant,
    ) -> Option<Upcall<A::Message>> {
        let result = match carrier {
            _ if is_truncated => Err(Violation::Truncated),
            Carrier::Immediate(_) => wire::check_request(header, wire::ANY_TYPE),
            Carrier::Put(..) => wire::check_request(header, &[LnetType::Put, LnetType::Reply]),
            Carrier::Get(..) => wire::check_request(header, &[LnetType::Get]),
        };
        let Err(error) = result else {
            return Some(Upcall::Deliver(Request(carrier)));
        };
        self.message_error = Some(error);
        self.answer(Request(carrier), None, now);
        None
    }

    /// What came before a close still counts, since its sender was told that it arrived; but
    /// not what follows nonsense.
    pub(super) fn has_input(&self) -> bool {
        let waiting =
            !self.arrivals.is_empty() || self.unpacking.as_ref().is_some_and(Unpacking::is_whole);
        let spoilt = matches!(
            self.closing,
            Some(Cause::Violation(_) | Cause::HeaderRefused(_))
        );
        waiting && self.terms.is_some() && !spoilt && !self.deferred.is_full()
    }

    pub(super) fn receive(
        &mut self,
        header: &mut LnetHeader,
        now: Instant,
    ) -> Option<Upcall<A::Message>> {
        if let Some(payload) = self.unpack(header) {
            return self.validate_request(Carrier::Immediate(payload), header, false, now);
        }
        let slot = self.arrivals.pop()?;
        self.last_heard = now;
        self.silent_until = Instant::default();
        self.noop_wanted |= core::mem::take(&mut self.answers_first_word);
        self.interpret(slot, header, now)
            .unwrap_or_else(|violation| {
                self.close(violation.into());
                None
            })
    }

    fn interpret(
        &mut self,
        slot: Slot,
        lnet_header: &mut LnetHeader,
        now: Instant,
    ) -> Result<Option<Upcall<A::Message>>, Violation> {
        if let Some(bundle) = &mut self.unpacking {
            bundle.append(slot, self.adapter.received(slot).len())?;
            self.hold(slot);
            return self.credits.charge().map(|()| None);
        }
        let (header, body) = Header::parse(self.adapter.received(slot))?;
        match &self.terms {
            Some(terms) if header.from != terms.peer => Err(Violation::Identity(header.from)),
            Some(terms) if header.to != terms.local => Err(Violation::Identity(header.to)),
            _ => self.credits.refund(header.credits),
        }?;

        let unknown = Violation::UnknownCookie(body.name());
        if let Body::Immediate(header, _) | Body::PutReq(header, _) | Body::GetReq(header, ..) =
            body
        {
            *lnet_header = *header;
        }
        let is_truncated = matches!(body, Body::Immediate(header, payload)
            if payload.len() < wire::payload_len(header) as usize);
        let carrier = match body {
            Body::Immediate(..) => Carrier::Immediate(self.sole_payload(slot)),
            Body::PutReq(_, cookie) => Carrier::Put(slot, cookie),
            Body::GetReq(_, cookie, sink) => {
                Carrier::Get(slot, cookie, Target::new(&sink, Body::GET_REQ_LIST_AT))
            }
            Body::Bundle(bundle) if self.extended => {
                let count = bundle.count;
                self.unpacking = Some(Unpacking::new(&bundle, slot));
                self.note_company(count);
                self.hold(slot);
                return self.credits.charge().map(|()| None);
            }
            Body::Noop => {
                self.adapter.repost(slot);
                return Ok(None);
            }
            Body::PutAck {
                source,
                cookie,
                sink,
            } => {
                let target = Target::new(&sink, Body::PUT_ACK_LIST_AT);
                let message = self.take_put(source, unknown)?;
                let offered_len = message.payload_len();
                let mut answer = Answer::new(Ending::PutDone, cookie, slot, now);
                answer = answer.writing(message, target.total as u32, target);
                if target.total > offered_len.into() {
                    answer.fail(Errno::EPROTO);
                    answer.pending.outcome = self.record_invalid_length(target.total, offered_len);
                }
                self.queue_answer(answer);
                return Ok(None);
            }
            Body::PutNak(end) => {
                let message = self.take_put(end.cookie, unknown)?;
                let outcome = self.check_completion_status(end, 0, 0);
                self.adapter.repost(slot);
                self.credits.unreserve();
                return Ok(Some(Upcall::Finalize(message, outcome)));
            }
            Body::PutDone(end) | Body::GetDone(end) => {
                let (lane, outcome) = match (self.awaiting.get(end.cookie), body) {
                    (Some(&Needs::PutDone(lane, size)), Body::PutDone(_)) => {
                        self.credits.owe();
                        (lane, self.check_completion_status(end, size, size))
                    }
                    (Some(&Needs::GetDone(lane, size)), Body::GetDone(_)) => {
                        self.credits.unreserve();
                        let outcome = self.check_completion_status(end, 0, size);
                        if let Outcome::Done { written } = outcome {
                            self.inflow.add(written);
                        }
                        (lane, outcome)
                    }
                    _ => return Err(unknown),
                };
                self.awaiting.remove(end.cookie);
                self.adapter.repost(slot);
                if self.adapter.is_invalidated(lane) {
                    let message = self.recover(Held::Mapped(lane), outcome);
                    return Ok(message.map(|message| Upcall::Finalize(message, outcome)));
                }
                // There is a place for every sink lane.
                let spent = Pending::new(Held::Mapped(lane), outcome, now);
                let _ = self.spent_keys.push(spent);
                return Ok(None);
            }
            Body::ConnReq(_) | Body::ConnAck(_) | Body::Bundle(_) => {
                return Err(Violation::Unexpected(body.name()));
            }
        };
        self.credits.charge()?;
        Ok(self.validate_request(carrier, lnet_header, is_truncated, now))
    }

    /// Takes the PUT that `cookie` names.
    fn take_put(&mut self, cookie: Cookie, unknown: Violation) -> Result<A::Message, Violation> {
        let Some(Needs::Verdict(_)) = self.awaiting.get(cookie) else {
            return Err(unknown);
        };
        match self.awaiting.remove(cookie).map(|transfer| transfer.needs) {
            Some(Needs::Verdict(message)) => Ok(message),
            _ => Err(unknown),
        }
    }

    /// Takes LNet's answer to a request: a sink, the reply to a GET, or nothing to discard it.
    /// Returns that message if it has ended already. This works even after the link has closed.
    /// The CPU must be able to write the sink of a request that is not RDMA.
    pub fn answer(
        &mut self,
        Request(carrier): Request,
        mut message: Option<A::Message>,
        now: Instant,
    ) -> Option<(A::Message, Outcome)> {
        let len = message.as_ref().map_or(0, Message::payload_len);
        let mut outcome = Outcome::DONE;
        self.inflow.add(if matches!(carrier, Carrier::Get(..)) {
            0
        } else {
            len
        });
        match carrier {
            Carrier::Immediate(payload) => self.consume(payload, message.as_mut()),
            _ if self.closing.is_some() => {
                outcome = Outcome::Failed(Errno::ECONNABORTED, Health::Ok);
            }
            Carrier::Put(slot, cookie) => match message.take_if(|_| len > 0) {
                Some(message) => {
                    // There is a place for every credit.
                    let _ = self.sinks.push(Sink {
                        message,
                        cookie,
                        slot,
                        since: now,
                    });
                }
                None => self.queue_answer(Answer::new(Ending::PutNak, cookie, slot, now)),
            },
            Carrier::Get(slot, cookie, target) => {
                let mut answer = Answer::new(Ending::GetDone, cookie, slot, now);
                match message.take_if(|_| target.total >= len.into()) {
                    Some(reply) => {
                        self.outflow.add(len);
                        answer = answer.writing(reply, len, target);
                    }
                    None if message.is_some() => {
                        answer.fail(Errno::EPROTO);
                        outcome = self.record_invalid_length(target.total, len);
                    }
                    None => answer.fail(Errno::ENODATA),
                }
                self.queue_answer(answer);
            }
        }
        self.flush(now);
        Some((message?, outcome))
    }
}
