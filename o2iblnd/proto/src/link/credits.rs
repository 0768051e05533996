// SPDX-License-Identifier: GPL-2.0

//! Flow control: no message leaves unless a buffer awaits it.

use crate::wire::Violation;

/// One end's counters.
#[derive(Debug, Default)]
pub(super) struct Credits {
    depth: u8,
    high_water: u8,
    /// Requests that we may still send.
    send: u8,
    /// Our buffers that are free for answers to PUT_REQs and GET_REQs.
    reserved: u8,
    /// Requests that the peer may still send.
    granted: u8,
    /// Buffers reposted and not yet reported.
    owed: u8,
}

impl Credits {
    pub(super) fn new(depth: u8, high_water: u8) -> Self {
        Self {
            depth,
            high_water,
            send: depth,
            reserved: depth,
            granted: depth,
            owed: 0,
        }
    }

    pub(super) fn can_send(&self) -> bool {
        self.send > 0
    }

    pub(super) fn available(&self) -> u8 {
        self.send
    }

    pub(super) fn owed(&self) -> u8 {
        self.owed
    }

    pub(super) fn can_await_answer(&self) -> bool {
        self.reserved > 0
    }

    pub(super) fn noop_due(&self) -> bool {
        self.owed >= self.high_water
    }

    /// We send a request.
    pub(super) fn spend(&mut self) {
        self.send = self.send.saturating_sub(1);
    }

    /// We send a request that will be answered.
    pub(super) fn reserve(&mut self) {
        self.reserved = self.reserved.saturating_sub(1);
    }

    /// The buffer of such an answer has been reposted.
    pub(super) fn unreserve(&mut self) {
        self.reserved = self.reserved.saturating_add(1);
    }

    /// The peer has sent a request.
    pub(super) fn charge(&mut self) -> Result<(), Violation> {
        self.granted = self.granted.checked_sub(1).ok_or(Violation::NoCredit)?;
        Ok(())
    }

    /// We have finished with a request of the peer's, and its buffer has been reposted.
    pub(super) fn owe(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// The credits for an outgoing message to carry.
    pub(super) fn repay(&mut self) -> u8 {
        self.granted = self.granted.saturating_add(self.owed);
        core::mem::take(&mut self.owed)
    }

    /// An incoming message has carried `count` credits.
    pub(super) fn refund(&mut self, count: u8) -> Result<(), Violation> {
        let total = self.send.checked_add(count).filter(|&n| n <= self.depth);
        self.send = total.ok_or(Violation::ExcessCredits)?;
        Ok(())
    }
}
