// SPDX-License-Identifier: GPL-2.0

//! Payloads that lie in receive buffers, and the unpacking of bundles.
//!
//! A buffer is reposted, and its credit owed, when the last payload that touches it has gone.

use super::{Adapter, Link, Message, Slot};
use crate::wire::{self, Bundle, LnetHeader, MAX_MESSAGE, PAYLOAD_AT, Violation};
use core::num::NonZeroU8;

/// The most buffers that one payload can touch.
const REACH: usize = Bundle::MAX_PAYLOAD as usize / MAX_MESSAGE + 1;

/// Where a payload lies. It keeps at least one buffer, so credits bound how many there can be.
#[derive(Debug)]
pub(super) struct Payload {
    slots: [Slot; REACH],
    count: u8,
    offset: u16,
}

/// A bundle that is arriving or being delivered. It keeps each of its buffers meanwhile.
pub(super) struct Unpacking {
    slots: [Slot; Bundle::MAX_PARTS],
    arrived: usize,
    size: usize,
    count: u8,
    delivered: u8,
    /// Where the next payload starts, counting through all parts.
    position: usize,
}

impl Unpacking {
    pub(super) fn new(bundle: &Bundle<'_>, first: Slot) -> Self {
        Self {
            slots: [first; Bundle::MAX_PARTS],
            arrived: 1,
            size: bundle.size(),
            count: bundle.count,
            delivered: 0,
            position: Bundle::header_at(bundle.count),
        }
    }

    /// The bytes that have yet to arrive.
    fn missing(&self) -> usize {
        self.size
            .saturating_sub(self.arrived.wrapping_mul(MAX_MESSAGE))
    }

    pub(super) fn is_whole(&self) -> bool {
        self.missing() == 0
    }

    /// Takes a further SEND, of `len` bytes.
    pub(super) fn append(&mut self, slot: Slot, len: usize) -> Result<(), Violation> {
        let expected = self.missing().min(MAX_MESSAGE);
        match self.slots.get_mut(self.arrived) {
            Some(place) if len == expected => *place = slot,
            _ => {
                return Err(Violation::TransferLength {
                    given: len as u64,
                    expected: expected as u32,
                });
            }
        }
        self.arrived = self.arrived.saturating_add(1);
        Ok(())
    }

    /// Places the next payload, of `len` bytes.
    #[inline]
    fn advance(&mut self, len: usize) -> Payload {
        let end = self.position.saturating_add(len);
        let last = end.saturating_sub(1) / MAX_MESSAGE;
        let first = (self.position / MAX_MESSAGE).min(last);
        let part = |index: usize| self.slots.get(first.wrapping_add(index)).copied();
        let payload = Payload {
            slots: core::array::from_fn(|index| part(index).unwrap_or(Slot(0))),
            count: last.wrapping_sub(first).wrapping_add(1) as u8,
            offset: (self.position % MAX_MESSAGE) as u16,
        };
        self.position = end;
        self.delivered = self.delivered.saturating_add(1);
        payload
    }
}

impl<A: Adapter> Link<A> {
    pub(super) fn hold(&mut self, slot: Slot) {
        if let Some(holds) = self.holds.get_mut(usize::from(slot.0)) {
            *holds = NonZeroU8::new(holds.map_or(0, NonZeroU8::get).wrapping_add(1));
        }
    }

    #[inline(always)]
    fn let_go(&mut self, slot: Slot) {
        if let Some(holds) = self.holds.get_mut(usize::from(slot.0)) {
            *holds = NonZeroU8::new(holds.map_or(0, NonZeroU8::get).saturating_sub(1));
            if holds.is_none() {
                self.adapter.repost(slot);
                self.credits.owe();
            }
        }
    }

    /// The payload of the IMMEDIATE in `slot`.
    pub(super) fn sole_payload(&mut self, slot: Slot) -> Payload {
        self.hold(slot);
        Payload {
            slots: [slot; REACH],
            count: 1,
            offset: PAYLOAD_AT as u16,
        }
    }

    /// The next message of a bundle that has arrived whole.
    pub(super) fn unpack(&mut self, header: &mut LnetHeader) -> Option<Payload> {
        let bundle = self.unpacking.as_mut().filter(|bundle| bundle.is_whole())?;
        let first = self.adapter.received(bundle.slots[0]);
        *header = *first
            .get(Bundle::header_at(bundle.delivered)..)?
            .first_chunk()?;
        let payload = bundle.advance(wire::payload_len(header) as usize);
        for &slot in payload.slots.iter().take(payload.count.into()) {
            self.hold(slot);
        }
        if let Some(bundle) = self
            .unpacking
            .take_if(|bundle| bundle.delivered == bundle.count)
        {
            for &slot in bundle.slots.iter().take(bundle.arrived) {
                self.let_go(slot);
            }
        }
        Some(payload)
    }

    /// Copies a payload into `sink`, if there is one, and frees its buffers.
    pub(super) fn consume(&mut self, payload: Payload, sink: Option<&mut A::Message>) {
        let slots = payload.slots.iter().take(payload.count.into());
        if let Some(sink) = sink {
            let mut skip = usize::from(payload.offset);
            sink.write(slots.clone().map(|&slot| {
                let bytes = self
                    .adapter
                    .received(slot)
                    .get(core::mem::take(&mut skip)..);
                bytes.unwrap_or_default()
            }));
        }
        slots.for_each(|&slot| self.let_go(slot));
    }
}
