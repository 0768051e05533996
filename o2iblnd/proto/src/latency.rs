// SPDX-License-Identifier: GPL-2.0

//! How long the device takes to complete a chain of requests. A fine clock is dear, so only
//! some chains are timed.

use crate::link::Sequence;

/// One chain in this many is timed.
const EVERY: u8 = 32;

/// The samples of one send queue, in microseconds.
#[derive(Debug, Default)]
pub struct Latency {
    /// Chains to go until the next sample.
    countdown: u8,
    timing: Option<(Sequence, u64)>,
    /// Eight times the moving mean.
    scaled_mean: u64,
    longest: u64,
}

impl Latency {
    /// A chain that ends with `last` is about to be posted.
    #[inline]
    pub fn posting(&mut self, last: Sequence, clock: impl FnOnce() -> u64) {
        self.countdown = self.countdown.saturating_sub(1);
        if self.countdown == 0 && self.timing.is_none() {
            (self.countdown, self.timing) = (EVERY, Some((last, clock())));
        }
    }

    /// The requests after `before` have completed, up to `last`.
    #[inline]
    pub fn completed(&mut self, before: Sequence, last: Sequence, clock: impl FnOnce() -> u64) {
        if let Some((_, start)) = self
            .timing
            .take_if(|timed| timed.0.is_between(before, last))
        {
            let taken = clock().saturating_sub(start).max(1);
            let earlier = if self.longest == 0 {
                taken
            } else {
                self.mean()
            };
            self.scaled_mean = earlier.saturating_mul(7).saturating_add(taken);
            self.longest = self.longest.max(taken);
        }
    }

    /// The moving mean of about the last eight samples; 0 before the first.
    pub fn mean(&self) -> u64 {
        self.scaled_mean / 8
    }

    /// The longest sample.
    pub fn longest(&self) -> u64 {
        self.longest
    }
}
