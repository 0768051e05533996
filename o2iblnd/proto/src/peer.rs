// SPDX-License-Identifier: GPL-2.0

//! When to dial a peer, when to let it in, and when to give up on it.

use crate::cause::Cause;
use crate::handshake::{ConnectFailure, Offer, Refusal};
use crate::paths::Route;
use crate::time::{Instant, Millis, SECOND};

/// After this many refusals a peer gets in although our dial has precedence, since that dial
/// may never finish, or the peer may rank the two of us the other way round.
const RACE_REFUSALS: u8 = 20;
/// Twice the 127 dials that a peer may make at once.
pub const MOST_ACCEPTING: u32 = 256;
/// Both ends may dial 127, and a peer that has restarted dials before its old connections close.
pub const MOST_CONNECTIONS: u32 = 512;
/// Enough to settle depth, fragments and incarnation without a pause, and for LNet's resends.
const PROMPT_RETRIES: u32 = 3;
/// Time for the peer's own request to arrive.
const RACE_PAUSE: Millis = 50;
const LONGEST_PAUSE: Millis = 250;
/// How long the limits and the failures of a peer without connections are remembered.
const MEMORY: Millis = 30 * SECOND;

/// The pause that follows a failed attempt, after so many earlier ones.
fn pause(earlier: u32) -> Millis {
    let doublings = earlier.checked_sub(PROMPT_RETRIES);
    let pause = doublings.map_or(0, |count| 2u64.saturating_pow(count).saturating_mul(10));
    pause.min(LONGEST_PAUSE)
}

/// Which end opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This one.
    Dialler,
    /// The peer.
    Acceptor,
}

/// What the settings say about dialling.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How many connections to open.
    pub connections: u16,
    /// How long to try.
    pub patience: Millis,
}

/// What to do next about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Start one dial, then ask again.
    Dial(Offer),
    /// Ask again at this time, or else after the next event.
    Wait(Option<Instant>),
    /// The dials have failed. Fail the waiting messages, then ask again.
    Fail(Cause),
    /// They failed a moment ago, and it is too soon for more. Do the same, without a report.
    FailAgain(Cause),
    /// Forget the peer, close its handshakes and fail its waiting messages.
    GiveUp(Cause),
}

/// The connections and attempts between one local interface and one peer.
#[derive(Debug)]
pub struct Contact {
    first_offer: Offer,
    offer: Offer,
    dialling: u32,
    accepting: u32,
    established: u32,
    /// Dials still to start.
    wanted: u32,
    /// Those dials are repeats of ones that lost a race.
    raced: bool,
    retries: u32,
    /// How many cached paths have failed.
    detours: u8,
    race_refusals: u8,
    not_before: Instant,
    /// Set while messages wait or dials are under way.
    deadline: Option<Instant>,
    dial_failure: Option<Cause>,
    /// How often in a row all dials have failed.
    failures: u32,
    /// The last of those failures, and when it stops counting for new messages.
    verdict: Option<(Cause, Instant)>,
    is_suspect: bool,
    /// Set while nothing happens.
    forget_at: Option<Instant>,
}

impl Contact {
    /// A peer not yet dialled or heard from.
    pub fn new(offer: Offer) -> Self {
        Self {
            first_offer: offer,
            offer,
            dialling: 0,
            accepting: 0,
            established: 0,
            wanted: 0,
            raced: false,
            retries: 0,
            detours: 0,
            race_refusals: 0,
            not_before: Instant::default(),
            deadline: None,
            dial_failure: None,
            failures: 0,
            verdict: None,
            is_suspect: false,
            forget_at: None,
        }
    }

    /// Decides on the peer's request. If it is let in, the caller reports how its handshake ends.
    pub fn admit(&mut self) -> Result<(), Refusal> {
        if self.accepting >= MOST_ACCEPTING
            || self.accepting.saturating_add(self.established) >= MOST_CONNECTIONS
        {
            return Err(Refusal::TooMany);
        }
        let Offer(terms) = self.offer;
        let outranked = terms.peer.nid.race_rank() < terms.local.nid.race_rank();
        if self.dialling > 0 && outranked && self.race_refusals < RACE_REFUSALS {
            self.race_refusals = self.race_refusals.saturating_add(1);
            return Err(Refusal::Race);
        }
        if self.raced {
            self.wanted = 0;
        }
        self.accepting = self.accepting.saturating_add(1);
        Ok(())
    }

    fn end_handshake(&mut self, role: Role) {
        let count = match role {
            Role::Dialler => &mut self.dialling,
            Role::Acceptor => &mut self.accepting,
        };
        *count = count.saturating_sub(1);
    }

    /// A handshake has succeeded.
    pub fn connected(&mut self, role: Role) {
        self.end_handshake(role);
        self.established = self.established.saturating_add(1);
        self.race_refusals = 0;
        (self.dial_failure, self.failures, self.verdict) = (None, 0, None);
        self.is_suspect = false;
    }

    /// A handshake has ended without a connection.
    pub fn not_connected(&mut self, role: Role, connect_failure: ConnectFailure, now: Instant) {
        self.end_handshake(role);
        let least_pause = match connect_failure {
            ConnectFailure::Fail(cause) => {
                if role == Role::Dialler {
                    self.dial_failure = Some(cause);
                    self.is_suspect = true;
                }
                return;
            }
            ConnectFailure::Race if self.accepting > 0 || self.established > 0 => return,
            ConnectFailure::Race => RACE_PAUSE,
            ConnectFailure::Detour => {
                self.detours = self.detours.saturating_add(1);
                0
            }
            ConnectFailure::Retry(offer) => {
                self.revise(offer);
                0
            }
        };
        self.raced = connect_failure == ConnectFailure::Race;
        self.wanted = self.wanted.saturating_add(1);
        self.not_before = now.after(pause(self.retries).max(least_pause));
        self.retries = self.retries.saturating_add(1);
    }

    /// Takes the offer that a reject calls for. A peer that has restarted may have raised its limits.
    fn revise(&mut self, Offer(revised): Offer) {
        let Offer(old) = self.offer;
        let has_restarted = revised.peer != old.peer
            && (revised.depth, revised.fragments) == (old.depth, old.fragments);
        self.offer = match has_restarted {
            true => self.first_offer,
            false => Offer(revised),
        };
        self.offer.0.peer = revised.peer;
    }

    /// An established connection has closed.
    pub fn disconnected(&mut self, is_fault: bool) {
        self.established = self.established.saturating_sub(1);
        self.is_suspect = is_fault;
    }

    /// Whether the last dial or connection has failed.
    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    /// Whether the waiting messages have had an earlier connection attempt.
    pub fn is_retrying(&self) -> bool {
        self.retries > 0
    }

    /// Where the next dial may get its path.
    pub fn route(&self) -> Route {
        Route::after(self.detours)
    }

    /// Decides what to do, given whether messages are waiting for a connection.
    pub fn next(&mut self, waiting: bool, policy: Policy, now: Instant) -> Next {
        let handshaking = self.dialling > 0 || self.accepting > 0;
        let forget_at = self.forget_at.take().unwrap_or(now.after(MEMORY));
        if waiting && self.established == 0 {
            if !handshaking && self.wanted == 0 {
                if let Some(failure) = self.failure(now) {
                    return failure;
                }
                self.wanted = policy.connections.into();
            }
            self.deadline.get_or_insert(now.after(policy.patience));
        }

        if self.deadline.is_some_and(|deadline| now >= deadline) {
            if self.established == 0 {
                return Next::GiveUp(self.dial_failure.unwrap_or(Cause::ConnectTimeout));
            }
            self.deadline = None;
        }
        match self.deadline {
            Some(deadline) if self.wanted > 0 && now < self.not_before => {
                Next::Wait(Some(self.not_before.min(deadline)))
            }
            Some(_) if self.wanted > 0 => {
                self.wanted = self.wanted.saturating_sub(1);
                self.dialling = self.dialling.saturating_add(1);
                Next::Dial(self.offer)
            }
            deadline if handshaking => Next::Wait(deadline),
            _ if self.established > 0 => {
                self.stop_dialling();
                Next::Wait(None)
            }
            _ if now < forget_at && (self.is_suspect || self.offer != self.first_offer) => {
                self.stop_dialling();
                self.forget_at = Some(forget_at);
                Next::Wait(self.forget_at)
            }
            _ => Next::GiveUp(Cause::Disconnected),
        }
    }

    /// Messages fail during a pause rather than wait for its end, since LNet may have many more
    /// queued behind them that another rail could carry.
    fn failure(&mut self, now: Instant) -> Option<Next> {
        let Some(cause) = self.dial_failure else {
            let standing = self.verdict.filter(|&(_, until)| now < until);
            return standing.map(|(cause, _)| Next::FailAgain(cause));
        };
        self.stop_dialling();
        self.verdict = Some((cause, now.after(pause(self.failures))));
        self.failures = self.failures.saturating_add(1);
        Some(Next::Fail(cause))
    }

    fn stop_dialling(&mut self) {
        (self.deadline, self.dial_failure) = (None, None);
        (self.wanted, self.retries, self.detours) = (0, 0, 0);
    }
}
