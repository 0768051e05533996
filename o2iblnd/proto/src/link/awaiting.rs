// SPDX-License-Identifier: GPL-2.0

//! Transfers that wait for the peer's answer, found by their cookies.

use super::adapter::Lane;
use crate::errno::Errno;
use crate::fifo::{Fifo, Heap};
use crate::time::Instant;
use crate::wire::Cookie;

/// The answer that a transfer needs.
pub(super) enum Needs<M> {
    /// A PUT_ACK or PUT_NAK, for this message.
    Verdict(M),
    /// A PUT_DONE, for a sink of this size.
    PutDone(Lane, u32),
    /// A GET_DONE, for a sink of this size.
    GetDone(Lane, u32),
}

pub(super) struct Transfer<M> {
    pub(super) needs: Needs<M>,
    pub(super) cookie: Cookie,
    /// The SEND that asked for the answer has completed.
    pub(super) delivered: bool,
    pub(super) since: Instant,
}

/// A cookie holds its transfer's place and a serial number, so an old one finds nothing.
pub(super) struct Awaiting<M, H: Heap> {
    places: H::Slice<Transfer<M>>,
    free: Fifo<u16, H>,
    serial: u64,
}

impl<M, H: Heap> Awaiting<M, H> {
    pub(super) fn new(capacity: u16) -> Result<Self, Errno> {
        let mut free = Fifo::new(capacity.into())?;
        (0..capacity)
            .try_for_each(|place| free.push(place))
            .map_err(|_| Errno::ENOMEM)?;
        Ok(Self {
            places: H::vacant(capacity.into())?,
            free,
            serial: 0,
        })
    }

    /// The cookie for the next [`Self::insert`]. Credits keep the table from filling.
    pub(super) fn next_cookie(&self) -> Option<Cookie> {
        Some(self.serial << 16 | u64::from(*self.free.front()?))
    }

    pub(super) fn insert(&mut self, transfer: Transfer<M>) {
        self.serial = self.serial.wrapping_add(1);
        let index = self.free.pop();
        if let Some(place) = index.and_then(|index| self.places.get_mut(usize::from(index))) {
            *place = Some(transfer);
        }
    }

    pub(super) fn get(&self, cookie: Cookie) -> Option<&Needs<M>> {
        let transfer = self.places.get(usize::from(cookie as u16))?.as_ref()?;
        (transfer.cookie == cookie).then_some(&transfer.needs)
    }

    /// Removes a transfer that [`Self::get`] or [`Self::iter`] has found.
    pub(super) fn remove(&mut self, cookie: Cookie) -> Option<Transfer<M>> {
        let transfer = self.places.get_mut(usize::from(cookie as u16))?.take()?;
        let _ = self.free.push(cookie as u16);
        Some(transfer)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Transfer<M>> {
        self.places.iter().flatten()
    }

    /// Notes that the SEND which asked for the answer to `cookie` has completed.
    pub(super) fn delivered(&mut self, cookie: Cookie) {
        if let Some(Some(transfer)) = self.places.get_mut(usize::from(cookie as u16)) {
            transfer.delivered |= transfer.cookie == cookie;
        }
    }
}
