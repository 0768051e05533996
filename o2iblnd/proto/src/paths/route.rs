// SPDX-License-Identifier: GPL-2.0

//! Where one dial gets its path, and what its end says of the cache.

use crate::cause::Cause;
use crate::handshake::ConnectFailure;
use crate::time::Millis;
use crate::wire::Reason;

/// After so many cached paths have failed, the SA is asked.
const MOST_DETOURS: u8 = 2;

/// The source of a dial's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The SA, unless the cache turns out to have one.
    Open,
    /// The cache.
    Cached,
    /// The SA, since the cached paths have failed.
    Fallback,
}

impl Route {
    /// For a dial that follows so many failures of cached paths.
    pub fn after(detours: u8) -> Self {
        match detours {
            ..MOST_DETOURS => Self::Open,
            MOST_DETOURS.. => Self::Fallback,
        }
    }

    /// Has `set_path` try the cache, if that is allowed, and says whether the dial now has a path.
    pub fn try_cache(&mut self, set_path: impl FnOnce() -> bool) -> bool {
        if *self == Self::Open && set_path() {
            *self = Self::Cached;
        }
        *self == Self::Cached
    }

    /// The dial's share of the time. A wrong path is silent, and must leave some for the others.
    pub fn patience(self, whole: Millis) -> Millis {
        const SHARES: Millis = MOST_DETOURS as Millis + 1;
        match self {
            Self::Cached => whole / SHARES,
            Self::Open | Self::Fallback => whole,
        }
    }

    /// Turns a failure into another dial if the path may have led nowhere, or to another node.
    pub fn judge(self, connect_failure: ConnectFailure) -> ConnectFailure {
        match (self, connect_failure) {
            (
                Self::Cached,
                ConnectFailure::Fail(
                    Cause::ConnectTimeout
                    | Cause::Unreachable
                    | Cause::ConnectError(_)
                    | Cause::CmRejected(_)
                    | Cause::NoListener
                    | Cause::Rejected(Reason::FATAL),
                ),
            ) => ConnectFailure::Detour,
            _ => connect_failure,
        }
    }

    /// Whether its success shows the cached paths to be stale. Their failure alone does not: the
    /// peer may have been down, and will soon be dialled by everyone.
    pub fn disproves_cache(self) -> bool {
        self == Self::Fallback
    }
}
