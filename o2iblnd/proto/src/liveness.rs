// SPDX-License-Identifier: GPL-2.0

//! Detecting a dead host while a connection request is unanswered.
//!
//! A host answers ARP in interrupt context, however long its connection manager's queue is. So
//! the driver sends ARP requests, and reads when the neighbor entry was last confirmed.

use crate::time::{Instant, Millis, SECOND};

const PROBE_INTERVAL: Millis = SECOND / 2;
/// The timeout in probe intervals: 4.5 s, so that messages fail within 5 s.
const INTERVAL_COUNT: u8 = 9;
/// A confirmation raises no event, so the entry is polled.
const POLL_INTERVAL: Millis = PROBE_INTERVAL / 4;

/// The next step of a connection attempt whose request is unanswered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LivenessAction {
    /// Send an ARP request, then poll again.
    SendProbe,
    /// Poll again at this time.
    Wait(Instant),
    /// The host is alive, or ARP cannot tell. The attempt gets the whole connect timeout.
    Stop,
    /// The host has just come back, so the request was lost. The connection manager would take
    /// seconds to retransmit it.
    RestartConnect,
    /// The host is dead.
    Unresponsive,
}

/// The ARP probes of one connection attempt.
#[derive(Debug)]
pub struct LivenessTimer {
    attempt_start: Instant,
    may_restart: bool,
    probe_count: u8,
    max_probe_count: u8,
    next_probe: Instant,
}

impl LivenessTimer {
    /// For an attempt that began at `attempt_start` and sends its request `now`.
    ///
    /// Most requests are answered before the first probe. After a recent failure that probe
    /// leaves with the request, so that both are lost or neither is.
    pub fn new(
        attempt_start: Instant,
        has_recent_failure: bool,
        may_restart: bool,
        now: Instant,
    ) -> Self {
        let (max_probe_count, next_probe) = match has_recent_failure {
            true => (INTERVAL_COUNT, now),
            false => (INTERVAL_COUNT - 1, now.after(PROBE_INTERVAL)),
        };
        Self {
            attempt_start,
            may_restart,
            probe_count: 0,
            max_probe_count,
            next_probe,
        }
    }

    /// `confirmed_at` is the neighbor entry's last confirmation. It is `None` for a peer behind a
    /// gateway or with a static entry.
    pub fn poll_action(&mut self, confirmed_at: Option<Instant>, now: Instant) -> LivenessAction {
        match confirmed_at.map(|time| time >= self.attempt_start) {
            Some(true) if self.probe_count > 1 && self.may_restart => {
                LivenessAction::RestartConnect
            }
            Some(true) | None => LivenessAction::Stop,
            Some(false) if now < self.next_probe => {
                LivenessAction::Wait(self.next_probe.min(now.after(POLL_INTERVAL)))
            }
            Some(false) if self.probe_count == self.max_probe_count => LivenessAction::Unresponsive,
            Some(false) => {
                self.probe_count = self.probe_count.saturating_add(1);
                // From `now`, so that a stall of this node does not shorten the timeout.
                self.next_probe = now.after(PROBE_INTERVAL);
                LivenessAction::SendProbe
            }
        }
    }
}
