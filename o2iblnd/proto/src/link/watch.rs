// SPDX-License-Identifier: GPL-2.0

//! Deadlines, keepalives and probes.
//!
//! A device notices a silent peer only while it has something to send. So a link that merely
//! waits for its peer writes zero bytes to it now and then. The peer's device answers that by
//! itself and uses no buffer, so a peer that is only slow is not disturbed.

use super::send_queue::Held;
use super::{Adapter, Link};
use crate::cause::Cause;
use crate::outcome::Outcome;
use crate::time::{Instant, Millis, SECOND};

/// How often a link in use is looked at, and how long it waits before it probes.
const INTERVAL: Millis = SECOND / 2;

#[derive(Default)]
pub(super) struct Watch {
    /// Not on iWARP, where TCP takes minutes to give up, whatever is sent.
    pub(super) can_probe: bool,
    probe_wanted: bool,
    /// The oldest request in flight is a probe.
    pub(super) probing: bool,
    /// The next check is far off, since there was nothing to watch.
    dozing: bool,
}

impl<A: Adapter> Link<A> {
    /// When the oldest unfinished step began.
    fn oldest(&self) -> Option<Instant> {
        let fronts = [
            self.small.front().map(|queued| queued.since),
            self.bulk.front().map(|queued| queued.since),
            self.sinks.front().map(|sink| sink.since),
            self.answers.front().map(|answer| answer.pending.since),
            self.spent_keys.front().map(|pending| pending.since),
            self.awaiting.iter().map(|transfer| transfer.since).min(),
            self.queue.oldest(),
        ];
        fronts.into_iter().flatten().min()
    }

    /// Whether work has come since [`Self::tick`] found none, so that it must be called sooner
    /// than it said. This is reported once.
    #[inline]
    pub(super) fn wakes_up(&mut self) -> bool {
        let is_woken = self.watch.dozing && self.oldest().is_some();
        self.watch.dozing &= !is_woken;
        is_woken
    }

    /// Checks the clock, and returns the latest time for the next check, if there is one.
    /// A service must follow.
    pub fn tick(
        &mut self,
        timeout: Millis,
        keepalive: Option<Millis>,
        now: Instant,
    ) -> Option<Instant> {
        let deadline = self.oldest().map(|since| since.after(timeout));
        if deadline.is_some_and(|deadline| deadline <= now) {
            self.close(Cause::Timeout);
        }
        let keepalive = keepalive.map(|period| self.last_sent.after(period));
        self.noop_wanted |= keepalive.is_some_and(|due| due <= now);

        let is_quiet = self.last_sent.max(self.last_heard).after(INTERVAL) <= now;
        self.watch.probe_wanted = self.watch.can_probe && is_quiet && deadline.is_some();
        self.watch.dozing = is_quiet && deadline.is_none() && !self.noop_wanted;
        match self.watch.dozing {
            true => keepalive,
            false => deadline.into_iter().chain([now.after(INTERVAL)]).min(),
        }
    }

    /// Stages a probe if one is due, unless other requests will do its job.
    pub(super) fn probe(&mut self, now: Instant) {
        if core::mem::take(&mut self.watch.probe_wanted) && self.queue.is_empty() {
            self.adapter.probe();
            self.watch.probing = true;
            self.track(Held::Nothing, Outcome::DONE, now);
        }
    }
}
