// SPDX-License-Identifier: GPL-2.0

//! Which of a peer's connections takes the next message.
//!
//! Bulk messages take them in turn. Small ones go where the peer last spoke, so that they leave
//! together and carry that connection's credits back.

use crate::link::{Message, Taken};
use crate::wire::Bundle;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It needs no lock, since any choice is a valid one.
#[derive(Debug, Default)]
pub struct Rota {
    small: AtomicUsize,
    bulk: AtomicUsize,
}

/// Whether a message needs RDMA on every connection.
#[inline]
pub fn is_bulk(message: &impl Message) -> bool {
    message.reply_len().unwrap_or(message.payload_len()) > Bundle::MAX_PAYLOAD
}

impl Rota {
    #[inline]
    fn turn(&self, is_bulk: bool) -> &AtomicUsize {
        match is_bulk {
            true => &self.bulk,
            false => &self.small,
        }
    }

    /// The place of the connection to use, among `count`.
    #[inline]
    pub fn pick(&self, is_bulk: bool, count: usize) -> Option<usize> {
        self.turn(is_bulk).load(Relaxed).checked_rem(count)
    }

    /// Notes what that connection thought of the message.
    #[inline]
    pub fn sent(&self, is_bulk: bool, taken: Taken) {
        if taken == Taken::Sated {
            let turn = self.turn(is_bulk);
            turn.store(turn.load(Relaxed).wrapping_add(1), Relaxed);
        }
    }

    /// Notes that a small message has come on the connection at `place`.
    #[inline]
    pub fn heard(&self, place: usize) {
        // A store would take the cache line from the other CPUs.
        if self.small.load(Relaxed) != place {
            self.small.store(place, Relaxed);
        }
    }
}
