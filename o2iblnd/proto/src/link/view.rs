// SPDX-License-Identifier: GPL-2.0

//! What an administrator can see of a link.

use super::{Adapter, Link};
use crate::handshake::Terms;

/// LNet's messages and their payloads, in one direction.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub messages: u64,
    pub bytes: u64,
}

impl Flow {
    #[inline]
    pub(super) fn add(&mut self, bytes: u32) {
        self.messages = self.messages.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(bytes.into());
    }
}

/// A link at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// What the two ends have agreed.
    pub terms: Terms,
    /// Requests that may be sent now.
    pub credits: u8,
    /// Credits that the peer has yet to be given back.
    pub owed: u8,
    /// Messages that wait to leave.
    pub queued: usize,
    /// Transfers whose data or last message waits to leave.
    pub answering: usize,
    /// Transfers that wait for the peer.
    pub awaiting: usize,
    /// What LNet has handed over to be sent.
    pub sent: Flow,
    /// What LNet has taken.
    pub received: Flow,
}

impl<A: Adapter> Link<A> {
    /// Its state, once it is established.
    pub fn view(&self) -> Option<View> {
        Some(View {
            terms: self.terms?,
            credits: self.credits.available(),
            owed: self.credits.owed(),
            queued: self.small.len().saturating_add(self.bulk.len()),
            answering: self.sinks.len().saturating_add(self.answers.len()),
            awaiting: self.awaiting.iter().count(),
            sent: self.outflow,
            received: self.inflow,
        })
    }
}
