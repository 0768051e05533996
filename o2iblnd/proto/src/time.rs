// SPDX-License-Identifier: GPL-2.0

//! The caller's clock.

/// A span of time in milliseconds.
pub type Millis = u64;

/// One second.
pub const SECOND: Millis = 1000;

/// A moment on a monotonic clock, in milliseconds since its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Millis);

impl Instant {
    /// The moment `span` later.
    pub const fn after(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span))
    }

    /// How long it is until `later`; zero if that has passed.
    pub const fn until(self, later: Self) -> Millis {
        later.0.saturating_sub(self.0)
    }
}
