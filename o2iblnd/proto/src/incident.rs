// SPDX-License-Identifier: GPL-2.0

//! Failures as an administrator sees them: one line each, and the last few kept.

use crate::cause::Cause;
use crate::nid::Nid;
use crate::time::Instant;
use core::fmt;

/// How many different incidents one local address remembers.
pub const REMEMBERED: usize = 16;

/// What was going on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A dial failed.
    Dial,
    /// A request was not accepted.
    Accept,
    /// A connection stays, but something about it needs attention.
    Open,
    /// A connection ended.
    Close,
}

impl Stage {
    /// One word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dial => "dial",
            Self::Accept => "accept",
            Self::Open => "open",
            Self::Close => "close",
        }
    }
}

/// Something that happened between two interfaces.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    pub stage: Stage,
    pub local: Nid,
    pub peer: Nid,
    pub cause: Cause,
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            local, peer, cause, ..
        } = self;
        let words = match self.stage {
            Stage::Dial => "cannot connect to",
            Stage::Accept => "cannot accept",
            Stage::Open => "connected to",
            Stage::Close => "closed a connection to",
        };
        write!(f, "{local}: {words} {peer}: {cause}")?;
        cause
            .cure()
            .map_or(Ok(()), |cure| write!(f, ". Cure: {cure}"))
    }
}

/// An incident and its repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// What happened.
    pub incident: Incident,
    /// How often.
    pub count: u64,
    /// When it last did.
    pub last: Instant,
}

/// The latest incidents. A repeat takes no new place, so one peer's retries push no others out.
#[derive(Clone, Copy, Default)]
pub struct History([Option<Entry>; REMEMBERED]);

impl History {
    /// Adds an incident.
    pub fn record(&mut self, incident: Incident, now: Instant) {
        let mut count = 1;
        let mut moving = None;
        for place in &mut self.0 {
            moving = core::mem::replace(place, moving);
            if let Some(same) = moving.filter(|entry| entry.incident == incident) {
                count = same.count.saturating_add(1);
                break;
            }
        }
        self.0[0] = Some(Entry {
            incident,
            count,
            last: now,
        });
    }

    /// The entries, newest first.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flatten()
    }
}
