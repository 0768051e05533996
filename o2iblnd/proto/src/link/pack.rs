// SPDX-License-Identifier: GPL-2.0

//! Sending small messages: alone, or as many together as the extensions allow.

use super::send_queue::Held;
use super::{Adapter, Link, Message, Queued};
use crate::outcome::Outcome;
use crate::time::Instant;
use crate::wire::{self, Body, Bundle, LnetHeader, MAX_IMMEDIATE, MAX_MESSAGE};

/// After this many messages have travelled alone, a link no longer counts as crowded.
const LONE_RUN: u8 = 8;

impl<A: Adapter> Link<A> {
    /// Notes that `count` small messages have travelled together.
    pub(super) fn note_company(&mut self, count: u8) {
        self.crowded_for = match count {
            2.. => LONE_RUN,
            _ => self.crowded_for.saturating_sub(1),
        };
    }

    /// Whether a message is copied into SENDs, or asks for a reply that is. A reply that would
    /// need several SENDs to itself is cheaper by RDMA.
    pub(super) fn is_small(&self, message: &A::Message) -> bool {
        let (len, is_bundled) = match message.reply_len() {
            Some(len) => (len, self.crowded_for > 0),
            None => (message.payload_len(), self.extended),
        };
        let most = match is_bundled {
            _ if message.requires_rdma() => 0,
            true => Bundle::MAX_PAYLOAD,
            false => MAX_IMMEDIATE,
        };
        len <= most
    }

    /// Stages the oldest small messages, and says whether any could leave.
    pub(super) fn send_small(&mut self, now: Instant) -> bool {
        let fits_alone =
            |queued: &Queued<A::Message>| queued.message.payload_len() <= MAX_IMMEDIATE;
        // Later parts of a bundle have no checksum, so with one wanted it is the last resort.
        let alone = !self.extended || self.small.len() == 1 || self.checksum;
        if !(alone && self.small.front().is_some_and(fits_alone)) {
            return self.send_bundle(now);
        }
        if let Some(Queued { message, since }) = self.small.pop() {
            self.credits.spend();
            self.note_company(1);
            self.send(
                &Body::Immediate(&message.header(), &[]),
                Some(&message),
                None,
                now,
            );
            self.track(Held::Message(message), Outcome::DONE, since);
        }
        true
    }

    /// How many of the waiting messages can leave in one bundle, and its size.
    fn plan_bundle(&self) -> (u8, usize) {
        let (parts, steps) = self.queue.room_for_bundle(self.adapter.staged());
        let parts = parts
            .min(self.credits.available().into())
            .min(Bundle::MAX_PARTS);
        let most = if self.checksum { 1 } else { Bundle::MAX_COUNT };
        let (mut count, mut size) = (0u8, Bundle::CONTENTS_AT);
        for queued in self.small.iter().take(steps.min(most.into())) {
            let more =
                size_of::<LnetHeader>().saturating_add(queued.message.payload_len() as usize);
            if size.saturating_add(more) > parts.saturating_mul(MAX_MESSAGE) {
                break;
            }
            (count, size) = (count.saturating_add(1), size.saturating_add(more));
        }
        (count, size)
    }

    fn send_bundle(&mut self, now: Instant) -> bool {
        let (count, size) = self.plan_bundle();
        let (Some(terms), true) = (&self.terms, count > 0) else {
            return false;
        };
        let header = terms.header(self.credits.repay());
        let mut messages = self
            .small
            .iter()
            .take(count.into())
            .map(|queued| &queued.message);
        let mut current = messages.next();
        let mut copied = 0;

        for start in (0..size).step_by(MAX_MESSAGE) {
            let len = size.saturating_sub(start).min(MAX_MESSAGE) as u32;
            let span = self.queue.place(len);
            let buffer = self.adapter.send_buffer(span);
            let mut filled = 0;
            if start == 0 {
                filled = header.emit(
                    &Body::Bundle(Bundle {
                        count,
                        contents: &[],
                    }),
                    buffer,
                );
                for queued in self.small.iter().take(count.into()) {
                    if let Some(place) = buffer.get_mut(filled..).and_then(<[u8]>::first_chunk_mut)
                    {
                        queued.message.write_header(place);
                    }
                    filled = filled.saturating_add(size_of::<LnetHeader>());
                }
            }
            while let (Some(message), Some(room @ [_, ..])) = (current, buffer.get_mut(filled..)) {
                let part = message
                    .payload_len()
                    .saturating_sub(copied)
                    .min(room.len() as u32);
                message.read(copied, room.get_mut(..part as usize).unwrap_or_default());
                filled = filled.saturating_add(part as usize);
                copied = copied.saturating_add(part);
                if copied == message.payload_len() {
                    (current, copied) = (messages.next(), 0);
                }
            }
            if start == 0 {
                wire::seal(buffer, header.order, self.checksum);
            }
            self.queue.claim(len);
            self.credits.spend();
            self.adapter.send(span, None);
        }
        drop(messages);

        self.note_sent(now);
        self.note_company(count);
        for _ in 0..count {
            if let Some(Queued { message, since }) = self.small.pop() {
                self.track(Held::Message(message), Outcome::DONE, since);
            }
        }
        true
    }
}
